"""The registry of methods. A method's code, and NumPy, are imported only when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, Protocol

from scenelab.errors import ScenelabError, format_list

if TYPE_CHECKING:
    import numpy as np

    from scenelab.datasets.manifest import TrainingSet
    from scenelab.extraction.extractor import Extractor
    from scenelab.params import Params
    from scenelab.storage.features import FeatureFile
    from scenelab.storage.models import StoredModel
    from scenelab.tasks.interface import TrainingResult


class Head(Protocol):
    """The part of a model that follows feature extraction."""

    def compute_logits(self, features: "np.ndarray") -> "np.ndarray":
        """Return logits [samples, classes] for the extractor's features [samples, ...]."""


class Method(NamedTuple):
    """A method's names. The last three fields are `module:attribute` paths of callables."""

    title: str
    stages: tuple[str, ...]  # The pipeline stages that only this method needs.
    features: str  # The name of its file in features/.
    tasks: tuple[str, ...]  # The names of the tasks that it can learn.
    extractor_factory: str  # StoredModel -> Extractor
    head_factory: str  # StoredModel -> Head
    audit_trainer: str  # (FeatureFile, TrainingSet, Params) -> TrainingResult


METHODS = {
    "sek": Method(
        title="Spatial ensemble kernel",
        stages=("extract", "train_sek"),
        features="cnn.h5",
        tasks=("multiclass", "multilabel"),
        extractor_factory="scenelab.extraction.network_extractor:NetworkExtractor.for_model",
        head_factory="scenelab.methods.sek.head:SekHead.for_model",
        audit_trainer="scenelab.methods.sek.training:train_for_audit",
    ),
    "bow": Method(
        title="Bag of words",
        stages=("vocabulary", "encode", "train_bow"),
        features="bow.h5",
        tasks=("multiclass",),
        extractor_factory="scenelab.methods.bow.encodings:BowExtractor.for_model",
        head_factory="scenelab.methods.bow.classifier:BowClassifier",
        audit_trainer="scenelab.methods.bow.training:train_for_audit",
    ),
}


def check_task_support(method: str, task: str) -> None:
    """Raise `ScenelabError` if `method` can't learn `task`."""
    if task not in METHODS[method].tasks:
        supported = [name for name, other in METHODS.items() if task in other.tasks]
        raise ScenelabError(
            f"the {METHODS[method].title.lower()} ({method}) doesn't support task={task}; "
            f"use the method {format_list(supported)}, or set task={METHODS[method].tasks[0]}"
        )


def load_extractor(model: "StoredModel") -> "Extractor":
    """Return the extractor that computes the features which `model` was trained on."""
    return resolve_name(METHODS[model.info["method"]].extractor_factory)(model)


def load_head(model: "StoredModel") -> Head:
    """Return the head that computes `model`'s logits."""
    return resolve_name(METHODS[model.info["method"]].head_factory)(model)


def train_for_audit(
    method: str, features: "FeatureFile", training: "TrainingSet", params: "Params"
) -> "TrainingResult":
    """Train `method` with every fold held out in turn, however large the training set is."""
    check_task_support(method, params.task)
    training = training._replace(target_validation_count=len(training.rows))
    return resolve_name(METHODS[method].audit_trainer)(features, training, params)
