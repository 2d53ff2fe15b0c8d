"""Out-of-distribution (OOD) detection with a model's stored arrays, which `ood_fitting` computes.

There are two tests. The distance to the nearest class mean says whether a sample is like the
training samples. The name score says whether it shows a class's content at all: it is the
log-probability of the best class's text embedding against those of several hundred concepts.

| Array `ood.*`       | Shape  | Meaning                                                           |
|---------------------|--------|-------------------------------------------------------------------|
| `projection`        | [E, P] | The subspace in which distance is measured. Without it, P is E.   |
| `centre`            | [P]    | Subtracted from each embedding                                    |
| `axes`              | [P, A] | The directions of largest within-class variance, which are damped |
| `class_means`       | [P, C] | At unit length                                                    |
| `threshold`         | [1]    | A sample with a lower cosine to every class mean is far           |
| `unknown_threshold` | [1]    | The same for unknown. Without it, every far sample is unknown.    |
| `similarity_std`    | [1]    | The standard deviation of that cosine in validation               |
| `concepts`, `names` | [E, _] | Text embeddings of the concepts and the classes, times the scale  |
| `name_threshold`    | [1]    | An unknown sample must also have a lower name score than this     |

A backbone with no text encoder has no `projection` and none of the last three. A zero-shot model
has only those three. N counts samples, C counts classes, and E is the pooled embedding's width.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from scenelab.backbones.registry import get_pooled_embedding_slice
from scenelab.storage.models import StoredModel
from scenelab.tasks.interface import Array

OOD_PREFIX = "ood."
PENALTY_AT_THRESHOLD = 0.8
PENALTY_FLOOR = 0.01
MAX_LOGIT_MARGIN = 60.0  # Keeps a sum of exponentials finite in float32.

type Detector = Mapping[str, Array]  # The arrays above, without their prefix.


class OodDetection(NamedTuple):
    """The detector's outputs, each of shape [N]."""

    scores: Array  # At least 0, and above 1 for a far sample. 0 if the model has no detector.
    is_far: Array  # Such a sample must not be accepted.
    is_unknown: Array  # Such a sample shows other content, and is far too.
    penalties: Array  # 1 unless the sample is far, then from PENALTY_AT_THRESHOLD to PENALTY_FLOOR.


def has_ood_detector(model: StoredModel) -> bool:
    """Return whether `model` gives meaningful out-of-distribution scores."""
    return any(name.startswith(OOD_PREFIX) for name in model.arrays)


def detect_ood(features: Array, model: StoredModel, xp: ModuleType = np) -> OodDetection:
    """Apply the detector of `model`. If it has none, every sample is in distribution.

    Args:
        features: The extractor's output [N, cells, D].
        model: The model whose detector to apply.
        xp: The array module: NumPy, or torch for an export.
    """
    detector = {
        name.removeprefix(OOD_PREFIX): xp.asarray(array)
        for name, array in model.arrays.items()
        if name.startswith(OOD_PREFIX)
    }
    if not detector:
        scores = xp.zeros(len(features))
        return OodDetection(scores, scores > 1, scores > 1, scores + 1)

    pooled_slice = get_pooled_embedding_slice(model.info["extractor"], features.shape[2])
    embeddings = normalize_rows(xp.asarray(features[:, 0, pooled_slice], dtype=xp.float32))
    name_scores = compute_name_scores(embeddings, detector, xp) if "names" in detector else None
    if "class_means" not in detector:
        scores = name_scores / detector["name_threshold"]
        is_unknown = scores > 1
        penalties = xp.where(is_unknown, PENALTY_AT_THRESHOLD, xp.ones_like(scores))
        return OodDetection(scores, is_unknown, is_unknown, penalties)
    if "projection" in detector:
        embeddings = normalize_rows(embeddings @ detector["projection"])
    similarities = compute_similarities(embeddings, detector, xp)
    return apply_thresholds(similarities, name_scores, detector, xp)


def compute_similarities(vectors: Array, detector: Detector, xp: ModuleType = np) -> Array:
    """Return each cosine [N] between the unit `vectors` [N, P] and the nearest class mean."""
    return xp.amax(damp_axes(vectors, detector) @ detector["class_means"], -1)


def compute_name_scores(embeddings: Array, detector: Detector, xp: ModuleType = np) -> Array:
    """Return the log-probability [N] of the best class against the concepts, for unit [N, E]."""
    name_logits = xp.amax(embeddings @ detector["names"], -1)
    margins = (embeddings @ detector["concepts"] - name_logits[:, None]).clip(max=MAX_LOGIT_MARGIN)
    return -xp.log(1 + xp.exp(margins).sum(-1))


def apply_thresholds(
    similarities: Array, name_scores: Array | None, detector: Detector, xp: ModuleType = np
) -> OodDetection:
    """Decide from `similarities` [N] and, with a text encoder, `name_scores` [N].

    Each test gives a ratio that is 1 at its threshold, and the score combines those ratios.
    """
    distances = (1 - similarities).clip(0)
    threshold = detector["threshold"]
    unknown_scores = distances / (1 - detector.get("unknown_threshold", threshold))
    if name_scores is not None:
        unknown_scores = xp.minimum(unknown_scores, name_scores / detector["name_threshold"])
    scores = xp.maximum(distances / (1 - threshold), unknown_scores)

    shortfall = ((threshold - similarities) / detector["similarity_std"]).clip(0)
    penalties = (PENALTY_AT_THRESHOLD * xp.exp(-shortfall * shortfall / 2)).clip(PENALTY_FLOOR)
    is_far = scores > 1
    return OodDetection(scores, is_far, unknown_scores > 1, xp.where(is_far, penalties, 1.0))


def damp_axes(vectors: Array, detector: Detector) -> Array:
    """Centre `vectors` [N, P], shrink them along the detector's axes, and normalise them."""
    centred = vectors - detector["centre"]
    return normalize_rows(centred - centred @ detector["axes"] @ detector["axes"].T)


def normalize_rows(vectors: Array) -> Array:
    """Scale each vector along the last axis to unit length. A zero vector stays zero."""
    return vectors / ((vectors * vectors).sum(-1, keepdims=True) + 1e-12) ** 0.5
