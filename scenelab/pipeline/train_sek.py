"""The `train_sek` stage: fit SEK's head to the stored features and the class names."""

from pathlib import Path

import numpy as np

from scenelab.datasets.manifest import read_training_set
from scenelab.evaluation.audit import OutOfFoldPrediction, predict_held_out
from scenelab.files import write_csv
from scenelab.methods.sek.training import AUDIT_SETTINGS, train_sek
from scenelab.params import Params
from scenelab.pipeline.final_model import TrainingInputs, finalize_model, read_training_inputs
from scenelab.storage.features import FeatureFile, open_features
from scenelab.storage.models import write_model
from scenelab.tasks.interface import TrainingResult


def run_train_sek(params: Params, directory: Path) -> None:
    """Write SEK's model, training curve and held-out predictions in the project `directory`.

    models/sek_held_out.csv saves the audit a fit. It has rows only if the audit would train the
    same model on the same folds, so a change to any other model doesn't make DVC rerun the audit.
    """
    inputs = read_training_inputs(directory)
    audit_training = read_training_set(inputs.samples, directory / "data/folds.csv", "audit_fold")
    has_audit_folds = np.array_equal(inputs.training.folds, audit_training.folds)
    with open_features(directory / "features/cnn.h5", inputs.samples) as features:
        trained = fit_sek_model(params, features, inputs)
        predictions = []
        if has_audit_folds and params.sek == AUDIT_SETTINGS:
            predictions = predict_held_out(trained, features, inputs.samples)
    write_model(directory / "models/sek.safetensors", trained.model)
    write_csv(directory / "models/sek_held_out.csv", OutOfFoldPrediction._fields, predictions)
    write_csv(directory / "results/sek/training.csv", ("step", "loss"), trained.curve)


def fit_sek_model(params: Params, features: FeatureFile, inputs: TrainingInputs) -> TrainingResult:
    """Train the model that the stage, `scenelab train` and `scenelab.Classifier` store.

    Args:
        params: The project's parameters.
        features: One row for each of `inputs.samples`.
        inputs: The samples and their folds.
    """
    trained = train_sek(
        features, inputs.training, params.sek, params.M, params.seed, params.classes, params.task
    )
    return trained._replace(model=finalize_model(trained, inputs, params.accept))
