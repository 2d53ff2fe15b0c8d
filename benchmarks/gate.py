"""Simulate how often the gate fails and the interval covers: `python -m benchmarks.gate`."""

from typing import NamedTuple

import numpy as np

from benchmarks.measure import print_header, print_row
from scenelab.tasks.accuracy import compare_mean_class_accuracies, compute_accuracy_interval

CLASS_COUNT = 20
GROUP_SIZE = 10
TOLERANCE = 0.01
BROKEN, FIXED, UNCHANGED = range(3)


class GroupedRates(NamedTuple):
    """Fractions of the trials, with the groups and with each image taken as independent."""

    coverage: float  # Of the true accuracy, by the 95% interval.
    ungrouped_coverage: float
    failure_rate: float  # Of the gate, for two equally good models.
    ungrouped_failure_rate: float


def simulate_failure_rate(
    image_count: int, disagreement: float, accuracy_drop: float, trial_count: int = 4000
) -> float:
    """Return the fraction of simulated comparisons that the gate calls a regression.

    Args:
        image_count: The size of the test split.
        disagreement: The expected fraction of images on which exactly one model is correct.
        accuracy_drop: How much lower the expected accuracy of the second model is.
        trial_count: The number of comparisons.
    """
    rng = np.random.default_rng(0)
    labels = np.arange(image_count) % CLASS_COUNT
    probabilities = [
        (disagreement + accuracy_drop) / 2,
        (disagreement - accuracy_drop) / 2,
        1 - disagreement,
    ]
    failure_count = 0
    for _ in range(trial_count):
        outcomes = rng.choice([BROKEN, FIXED, UNCHANGED], image_count, p=probabilities)
        comparison = compare_mean_class_accuracies(labels, outcomes != FIXED, outcomes != BROKEN)
        failure_count += comparison.is_regression(TOLERANCE)
    return failure_count / trial_count


def simulate_grouped_trials(
    group_count: int, accuracy: float, correlation: float, trial_count: int = 2000
) -> GroupedRates:
    """Simulate test splits of groups of GROUP_SIZE images of one class, with correlated outcomes.

    Args:
        group_count: The number of groups in the test split.
        accuracy: The true accuracy of both models.
        correlation: The intraclass correlation of a model's outcomes, between 0 and 1, exclusive.
        trial_count: The number of test splits.
    """
    rng = np.random.default_rng(0)
    group_indices = np.arange(group_count).repeat(GROUP_SIZE)
    labels, groups = group_indices % 5, group_indices.astype(str).tolist()
    concentration = 1 / correlation - 1
    counts = np.zeros((2, 2))
    for _ in range(trial_count):
        rates = rng.beta(concentration * accuracy, concentration * (1 - accuracy), (2, group_count))
        before, after = rng.random((2, len(labels))) < rates[:, group_indices]
        for column, given_groups in enumerate((groups, None)):
            low, high = compute_accuracy_interval(after, given_groups, labels)
            comparison = compare_mean_class_accuracies(labels, before, after, given_groups)
            counts[:, column] += [low <= accuracy <= high, comparison.is_regression(TOLERANCE)]
    return GroupedRates(*(counts.ravel() / trial_count).tolist())


def print_group_table() -> None:
    """Print the worst case over true accuracies, for each number of groups and correlation."""
    print_header("Groups", "Correlation", "Covers", "Ignoring groups", "Fails", "Ignoring groups")
    for group_count in (10, 30, 100):
        for correlation in (0.1, 0.5, 0.9):
            rates = np.array(
                [
                    simulate_grouped_trials(group_count, accuracy, correlation)
                    for accuracy in (0.7, 0.9, 0.97)
                ]
            )
            worst_rates = [*rates[:, :2].min(0), *rates[:, 2:].max(0)]
            print_row(str(group_count), str(correlation), *(f"{rate:.1%}" for rate in worst_rates))


def main() -> None:
    print_group_table()
    print_header("Test images", "Models disagree on", "Equal models", "A fall of 3 points")
    for image_count in (100, 1000, 10000):
        for disagreement in (0.05, 0.1, 0.2):
            rates = [simulate_failure_rate(image_count, disagreement, drop) for drop in (0, 0.03)]
            print_row(f"{image_count:,}", f"{disagreement:.0%}", *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main()
