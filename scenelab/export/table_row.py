"""The table form of a prediction, shared by `predict --csv`, `--output` and the server's page."""

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.model import Model, Prediction

COLUMNS = ("path", "label", "confidence", "decision")


def list_columns(model: Model) -> list[str]:
    """Return the table's header. A multi-label model adds a column for each label."""
    if model.task == MULTILABEL:
        return [*COLUMNS, *(f"probability:{label}" for label in model.classes)]
    return list(COLUMNS)


def build_prediction_cells(prediction: Prediction) -> list[str]:
    """Return the cells after `path` for a prediction whose `error` is None."""
    probabilities = prediction.probabilities or {}
    return [
        str(prediction.label),
        f"{prediction.confidence:.3f}",
        str(prediction.decision),
        *(f"{probability:.3f}" for probability in probabilities.values()),
    ]
