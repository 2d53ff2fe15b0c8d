"""The JSON form of a prediction, shared by `predict --json` and the server."""

from typing import Any

from scenelab.model import Prediction


def build_prediction_record(path: str, prediction: Prediction) -> dict[str, Any]:
    """Convert a successful prediction to a JSON-serializable dictionary.

    Args:
        path: The image's path or upload name, which is only copied into the record.
        prediction: A prediction whose `error` is None.

    Returns:
        A dictionary with the keys `path`, `label`, `confidence`, `decision`, `ood_score` and
        `top`. For a multi-label model it also has `labels` and `probabilities`.
    """
    record: dict[str, Any] = {
        "path": path,
        "label": prediction.label,
        "confidence": prediction.confidence,
        "decision": prediction.decision,
        "ood_score": prediction.ood_score,
        "top": [{"label": label, "confidence": confidence} for label, confidence in prediction.top],
    }
    if prediction.labels is not None:
        record |= {"labels": prediction.labels, "probabilities": prediction.probabilities}
    return record
