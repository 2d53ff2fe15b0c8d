"""`scenelab recipe`."""

from typing import Annotated

from typer import Argument

from scenelab.cli.arguments import RecipeName


def print_recipe(name: Annotated[RecipeName, Argument(case_sensitive=False)]) -> None:
    """Print a recipe as options for `dvc exp run`."""
    from scenelab.params import Params, flatten_params
    from scenelab.recipes import RECIPES

    defaults = flatten_params(Params().model_dump())
    # Keys that only another recipe sets are reset, so the options work in any project.
    keys = dict.fromkeys(key for overrides in RECIPES.values() for key in overrides)
    options = []
    for key in keys:
        value = RECIPES[name].get(key, defaults[key])
        options.append(f"-S {key}={'null' if value is None else value}")
    print(*options)
