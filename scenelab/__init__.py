"""Turn a directory of labelled images into a scene classifier and a trustworthy evaluation."""

from __future__ import annotations

import os
import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scenelab.errors import ScenelabError
    from scenelab.estimator.classifier import Classifier
    from scenelab.estimator.evaluation import evaluate
    from scenelab.model import Model, Prediction

__all__ = ["Classifier", "Model", "Prediction", "ScenelabError", "evaluate", "load"]
__version__ = "0.1.0"
# Each is imported on first use, so that `scenelab --help` starts without NumPy or scikit-learn.
_MODULES_BY_NAME = {
    "Classifier": "scenelab.estimator.classifier",
    "Model": "scenelab.model",
    "Prediction": "scenelab.model",
    "ScenelabError": "scenelab.errors",
    "evaluate": "scenelab.estimator.evaluation",
}
# Nanoseconds since the epoch. A source file modified later may differ from the running code.
IMPORTED_AT = time.time_ns()

# The hub reads this when it is imported. `backbones.hub` covers a host that imported it earlier.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def load(path: str | os.PathLike[str]) -> Model:
    """Load a trained model for prediction.

    Args:
        path: A model file, such as `models/sek.safetensors`.

    Raises:
        ScenelabError: If the file is not a model that this version of scenelab can read.
    """
    from scenelab.model import Model

    return Model(path)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'scenelab' has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
