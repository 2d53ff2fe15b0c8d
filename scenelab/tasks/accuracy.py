"""Mean-class (balanced) accuracy and its confidence intervals. N counts samples.

`groups` holds one ID for each sample. Samples with the same ID are correlated, and a sample with an
empty ID is independent of all others. None means that every sample is independent.
"""

from collections.abc import Sequence

import numpy as np

from scenelab.tasks.interface import PairedComparison

Z_95 = 1.96  # The standard normal quantile of a two-sided 95% interval.
# The prior of the intraclass correlation is 1, with the weight of this many groups that have an
# error. Few errors give no evidence that the samples of a group are independent.
CORRELATION_PRIOR_WEIGHT = 3


def compute_balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Return weights [N] that sum to 1 and give each class in `labels` [N] the same total."""
    _, class_indices, class_counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (len(class_counts) * class_counts[class_indices])


def compute_mean_class_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean recall of `predicted` [N] over the classes that occur in `labels` [N]."""
    return round(float(compute_balanced_weights(labels) @ (labels == predicted)), 12)


def index_groups(groups: Sequence[str]) -> np.ndarray:
    """Return consecutive group indices [N] from 0. Each empty ID gets an index of its own."""
    indices: dict[str | int, int] = {}
    keys = (group or position for position, group in enumerate(groups))
    return np.array([indices.setdefault(key, len(indices)) for key in keys], int)


def compute_effective_sample_size(
    weights: np.ndarray, groups: Sequence[str] | None = None, is_correct: np.ndarray | None = None
) -> float:
    """Return the number of independent samples whose plain mean is as precise as a weighted mean.

    This is Kish's effective sample size, with the design effect of cluster sampling.

    Args:
        weights: Each sample's weight [N]. They sum to 1.
        groups: Each sample's group ID.
        is_correct: The outcomes, bool [N], from which the correlation within groups is estimated.
            Without them it is taken to be 1, so that each group counts as one sample.
    """
    independent_variance = float(weights @ weights)
    if groups is None or not any(groups):
        return 1 / independent_variance
    group_indices = index_groups(groups)
    pair_weight = float(np.square(np.bincount(group_indices, weights)).sum()) - independent_variance
    correlation = 1.0
    if is_correct is not None and pair_weight > 0:
        correlation = _estimate_correlation(weights, group_indices, is_correct, pair_weight)
    return 1 / (independent_variance + correlation * pair_weight)


def compute_wilson_bounds(score: float, sample_size: float) -> list[float]:
    """Return Wilson's 95% interval [low, high] for the proportion `score` of `sample_size`."""
    z2_over_n = Z_95**2 / sample_size
    midpoint = score + z2_over_n / 2
    half_width = (z2_over_n * score * (1 - score) + z2_over_n**2 / 4) ** 0.5
    bounds = (midpoint - half_width, midpoint + half_width)
    return [round(bound / (1 + z2_over_n), 6) for bound in bounds]


def compute_accuracy_interval(
    is_correct: np.ndarray, groups: Sequence[str] | None = None, labels: np.ndarray | None = None
) -> list[float]:
    """Return the 95% interval [low, high] of an accuracy, or [] if there are no samples.

    Args:
        is_correct: Whether each prediction is correct, bool [N].
        groups: Each sample's group ID.
        labels: Each sample's class [N], for the mean-class accuracy. None gives the plain accuracy.
    """
    if not len(is_correct):
        return []
    weights = compute_balanced_weights(np.zeros(len(is_correct)) if labels is None else labels)
    score = round(float(weights @ is_correct), 12)
    return compute_wilson_bounds(score, compute_effective_sample_size(weights, groups, is_correct))


def compute_wilson_interval(
    score: float, labels: np.ndarray, groups: Sequence[str] | None = None
) -> list[float]:
    """Return the 95% interval of a mean-class accuracy on `labels` [N] with unknown outcomes.

    Each group counts as one sample. With the outcomes, `compute_accuracy_interval` is narrower.
    """
    sample_size = compute_effective_sample_size(compute_balanced_weights(labels), groups)
    return compute_wilson_bounds(score, sample_size)


def compare_mean_class_accuracies(
    labels: np.ndarray,
    correct_before: np.ndarray,
    correct_after: np.ndarray,
    groups: Sequence[str] | None = None,
) -> PairedComparison:
    """Compare two models on the same samples by McNemar's test, with class-balanced weights.

    The differences are summed within each group first, which makes the variance cluster-robust.
    The continuity correction is the largest such sum, so that small test sets agree with the exact
    test. The interval's half-width is at least 3 divided by the number of groups (rule of three).

    Args:
        labels: Class names [N].
        correct_before: Whether the older model predicted each label, bool [N].
        correct_after: The same for the newer model.
        groups: Each sample's group ID.
    """
    weights = compute_balanced_weights(labels)
    before, after = float(weights @ correct_before), float(weights @ correct_after)
    change = round(after - before, 12)

    group_indices = np.arange(len(labels)) if groups is None else index_groups(groups)
    differences = np.bincount(group_indices, weights * correct_after - weights * correct_before)
    half_width = float(Z_95 * np.linalg.norm(differences) + np.abs(differences).max())
    half_width = max(half_width, 3 / len(differences))

    classes, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    class_before = (np.bincount(class_indices, correct_before) / counts).tolist()
    class_after = (np.bincount(class_indices, correct_after) / counts).tolist()
    return PairedComparison(
        before=before,
        after=after,
        change=change,
        interval=(max(-1.0, change - half_width), min(1.0, change + half_width)),
        sample_count=len(labels),
        fixed_count=int((correct_after & ~correct_before).sum()),
        broken_count=int((correct_before & ~correct_after).sum()),
        class_scores=list(zip(classes.tolist(), class_before, class_after, strict=True)),
    )


def _estimate_correlation(
    weights: np.ndarray, group_indices: np.ndarray, is_correct: np.ndarray, pair_weight: float
) -> float:
    """Estimate the intraclass correlation by moments, shrunk towards 1.

    `pair_weight` is the sum of the products of weights over ordered pairs within a group.
    """
    score = float(weights @ is_correct)
    is_rare_outcome = is_correct != (score > 0.5)
    has_partner = np.bincount(group_indices)[group_indices] > 1
    evidence_count = len(np.unique(group_indices[is_rare_outcome & has_partner]))
    if evidence_count == 0:
        return 1.0
    residuals = weights * (is_correct - score)
    covariance = np.square(np.bincount(group_indices, residuals)).sum() - residuals @ residuals
    estimate = float(np.clip(covariance / (score * (1 - score) * pair_weight), 0, 1))
    prior_share = CORRELATION_PRIOR_WEIGHT / (CORRELATION_PRIOR_WEIGHT + evidence_count)
    return estimate + prior_share * (1 - estimate)
