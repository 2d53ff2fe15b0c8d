"""The gate's pass criteria. Each check returns the reason for a failure, or None.

Scores, tolerances and minimums are fractions, as in metrics.json.
"""

from collections.abc import Mapping
from typing import Any

from scenelab.evaluation.results import EvaluationResults
from scenelab.tasks.interface import PairedComparison


def check_test_regression(paired: PairedComparison | None, tolerance: float) -> str | None:
    """Fail if the test score fell significantly and by more than `tolerance`."""
    if paired is None or not paired.is_regression(tolerance):
        return None
    return (
        f"A regression of {-100 * paired.change:.1f} points, "
        f"beyond the tolerance of {100 * tolerance:g} and beyond chance."
    )


def check_min_score(results: EvaluationResults, min_score: float) -> str | None:
    """Fail if a minimum is set, and the test score is below it, missing, or only agreement."""
    if min_score == 0:
        return None
    score = results.score
    if score is None:
        return f"There is no test split to check the floor of {min_score:.1%} on."
    if results.is_agreement:
        return (
            f"{score:.1%} is agreement with unchecked labels, which can't show the floor of "
            f"{min_score:.1%}. Check the test images that data/unchecked.csv lists."
        )
    if score < min_score:
        return f"{score:.1%} is below the floor of {min_score:.1%}."
    return None


def check_validation_regression(
    base: Mapping[str, Any], head: Mapping[str, Any], tolerance: float
) -> str | None:
    """Fail if validation accuracy fell by more than `tolerance` and its confidence interval.

    Validation covers more images than the test split, and detects wrong training labels. The check
    applies only if the metrics `base` and `head` come from the same images and have intervals.
    """
    base_interval = base.get("validation_interval_95")
    head_interval = head.get("validation_interval_95")
    has_same_images = "photos_sha256" in base and base["photos_sha256"] == head.get("photos_sha256")
    if not has_same_images or not base_interval or not head_interval:
        return None
    before, after = base["validation_accuracy"], head["validation_accuracy"]
    margin_of_error = max(before - base_interval[0], head_interval[1] - after)
    if before - after <= max(tolerance, margin_of_error):
        return None
    return (
        f"Validation fell by {100 * (before - after):.1f} points on the same images, beyond the "
        f"tolerance of {100 * tolerance:g} and its interval of {100 * margin_of_error:.1f}."
    )
