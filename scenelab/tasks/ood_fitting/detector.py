"""Fit the out-of-distribution detector to in-distribution samples alone.

An image embedding encodes the camera, the resolution and the compression as well as the content.
Text embeddings hardly vary in those directions, so with a text encoder the distance is measured in
the concepts' principal subspace. Each class is named by the concepts that its own images match, so
the detector doesn't depend on the class names.

In shapes, N counts samples, C counts classes and E is the pooled embedding's width.
"""

from collections.abc import Sequence

import numpy as np

from scenelab.backbones.registry import get_backbone_spec
from scenelab.storage.models import StoredModel
from scenelab.tasks.ood import (
    OOD_PREFIX,
    apply_thresholds,
    compute_name_scores,
    compute_similarities,
    normalize_rows,
)
from scenelab.tasks.ood_fitting.class_means import MAX_AXIS_SAMPLE_COUNT, fit_class_means
from scenelab.tasks.ood_fitting.concepts import load_concept_embeddings
from scenelab.tasks.probabilities import log_softmax

# More dimensions admit the compression again, and fewer lose the classes next to the known ones.
SUBSPACE_WIDTH = 128
NAME_THRESHOLD = -4.5  # A class must be about 90 times less probable than the concepts together.
# A given name may describe its images poorly, and there is no distance to confirm the test.
ZERO_SHOT_NAME_THRESHOLD = -7.0
# Fraction of the global mean to subtract: 0 hurts near-OOD detection, and 1 hurts far-OOD, which
# matters less where the name test detects far-OOD samples.
CENTRING_FRACTION = 0.75
SUBSPACE_CENTRING_FRACTION = 0.9
FALSE_POSITIVE_RATE = 0.05  # The fraction of validation samples that are far.
MAX_UNKNOWN_QUANTILE = 0.5  # A sample that is nearer than this quantile is never unknown.
# Without a text encoder, a sample is unknown from this many standard deviations beyond far.
UNKNOWN_MARGIN = 0.5
ROUNDING_MARGIN = 1e-4  # Keeps the sample that sets a threshold above that threshold.


def attach_ood_detector(
    model: StoredModel, embeddings: np.ndarray, indicators: np.ndarray, folds: Sequence[np.ndarray]
) -> tuple[StoredModel, np.ndarray]:
    """Fit the detector, and choose its thresholds by cross-validation.

    Args:
        model: A SEK model, whose extractor computed the embeddings.
        embeddings: The training samples' pooled embeddings, float32 [N, E].
        indicators: Whether each sample belongs to each class, bool [N, C]. A sample may belong to
            several, and those that belong to none form one more class.
        folds: The sample indices of each validation fold.

    Returns:
        The model with the detector, and each validation sample's out-of-fold penalty at its index
        in [N]. If the folds are too small to set a threshold, the model is unchanged and every
        penalty is 1.
    """
    penalties = np.ones(len(embeddings))
    if _get_threshold_rank(sum(len(fold) for fold in folds)) < 0:
        return model, penalties

    fitter = _DetectorFitter(model, embeddings, indicators)
    fold_scores = [fitter.score_fold(fold) for fold in folds]
    similarities, name_scores = np.concatenate(fold_scores, axis=1)
    detector = fitter.fit_without(np.empty(0, int))
    if "names" not in detector:
        name_scores = None
    detector |= _choose_thresholds(similarities, name_scores)

    validation = apply_thresholds(similarities, name_scores, detector)
    penalties[np.concatenate(folds)] = validation.penalties
    info = model.info | {"expected_unknown_share": round(float(validation.is_unknown.mean()), 6)}
    return StoredModel(model.arrays | _add_prefix(detector), info), penalties


def attach_name_detector(model: StoredModel) -> StoredModel:
    """Return the zero-shot `model` with a detector that compares its names with the concepts."""
    identity = model.info["extractor"]
    concepts = load_concept_embeddings(identity)
    assert concepts is not None
    scale = get_backbone_spec(identity["settings"]["backbone"]).logit_scale
    detector = {
        "concepts": scale * concepts.T,
        "names": scale * normalize_rows(model.arrays["names"].T).T,
        "name_threshold": np.array([ZERO_SHOT_NAME_THRESHOLD]),
    }
    return StoredModel(model.arrays | _add_prefix(detector), model.info)


