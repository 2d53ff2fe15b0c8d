"""Zero-shot models, which are built from class names and no images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.backbones.registry import get_backbone_spec, list_text_backbones
from scenelab.datasets.label_sets import (
    MULTILABEL,
    NO_LABELS,
    SEPARATOR,
    UNLABELLED_PREFIX,
    is_valid_label_name,
)
from scenelab.errors import ScenelabError, format_list
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.methods.sek.label_names import build_zero_shot_weights
from scenelab.methods.sek.prompts import build_prompts, embed_prompts
from scenelab.params import ExtractParams
from scenelab.pyramid import list_cell_levels
from scenelab.storage.models import StoredModel, read_model
from scenelab.tasks.ood_fitting.detector import attach_name_detector
from scenelab.tasks.registry import DEFAULT_TASK_NAME


def build_zero_shot_model(
    names: Sequence[str], settings: ExtractParams, task_name: str = DEFAULT_TASK_NAME
) -> StoredModel:
    """Return a SEK model in which only the class names have non-zero weights.

    Args:
        names: The class names, which become the model's labels unchanged.
        settings: The extractor's settings.
        task_name: `multiclass`, or `multilabel` to score each name independently of the others.

    Raises:
        ScenelabError: The backbone has no text encoder, there are too few names, or a name is
            blank, is not valid Unicode, has the same words as another, or can't be in a label set.
    """
    if get_backbone_spec(settings.backbone).text_encoder is None:
        raise ScenelabError(
            f"the backbone {settings.backbone} has no text encoder; "
            f"use {format_list(list_text_backbones())}"
        )
    prompts = build_prompts(names, {})
    _validate_names(names, prompts, task_name)

    identity = NetworkExtractor(settings).identity
    arrays = build_zero_shot_arrays(names, identity, task_name, settings)
    info = {
        "method": "sek",
        "task": task_name,
        "classes": list(names),
        "extractor": identity,
        "prompts": prompts,
        "validation_accuracy": None,
    }
    model = StoredModel(arrays, info)
    # A multi-label model answers `none` for other content, which is no reason to be unknown.
    return model if task_name == MULTILABEL else attach_name_detector(model)


def build_zero_shot_arrays(
    names: Sequence[str], identity: Mapping[str, Any], task_name: str, shape: ExtractParams
) -> dict[str, np.ndarray]:
    """Return the arrays of a head that scores `names` alone.

    Args:
        names: The class names.
        identity: The extractor's identity, which names the backbone and its weights.
        task_name: `multiclass` or `multilabel`.
        shape: Its `levels` and `extra_block` give the shape of the features.
    """
    text_embeddings = embed_prompts(build_prompts(names, {}), identity)
    block_count = 2 if shape.extra_block else 1
    cell_count = len(list_cell_levels(shape.levels))
    centre = np.zeros((cell_count, block_count * len(text_embeddings)), np.float32)
    arrays = {
        "W2": np.zeros((centre.size, len(names)), np.float32),
        "b2": np.zeros(len(names), np.float32),
        "centre": centre,
        "names": get_backbone_spec(identity["settings"]["backbone"]).logit_scale * text_embeddings,
        "names_centre": np.zeros(len(names), np.float32),
    }
    if task_name == MULTILABEL:
        arrays |= build_zero_shot_weights(text_embeddings, identity)
    return arrays


def is_zero_shot_model(path: Path) -> bool:
    """Return whether `path` is a readable zero-shot model, which is cheap to build again."""
    try:
        info = read_model(path).info
    except (ScenelabError, OSError):
        return False
    return "prompts" in info and "seed" not in info


def _validate_names(names: Sequence[str], prompts: Sequence[str], task_name: str) -> None:
    if not names or (len(names) == 1 and task_name != MULTILABEL):
        raise ScenelabError(
            f"a model needs at least two class names, or one with --multi-label, "
            f"and got {len(names)}"
        )
    prompt_counts = Counter(prompts)
    repeated = []
    for name, prompt in zip(names, prompts, strict=True):
        if not prompt:
            raise ScenelabError(f"the class name {name!r} is blank; give it at least one word")
        if name.encode(errors="replace").decode() != name:
            raise ScenelabError(f"the class name {name!r} is not valid Unicode; pass it in UTF-8")
        if task_name == MULTILABEL and not is_valid_label_name(name):
            raise ScenelabError(
                f"{name!r} can't be a label, since {NO_LABELS!r}, {SEPARATOR!r} and a leading "
                f"{UNLABELLED_PREFIX!r} are reserved in label sets; give each label as its own "
                "argument, and no name for images that have none"
            )
        if prompt_counts[prompt] > 1:
            repeated.append(repr(name))
    if repeated:
        raise ScenelabError(
            f"class names must differ in their words, but {format_list(repeated)} repeat"
        )
