"""The pooled embeddings of a directory's images, in memory. E is the embedding's width."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from scenelab.backbones.registry import get_backbone_spec
from scenelab.parallel import split_into_batches
from scenelab.retrieval.sampling import RandomOrder

# Unit vectors are stored as int16 multiples of 1 / SCALE, which moves a cosine by about 1e-5.
# float16 has the same size, but NumPy converts it to float32 several times more slowly.
SCALE = 2**15 - 1
BATCH_SIZE = 1024


def normalize_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return `embeddings` [..., E] as float32 unit vectors. A zero vector stays zero."""
    embeddings = embeddings.astype(np.float32)
    return embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True).clip(1e-12)


class EmbeddingTable:
    """One row for each image. One thread may fill rows while others read the filled ones.

    Args:
        paths: The images' paths.
        identity: The `identity` of the extractor that computes the embeddings.

    Attributes:
        is_embedded: Whether each row is filled, bool [images]. A filled row never changes.
    """

    def __init__(self, paths: Sequence[str], identity: Mapping[str, Any]) -> None:
        self.paths = list(paths)
        self.identity = identity
        self.is_embedded = np.zeros(len(paths), bool)
        self._vectors = np.zeros((len(paths), 0), np.int16)

    def __contains__(self, path: object) -> bool:
        return path in self.rows_by_path

    @property
    def rows_by_path(self) -> dict[str, int]:
        return self.order.rows_by_path

    @cached_property
    def order(self) -> RandomOrder:
        """The images' random order and near-duplicate clusters."""
        return RandomOrder(self.paths)

    @property
    def backbone(self) -> str:
        return str(self.identity.get("settings", {}).get("backbone", ""))

    @property
    def has_text_encoder(self) -> bool:
        return get_backbone_spec(self.backbone).text_encoder is not None

    def find_embedded_row(self, path: str) -> int | None:
        """Return the row of `path`, or None if it is unknown or not embedded yet."""
        row = self.rows_by_path.get(path)
        return row if row is not None and self.is_embedded[row] else None

    def put_embeddings(self, rows: np.ndarray, embeddings: np.ndarray) -> None:
        """Fill `rows` [n] with `embeddings` [n, E], which need not have unit length."""
        if self._vectors.shape[1] == 0:
            self._vectors = np.zeros((len(self.paths), embeddings.shape[1]), np.int16)
        self._vectors[rows] = np.rint(SCALE * normalize_embeddings(embeddings))
        self.is_embedded[rows] = True  # Last, so that no reader sees a partly written row.

    def get_embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return the float32 unit vectors [n, E] of the filled `rows` [n]."""
        return np.multiply(self._vectors[rows], 1 / SCALE, dtype=np.float32)

    def iter_embeddings(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the result of `get_embeddings` in batches, which bounds the memory."""
        return map(self.get_embeddings, split_into_batches(rows, BATCH_SIZE))
