"""The last step of every training: store the thresholds, and what the model was trained on."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets import manifest
from scenelab.datasets.manifest import GroupMembership, Sample, TrainingSet
from scenelab.evaluation.metrics import compute_validation_metrics
from scenelab.evaluation.training_images import record_training_images
from scenelab.params import AcceptParams
from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import note_unchecked_labels
from scenelab.tasks.interface import TrainingResult
from scenelab.tasks.registry import get_model_task


class TrainingInputs(NamedTuple):
    """The part of a prepared dataset that training reads."""

    samples: Sequence[Sample]  # The whole manifest.
    training: TrainingSet
    groups: Mapping[str, GroupMembership]
    unchecked_paths: Collection[str] = ()


def read_training_inputs(directory: Path) -> TrainingInputs:
    """Read the outputs of `prepare` in the project `directory`."""
    samples = manifest.read_manifest(directory / "data/manifest.csv")
    return TrainingInputs(
        samples,
        manifest.read_training_set(samples, directory / "data/folds.csv"),
        manifest.read_groups(directory / "data/groups.csv"),
        manifest.read_unchecked_paths(directory / "data/unchecked.csv"),
    )


def finalize_model(
    trained: TrainingResult, inputs: TrainingInputs, settings: AcceptParams
) -> StoredModel:
    """Return the model to store, which holds all that an evaluation needs from its training.

    Args:
        trained: A method's result.
        inputs: What it was trained on.
        settings: The targets of the decision thresholds.
    """
    model = get_model_task(trained.model).attach_thresholds(trained, settings)
    training_paths = {sample.path for sample in inputs.samples if sample.split == "train"}
    model = note_unchecked_labels(model, len(training_paths.intersection(inputs.unchecked_paths)))
    validation = compute_validation_metrics(model, inputs.samples, inputs.training, inputs.groups)
    info = model.info | {"validation_interval_95": validation["validation_interval_95"]}
    return record_training_images(StoredModel(model.arrays, info), inputs.samples)
