"""Render the report as one offline HTML file."""

import hashlib
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets.manifest import Sample
from scenelab.evaluation.results import EvaluationResults
from scenelab.methods.registry import METHODS
from scenelab.report.class_scores import ClassScore, rank_classes
from scenelab.report.contents import ReportContents
from scenelab.report.dataset_location import LOCATION_STYLESHEET, redact_paths
from scenelab.report.formatting import format_count, format_percent
from scenelab.report.page_data import build_page_data
from scenelab.report.terms import select_terms
from scenelab.report.thumbnails import create_thumbnails
from scenelab.report.verdict import RECALL_AND_PRECISION, build_verdict
from scenelab.web.pages import encode_embedded_json, render_page

MAX_EMBEDDED_BYTES = 27_000_000  # The data and the thumbnails together.
MAX_LISTED_FILES = 200  # In each of the tables of skipped and corrected files.
PRIORITY_FINDING_COUNT = 150  # These get thumbnails before the mistakes do.
LOCAL_SOURCES = "file: 'self'"


class ClassRow(NamedTuple):
    name: str
    train_count: int
    test_count: int
    scores: list[ClassScore]  # One for each method.


def render_report(contents: ReportContents) -> str:
    """Return the report's HTML.

    Its links assume that it is saved at `contents.command.report_path`, or with no command, in
    the project's results/.

    Raises:
        ScenelabError: If an image is missing or has changed since it was hashed.
    """
    samples = [*contents.samples, *_list_excluded_samples(contents)]
    data = build_page_data(contents, samples)
    data_json = encode_embedded_json(data)
    allowed_sources = {"img-src": f"data: {LOCAL_SOURCES}"}
    location_stylesheet = None
    if data["datasetUrl"] is None and contents.command is None:
        location_stylesheet = f"../{LOCATION_STYLESHEET}"
        allowed_sources["style-src"] = LOCAL_SOURCES

    thumbnails = create_thumbnails(
        contents.root,
        _sort_by_thumbnail_priority(contents, samples),
        MAX_EMBEDDED_BYTES - len(data_json),
        contents.white_level,
        can_link=bool(data["datasetUrl"] or location_stylesheet),
    )
    thumbnails_by_index = {
        index: thumbnails[sample.path]
        for index, sample in enumerate(samples)
        if sample.path in thumbnails
    }

    model_name = f"models/{contents.best_method}.safetensors"
    if contents.command:
        model_name = contents.command.model_path.name  # Its directory may be private.
    # A report outside a project may list every file, since no CSV file does.
    listed_count = None if contents.command else MAX_LISTED_FILES
    return render_page(
        "report",
        allowed_sources,
        contents=contents,
        dataset_name=Path(os.path.abspath(contents.root)).name,
        model_argument=shlex.quote(model_name),
        verdict=build_verdict(contents),
        terms=select_terms(contents.best_results),
        recall_and_precision=RECALL_AND_PRECISION,
        method_titles={key: METHODS[key].title for key in contents.results},
        class_rows=_build_class_rows(contents),
        corrected_rows=contents.applied_corrections[:listed_count],
        skipped_rows=[
            file._replace(reason=redact_paths(file.reason, contents.root))
            for file in contents.skipped[:listed_count]
        ],
        location_stylesheet=location_stylesheet,
        data_json=data_json,
        thumbnails_json=encode_embedded_json(thumbnails_by_index),
        format_count=format_count,
        format_percent=format_percent,
    )


def _list_finding_paths(contents: ReportContents) -> list[str]:
    paths = []
    for finding in contents.findings:
        paths.append(finding.path)
        if finding.other:
            paths.append(finding.other)
    return paths


def _list_excluded_samples(contents: ReportContents) -> list[Sample]:
    """Return the files that the findings name and the manifest lacks."""
    paths = set(_list_finding_paths(contents)) - {sample.path for sample in contents.samples}
    return [Sample(path, "", sha256=_hash_file(contents.root / path)) for path in sorted(paths)]


def _hash_file(path: Path) -> str:
    """Return the file's SHA-256, or an empty string if it can't be read."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""


def _sort_by_thumbnail_priority(
    contents: ReportContents, samples: Sequence[Sample]
) -> list[Sample]:
    """Put findings and confident mistakes first, and training images last."""
    finding_paths = _list_finding_paths(contents)
    best_results = contents.best_results
    predictions = sorted(best_results.predictions, key=lambda row: -row.confidence)
    paths = finding_paths[:PRIORITY_FINDING_COUNT]
    paths += _list_mistake_paths(best_results._replace(predictions=predictions))
    paths += finding_paths
    for results in contents.results.values():
        paths += _list_mistake_paths(results)
    paths += [row.path for row in predictions]
    sample_by_path = {sample.path: sample for sample in samples}
    return [sample_by_path[path] for path in dict.fromkeys([*paths, *sample_by_path])]


def _list_mistake_paths(results: EvaluationResults) -> list[str]:
    return [row.path for row in filter(results.task.is_mistake, results.predictions)]


def _build_class_rows(contents: ReportContents) -> list[ClassRow]:
    """Return a row for each class, in the order of the best method's `rank_classes`."""
    scores_by_method = {
        key: {score.name: score for score in rank_classes(results)}
        for key, results in contents.results.items()
    }
    names = [*scores_by_method[contents.best_method], *sorted(contents.model_classes)]
    return [
        ClassRow(
            name,
            contents.class_counts[name, "train"],
            contents.class_counts[name, "test"],
            [
                scores.get(name, ClassScore(name, None, None, {}))
                for scores in scores_by_method.values()
            ],
        )
        for name in dict.fromkeys(names)
    ]
