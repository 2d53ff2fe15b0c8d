"""Find the `accept` targets that lie above the 95% interval of their test scores."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from scenelab.datasets.label_sets import parse_label_set
from scenelab.evaluation.results import EvaluationResults
from scenelab.tasks.accuracy import compute_accuracy_interval


class LabelShortfall(NamedTuple):
    """A multi-label target that the test split misses by more than sampling error."""

    name: str
    metric: str  # `recall` or `precision`
    score: float
    target: float


def misses_accuracy_target(results: EvaluationResults) -> bool:
    """Return whether the accepted images miss `accept.accuracy` by more than sampling error."""
    interval = results.metrics.get("accepted_interval_95")
    target_accuracy = results.metrics["accept"][0]["target_accuracy"]
    return bool(interval and target_accuracy and interval[1] < target_accuracy)


def find_label_shortfalls(results: EvaluationResults) -> list[LabelShortfall]:
    """Return each label's `accept.min_recall` or `accept.min_precision` that is clearly missed."""
    candidates = [
        LabelShortfall(entry["class"], metric, entry[metric], entry[f"min_{metric}"])
        for entry in results.metrics["per_class"]
        for metric in ("recall", "precision")
        if entry.get(f"min_{metric}") and entry[metric] is not None
        if entry[metric] < entry[f"min_{metric}"]
    ]
    outcomes = _collect_outcomes(results) if candidates else {}
    shortfalls = []
    for candidate in candidates:
        is_correct, groups = zip(*outcomes[candidate.name, candidate.metric], strict=True)
        _, upper_bound = compute_accuracy_interval(np.array(is_correct), groups)
        if upper_bound < candidate.target:
            shortfalls.append(candidate)
    return shortfalls


def _collect_outcomes(results: EvaluationResults) -> dict[tuple[str, str], list[tuple[bool, str]]]:
    """Return, by label and metric, (is_correct, group) for each sample that the metric counts."""
    outcomes = defaultdict(list)
    for row in results.predictions:
        present, unlabelled = parse_label_set(row.label)
        predicted = parse_label_set(row.predicted).present
        for name in present:
            outcomes[name, "recall"].append((name in predicted, row.group))
        for name in predicted:
            if name not in unlabelled:
                outcomes[name, "precision"].append((name in present, row.group))
    return outcomes
