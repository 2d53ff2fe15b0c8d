"""Fit SEK's closed form to pooled embeddings in memory, fast enough to refit after each label."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.datasets.manifest import Sample, build_training_set
from scenelab.datasets.splits import draw_folds
from scenelab.methods.sek.head import SekHead
from scenelab.methods.sek.training import fit_head
from scenelab.methods.sek.training_data import TrainingData
from scenelab.methods.sek.zero_shot import build_zero_shot_arrays
from scenelab.params import ExtractParams, SekParams
from scenelab.tasks.interface import Task
from scenelab.tasks.multilabel.encoding import ABSENT, encode_label_sets
from scenelab.tasks.multilabel.ranking import rank_samples
from scenelab.tasks.multilabel.task import list_present_labels
from scenelab.tasks.multilabel.thresholds import ZERO_SHOT_THRESHOLD, fit_label_rule
from scenelab.tasks.registry import DEFAULT_TASK_NAME, get_task


class PooledClassifier(NamedTuple):
    """A calibrated classifier of pooled embeddings [N, E] into C classes."""

    classes: list[str]
    head: SekHead
    task: Task
    thresholds: np.ndarray | None  # [C] for the best F1 of each label; None unless multi-label.

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the logits [N, C]."""
        return self.head.compute_logits(embeddings[:, None])

    def compute_probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the probabilities [N, C]."""
        return self.task.compute_probabilities(self.compute_logits(embeddings))


class _PooledFeatures:
    """A `training_data.FeatureSource` with one cell, which holds the pooled embedding alone."""

    def __init__(self, embeddings: np.ndarray, identity: dict[str, Any]) -> None:
        self._features = embeddings[:, None]
        self.identity = identity
        self.shape = self._features.shape

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray:
        return self._features[row_indices]

    def iter_batches(self, row_indices: np.ndarray) -> Iterator[np.ndarray]:
        yield self[row_indices]


def fit_pooled_classifier(
    embeddings: np.ndarray,
    labels: Sequence[str],
    identity: Mapping[str, Any],
    task_name: str = DEFAULT_TASK_NAME,
    class_names: Collection[str] = (),
    seed: int = 0,
) -> PooledClassifier:
    """Fit the ridge term and the names' term. With nothing to contrast, the names alone decide.

    Args:
        embeddings: The labelled images' pooled embeddings [N, E]. N may be 0.
        labels: Each image's class, or its label-set text in a multi-label task.
        identity: The identity of the extractor that computed `embeddings`.
        task_name: `multiclass` or `multilabel`.
        class_names: Further classes, which may have no labelled image.
        seed: Seeds the folds.

    Raises:
        ScenelabError: A class has only its name, and the backbone has no text encoder.
    """
    task, is_multilabel = get_task(task_name), task_name == MULTILABEL
    # The embeddings are those of one block, whatever else the extractor computes.
    identity = {**identity, "settings": {**identity.get("settings", {}), "extra_block": None}}
    labelled_classes = list_present_labels(labels) if is_multilabel else sorted(set(labels))
    classes = sorted({*labelled_classes, *class_names})
    thresholds = np.full(len(classes), ZERO_SHOT_THRESHOLD) if is_multilabel else None
    if is_multilabel:
        is_trainable = bool((encode_label_sets(labels, labelled_classes) == ABSENT).any())
    else:
        is_trainable = len(labelled_classes) > 1
    if not is_trainable:
        arrays = build_zero_shot_arrays(classes, identity, task_name, ExtractParams(levels=1))
        return PooledClassifier(classes, SekHead(arrays, identity), task, thresholds)

    samples = [Sample(str(i), label, "train", str(i)) for i, label in enumerate(labels)]
    training = build_training_set(samples, draw_folds(samples, set(), seed, task=task_name))
    data = TrainingData(_PooledFeatures(embeddings, identity), training, task, seed)
    fitted = fit_head(data, SekParams(embedding="none"), 1, seed, dict.fromkeys(class_names, ""))
    if thresholds is not None:
        probabilities = task.compute_probabilities(fitted.logits[data.held_out_indices])
        for index, name in enumerate(labelled_classes):
            held_out_labels = data.targets.labels[data.held_out_indices, index]
            ranking = rank_samples(probabilities[:, index], held_out_labels)
            thresholds[classes.index(name)] = fit_label_rule(name, ranking, None, None).threshold
    return PooledClassifier(classes, SekHead(fitted.arrays, identity), task, thresholds)
