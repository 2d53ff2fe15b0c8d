"""Compare SEK with linear probes and zero-shot classification on the same features."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property

import numpy as np
from sklearn.linear_model import LogisticRegression, RidgeClassifier, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV

from scenelab.datasets.manifest import Sample, TrainingSet, build_training_set
from scenelab.datasets.splits import cap_samples_per_class, draw_folds
from scenelab.evaluation.metrics import evaluate_model, find_test_rows
from scenelab.evaluation.results import EvaluationResults
from scenelab.methods.registry import load_head
from scenelab.methods.sek.equations import standardize_descriptors
from scenelab.methods.sek.head import select_pooled_embeddings
from scenelab.methods.sek.prompts import build_prompts
from scenelab.methods.sek.training import train_sek
from scenelab.methods.sek.zero_shot import build_zero_shot_model
from scenelab.params import Params
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel
from scenelab.tasks.accuracy import compute_mean_class_accuracy
from scenelab.tasks.interface import TrainingResult

SEEDS = range(5)
# Row titles, with the number of training images for each class. None means all of them.
SHOT_COUNTS = {"1-shot": 1, "5-shot": 5, "All images": None}
PROBE_FOLD_COUNT = 3


class FeatureBenchmark:
    """Trains classifiers on one feature file, and scores them on its test split.

    Args:
        features: One row for each of `samples`.
        samples: The manifest's rows.
        training: The whole training split.
        params: The parameters that `features` were extracted with, and that SEK is trained with.
    """

    def __init__(
        self,
        features: FeatureFile,
        samples: Sequence[Sample],
        training: TrainingSet,
        params: Params,
    ) -> None:
        self.features = features
        self.samples = samples
        self.training = training
        self.params = params
        self.test_rows = find_test_rows(samples)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each sample's class index, for a multiclass dataset."""
        return np.array([self.training.classes.index(sample.label) for sample in self.samples])

    def draw_training_sets(self, shot_count: int | None) -> list[TrainingSet]:
        """Draw `shot_count` images a class for each seed. For None, return the whole split once."""
        if shot_count is None:
            return [self.training]
        training_samples = [self.samples[row] for row in self.training.rows]
        training_sets = []
        for seed in SEEDS:
            drawn_samples = cap_samples_per_class(training_samples, {"train": shot_count}, seed)
            folds = draw_folds(drawn_samples, set(), seed)
            # Every sample keeps its row, but only those drawn stay in a split.
            samples = [
                sample if sample.path in folds else sample._replace(split="")
                for sample in self.samples
            ]
            training_sets.append(build_training_set(samples, folds))
        return training_sets

    def train_sek(
        self, training: TrainingSet, descriptions: Mapping[str, str] | None = None, seed: int = 0
    ) -> TrainingResult:
        """Train SEK on `training`. `descriptions` replace the class names, by class."""
        params = self.params
        return train_sek(self.features, training, params.sek, params.M, seed, descriptions)

    def evaluate_model(self, model: StoredModel) -> EvaluationResults:
        """Return the metrics and predictions of `model` on the test split."""
        return evaluate_model(model, load_head(model), self.features, self.samples, 0)

    def score_model(self, model: StoredModel) -> float:
        """Return the mean-class accuracy of `model` on the test split."""
        return self.evaluate_model(model).metrics["mean_class_accuracy"]

    def score_sek(self, shot_count: int | None) -> float:
        """Return SEK's test score, averaged over `draw_training_sets(shot_count)`."""
        scores = [
            self.score_model(self.train_sek(training, seed=seed).model)
            for seed, training in enumerate(self.draw_training_sets(shot_count))
        ]
        return float(np.mean(scores))

    def score_best_probe(self, inputs: np.ndarray, shot_count: int | None) -> float:
        """Return the higher mean test score of ridge and logistic regression on `inputs` [N, D]."""
        scores = [
            _score_probes(inputs, self.labels, training.rows, self.test_rows)
            for training in self.draw_training_sets(shot_count)
        ]
        return float(np.mean(scores, axis=0).max())

    def read_pooled_embeddings(self) -> np.ndarray:
        """Return every sample's pooled embedding as a unit vector, of shape [samples, width]."""
        batches = [
            select_pooled_embeddings(batch, self.features.identity).astype(np.float32)
            for batch in self.features.iter_batches(np.arange(len(self.samples)))
        ]
        embeddings = np.concatenate(batches)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)

    def compare_class_name_variants(self) -> dict[str, float]:
        """Score zero-shot, few-shot and full training, then ablate the class names.

        Returns:
            The values of the `accurate` table, by row title.
        """
        classes = self.training.classes
        embeddings = self.read_pooled_embeddings()
        rows = {"Zero-shot": self.score_model(build_zero_shot_model(classes, self.params.extract))}
        for title, shot_count in SHOT_COUNTS.items():
            rows[f"{title}: probe"] = self.score_best_probe(embeddings, shot_count)
            rows[f"{title}: SEK"] = self.score_sek(shot_count)

        # SEK ignores the names if the features' identity has no backbone with a text encoder.
        without_names = copy(self)
        without_names.features = copy(self.features)
        without_names.features.identity = {
            "settings": {"extra_block": self.params.extract.extra_block}
        }
        rows["All images: SEK, no names"] = without_names.score_sek(None)

        uninformative_names = {
            "numbers for names": range(len(classes)),
            "shuffled names": np.random.default_rng(0).permutation(build_prompts(classes, {})),
        }
        for title, names in uninformative_names.items():
            descriptions = dict(zip(classes, map(str, names), strict=True))
            model = self.train_sek(self.training, descriptions).model
            rows[f"All images: SEK, {title}"] = self.score_model(model)

        metrics = self.evaluate_model(self.train_sek(self.training).model).metrics
        rows["All images: SEK's calibration error"] = metrics["calibration_error"]
        return rows

    def compare_with_probes(self) -> dict[str, float]:
        """Score SEK and three probes on a three-level pyramid. All features are held in memory."""
        features = self.features[np.arange(len(self.samples))].astype(np.float32)
        cells = standardize_descriptors(features)
        probe_inputs = {
            "whole image": cells[:, 0],
            "concatenated cells": cells.reshape(len(cells), -1),
            "level means": np.hstack([cells[:, 0], cells[:, 1:5].mean(1), cells[:, 5:].mean(1)]),
        }
        rows = {"SEK": self.score_sek(None)}
        for title, inputs in probe_inputs.items():
            rows[f"Probe, {title}"] = self.score_best_probe(inputs, None)
        return rows


