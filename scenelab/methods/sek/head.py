"""SEK's head: from cell features [N, cells, D] to logits, with a stored model's arrays.

| Array          | Shape                | Meaning                                                 |
|----------------|----------------------|---------------------------------------------------------|
| `W1`, `b1`     | [D, M], [M]          | The cosine layer. Without `W1`, M equals D (Eq. 10).    |
| `W2`, `b2`     | [cells * M, C], [C]  | The classifier, for C classes                           |
| `names`        | [E, C]               | Scaled text embeddings of the class names, if any       |
| `centre`       | [cells, M]           | The mean embedded cells of the training images          |
| `names_centre` | [C]                  | The mean of the names' logits on the training images    |

The functions accept NumPy arrays or torch tensors, so scoring stored features needs no torch.
"""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from scenelab.backbones.registry import get_pooled_embedding_slice
from scenelab.methods.sek.equations import (
    apply_cosine_layer,
    classify_cells,
    standardize_descriptors,
)
from scenelab.storage.models import StoredModel
from scenelab.tasks.interface import Array
from scenelab.tasks.ood import normalize_rows


def embed_cells(features: Array, weights: Mapping[str, Array], cos: Callable = np.cos) -> Array:
    """Apply Eq. 13 and, if `weights` has `W1`, Eq. 9: [N, cells, D] -> [N, cells, M]."""
    x = standardize_descriptors(features)
    if "W1" not in weights:
        return x
    rows = apply_cosine_layer(x.reshape(-1, x.shape[2]), weights["W1"], weights.get("b1", 0), cos)
    return rows.reshape(-1, x.shape[1], rows.shape[1])


def select_pooled_embeddings(features: Array, identity: Mapping[str, Any]) -> Array:
    """Return the pooled embeddings [N, E] within the features of the extractor `identity`."""
    return features[:, 0, get_pooled_embedding_slice(identity, features.shape[2])]


def compute_name_logits(features: Array, names: Array, identity: Mapping[str, Any]) -> Array:
    """Multiply the unit-length pooled embeddings, taken before Eq. 13, by `names` [E, C]."""
    return normalize_rows(select_pooled_embeddings(features, identity)) @ names


def compute_head_logits(
    features: Array,
    weights: Mapping[str, Array],
    identity: Mapping[str, Any],
    cos: Callable = np.cos,
) -> Array:
    """Apply the whole head, [N, cells, D] -> [N, C].

    Args:
        features: The extractor's output.
        weights: The model's arrays.
        identity: The extractor's identity, which locates the pooled embedding.
        cos: `np.cos` for arrays, or `torch.cos` for tensors.
    """
    logits = classify_cells(embed_cells(features, weights, cos), weights["W2"], weights["b2"])
    if "names" in weights:
        return logits + compute_name_logits(features, weights["names"], identity)
    return logits


class SekHead:
    """A stored model's head, for NumPy features [N, cells, D] of any float type."""

    def __init__(
        self, weights: Mapping[str, np.ndarray], identity: Mapping[str, Any] | None = None
    ) -> None:
        """`identity` is the extractor's, and is needed only if `weights` has `names`."""
        self.weights = weights
        self.identity = identity or {}

    @classmethod
    def for_model(cls, model: StoredModel) -> Self:
        """Return the head of a stored SEK model."""
        return cls(model.arrays, model.info.get("extractor"))

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        """Return the logits [N, C]."""
        return compute_head_logits(features.astype(np.float32), self.weights, self.identity)

    def compute_embeddings(self, features: np.ndarray) -> np.ndarray:
        """Return the concatenated cells minus their training mean, [N, cells * M]."""
        cells = embed_cells(features.astype(np.float32), self.weights)
        return (cells - self.weights["centre"]).reshape(len(features), -1)

    def compute_baseline(self) -> np.ndarray:
        """Return the class baseline [C]: the logits of the mean training image.

        An image's logits equal this baseline plus the sum of its evidence over the cells.
        """
        weights = self.weights
        baseline = classify_cells(weights["centre"], weights["W2"], weights["b2"])[0]
        return baseline + weights["names_centre"] if "names" in weights else baseline

    def compute_evidence(self, features: np.ndarray) -> np.ndarray:
        """Return what each cell adds to the class baseline, [N, cells, C]."""
        cells = self.compute_embeddings(features).reshape(*features.shape[:2], -1)
        cell_weights = self.weights["W2"].reshape(*cells.shape[1:], -1)
        evidence = (cells.swapaxes(0, 1) @ cell_weights).swapaxes(0, 1)
        if "names" in self.weights:
            name_logits = compute_name_logits(
                features.astype(np.float32), self.weights["names"], self.identity
            )
            evidence[:, 0] += name_logits - self.weights["names_centre"]
        return evidence
