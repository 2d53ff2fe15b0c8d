"""Named sets of parameter values. A parameter that a recipe omits has its default."""

from collections.abc import Mapping
from typing import Any

from scenelab.errors import ScenelabError, format_list
from scenelab.params import Params, flatten_params, set_params, validate_params

DEFAULT_RECIPE = "accurate"
_ACCURATE_VALUES: dict[str, object] = {
    "extract.backbone": "google/siglip2-base-patch16-224",
    "extract.cells": "pool",
    "extract.extra_block": 9,
    "extract.precision": "fast",
    "sek.embedding": "none",
    "bow.encoding": "fisher",
    "bow.words": 64,
    "bow.levels": 2,
    "bow.kernel": "hellinger",
}
RECIPES: dict[str, dict[str, object]] = {
    "accurate": _ACCURATE_VALUES,
    "large": {
        **_ACCURATE_VALUES,
        "extract.backbone": "google/siglip2-large-patch16-256",
        "extract.size": 256,
        "extract.extra_block": 18,
    },
    "paper": {"M": 200},
}

# Tabulates a sweep of M. DVC prefixes a metric with its file only if several files have it.
SHOW_SWEEP_COMMAND = (
    'dvc exp show --drop ".*" --keep "Experiment|M$|(.*sek.*:)?(validation|mean_class)_accuracy"'
)


def build_params(recipe: str = DEFAULT_RECIPE, values: Mapping[str, Any] | None = None) -> Params:
    """Return a recipe's parameters, with `values` taking precedence.

    Args:
        recipe: A key of `RECIPES`.
        values: Values by dotted name, such as `{"extract.levels": 2}`, or nested as in params.yaml.

    Raises:
        ScenelabError: If the recipe is unknown, or a parameter is invalid.
    """
    if recipe not in RECIPES:
        raise ScenelabError(f"recipe={recipe!r} is unknown; use {format_list(RECIPES)}")
    nested_values: dict[str, Any] = {}
    set_params(nested_values, RECIPES[recipe] | flatten_params(dict(values or {})))
    return validate_params(nested_values, source="invalid parameter")


def find_recipe(backbone: str) -> str:
    """Return the name of the recipe that uses `backbone`, or DEFAULT_RECIPE if none does."""
    for recipe in RECIPES:
        if build_params(recipe).extract.backbone == backbone:
            return recipe
    return DEFAULT_RECIPE