def _score_probes(
    inputs: np.ndarray, labels: np.ndarray, training_rows: np.ndarray, test_rows: np.ndarray
) -> list[float]:
    """Return the test scores of ridge regression and of logistic regression."""
    training_inputs, test_inputs = project_onto_training_span(
        inputs[training_rows], inputs[test_rows]
    )
    ridge, logistic = RidgeClassifier(), LogisticRegression(alpha=0.01, max_iter=500)
    if np.bincount(labels[training_rows]).min() >= PROBE_FOLD_COUNT:
        ridge = RidgeClassifierCV(np.logspace(-2, 2, 9))
        logistic = GridSearchCV(logistic, {"alpha": [1, 0.1, 0.01, 0.001]}, cv=PROBE_FOLD_COUNT)
    scores = []
    for probe in (ridge, logistic):
        predicted = probe.fit(training_inputs, labels[training_rows]).predict(test_inputs)
        scores.append(compute_mean_class_accuracy(labels[test_rows], predicted))
    return scores


def project_onto_training_span(
    training_inputs: np.ndarray, test_inputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce both to the training inputs' principal components, at a mean squared norm of 1.

    An L2-regularised linear model's weights lie in that span, so it loses no accuracy.
    """
    mean = training_inputs.mean(0)
    training_inputs, test_inputs = training_inputs - mean, test_inputs - mean
    gram = training_inputs @ training_inputs.T
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_nonzero = eigenvalues > 1e-5 * eigenvalues[-1]
    basis = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero] * eigenvalues.mean())
    return gram @ basis, test_inputs @ training_inputs.T @ basis
