"""`scenelab zero-shot`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scenelab.cli.arguments import BackboneRecipeOption
from scenelab.errors import ScenelabError, exit_on_error
from scenelab.files import expand_user


def run_zero_shot(
    output_path: Annotated[Path, Argument(metavar="OUT.safetensors")],
    class_names: Annotated[
        list[str], Argument(metavar="NAME...", help="The classes, in plain words.")
    ],
    is_multilabel: Annotated[
        bool,
        Option("--multi-label", help="Score each name alone: an image may have several, or none."),
    ] = False,
    recipe: BackboneRecipeOption = "accurate",
) -> None:
    """Write a model from class names alone, with no images."""
    from scenelab.methods.sek.zero_shot import build_zero_shot_model, is_zero_shot_model
    from scenelab.recipes import build_params
    from scenelab.storage.models import write_model

    output_path = expand_user(output_path)
    with exit_on_error():
        if output_path.suffix.lower() != ".safetensors":
            raise ScenelabError(
                f"the first argument is the output file, and {output_path} doesn't end in "
                ".safetensors; put a name such as model.safetensors before the classes"
            )
        if os.path.lexists(output_path) and not is_zero_shot_model(output_path):
            raise ScenelabError(
                f"{output_path} exists and is not a zero-shot model; choose another name"
            )
        task_name = "multilabel" if is_multilabel else "multiclass"
        model = build_zero_shot_model(class_names, build_params(recipe).extract, task_name)
        write_model(output_path, model)
    print(f"Wrote {output_path}")
