"""Fit SEK's head to the training split, with term factors and calibration from cross-validation."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from scenelab.datasets.manifest import TrainingSet
from scenelab.methods.sek.equations import draw_fourier_features, standardize_descriptors
from scenelab.methods.sek.head import compute_name_logits, embed_cells
from scenelab.methods.sek.names import compute_name_similarities
from scenelab.methods.sek.ridge import fit_ridge_terms
from scenelab.methods.sek.terms import combine_terms
from scenelab.methods.sek.training_data import BATCH_SIZE, FeatureSource, TrainingData
from scenelab.parallel import split_into_batches
from scenelab.params import Params, SekParams
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel
from scenelab.tasks.interface import TrainingResult, ValidationScores
from scenelab.tasks.ood_fitting.detector import attach_ood_detector
from scenelab.tasks.registry import DEFAULT_TASK_NAME, get_task

MAX_CURVE_POINT_COUNT = 25
AUDIT_SETTINGS = SekParams(embedding="none")


class FittedHead(NamedTuple):
    """The result of `fit_head`."""

    arrays: dict[str, np.ndarray]  # As `head.py` describes them.
    classes: list[str]  # Those with samples, and those with only a name.
    logits: np.ndarray  # [samples, classes with samples], out of fold and calibrated.
    validation_score: float | None
    losses: list[float]  # At each step of Adam, or else of fitting the terms' factors.


def train_sek(
    features: FeatureSource,
    training: TrainingSet,
    settings: SekParams,
    M: int,
    seed: int,
    descriptions: Mapping[str, str] | None = None,
    task_name: str = DEFAULT_TASK_NAME,
) -> TrainingResult:
    """Train a calibrated SEK model, without decision thresholds.

    Args:
        features: Cell features [images, cells, D], with one row for each row of the manifest.
        training: The training rows, with their labels and folds.
        settings: Chooses the embedding.
        M: The number of cosine neurons. The embedding `none` has none.
        seed: Seeds every random draw.
        descriptions: A description by class name. A class with no samples is added by its name.
        task_name: The task that supplies the targets, the loss and the calibration.

    Raises:
        ScenelabError: A described class has no samples, and the backbone has no text encoder.
    """
    # The audit reuses the out-of-fold scores of the closed form, so it needs all of them.
    data = TrainingData(features, training, get_task(task_name), seed, settings == AUDIT_SETTINGS)
    head, targets = fit_head(data, settings, M, seed, descriptions or {}), data.targets
    info = {
        "method": "sek",
        "task": task_name,
        "classes": head.classes,
        "extractor": data.identity,
        "settings": settings.model_dump() | {"M": M},
        "seed": seed,
        "training_counts": dict(zip(targets.classes, targets.class_counts.tolist(), strict=True)),
        "validation_accuracy": head.validation_score,
    }
    model, ood_penalties = attach_ood_detector(
        StoredModel(head.arrays, info),
        data.pooled_embeddings,
        targets.indicators,
        data.folds,
    )
    indices = data.held_out_indices
    held_out = ValidationScores(
        rows=training.rows[indices],
        labels=targets.labels[indices],
        logits=head.logits[indices],
        ood_penalties=ood_penalties[indices],
        classes=targets.classes,
    )
    return TrainingResult(model, _subsample_curve(head.losses), held_out)


def fit_head(
    data: TrainingData, settings: SekParams, M: int, seed: int, descriptions: Mapping[str, str]
) -> FittedHead:
    """Fit the terms of the logits, and combine them. `train_sek` describes the arguments."""
    names = compute_name_similarities(data, descriptions)
    descent_losses: list[float] = []
    if settings.embedding == "learned":
        from scenelab.methods.sek.descent import fit_cosine_layer  # It imports torch.

        W1, term, descent_losses = fit_cosine_layer(data, M, seed)
        cosine_layer, terms = {"W1": W1}, [term]
    else:
        cosine_layer = _draw_random_layer(data, M, seed) if settings.embedding == "random" else {}
        baseline = names.compute_baseline() if names else data.prior_probabilities
        terms = fit_ridge_terms(data, cosine_layer, baseline)
    if names:
        terms += names.build_terms()
    arrays, logits, score, factor_losses = combine_terms(terms, data)
    if names:
        arrays = names.add_classes_without_samples(arrays, logits, data.validation_indices)

    if "names" in arrays:
        name_logits = compute_name_logits(data.subset_features, arrays["names"], data.identity)
        arrays["names_centre"] = name_logits.mean(0)
    batches = split_into_batches(data.subset_features, BATCH_SIZE)  # They fit the CPU's cache.
    cell_sums = [embed_cells(batch, cosine_layer).sum(0) for batch in batches]
    arrays["centre"] = np.sum(cell_sums, 0) / len(data.subset_features)
    return FittedHead(
        arrays={name: array.astype(np.float32) for name, array in (arrays | cosine_layer).items()},
        classes=names.classes if names else data.targets.classes,
        logits=logits,
        validation_score=score,
        losses=descent_losses or factor_losses,
    )


def train_for_audit(features: FeatureFile, training: TrainingSet, params: Params) -> TrainingResult:
    """Train the closed form, which is fast enough to hold out every fold of any dataset."""
    return train_sek(
        features, training, AUDIT_SETTINGS, 1, params.seed, params.classes, params.task
    )


def _draw_random_layer(data: TrainingData, M: int, seed: int) -> dict[str, np.ndarray]:
    """Draw Eq. 7's features, with the root mean square distance between cells as the bandwidth."""
    variance = standardize_descriptors(data.subset_features).var((0, 1)).sum() + 1e-6
    return draw_fourier_features(data.subset_features.shape[2], M, (2 * variance) ** 0.5, seed)


def _subsample_curve(losses: list[float]) -> list[tuple[float, float]]:
    stride = 1 + len(losses) // MAX_CURVE_POINT_COUNT
    return [(step, round(losses[step], 4)) for step in range(0, len(losses), stride)]
