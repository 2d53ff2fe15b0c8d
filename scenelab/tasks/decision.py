"""The three decisions, and the confidence threshold above which a prediction is accepted."""

import math
from typing import Any, NamedTuple

import numpy as np

from scenelab.storage.models import StoredModel

DECISIONS = ("accept", "review", "unknown")
ACCEPT, REVIEW, UNKNOWN = range(len(DECISIONS))
# The safety margin on the number of validation errors, in standard deviations. It also has to cover
# the difference between the training images and later ones, so it is that of a 99% interval.
ERROR_MARGIN_Z = 2.58
# Where accuracy hardly changes with confidence, the margin would cost most of the coverage and gain
# little. It may therefore remove at most this fraction of the validation samples.
MAX_MARGIN_COVERAGE = 0.07


class Decisions(NamedTuple):
    """A policy's outputs for N samples and C classes, as NumPy arrays or torch tensors."""

    probabilities: Any  # [N, C]
    decision_indices: Any  # [N] indices into DECISIONS.
    ood_scores: Any  # [N]; see `ood.OodDetection`.


class AcceptanceRule(NamedTuple):
    """The confidence at which accepted predictions are expected to reach `target_accuracy`."""

    target_accuracy: float | None = None
    threshold: float | None = None  # None accepts nothing, and `note` gives the reason.
    note: str = "This model's accuracy was not validated, so it accepts none."


def get_expected_shares(model: StoredModel) -> dict[str, float] | None:
    """Return the fractions of validation samples that were `accept` and `unknown`, by decision.

    The result is None for a model that was not validated, or that an earlier release trained.
    """
    if "expected_accepted_share" not in model.info:
        return None
    return {
        "accept": model.info["expected_accepted_share"],
        "unknown": model.info.get("expected_unknown_share", 0.0),
    }


def build_acceptance_info(rule: AcceptanceRule, confidences: np.ndarray) -> dict[str, Any]:
    """Return the entries of a model's info that store `rule` and its validation coverage.

    Args:
        rule: The fitted rule.
        confidences: Out-of-fold confidences [samples], with 0 for a sample that can't be accepted.
    """
    info: dict[str, Any] = {"accept": rule._asdict()}
    if len(confidences):
        is_accepted = confidences >= (math.inf if rule.threshold is None else rule.threshold)
        info["expected_accepted_share"] = round(float(is_accepted.mean()), 6)
    return info


def note_unchecked_labels(model: StoredModel, unchecked_count: int) -> StoredModel:
    """Record in `model` that a model gave `unchecked_count` of its training labels, if any.

    If `model` has an acceptance threshold, its note then says that the target is agreement.
    """
    if not unchecked_count:
        return model
    info = model.info | {"unchecked_label_count": unchecked_count}
    rule = AcceptanceRule(**model.info.get("accept", {}))
    if rule.threshold is not None and rule.target_accuracy is not None:
        note = (
            f"The training labels include {unchecked_count:,} that a model gave and nobody has "
            f"checked, so the target of {100 * rule.target_accuracy:g}% for accepted images is "
            "agreement with that model. Fewer may be right; check the labels, and train again."
        )
        info["accept"] = rule._replace(note=note)._asdict()
    return StoredModel(model.arrays, info)


def fit_acceptance_rule(
    confidences: np.ndarray, is_correct: np.ndarray, target_accuracy: float
) -> AcceptanceRule:
    """Find the lowest threshold at which the accepted validation samples reach the target.

    Validation overestimates the accuracy of that threshold: the search stops where errors happen to
    be few, and the final model is more confident than the folds' models. So each threshold's error
    count `e` is replaced by `e + 1 + ERROR_MARGIN_Z * sqrt(e)`. The 1 is conformal selection's
    correction, and the last term is limited by MAX_MARGIN_COVERAGE.

    Args:
        confidences: Out-of-fold confidences [samples].
        is_correct: Whether each of those predictions was correct, bool [samples].
        target_accuracy: The `accept.accuracy` parameter, between 0 and 1.
    """
    sample_count = len(is_correct)
    required_count = math.ceil(round(target_accuracy / (1 - target_accuracy), 6))
    parameter = f"accept.accuracy={target_accuracy:g}"
    if sample_count < required_count:
        note = (
            f"No image is accepted: {parameter} needs {required_count} validation images, and "
            f"there are {sample_count}; add at least {required_count - sample_count} training "
            "images, or lower it."
        )
        return AcceptanceRule(target_accuracy, None, note)

    order = np.argsort(-confidences, kind="stable")
    thresholds = confidences[order]
    accepted_counts = np.arange(1, sample_count + 1)
    correct_counts = is_correct[order].cumsum()
    # A threshold accepts all samples of equal confidence, so only the last of them is a candidate.
    is_last_of_ties = np.append(thresholds[1:] < thresholds[:-1], True)

    def find_largest_count(error_margins: np.ndarray | float) -> int:
        accuracies = (correct_counts - error_margins) / (accepted_counts + 1)
        return accepted_counts[is_last_of_ties & (accuracies >= target_accuracy)].max(initial=0)

    count_without_margin = find_largest_count(0.0)
    if count_without_margin == 0:
        note = f"No image is accepted: no confidence threshold reached {parameter} in validation."
        return AcceptanceRule(target_accuracy, None, note)
    accepted_count = max(
        find_largest_count(ERROR_MARGIN_Z * np.sqrt(accepted_counts - correct_counts)),
        count_without_margin - int(MAX_MARGIN_COVERAGE * sample_count),
        required_count,
    )
    return AcceptanceRule(target_accuracy, float(thresholds[accepted_count - 1]), "")
