"""Score a model on images and labels that the caller holds."""

import os
import warnings
from typing import Any

from scenelab.errors import ScenelabError
from scenelab.estimator.labels import encode_labels, format_class_name
from scenelab.estimator.samples import open_source_features, prepare_images
from scenelab.evaluation.training_images import get_training_digests, has_unrecorded_training_images
from scenelab.evaluation.training_overlap import separate_training_images
from scenelab.methods.registry import load_extractor
from scenelab.model import Model
from scenelab.pipeline.standalone_evaluation import (
    UNRECORDED_TRAINING_IMAGES_NOTE,
    score_test_split,
)
from scenelab.recipes import build_params


def evaluate(model: Any, images: Any, labels: Any, groups: Any = None) -> dict[str, Any]:
    """Score a model, and return the dictionary that metrics.json holds.

    The model's training images and their near-duplicates are left out, with a warning that counts
    them. Labels that the model lacks are reported under `out_of_distribution`.

    Args:
        model: A `Model`, a model file's path, or a fitted `Classifier`.
        images: Paths, PIL images or RGB arrays, as a sequence, an array or a pandas column.
        labels: Their labels, in any form that `Classifier.fit` takes. The columns of a 0/1 array
            are in the order of the model's classes.
        groups: A value for each image. Images that share one are correlated, which widens the
            confidence intervals.

    Raises:
        ScenelabError: If an image or a label is invalid, or all are training images.
    """
    model, column_names = _resolve_model(model)
    texts = encode_labels(labels, model.task, column_names).texts
    params = build_params(values={"task": model.task})
    dataset, sources = prepare_images(images, texts, groups, "test", params)
    dataset = separate_training_images(dataset, get_training_digests(model.stored))
    test_sources = {s.path: sources[s.path] for s in dataset.samples if s.split == "test"}

    if has_unrecorded_training_images(model.stored):
        warnings.warn(UNRECORDED_TRAINING_IMAGES_NOTE.format(model=model.path), stacklevel=2)
    if left_out_count := len(sources) - len(test_sources):
        warnings.warn(
            f"Left out {left_out_count} of {len(sources)} images, which are training images of the "
            "model or near-duplicates of them.",
            stacklevel=2,
        )
    with open_source_features(load_extractor(model.stored), test_sources) as features:
        return score_test_split(model.stored, dataset, features).metrics


def _resolve_model(model: Any) -> tuple[Model, list[str]]:
    """Return the model, and its classes in the order of the columns of a label matrix."""
    if isinstance(model, str | os.PathLike):
        model = Model(model)
    if isinstance(model, Model):
        # A `Classifier` names unnamed columns by their indices, and models sort those as text.
        index_names = [str(index) for index in range(len(model.classes))]
        return model, index_names if set(model.classes) == set(index_names) else model.classes
    if not hasattr(model, "model_"):
        raise ScenelabError(
            "model must be a Model, a model file's path or a fitted Classifier, "
            f"not {type(model).__name__}; for a Classifier, call `fit` first"
        )
    return model.model_, list(map(format_class_name, model.classes_))
