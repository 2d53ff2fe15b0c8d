"""The `train_bow` stage: fit one linear SVM for each class to the stored encodings."""

from pathlib import Path

from scenelab.files import write_csv
from scenelab.methods.bow.training import train_bow
from scenelab.methods.registry import check_task_support
from scenelab.params import Params
from scenelab.pipeline.final_model import finalize_model, read_training_inputs
from scenelab.storage.features import open_features
from scenelab.storage.models import read_model, write_model


def run_train_bow(params: Params, directory: Path) -> None:
    """Write models/bow.safetensors and results/bow/training.csv in the project `directory`.

    Raises:
        ScenelabError: The bag of words doesn't support `params.task`.
    """
    check_task_support("bow", params.task)
    inputs = read_training_inputs(directory)
    vocabulary = read_model(directory / "models/vocabulary.safetensors")
    with open_features(directory / "features/bow.h5", inputs.samples) as features:
        trained = train_bow(features, inputs.training, vocabulary, params.bow.kernel, params.seed)
    model = finalize_model(trained, inputs, params.accept)
    write_model(directory / "models/bow.safetensors", model)
    write_csv(directory / "results/bow/training.csv", ("C", "validation_accuracy"), trained.curve)
