"""The output manifest of SageMaker Ground Truth: JSON Lines with `source-ref` and job metadata."""

from itertools import chain
from typing import Any

from scenelab.datasets.label_sets import NO_LABELS
from scenelab.datasets.readers.annotations import build_result, resolve_annotations
from scenelab.datasets.readers.interface import Annotation, DatasetFiles, ReaderResult
from scenelab.datasets.readers.table_files import (
    JSON_SUFFIXES,
    build_file_error,
    read_head,
    read_json_values,
)
from scenelab.errors import ParameterRequiredError, format_list

LAYOUT = "table"


def find_files(dataset: DatasetFiles) -> list[str]:
    paths = []
    for path in dataset.other_paths:
        if path.lower().endswith(JSON_SUFFIXES) and '"source-ref"' in read_head(dataset.root, path):
            records = read_json_values(dataset.root, path)
            if any(_get_labels_by_job(record) for _, record in records):
                paths.append(path)
    return paths


def read_dataset(dataset: DatasetFiles, paths: list[str], base: ReaderResult) -> ReaderResult:
    files = []
    for path in paths:
        records = read_json_values(dataset.root, path)
        labels_by_line = {line: _get_labels_by_job(record) for line, record in records}
        jobs = sorted(set().union(*labels_by_line.values()))
        job = dataset.settings.label_column
        # Rekognition writes one attribute for each class, so attributes that agree are merged.
        has_conflict = any(len(set(labels.values())) > 1 for labels in labels_by_line.values())
        named_jobs = {item for labels in labels_by_line.values() for item in labels.items()}
        is_attribute_per_label = dataset.is_multilabel and len(named_jobs) == len(jobs)
        if job not in jobs and (job or (has_conflict and not is_attribute_per_label)):
            raise ParameterRequiredError(
                f"{format_list([path])} has the label attributes {format_list(jobs)}; set "
                "split.label_column to one",
                {"split.label_column": jobs[0]},
            )
        entries = []
        for line, record in records:
            origin = f"{path}, line {line}"
            if not isinstance(record, dict) or "source-ref" not in record:
                raise build_file_error(origin, "has no source-ref")
            labels_by_job = labels_by_line[line]
            labels = labels_by_job.get(job or "", ())
            if not job:
                labels = tuple(dict.fromkeys(chain.from_iterable(labels_by_job.values())))
            if dataset.is_multilabel and not labels and (job in labels_by_job or not job):
                labels = (NO_LABELS,) if labels_by_job else ()
            entries.append(Annotation(str(record["source-ref"]), labels, origin=origin))
        files.append(resolve_annotations(dataset, path, entries))
    return build_result(base, files, LAYOUT, f"the SageMaker manifest {format_list(paths)}")


def _get_labels_by_job(record: Any) -> dict[str, tuple[str, ...]]:
    """Map the label attribute of each classification job in `record` to its class names."""
    labels: dict[str, tuple[str, ...]] = {}
    for key, metadata in record.items() if isinstance(record, dict) else ():
        if not key.endswith("-metadata") or not isinstance(metadata, dict):
            continue
        if "classification" not in str(metadata.get("type", "classification")):
            continue
        job = key.removesuffix("-metadata")
        if metadata.get("class-name") is not None:
            labels[job] = (str(metadata["class-name"]),)
        elif isinstance(metadata.get("class-map"), dict):
            labels[job] = tuple(map(str, metadata["class-map"].values()))
    return labels
