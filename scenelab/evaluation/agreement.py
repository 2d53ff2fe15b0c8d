"""Scores on unchecked labels, which a model gave and nobody has moved or confirmed.

Such a score measures agreement with that model. In metrics.json its `accuracy` key is therefore
null, and the value is under the same key with `agreement`: `mean_class_agreement`, for example.
"""

from collections.abc import Mapping
from typing import Any

VALIDATION_KEY = "validation_accuracy"


def mark_unchecked_labels(
    metrics: Mapping[str, Any], test_count: int, training_count: int
) -> dict[str, Any]:
    """Return `metrics` with `unchecked_labels`, and with the scores on those labels renamed.

    Args:
        metrics: The contents of metrics.json. They are unchanged if both counts are 0.
        test_count: The number of test samples with an unchecked label.
        training_count: The number of training samples with one.
    """
    marked: dict[str, Any] = {}
    for key, value in metrics.items():
        unchecked_count = training_count if key == VALIDATION_KEY else test_count
        marked |= _rename_accuracies({key: value}) if unchecked_count else {key: value}
    if test_count:
        marked["per_class"] = [_rename_accuracies(entry) for entry in metrics["per_class"]]
    if test_count or training_count:
        counts = {"test_images": test_count, "training_images": training_count}
        marked["unchecked_labels"] = [counts]
    return marked


def restore_score_keys(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `metrics` in which each `accuracy` key holds its agreement, if any."""
    restored = _copy_agreements(metrics)
    if "unchecked_labels" in metrics:
        restored["per_class"] = [_copy_agreements(entry) for entry in metrics["per_class"]]
    return restored


def _rename_accuracies(scores: Mapping[str, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for key, value in scores.items():
        renamed[key] = None
        renamed[key.replace("accuracy", "agreement")] = value
    return renamed


def _copy_agreements(scores: Mapping[str, Any]) -> dict[str, Any]:
    return {key: scores.get(key.replace("accuracy", "agreement"), scores[key]) for key in scores}
