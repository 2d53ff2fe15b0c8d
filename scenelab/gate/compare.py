"""Decide whether newer results pass the gate against older ones."""

from typing import NamedTuple

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.errors import ScenelabError
from scenelab.evaluation.results import EvaluationResults
from scenelab.gate.checks import check_min_score, check_test_regression, check_validation_regression
from scenelab.gate.freshness import ResultsReader
from scenelab.gate.pairing import PredictionPair, pair_predictions
from scenelab.gate.revisions import Revision
from scenelab.gate.summary import MethodComparison, format_param_table, format_summary


class Comparison(NamedTuple):
    """The outcome of the gate."""

    markdown: str
    passed: bool


def compare_results(
    base: EvaluationResults,
    head: EvaluationResults,
    base_name: str,
    head_name: str,
    method: str = "sek",
    tolerance: float = 0.01,
) -> Comparison:
    """Run the paired test on two models' results for the same test images.

    Args:
        base: The results to compare against.
        head: The results to judge.
        base_name: The name of the model of `base`, for the title.
        head_name: The name of the model of `head`.
        method: The method of the model of `head`.
        tolerance: The largest fall in the score that always passes, as a fraction.

    Raises:
        ScenelabError: The results are of different tasks, or share too few test images.
    """
    comparison = _compare_method(method, base, head, tolerance, 0.0, is_same_split=False)
    markdown = format_summary(base_name, head_name, [comparison], tolerance)
    return Comparison(markdown, comparison.failure is None)


def compare_revisions(
    base: Revision, head: Revision, method: str | None, tolerance: float, min_score: float
) -> Comparison:
    """Decide whether the results of `head` pass the gate against those of `base`.

    Args:
        base: The revision to compare against.
        head: The revision to judge.
        method: The only method to compare, or None for all that both revisions train.
        tolerance: The largest fall in a score that always passes, as a fraction.
        min_score: The lowest test score of `head` that passes, as a fraction.

    Raises:
        ScenelabError: Results are missing or out of date, are of different tasks, or share too few
            test images.
    """
    shared_methods = [name for name in head.methods if name in base.methods]
    methods = [method] if method else shared_methods or head.methods
    changed_params = [
        key for key in base.params | head.params if base.params.get(key) != head.params.get(key)
    ]
    is_same_split = not any(key == "seed" or key.startswith("split.") for key in changed_params)
    base_reader, head_reader = ResultsReader(base), ResultsReader(head)
    comparisons = [
        _compare_method(
            name,
            base_reader.read_results(name),
            head_reader.read_results(name),
            tolerance,
            min_score,
            is_same_split=is_same_split,
        )
        for name in methods
    ]

    notes = []
    unshared_methods = sorted(set(base.methods) ^ set(head.methods))
    if unshared_methods and not method:
        notes.append(f"Only one side trains {', '.join(unshared_methods)}, so it is not compared.")
    param_table = format_param_table(base.params, head.params, changed_params)
    markdown = format_summary(base.name, head.name, comparisons, tolerance, notes, param_table)
    return Comparison(markdown, all(comparison.failure is None for comparison in comparisons))


def _compare_method(
    method: str,
    base: EvaluationResults,
    head: EvaluationResults,
    tolerance: float,
    min_score: float,
    *,
    is_same_split: bool,
) -> MethodComparison:
    if base.task is not head.task:
        raise ScenelabError(
            f"the task changed from {base.task.name} to {head.task.name}, so the scores can't be "
            "compared; choose a base of the same task"
        )
    pairs: list[PredictionPair] = []
    paired = None
    # If only `head` lacks a test split, pairing raises: removing the split must not pass the gate.
    if base.predictions:
        # A class that only one model lacks stays in, and counts against that model. So does every
        # multi-label image, since it is a negative of the labels that the models have.
        unscored_labels = base.missing_classes & head.missing_classes
        if head.task.name == MULTILABEL:
            unscored_labels = set()
        base_predictions, head_predictions = (
            [row for row in results.predictions if row.label not in unscored_labels]
            for results in (base, head)
        )
        pairs = pair_predictions(base_predictions, head_predictions)
        head_labels = {prediction.label for prediction in head.predictions}
        paired = head.task.compare_predictions(pairs, head_labels)
    failure = check_test_regression(paired, tolerance) or check_min_score(head, min_score)
    if failure is None and is_same_split:
        failure = check_validation_regression(base.scores, head.scores, tolerance)
    return MethodComparison(method, base, head, pairs, paired, failure)
