"""Choose one label's threshold from its out-of-fold probabilities."""

import math
from typing import NamedTuple

import numpy as np

from scenelab.tasks.multilabel.ranking import Ranking

ZERO_SHOT_THRESHOLD = 0.5  # For a label that has only its name.
UNVALIDATED_THRESHOLD = 0.25  # For a trained label with no held-out positive: half of an F1 of 0.5.
# The confidence with which validation must show a minimum recall or precision. At 0.5, about half
# of all labels would miss their minimum on new images.
TARGET_CONFIDENCE = 0.8
MIN_POSITIVE_COUNT = 5  # With fewer, the best F1 is reported as uncertain.


class LabelRule(NamedTuple):
    """A label is predicted if its probability is at least `threshold`."""

    threshold: float = ZERO_SHOT_THRESHOLD
    min_recall: float | None = None
    min_precision: float | None = None
    note: str = ""  # Why validation doesn't support the threshold, or an empty string.


def fit_label_rule(
    name: str, ranking: Ranking, min_recall: float | None, min_precision: float | None
) -> LabelRule:
    """Find the threshold nearest to the best F1 that meets the minimums. Recall takes priority.

    Args:
        name: The label, for the note.
        ranking: Its validation samples, ranked by calibrated probability.
        min_recall: The label's `accept.min_recall`, if any.
        min_precision: The label's `accept.min_precision`, if any.
    """
    positive_count = ranking.positive_count
    minimums = {"min_recall": min_recall, "min_precision": min_precision}
    notes = [
        f"{name}: accept.{key}={minimum:g} needs {count_required_positives(minimum)} validation "
        f"images with the label, and there are {positive_count}; add training images, or lower it."
        for key, minimum in minimums.items()
        if minimum and positive_count < count_required_positives(minimum)
    ]
    if not notes and positive_count < MIN_POSITIVE_COUNT:
        notes.append(
            f"{name}: its threshold is uncertain, since {positive_count} of the validation images "
            f"have the label; add training images until at least {MIN_POSITIVE_COUNT} do."
        )
    if positive_count == 0:
        return LabelRule(UNVALIDATED_THRESHOLD, min_recall, min_precision, " ".join(notes))

    threshold = _find_f1_threshold(ranking)
    precision_floor = 0.0
    if min_precision:
        precision_floor, is_shown = _find_precision_threshold(ranking, min_precision, threshold)
        threshold = max(threshold, precision_floor)
        if not is_shown and not notes:
            notes.append(
                f"{name}: no threshold showed accept.min_precision={min_precision:g} in "
                "validation, so the nearest one is used; add training images, or lower it."
            )
    if min_recall:
        threshold = min(threshold, _find_recall_threshold(ranking, min_recall))
        if threshold < precision_floor and not notes:
            notes.append(
                f"{name}: no threshold showed both accept.min_recall={min_recall:g} and "
                f"accept.min_precision={min_precision:g} in validation, so only the recall is met."
            )
    return LabelRule(threshold, min_recall, min_precision, " ".join(notes))


def count_required_positives(minimum: float) -> int:
    """Return the fewest positives that show a recall or precision of `minimum`, with no error."""
    return math.ceil(math.log(1 - TARGET_CONFIDENCE) / math.log(minimum))


def _find_f1_threshold(ranking: Ranking) -> float:
    """Return half of the best F1, which is its threshold if the probabilities are calibrated.

    A sample raises the expected F1 exactly if its probability exceeds half of it. The score at
    which the validation samples happen to reach their best F1 varies much more.
    """
    f1_scores = 2 * ranking.true_positives / (ranking.predicted_counts + ranking.positive_count)
    return float(f1_scores.max() / 2)


def _find_recall_threshold(ranking: Ranking, min_recall: float) -> float:
    """Return the highest threshold that shows `min_recall`, or else that of the last positive."""
    hits = ranking.true_positives
    confidences = _compute_confidences(hits, ranking.positive_count - hits, min_recall)
    is_sufficient = (confidences >= TARGET_CONFIDENCE) | (hits == ranking.positive_count)
    return float(ranking.thresholds[is_sufficient.argmax()])


def _find_precision_threshold(
    ranking: Ranking, min_precision: float, f1_threshold: float
) -> tuple[float, bool]:
    """Return the threshold nearest to `f1_threshold` that shows `min_precision`, and True.

    If none shows it, return the one that comes closest, and False.
    """
    hits = ranking.true_positives
    confidences = _compute_confidences(hits, ranking.predicted_counts - hits, min_precision)
    is_shown = confidences >= TARGET_CONFIDENCE
    if not is_shown.any():
        return float(ranking.thresholds[confidences.argmax()]), False
    f1_index = max(0, int((ranking.thresholds >= f1_threshold).sum()) - 1)
    if is_shown[f1_index]:
        return min(f1_threshold, float(ranking.thresholds[f1_index])), True
    candidates = np.flatnonzero(is_shown)
    return float(ranking.thresholds[candidates[np.abs(candidates - f1_index).argmin()]]), True


def _compute_confidences(hits: np.ndarray, errors: np.ndarray, minimum: float) -> np.ndarray:
    """Return the Clopper-Pearson confidence that the rate of `hits` is at least `minimum`."""
    from scipy.special import betainc  # Slow to import, and needed only with a minimum.

    return np.where(hits > 0, betainc(errors + 1, hits.clip(1), 1 - minimum), 0)
