"""Find a dataset's near-duplicates, with cached state so that only changes cost time."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.datasets.splits import find_connected_components
from scenelab.datasets.validation import ImageValidator, hash_source_files
from scenelab.errors import ScenelabError
from scenelab.process_pool import ProcessPool, WorkerExitError
from scenelab.storage.cache import Cache, decode_arrays, encode_arrays

SOURCE_FILES = ("detection.py", "index.py", "perceptual_hash.py", "search.py")


class NearDuplicatePair(NamedTuple):
    """Two images, identified by their SHA-256 in ascending order, and their similarity."""

    first: str
    second: str
    score: float


def assign_cluster_ids(pairs: Iterable[NearDuplicatePair]) -> dict[str, str]:
    """Map each SHA-256 in `pairs` to the lowest one in its near-duplicate cluster."""
    return find_connected_components((pair.first, pair.second) for pair in pairs)


def find_near_duplicates(
    validator: ImageValidator, image_digests: Iterable[str]
) -> list[NearDuplicatePair]:
    """Return sorted pairs whose connected components are the near-duplicate clusters.

    Byte-identical files count as one image. A large cluster's pairs are not all listed.

    Args:
        validator: The validator that checked the images.
        image_digests: The `sha256` of each image, all of which must be readable.
    """
    digests = sorted(set(image_digests))
    if len(digests) < 2:
        return []
    source_digest = hash_source_files(Path(__file__).with_name(name) for name in SOURCE_FILES)
    namespace = {"near_duplicates": source_digest, "root": str(validator.root.resolve())}
    cache = Cache("datasets", namespace | validator.decoder_identity)

    key = f"pairs {hashlib.sha256(''.join(digests).encode()).hexdigest()}"
    if entry := cache.get(key):
        pairs = json.loads(entry)
    else:
        pairs = _search_pairs(cache, digests, validator.load_thumbnails(digests))
        cache.try_put(key, json.dumps(pairs).encode())
    return [NearDuplicatePair(digests[a], digests[b], score) for a, b, score in pairs]


def _search_pairs(
    cache: Cache, digests: Sequence[str], thumbnails: np.ndarray
) -> list[tuple[int, int, float]]:
    """Return each pair as two indices into `digests` and a score, and cache the neighbor table."""
    # These import OpenCV, which is slow, and not needed when no image has changed.
    from scenelab.datasets.duplicates.index import select_cell_count
    from scenelab.datasets.duplicates.search import NO_ROW, NeighborTable, search_thumbnails

    cell_count = select_cell_count(len(digests))
    key = f"neighbors {cell_count}"
    encoded_digests = np.array(digests, "S64")
    previous, current_rows = NeighborTable.create_empty(0), np.zeros(0, int)
    if entry := cache.get(key):
        arrays = decode_arrays(entry)
        previous = NeighborTable(arrays["rows"], arrays["similarities"])
        row_by_digest = {digest: row for row, digest in enumerate(encoded_digests.tolist())}
        previous_digests = arrays["digests"].view("S64").tolist()
        current_rows = np.array([row_by_digest.get(d, NO_ROW) for d in previous_digests])

    if cell_count:
        neighbors, pairs = _run_in_child_process(
            search_thumbnails, thumbnails, previous, current_rows
        )
    else:
        neighbors, pairs = search_thumbnails(thumbnails, previous, current_rows)
    cache.try_put(key, encode_arrays(digests=encoded_digests.view(np.uint8), **neighbors._asdict()))
    return [(first, second, round(score, 2)) for (first, second), score in sorted(pairs.items())]


def _run_in_child_process[R](function: Callable[..., R], *arguments: object) -> R:
    """Faiss and torch each bundle OpenMP, and on macOS and Windows abort a process with both."""
    with closing(ProcessPool(1)) as pool:
        try:
            return pool.run_function(partial(function, *arguments))
        except WorkerExitError as error:
            raise ScenelabError(
                f"the near-duplicate search failed, since {error}; "
                "split.near_copies=false turns the search off"
            ) from None