class _DetectorFitter:
    """Fits the arrays other than the thresholds, by subtracting a fold from the class sums."""

    def __init__(self, model: StoredModel, embeddings: np.ndarray, indicators: np.ndarray) -> None:
        identity = model.info["extractor"]
        self._indicators = np.column_stack([indicators, ~indicators.any(1)])
        self._embeddings = self._vectors = normalize_rows(embeddings)
        self._concepts = load_concept_embeddings(identity)
        self._shared_arrays: dict[str, np.ndarray] = {}
        # Each sample's vector, followed by its probability of each concept.
        self._statistics = self._vectors
        if self._concepts is not None:
            self._scale = get_backbone_spec(identity["settings"]["backbone"]).logit_scale
            centred = self._concepts - self._concepts.mean(0)
            projection = np.linalg.svd(centred, full_matrices=False).Vh[:SUBSPACE_WIDTH].T
            concepts = self._scale * self._concepts.T
            self._shared_arrays = {
                "projection": projection,
                "concepts": concepts,
                "name_threshold": np.array([NAME_THRESHOLD]),
            }
            self._vectors = normalize_rows(self._embeddings @ projection)
            probabilities = np.exp(log_softmax(self._embeddings @ concepts))
            self._statistics = np.hstack([self._vectors, probabilities])
        self._class_sums = self._sum_by_class(slice(None))
        self._class_counts = self._indicators.sum(0)
        self._shuffled_indices = np.random.default_rng(0).permutation(len(embeddings))

    def fit_without(self, fold: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays for all samples other than those at the indices `fold`."""
        counts = self._class_counts - self._indicators[fold].sum(0)
        has_samples = counts > 0
        sums = (self._class_sums - self._sum_by_class(fold))[has_samples]
        means = sums / counts[has_samples, None].astype(np.float32)
        vector_means, concept_means = np.hsplit(means, [self._vectors.shape[1]])

        subset = np.setdiff1d(self._shuffled_indices, fold, assume_unique=True)
        subset = subset[:MAX_AXIS_SAMPLE_COUNT]
        indicators = self._indicators[subset][:, has_samples]
        centring = CENTRING_FRACTION if self._concepts is None else SUBSPACE_CENTRING_FRACTION
        detector = fit_class_means(vector_means, self._vectors[subset], indicators, centring)
        if self._concepts is not None:
            # Squaring keeps the concepts of a few mislabelled samples out of a class's name.
            detector["names"] = self._scale * normalize_rows(concept_means**2 @ self._concepts).T
        return detector | self._shared_arrays

    def score_fold(self, fold: np.ndarray) -> np.ndarray:
        """Return the fold's out-of-fold similarities and name scores (or zeros), [2, fold]."""
        detector = self.fit_without(fold)
        scores = np.zeros((2, len(fold)))
        scores[0] = compute_similarities(self._vectors[fold], detector)
        if "names" in detector:
            scores[1] = compute_name_scores(self._embeddings[fold], detector)
        return scores

    def _sum_by_class(self, indices: np.ndarray | slice) -> np.ndarray:
        return self._indicators[indices].T.astype(np.float32) @ self._statistics[indices]


def _choose_thresholds(
    similarities: np.ndarray, name_scores: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the detector's thresholds for out-of-fold scores [validation samples]."""
    ranked = np.sort(similarities)
    std = ranked.std().clip(1e-3)
    rank = _get_threshold_rank(len(ranked))
    if name_scores is None:
        threshold, unknown_threshold = ranked[rank], ranked[rank] - UNKNOWN_MARGIN * std
    else:
        # Where the concepts describe a class poorly, many samples fail the name test. The distance
        # then keeps the unknown ones within FALSE_POSITIVE_RATE.
        fails_name_test = name_scores < NAME_THRESHOLD
        upper_limit = np.quantile(ranked, MAX_UNKNOWN_QUANTILE)
        unknown_threshold = np.sort(similarities[fails_name_test])[rank:].min(initial=upper_limit)
        # Unknown samples count towards that rate for far ones, but the distance keeps half of it.
        is_unknown = fails_name_test & (similarities < unknown_threshold)
        threshold = np.sort(similarities[~is_unknown])[rank - is_unknown.sum()]
        threshold = max(threshold, ranked[rank // 2])
    return {
        "threshold": np.array([threshold - ROUNDING_MARGIN]),
        "unknown_threshold": np.array([unknown_threshold - ROUNDING_MARGIN]),
        "similarity_std": np.array([std]),
    }


def _get_threshold_rank(sample_count: int) -> int:
    """Return the index of the sorted score that a new one is below at FALSE_POSITIVE_RATE."""
    return int(FALSE_POSITIVE_RATE * (sample_count + 1)) - 1


def _add_prefix(detector: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {OOD_PREFIX + name: array.astype(np.float32) for name, array in detector.items()}
