"""The terms that a score is stated in.

A label that a model gave and nobody checked is not ground truth. A score on such labels is
agreement with that model, and no text may state it as accuracy.
"""

from typing import NamedTuple

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.evaluation.results import EvaluationResults
from scenelab.report.formatting import format_percent


class Terms(NamedTuple):
    """The phrases that depend on the task and on whether the test labels are checked."""

    accuracy: str  # The name of the share of images that match their labels.
    correct: str  # Completes "90% of the images ...".
    incorrect: str  # Completes "The images that ...".


def count_unchecked_labels(results: EvaluationResults) -> tuple[int, int]:
    """Return the numbers of test and of training images whose labels are unchecked."""
    (counts,) = results.metrics.get("unchecked_labels") or [{}]
    return counts.get("test_images", 0), counts.get("training_images", 0)


def select_terms(results: EvaluationResults) -> Terms:
    """Return the phrases that describe the scores of `results`."""
    is_multilabel = results.task.name == MULTILABEL
    if results.is_agreement:
        return Terms(
            "Agreement",
            "agree with every label" if is_multilabel else "agree with their labels",
            "disagree with their labels",
        )
    if is_multilabel:
        return Terms("Accuracy", "have every label right", "it did not get entirely right")
    return Terms("Accuracy", "are right", "it got wrong")


def format_score(results: EvaluationResults) -> str:
    """Return the headline score with its name and any caveat: `91.0% mean-class accuracy`."""
    if results.score is None:
        return "no score, since there is no test split"
    text = f"{format_percent(results.score)} {results.score_name}"
    if results.metrics.get("non_independent_classes"):
        text += " (no estimate for new images: the test split is not independent of training)"
    return text
