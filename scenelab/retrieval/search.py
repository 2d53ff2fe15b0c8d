"""Exact search of a directory's embeddings, by text or by example images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.backbones.text_encoder import embed_texts
from scenelab.errors import ScenelabError, escape_control_characters
from scenelab.images import UnreadableImageError
from scenelab.retrieval.embeddings import EmbeddingTable, normalize_embeddings
from scenelab.retrieval.index import EmbeddingIndex

type Example = str | Path | bytes


class SearchResult(NamedTuple):
    path: str
    score: float  # The cosine similarity to the query.


def search_text(table: EmbeddingTable, text: str, count: int) -> list[SearchResult]:
    """Return `find_nearest_images` for `embed_text_query`."""
    return find_nearest_images(table, embed_text_query(table, text), count)


def search_images(
    index: EmbeddingIndex, examples: Sequence[Example], count: int
) -> list[SearchResult]:
    """Return `find_nearest_images` for `embed_image_query`."""
    return find_nearest_images(index, embed_image_query(index, examples), count)


def embed_text_query(table: EmbeddingTable, text: str) -> np.ndarray:
    """Return the unit-length embedding [E] of `text`.

    Raises:
        ScenelabError: If `text` is blank, or the backbone has no text encoder.
    """
    if not text.strip():
        raise ScenelabError("the search text is blank; describe the images in a few words")
    return embed_texts([" ".join(text.split())], table.backbone, table.identity["weights"])[0]


def embed_image_query(index: EmbeddingIndex, examples: Sequence[Example]) -> np.ndarray:
    """Return the mean of the examples' embeddings at unit length, [E].

    Args:
        index: The index that will be searched.
        examples: Each is one of `index.paths` as a string, any file as a Path, or a file's bytes.

    Raises:
        ScenelabError: If there are no examples, or one is unreadable or not in the index.
    """
    if not examples:
        raise ScenelabError("a search by example needs at least one image, and got none")
    return normalize_embeddings(np.mean([_embed_example(index, item) for item in examples], axis=0))


def find_nearest_images(table: EmbeddingTable, query: np.ndarray, count: int) -> list[SearchResult]:
    """Return the `count` embedded images that are most similar to `query` [E], best first."""
    rows = np.flatnonzero(table.is_embedded)
    if not len(rows):
        return []
    # Unlike a matrix product, `vecdot` gives identical images identical scores.
    scores = np.concatenate([np.vecdot(batch, query) for batch in table.iter_embeddings(rows)])
    best = np.argsort(-scores, kind="stable")[:count]
    return [SearchResult(table.paths[rows[i]], float(scores[i].clip(-1, 1))) for i in best]


def _embed_example(index: EmbeddingIndex, example: Example) -> np.ndarray:
    name = "" if isinstance(example, bytes) else f" {escape_control_characters(example)}"
    if isinstance(example, str):
        if example not in index:
            raise ScenelabError(f"the example image{name} is not one of the directory's images")
        if (row := index.find_embedded_row(example)) is not None:
            return index.get_embeddings(np.array([row]))[0]
        example = index.root / example
    try:
        return index.embed_image(example)
    except UnreadableImageError as error:
        raise ScenelabError(f"the example image{name} can't be read: {error}") from None
