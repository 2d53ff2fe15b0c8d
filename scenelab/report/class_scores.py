"""Each class's recall and precision, and the ranking of the classes by both."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from scenelab.evaluation.results import EvaluationResults

WEAKEST_CLASS_COUNT = 3


class ClassScore(NamedTuple):
    """A class's scores on the test split."""

    name: str
    recall: float | None  # None if the class has no test image.
    precision: float | None  # None if the class was never predicted.
    entry: Mapping[str, Any]  # Its entry of `per_class` in metrics.json.

    @property
    def f1(self) -> float | None:
        """The harmonic mean of recall and precision, or None if the class has no test image."""
        if self.recall is None:
            return None
        if not self.recall or not self.precision:
            return 0.0
        return 2 * self.recall * self.precision / (self.recall + self.precision)


def rank_classes(results: EvaluationResults) -> list[ClassScore]:
    """Return the model's classes in ascending order of F1, and then those with no test image."""
    scores = [
        # A multiclass entry has its recall under the key `accuracy`.
        ClassScore(
            entry["class"], entry.get("recall", entry.get("accuracy")), entry["precision"], entry
        )
        for entry in results.scores["per_class"]
    ]
    return sorted(scores, key=lambda score: (score.f1 is None, score.f1 or 0, score.name))


def find_weakest_classes(results: EvaluationResults) -> list[ClassScore]:
    """Return the classes with the lowest F1, omitting those with no mistake or no test image."""
    imperfect_scores = [
        score for score in rank_classes(results) if score.f1 is not None and score.f1 < 1
    ]
    return imperfect_scores[:WEAKEST_CLASS_COUNT]
