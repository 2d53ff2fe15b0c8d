"""Build the parameters for a dataset, whose labels decide the task unless the user sets it."""

from collections.abc import Mapping
from pathlib import Path

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.datasets.task_detection import detect_task
from scenelab.params import Params
from scenelab.recipes import build_params

MULTILABEL_NOTE = (
    "Task: multilabel, since images have several labels. "
    "For one label an image, pass -S task=multiclass."
)


def build_dataset_params(
    root: Path, recipe: str, values: Mapping[str, object]
) -> tuple[Params, list[str]]:
    """Return the parameters, and a note for the user if the dataset made the task `multilabel`.

    Args:
        root: The dataset directory.
        recipe: A key of `RECIPES`.
        values: Values by dotted name, which take precedence over the recipe's.

    Raises:
        ScenelabError: If the recipe is unknown, or a parameter is invalid.
    """
    if "task" in values:
        return build_params(recipe, values), []
    # Only this task allows every `accept` parameter.
    split_params = build_params(recipe, {**values, "task": MULTILABEL}).split
    task = detect_task(root, split_params)
    notes = [MULTILABEL_NOTE] if task == MULTILABEL else []
    return build_params(recipe, {**values, "task": task}), notes
