"""Average precision and the precision-recall curve of one label, and their sampling variance.

In shapes, N counts samples and C counts labels. `labels` are in the encoding of `encoding.py`.
"""

from typing import NamedTuple

import numpy as np

from scenelab.tasks.multilabel.encoding import PRESENT, UNLABELLED


class Ranking(NamedTuple):
    """One label's counts at each of its T distinct scores, taken as a threshold, highest first."""

    thresholds: np.ndarray  # [T]
    true_positives: np.ndarray  # [T], among the samples that score at least the threshold.
    predicted_counts: np.ndarray  # [T]
    threshold_indices: np.ndarray  # [labelled samples]: the index of each one's own score.

    @property
    def positive_count(self) -> int:
        return int(self.true_positives[-1]) if len(self.thresholds) else 0

    @property
    def precisions(self) -> np.ndarray:
        return self.true_positives / self.predicted_counts

    @property
    def recall_gains(self) -> np.ndarray:
        """What each threshold adds to the recall of the one above it, [T]."""
        return np.diff(self.true_positives, prepend=0) / self.positive_count


class AveragePrecisions(NamedTuple):
    """Each label's average precision, and what the variance of their mean is estimated from."""

    values: np.ndarray  # [C]; NaN for a label with no positive sample.
    influences: np.ndarray  # [N]: the derivative of `mean` in each sample's weight.

    @property
    def mean(self) -> float | None:
        """The mean over the labels that have positives, or None if there are none."""
        defined = self.values[~np.isnan(self.values)]
        return round(float(defined.mean()), 12) if len(defined) else None


def rank_samples(scores: np.ndarray, labels: np.ndarray) -> Ranking:
    """Rank the labelled samples of one label by their `scores` [N]. `labels` is [N]."""
    is_labelled = labels != UNLABELLED
    negated, indices, counts = np.unique(
        -scores[is_labelled], return_inverse=True, return_counts=True
    )
    positives = np.bincount(indices[labels[is_labelled] == PRESENT], minlength=len(counts))
    return Ranking(-negated, positives.cumsum(), counts.cumsum(), indices)


def compute_average_precisions(scores: np.ndarray, labels: np.ndarray) -> AveragePrecisions:
    """Return scikit-learn's uninterpolated average precision of each column of `scores` [N, C]."""
    values, influences = np.full(labels.shape[1], np.nan), np.zeros(len(labels))
    scored_indices = np.flatnonzero((labels == PRESENT).any(0))
    for index in scored_indices:
        column = labels[:, index]
        ranking = rank_samples(scores[:, index], column)
        values[index] = ranking.recall_gains @ ranking.precisions
        is_labelled = column != UNLABELLED
        influences[is_labelled] += _compute_influences(ranking, column[is_labelled] == PRESENT)
    return AveragePrecisions(values, influences / max(1, len(scored_indices)))


def sample_curve(ranking: Ranking, point_count: int) -> list[list[float]]:
    """Return [recall, precision] at the first threshold to reach each of evenly spaced recalls."""
    if ranking.positive_count == 0:
        return []
    target_counts = np.linspace(0, ranking.positive_count, point_count).clip(1)
    indices = np.unique(np.searchsorted(ranking.true_positives, target_counts))
    recalls = ranking.true_positives[indices] / ranking.positive_count
    return np.column_stack([recalls, ranking.precisions[indices]]).round(4).tolist()


def _compute_influences(ranking: Ranking, is_positive: np.ndarray) -> np.ndarray:
    """Differentiate the average precision in the weight of each labelled sample.

    A sample changes the precision at every threshold that it reaches. A positive one also adds its
    own precision to the mean.
    """
    gains, precisions = ranking.recall_gains, ranking.precisions
    slopes = gains / ranking.predicted_counts
    as_negative = -(slopes * precisions)[::-1].cumsum()[::-1]
    own_terms = (precisions - gains @ precisions) / ranking.positive_count
    as_positive = as_negative + slopes[::-1].cumsum()[::-1] + own_terms
    indices = ranking.threshold_indices
    return np.where(is_positive, as_positive[indices], as_negative[indices])
