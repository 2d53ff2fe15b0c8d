"""The scikit-learn estimator."""

import os
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from scenelab.datasets.label_sets import MULTILABEL, parse_label_set
from scenelab.datasets.manifest import build_training_set
from scenelab.errors import ScenelabError, format_list
from scenelab.estimator.labels import EncodedLabels, encode_labels, format_class_name
from scenelab.estimator.samples import list_images, open_source_features, prepare_images
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.files import expand_user
from scenelab.model import Model
from scenelab.params import flatten_params
from scenelab.pipeline.final_model import TrainingInputs
from scenelab.pipeline.train_sek import fit_sek_model
from scenelab.recipes import DEFAULT_RECIPE, build_params
from scenelab.storage.models import write_model
from scenelab.tasks.multilabel.policy import MultilabelPolicy
from scenelab.tasks.registry import get_model_task

NESTED_PARAMETER_PREFIX = "params__"


class Classifier(ClassifierMixin, BaseEstimator):
    """A SEK model as a scikit-learn estimator over images, with the pipeline's training.

    Features come from the feature cache, so cross-validation extracts each image once.

    Args:
        recipe: `accurate`, `large` or `paper`.
        params: Parameters that replace the recipe's, by dotted name, such as
            `{"extract.levels": 2}`, or nested as in params.yaml. `fit` trains on all its images,
            so of `dataset` and `split`, only `split.near_copies` applies.

    Attributes:
        classes_: The classes, in the order of the columns of `predict_proba`.
        model_: The trained `Model`, whose `predict` also gives decisions.
    """

    def __init__(
        self, recipe: str = DEFAULT_RECIPE, params: Mapping[str, Any] | None = None
    ) -> None:
        self.recipe = recipe
        self.params = params

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train and calibrate a model.

        Args:
            X: N paths, PIL images or RGB arrays, as a sequence, an array or a pandas column.
            y: N strings or integers. For several labels on an image: N lists of labels, N strings
                of labels joined by `;`, or a 0/1 matrix [N, C] in which NaN is not labelled. Those
                forms choose `task: multilabel`, unless `params` sets the task.
            groups: N values. Images that share one stay in one validation fold.

        Raises:
            ScenelabError: If a parameter, an image or a label is invalid.
        """
        values = flatten_params(dict(self.params or {}))
        task = build_params(self.recipe, values).task if "task" in values else None
        labels = encode_labels(y, task)
        params = build_params(self.recipe, values | {"task": labels.task})
        if len(set(labels.texts)) < 2:
            raise ScenelabError(
                f"y needs at least two different labels, and has {format_list(set(labels.texts))}"
            )

        dataset, sources = prepare_images(X, labels.texts, groups, "train", params)
        training = build_training_set(dataset.samples, dataset.folds)
        inputs = TrainingInputs(dataset.samples, training, dataset.groups)
        extractor = NetworkExtractor(params.extract, dataset.white_level)
        with open_source_features(extractor, sources) as features:
            trained = fit_sek_model(params, features, inputs)
        # One fold's test images are the next fold's training images.
        model = Model.from_stored(trained.model, cache_pixels=True)
        self.classes_ = _add_described_classes(labels, model.classes)
        self.model_ = model
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities [N, C]. Each row sums to one, unless it is multi-label.

        Unlike the confidence of `Model.predict`, they aren't lowered for an unknown image.
        """
        return self._order_as_classes(self._compute_probabilities(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable classes [N] or, if it is multi-label, a 0/1 matrix [N, C]."""
        probabilities = self._compute_probabilities(X)
        if self.model_.task != MULTILABEL:
            return self.classes_[self._order_as_classes(probabilities).argmax(1)]
        policy = cast("MultilabelPolicy", self.model_.decision_policy)
        return self._order_as_classes(policy.select_labels(probabilities)).astype(int)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. With several labels, an image counts if all of them are right."""
        predicted = self.predict(X)
        names = list(map(format_class_name, self.classes_))
        texts = encode_labels(y, self.model_.task, names).texts
        if len(texts) != len(predicted):
            raise ScenelabError(
                f"X has {len(predicted)} images and y has {len(texts)} labels; pass one for each"
            )
        is_correct = []
        for text, row in zip(texts, predicted, strict=True):
            if self.model_.task == MULTILABEL:
                present, unlabelled = parse_label_set(text)
                selected = {names[index] for index in np.flatnonzero(row)}
                is_correct.append(selected - set(unlabelled) == set(present))
            else:
                is_correct.append(format_class_name(row) == text)
        return float(np.average(is_correct, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `scenelab.load` and every command read."""
        check_is_fitted(self)
        write_model(expand_user(path), self.model_.stored)

    def set_params(self, **params: Any) -> Self:
        """Set `recipe`, `params`, or one entry of `params`, such as `params__sek__embedding`."""
        entries = {}
        for key in [key for key in params if key.startswith(NESTED_PARAMETER_PREFIX)]:
            entries[key.removeprefix(NESTED_PARAMETER_PREFIX).replace("__", ".")] = params.pop(key)
        super().set_params(**params)
        if entries:
            self.params = flatten_params(dict(self.params or {})) | entries
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags

    def _compute_probabilities(self, X: Any) -> np.ndarray:
        """Return probabilities in the order of the model's classes, which is by their text."""
        check_is_fitted(self)
        logits = self.model_.compute_logits(list_images(X))
        return get_model_task(self.model_.stored).compute_probabilities(logits)

    def _order_as_classes(self, values: np.ndarray) -> np.ndarray:
        """A column of a label matrix with no positives is not in the model, and gets zeros."""
        positions = {format_class_name(label): index for index, label in enumerate(self.classes_)}
        ordered = np.zeros((len(values), len(positions)), values.dtype)
        ordered[:, [positions[name] for name in self.model_.classes]] = values
        return ordered


def _add_described_classes(labels: EncodedLabels, model_classes: list[str]) -> np.ndarray:
    """Return the classes of `labels`, and those that only the parameter `classes` names."""
    known_names = set(map(format_class_name, labels.classes))
    new_classes = np.array([name for name in model_classes if name not in known_names])
    if not len(new_classes):
        return labels.classes
    if labels.classes.dtype.kind in "iuf":
        try:
            new_classes = new_classes.astype(labels.classes.dtype)
        except ValueError:
            raise ScenelabError(
                f"y has numeric labels, but the parameter `classes` adds "
                f"{format_list(new_classes)}; use the numbers as its keys"
            ) from None
    classes = np.concatenate([labels.classes, new_classes])
    return classes if labels.task == MULTILABEL else np.sort(classes)
