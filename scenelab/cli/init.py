"""`scenelab init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scenelab.cli.arguments import MethodName, OverridesOption, RecipeOption
from scenelab.errors import exit_on_error
from scenelab.files import expand_user


def run_init(
    directory: Annotated[Path, Argument(metavar="DIR", help="The new project's directory.")],
    dataset: Annotated[Path, Option(help="The directory of labelled images.")],
    recipe: RecipeOption = "accurate",
    layout: Annotated[
        str, Option(help="classes, splits, table or lists, if the dataset is ambiguous.")
    ] = "auto",
    method: Annotated[
        MethodName | None, Option(case_sensitive=False, help="Train only this method.")
    ] = None,
    overrides: OverridesOption = None,
) -> None:
    """Create a git and DVC project for a dataset."""
    from scenelab.project.init import init_project
    from scenelab.project.shell import format_cd_command

    methods = [method] if method else []
    with exit_on_error():
        notes = init_project(directory, dataset, recipe, layout, methods, overrides or ())
    cd_command = format_cd_command(expand_user(directory))
    print(*notes, "Next:", f"  {cd_command}", "  dvc repro", sep="\n")
