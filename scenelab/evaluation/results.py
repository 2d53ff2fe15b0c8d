"""Read and write the files in results/<method>/ that are kept in git."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from scenelab.evaluation.agreement import restore_score_keys
from scenelab.files import parse_csv, write_csv, write_file
from scenelab.storage.migrations import migrate_metrics
from scenelab.tasks.interface import SamplePrediction, Task
from scenelab.tasks.registry import DEFAULT_TASK_NAME, get_task

METRICS_FILE = "metrics.json"
PREDICTIONS_FILE = "predictions.csv"
PREDICTION_COLUMNS = ("path", "sha256", "label", "predicted", "confidence", "decision", "group")
PROBABILITY_PREFIX = "probability:"  # Followed by a label, it names a column of predictions.csv.


class EvaluationResults(NamedTuple):
    """The contents of metrics.json and predictions.csv."""

    metrics: dict[str, Any]
    predictions: list[SamplePrediction]

    @property
    def task(self) -> Task:
        """The task of these metrics. metrics.json names it only if it is not the default."""
        return get_task(self.metrics.get("task", DEFAULT_TASK_NAME))

    @property
    def is_agreement(self) -> bool:
        """Whether the test scores measure agreement with a model's labels, and not accuracy."""
        return any(entry["test_images"] for entry in self.metrics.get("unchecked_labels", ()))

    @property
    def is_validation_agreement(self) -> bool:
        """Whether the same holds for the validation score and the acceptance threshold."""
        return any(entry["training_images"] for entry in self.metrics.get("unchecked_labels", ()))

    @property
    def missing_classes(self) -> set[str]:
        """The test labels that the model lacks."""
        return {entry["class"] for entry in self.metrics.get("out_of_distribution", ())}

    @property
    def scores(self) -> dict[str, Any]:
        """`metrics` with each agreement under its accuracy's key. Never state those as accuracy."""
        return restore_score_keys(self.metrics)

    @property
    def score_name(self) -> str:
        """The name of `score` in running text."""
        name = self.task.score_name
        if not self.is_agreement:
            return name
        if "accuracy" in name:
            return f"{name.replace('accuracy', 'agreement')} with unchecked labels"
        return f"agreement with unchecked labels, as {name}"

    @property
    def score(self) -> float | None:
        """The task's headline score on the test split, or None if there is no test split."""
        return self.scores[self.task.score_key]


def write_results(directory: Path, results: EvaluationResults) -> None:
    """Write metrics.json and predictions.csv in `directory`."""
    labels = list(results.predictions[0].probabilities) if results.predictions else []
    header = [*PREDICTION_COLUMNS, *(PROBABILITY_PREFIX + label for label in labels)]
    rows = (
        [*prediction[: len(PREDICTION_COLUMNS)], *map(prediction.probabilities.get, labels)]
        for prediction in results.predictions
    )
    write_csv(directory / PREDICTIONS_FILE, header, rows)
    metrics_json = json.dumps(results.metrics, indent=2, ensure_ascii=False)
    write_file(directory / METRICS_FILE, metrics_json + "\n")


def parse_results(metrics_json: bytes, predictions_csv: bytes) -> EvaluationResults:
    """Parse the contents of both files, as this release or an earlier one wrote them."""
    predictions = [_parse_prediction(row) for row in parse_csv(predictions_csv)]
    return EvaluationResults(migrate_metrics(json.loads(metrics_json)), predictions)


def read_results(directory: Path) -> EvaluationResults:
    """Read metrics.json and predictions.csv from `directory`."""
    return parse_results(
        (directory / METRICS_FILE).read_bytes(), (directory / PREDICTIONS_FILE).read_bytes()
    )


def _parse_prediction(row: dict[str, str]) -> SamplePrediction:
    probabilities = {
        column.removeprefix(PROBABILITY_PREFIX): float(value)
        for column, value in row.items()
        if column.startswith(PROBABILITY_PREFIX)
    }
    return SamplePrediction(
        path=row["path"],
        sha256=row["sha256"],
        label=row["label"],
        predicted=row["predicted"],
        confidence=float(row["confidence"]),
        decision=row.get("decision", ""),
        group=row.get("group", ""),
        probabilities=probabilities,
    )
