"""The training samples' targets and features, read from memory if they fit and streamed if not."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from scenelab.datasets.manifest import NEVER_HELD_OUT, TrainingSet
from scenelab.methods.sek.head import select_pooled_embeddings
from scenelab.parallel import map_in_threads, split_into_batches
from scenelab.pyramid import count_levels, list_cell_levels
from scenelab.tasks.interface import Task

type Transform = Callable[[np.ndarray], np.ndarray]  # Features [N, cells, D] -> [N, ...].
type RowReader = Callable[[np.ndarray], np.ndarray]  # Sample indices [N] -> [N, ...].

SUBSET_CELL_COUNT = 2**13  # The number of cells from which means and scales are estimated.
MAX_RESIDENT_BYTES = 2**30
BATCH_SIZE = 16


class FeatureSource(Protocol):
    """The part of `storage.features.FeatureFile` that training reads."""

    identity: dict[str, Any]
    shape: tuple[int, ...]

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray: ...

    def iter_batches(self, row_indices: np.ndarray) -> Iterator[np.ndarray]: ...


class TrainingData:
    """The inputs of SEK's training. A sample index is a position in the training set.

    Args:
        features: Cell features [images, cells, D].
        training: The training rows, with their labels and folds.
        task: The task, which encodes the targets.
        seed: Seeds `shuffled_indices`.
        hold_out_all_folds: Whether `folds` goes on beyond those that validation needs.

    Attributes:
        identity: The extractor's identity.
        task: Supplies the sample weights and the loss.
        targets: The samples' classes and labels.
        cell_levels: The pyramid level of each cell, [cells].
        all_indices: Every sample index, in order.
        shuffled_indices: A weighted random order, in which samples of rare classes come early.
        subset_indices: The first of those, from which means and scales are estimated.
        subset_features: Their features, float32 [subset, cells, D].
        folds: The sample indices of each fold to hold out.
        held_out_indices: The indices of all samples in those folds, in order.
        validation_indices: Those of them that the terms' factors and the calibration are fitted to.
    """

    def __init__(
        self,
        features: FeatureSource,
        training: TrainingSet,
        task: Task,
        seed: int,
        hold_out_all_folds: bool = False,
    ) -> None:
        self._features, self._rows = features, training.rows
        self.identity = features.identity
        self.task = task
        self.targets = task.encode_targets(training)
        self.cell_levels = np.array(list_cell_levels(count_levels(features.shape[1])))
        self.all_indices = np.arange(len(training.rows))

        draws = np.random.default_rng(seed).random(len(training.rows))
        self.shuffled_indices = (draws / self.compute_sample_weights(self.all_indices)).argsort()
        self.subset_indices = self.shuffled_indices[: SUBSET_CELL_COUNT // len(self.cell_levels)]
        self.subset_features = features[training.rows[self.subset_indices]].astype(np.float32)

        fold_ids = training.select_validation_folds()
        self.validation_indices = np.flatnonzero(np.isin(training.folds, fold_ids))
        if fold_ids and hold_out_all_folds:
            fold_ids = sorted(set(training.folds.tolist()) - {NEVER_HELD_OUT})
        self.folds = [np.flatnonzero(training.folds == fold_id) for fold_id in fold_ids]
        self.held_out_indices = np.flatnonzero(np.isin(training.folds, fold_ids))

    @cached_property
    def pooled_embeddings(self) -> np.ndarray:
        """Every sample's pooled embedding, float32 [samples, E], at its stored length."""
        batches = [
            select_pooled_embeddings(batch, self.identity).astype(np.float32)
            for batch in self._features.iter_batches(self._rows)
        ]
        return np.concatenate(batches)

    @property
    def prior_probabilities(self) -> np.ndarray:
        """The best probabilities [classes] without seeing the sample."""
        zeros = np.zeros(len(self.targets.classes), np.float32)
        return self.task.compute_probabilities(zeros + self.targets.prior_logits)

    def compute_loss(self, logits: np.ndarray | float = 0.0) -> float:
        """Return the training loss of the prior plus `logits` [samples, classes]."""
        targets, weights = self.targets, self.compute_sample_weights(self.all_indices)
        logits = np.broadcast_to(logits + targets.prior_logits, targets.indicators.shape)
        return self.task.compute_loss(logits, targets.labels, weights)

    def compute_sample_weights(self, indices: np.ndarray) -> np.ndarray:
        """Return the loss weights of the samples at `indices`, which sum to 1 over them."""
        return self.task.compute_sample_weights(self.targets.labels[indices])

    def read_transformed(self, transform: Transform, indices: np.ndarray) -> np.ndarray:
        """Read the features of the samples at `indices`, and apply `transform` in float32."""

        def read_batch(rows: np.ndarray) -> np.ndarray:
            return transform(self._features[rows].astype(np.float32))

        example = transform(self.subset_features[:1])
        result = np.empty((len(indices), *example.shape[1:]), example.dtype)
        batches = map_in_threads(read_batch, split_into_batches(self._rows[indices], BATCH_SIZE))
        for output, batch in zip(split_into_batches(result, BATCH_SIZE), batches, strict=True):
            output[:] = batch
        return result

    def fits_in_memory(self, transform: Transform) -> bool:
        """Return whether the output of `transform` for all samples may be kept in memory."""
        return len(self._rows) * transform(self.subset_features[:1]).nbytes <= MAX_RESIDENT_BYTES

    def create_reader(self, transform: Transform) -> RowReader:
        """Return `read_transformed` for one transform, precomputed if its output fits in memory."""
        if not self.fits_in_memory(transform):
            return partial(self.read_transformed, transform)
        return self.read_transformed(transform, self.all_indices).__getitem__
