"""A multi-label model's part of metrics.json, and its rows of predictions.csv.

In shapes, N counts samples and C counts labels.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from scenelab.datasets.manifest import Sample
from scenelab.tasks.accuracy import compute_accuracy_interval
from scenelab.tasks.calibration import compute_calibration_error
from scenelab.tasks.decision import ACCEPT, DECISIONS, UNKNOWN
from scenelab.tasks.interface import SamplePrediction, TaskEvaluation
from scenelab.tasks.multilabel.encoding import (
    ABSENT,
    PRESENT,
    UNLABELLED,
    encode_label_sets,
    find_exact_matches,
    format_label_sets,
)
from scenelab.tasks.multilabel.intervals import compute_interval
from scenelab.tasks.multilabel.policy import MultilabelPolicy
from scenelab.tasks.multilabel.ranking import compute_average_precisions, rank_samples, sample_curve

CURVE_POINT_COUNT = 21
# Labels are ranked by the probabilities as predictions.csv stores them, so that the gate's scores
# equal those in metrics.json.
PROBABILITY_DECIMALS = 8


def evaluate_policy(
    policy: MultilabelPolicy,
    samples: Sequence[Sample],
    batches: Iterable[tuple[np.ndarray, np.ndarray]],
) -> TaskEvaluation:
    """Implement `interface.Task.evaluate_batches`. Unlabelled cells count in no metric."""
    classes, groups = policy.classes, [sample.group for sample in samples]
    labels = encode_label_sets([sample.label for sample in samples], classes)
    probabilities, decisions = _predict_batches(policy, batches)
    is_predicted = policy.select_labels(probabilities)
    confidences = policy.compute_confidences(probabilities)
    probabilities = probabilities.round(PROBABILITY_DECIMALS)

    precisions = compute_average_precisions(probabilities, labels)
    per_class = [
        {
            "class": name,
            **_compute_label_metrics(is_predicted[:, index], labels[:, index]),
            "average_precision": _convert_to_json(precisions.values[index]),
            **policy.rules[index]._asdict(),
            "curve": sample_curve(
                rank_samples(probabilities[:, index], labels[:, index]), CURVE_POINT_COUNT
            ),
        }
        for index, name in enumerate(classes)
    ]
    is_labelled = labels != UNLABELLED
    is_scored = is_labelled.any(1)
    is_correct = find_exact_matches(is_predicted, labels)
    is_accepted = (decisions == ACCEPT) & is_scored
    calibration_error = None
    if is_labelled.any():
        outcomes = labels[is_labelled] == PRESENT
        calibration_error = round(
            compute_calibration_error(probabilities[is_labelled], outcomes), 6
        )

    scores = {
        "mean_average_precision": precisions.mean,
        "macro_f1": _compute_mean([entry["f1"] for entry in per_class if entry["test_images"]]),
        "exact_match_accuracy": _compute_mean(is_correct[is_scored]),
        "validation_accuracy": policy.model.info["validation_accuracy"],
        "calibration_error": calibration_error,
        "accepted_share": _compute_mean(decisions == ACCEPT),
        "accepted_accuracy": _compute_mean(is_correct[is_accepted]),
        "unknown_share": _compute_mean(decisions == UNKNOWN),
    }
    details: dict[str, list[Any]] = {
        "interval_95": compute_interval(precisions, labels, groups),
        "accepted_interval_95": compute_accuracy_interval(
            is_correct[is_accepted], list(compress(groups, is_accepted))
        ),
        "accept": [policy.acceptance._asdict()],
        "per_class": per_class,
    }
    predictions = [
        SamplePrediction(
            path=sample.path,
            sha256=sample.sha256,
            label=sample.label,
            predicted=predicted,
            confidence=round(float(confidences[index]), 6),
            decision=DECISIONS[decisions[index]],
            group=sample.group,
            probabilities=dict(zip(classes, probabilities[index].tolist(), strict=True)),
        )
        for index, (sample, predicted) in enumerate(
            zip(samples, format_label_sets(is_predicted, classes), strict=True)
        )
    ]
    return TaskEvaluation(scores, details, predictions)


def _predict_batches(
    policy: MultilabelPolicy, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities [N, C] and the decision indices [N]."""
    probabilities, decisions = [np.empty((0, len(policy.classes)))], [np.empty(0, int)]
    for features, logits in batches:
        batch = policy.compute_decisions(features, logits)
        probabilities.append(batch.probabilities)
        decisions.append(batch.decision_indices)
    return np.concatenate(probabilities), np.concatenate(decisions)


def _compute_label_metrics(is_predicted: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Return one label's counts and rates at its threshold. Both arguments are [N]."""
    positive_count = int((labels == PRESENT).sum())
    hit_count = int((is_predicted & (labels == PRESENT)).sum())
    false_positive_count = int((is_predicted & (labels == ABSENT)).sum())
    predicted_count = hit_count + false_positive_count
    return {
        "test_images": positive_count,
        "labelled_images": int((labels != UNLABELLED).sum()),
        "false_positives": false_positive_count,
        "misses": positive_count - hit_count,
        "precision": hit_count / predicted_count if predicted_count else None,
        "recall": hit_count / positive_count if positive_count else None,
        "f1": 2 * hit_count / (positive_count + predicted_count) if positive_count else None,
    }


def _compute_mean(values: Sequence[float] | np.ndarray) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _convert_to_json(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), 12)
