"""Build the JSON that the report's scripts display. web/modules/report/data.js decodes it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scenelab.datasets.manifest import Sample
from scenelab.evaluation.audit import Finding
from scenelab.evaluation.results import EvaluationResults, SamplePrediction
from scenelab.methods.registry import METHODS
from scenelab.report.class_scores import rank_classes
from scenelab.report.contents import MIN_SUSPECT_SCORE, ClassEvidence, ReportContents
from scenelab.report.dataset_location import get_relative_dataset_url, get_url_relative_to_report
from scenelab.report.terms import select_terms
from scenelab.report.thumbnails import LINKABLE_SUFFIXES
from scenelab.tasks.decision import DECISIONS


class _Indices(NamedTuple):
    """The positions in the page's three lists."""

    images: Mapping[str, int]  # By path.
    classes: Mapping[str, int]
    label_texts: Mapping[str, int]  # A text is a class, or a multi-label task's label set.


def build_page_data(contents: ReportContents, samples: Sequence[Sample]) -> dict[str, Any]:
    """Return the page's data, in which images, classes and labels are indices into lists.

    Args:
        contents: The report's inputs.
        samples: The manifest, followed by the other files that the findings name.
    """
    indices = _build_indices(contents, samples)
    table = contents.correction_table
    return {
        "command": contents.command and contents.command.name,
        "datasetUrl": _get_dataset_url(contents),
        "linkableSuffixes": LINKABLE_SUFFIXES,
        "isMultilabel": contents.is_multilabel,
        "terms": select_terms(contents.best_results)._asdict(),
        "decisions": DECISIONS,
        "classes": list(indices.classes),
        "oodClasses": contents.ood_classes,
        "labelTexts": list(indices.label_texts),
        "images": [
            (
                sample.path,
                indices.label_texts.get(sample.label),
                sample.split,
                _encode_digest(sample),
            )
            for sample in samples
        ],
        "uncheckedImages": [
            index for path, index in indices.images.items() if path in contents.unchecked_paths
        ],
        "bestMethod": contents.best_method,
        "methods": {key: _build_method_data(contents, key, indices) for key in contents.results},
        "findings": [
            (
                indices.images[finding.path],
                _get_finding_kind(finding),
                indices.label_texts.get(finding.suggestion),
                indices.images.get(finding.other),
            )
            for finding in contents.findings
        ],
        "evidence": [
            (
                indices.images[path],
                [[indices.classes[row.name], *round_evidence(row)] for row in rows],
            )
            for path, rows in contents.evidence.items()
        ],
        "originalLabels": [
            (indices.images[correction.path], correction.was)
            for correction in contents.applied_corrections
            if correction.path in indices.images
        ],
        "corrections": {
            "revision": table.revision,
            "header": table.header,
            "rows": [row.cells for row in table.rows],
        },
    }


def round_evidence(evidence: ClassEvidence) -> list[int]:
    """Return the baseline and the contributions in hundredths, which sum to the rounded logit.

    The running total is rounded, not each term. Otherwise the errors would accumulate, and could
    reverse the order of two close classes.
    """
    totals = np.cumsum([0, evidence.baseline, *evidence.contributions.tolist()])
    return np.diff((100 * totals).round().astype(int)).tolist()


def _build_indices(contents: ReportContents, samples: Sequence[Sample]) -> _Indices:
    label_texts = {sample.label for sample in samples}
    label_texts.update(finding.suggestion for finding in contents.findings)
    for results in contents.results.values():
        label_texts.update(row.predicted for row in results.predictions)
    classes = contents.model_classes.union(*map(contents.parse_label, label_texts))
    return _Indices(
        images={sample.path: index for index, sample in enumerate(samples)},
        classes={name: index for index, name in enumerate(sorted(classes))},
        label_texts={text: index for index, text in enumerate(sorted(label_texts - {""}))},
    )


def _get_dataset_url(contents: ReportContents) -> str | None:
    if contents.command is None:
        return get_relative_dataset_url(contents.root)
    report_path = contents.command.report_path or Path("report.html")
    return get_url_relative_to_report(contents.root, report_path)


def _build_method_data(contents: ReportContents, key: str, indices: _Indices) -> dict[str, Any]:
    results = contents.results[key]
    (acceptance,) = results.metrics["accept"]
    return {
        "title": METHODS[key].title,
        "targetAccuracy": acceptance["target_accuracy"],
        "acceptanceNote": acceptance["note"],
        "coverage": results.metrics["accepted_share"],
        "acceptedAccuracy": results.scores["accepted_accuracy"],
        "labelCurves": _build_label_curves(results) if contents.is_multilabel else [],
        "predictions": [
            _encode_prediction(contents, row, indices)
            for row in sorted(results.predictions, key=lambda row: -row.confidence)
        ],
    }


def _encode_prediction(
    contents: ReportContents, row: SamplePrediction, indices: _Indices
) -> list[Any]:
    fields: list[Any] = [
        indices.images[row.path],
        indices.label_texts[row.predicted],
        row.confidence,
        DECISIONS.index(row.decision) if row.decision else None,
    ]
    if contents.is_multilabel:
        # Every label's probability would make the page grow with images times labels.
        names = {*contents.parse_label(row.label), *contents.parse_label(row.predicted)}
        probabilities = row.probabilities
        fields.append(
            [
                (indices.classes[name], probabilities[name])
                for name in sorted(names)
                if name in probabilities
            ]
        )
    return fields


def _build_label_curves(results: EvaluationResults) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "recall": recall,
            "precision": precision,
            "curve": entry["curve"],
            "averagePrecision": entry["average_precision"],
            "threshold": entry["threshold"],
            "minRecall": entry["min_recall"],
            "minPrecision": entry["min_precision"],
            "missCount": entry["misses"],
            "falsePositiveCount": entry["false_positives"],
            "note": entry["note"],
        }
        for name, recall, precision, entry in rank_classes(results)
    ]


def _get_finding_kind(finding: Finding) -> str:
    is_weak = finding.finding == "label" and finding.score < MIN_SUSPECT_SCORE
    return "weak_label" if is_weak else finding.finding


def _encode_digest(sample: Sample) -> str:
    """Return the digest in base64, which is a third shorter than hexadecimal."""
    return base64.b64encode(bytes.fromhex(sample.sha256)).decode()
