"""Choose the evidence to draw for a prediction, for `predict --explain` and the server."""

import numpy as np

from scenelab.model import Prediction


def select_evidence(prediction: Prediction) -> dict[str, np.ndarray]:
    """Return each cell's evidence [cells] by label, or nothing if none was computed.

    A multi-label prediction gives each of its labels. Any other, or one with no label, gives the
    most probable class.
    """
    if prediction.labels and prediction.label_evidence:
        return {label: prediction.label_evidence[label] for label in prediction.labels}
    if prediction.evidence is None:
        return {}
    return {prediction.top[0][0]: prediction.evidence}
