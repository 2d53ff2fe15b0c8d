"""95% intervals of the mean average precision, and of its change between two models.

The variance is the infinitesimal jackknife's, with the samples' influences summed within each
group, so correlated samples count as one. `groups` is as in `tasks.accuracy`.
"""

from collections.abc import Sequence

import numpy as np

from scenelab.tasks.accuracy import Z_95, compute_wilson_bounds, index_groups
from scenelab.tasks.multilabel.encoding import PRESENT
from scenelab.tasks.multilabel.ranking import AveragePrecisions

# A test split with no misranked sample has no variance. So each label counts one more group of
# positives, whose precision differs from the mean by this much.
UNSEEN_DEVIATION = 0.5


def compute_interval(
    precisions: AveragePrecisions, labels: np.ndarray, groups: Sequence[str]
) -> list[float]:
    """Return [low, high] for `precisions.mean` on `labels` [N, C], or [] if it is undefined."""
    if precisions.mean is None:
        return []
    group_indices = index_groups(groups)
    variance = _sum_group_variance(precisions.influences, group_indices)
    variance += _compute_unseen_variance(labels, group_indices)
    # Wilson's interval keeps the bounds within 0 and 1, and is skewed like the estimate.
    score = np.clip(precisions.mean, variance**0.5, 1 - min(0.5, variance**0.5))
    return compute_wilson_bounds(precisions.mean, float(score * (1 - score) / variance))


def compute_interval_without_scores(
    score: float, labels: np.ndarray, groups: Sequence[str] | None
) -> list[float]:
    """Return a conservative [low, high], in which each group of positives is one binary outcome."""
    group_indices = np.arange(len(labels)) if groups is None else index_groups(groups)
    sizes = _compute_effective_positive_counts(labels, group_indices)
    return compute_wilson_bounds(score, float(len(sizes) ** 2 / (1 / sizes).sum()))


def compute_change_interval(
    before: AveragePrecisions, after: AveragePrecisions, labels: np.ndarray, groups: Sequence[str]
) -> tuple[float, float]:
    """Return the interval of `after.mean - before.mean`, both measured on `labels` [N, C]."""
    assert before.mean is not None
    assert after.mean is not None
    group_indices = index_groups(groups)
    variance = _sum_group_variance(after.influences - before.influences, group_indices)
    half_width = Z_95 * (variance + _compute_unseen_variance(labels, group_indices)) ** 0.5
    change = after.mean - before.mean
    return max(-1.0, change - half_width), min(1.0, change + half_width)


def _sum_group_variance(influences: np.ndarray, group_indices: np.ndarray) -> float:
    sums = np.bincount(group_indices, influences)
    return float(sums @ sums * len(sums) / max(1, len(sums) - 1))


def _compute_unseen_variance(labels: np.ndarray, group_indices: np.ndarray) -> float:
    sizes = _compute_effective_positive_counts(labels, group_indices)
    return float(np.square(UNSEEN_DEVIATION / (sizes + 1) / len(sizes)).sum())


def _compute_effective_positive_counts(labels: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    """Return Kish's effective number of groups of positives, for each label that has any."""
    group_sizes = (np.bincount(group_indices[column == PRESENT]) for column in labels.T)
    return np.array([sizes.sum() ** 2 / (sizes @ sizes) for sizes in group_sizes if len(sizes)])
