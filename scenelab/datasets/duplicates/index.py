"""Indexes that return the images whose descriptors may match a query image's views.

Whether an index returns an image depends only on that image, the query and the cell count, never
on the other images or on their order.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from scenelab.datasets.duplicates.perceptual_hash import (
    DESCRIPTOR_NORM,
    DESCRIPTOR_SIZE,
    MIN_COARSE_COSINE,
    append_mirrored,
    coarsen_descriptors,
)
from scenelab.parallel import map_in_threads, split_into_batches

MAX_EXHAUSTIVE_SIZE = 10_000  # Up to this many images, comparing all pairs is about as fast.
MIN_CELL_COUNT = 8192
CELLS_PER_SQRT_SIZE = 12
CELLS_PER_IMAGE = 4
CELLS_PER_QUERY = 160
CENTROID_SIGMA = 6  # See `coarsen_descriptors`.
# Below MIN_VIEW_COSINE, since the view that is closest to a cell may not be the best match.
MIN_SCAN_COSINE = 0.68
MAX_SCAN_SIZE = 8_000_000  # Vectors in one scan, which bounds its memory if all of them match.


def select_cell_count(image_count: int) -> int:
    """Return the number of cells for an InvertedFileIndex, or 0 to use an ExhaustiveIndex.

    The count is a power of two that grows with the square root of `image_count`, which bounds the
    cost of a whole search by O(image_count^1.5).
    """
    if image_count <= MAX_EXHAUSTIVE_SIZE:
        return 0
    exponent = math.ceil(math.log2(CELLS_PER_SQRT_SIZE * math.sqrt(image_count)))
    return max(MIN_CELL_COUNT, 2**exponent)


class ExhaustiveIndex:
    """Compares each query with every image.

    Args:
        descriptors: Of the uncropped images, with the shape (image_count, DESCRIPTOR_SIZE).
    """

    def __init__(self, descriptors: np.ndarray) -> None:
        self._coarse_descriptors = coarsen_descriptors(descriptors)

    def find_candidates(self, crop_descriptors: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each query, the sorted rows that exceed MIN_COARSE_COSINE.

        `crop_descriptors` has the shape (query_count, len(CROPS), DESCRIPTOR_SIZE).
        """
        queries = _build_coarse_queries(crop_descriptors).reshape(-1, DESCRIPTOR_SIZE)
        is_similar = queries @ self._coarse_descriptors.T > MIN_COARSE_COSINE * DESCRIPTOR_NORM**2
        for is_candidate in is_similar[0::2] | is_similar[1::2]:
            yield is_candidate.nonzero()[0]


class InvertedFileIndex:
    """Compares each query with the images in a few cells of a Faiss inverted file.

    The centroids are seeded random directions, not k-means centres, and all vectors have integer
    values, so the results are reproducible. Each image is stored in its CELLS_PER_IMAGE closest
    cells. A query scans the CELLS_PER_QUERY cells that are closest to any of its views.

    Args:
        descriptors: Of the uncropped images, with the shape (image_count, DESCRIPTOR_SIZE).
        cell_count: The result of `select_cell_count`.
    """

    def __init__(self, descriptors: np.ndarray, cell_count: int) -> None:
        # Faiss bundles an OpenMP runtime, which conflicts with torch's on macOS and Windows.
        # So only the child process that searches a large dataset loads it.
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        self._descriptors = descriptors
        self._coarse_descriptors = coarsen_descriptors(descriptors).astype(np.int16)
        # Unlike Generator, RandomState guarantees the same stream in every NumPy version.
        directions = np.random.RandomState(0).standard_normal((cell_count, DESCRIPTOR_SIZE))
        centroids = coarsen_descriptors(directions, CENTROID_SIGMA).astype(np.float32)
        self._centroid_columns = np.ascontiguousarray(centroids.T)
        quantizer = faiss.IndexFlatIP(DESCRIPTOR_SIZE)
        quantizer.add(centroids)
        # Faiss's type stubs give the C++ signature of `range_search_preassigned`.
        self._index: Any = faiss.IndexIVFScalarQuantizer(
            quantizer,
            DESCRIPTOR_SIZE,
            cell_count,
            faiss.ScalarQuantizer.QT_fp16,  # Exact for the descriptors' integer values.
            faiss.METRIC_INNER_PRODUCT,
            False,  # Encode the vectors themselves, not their residuals.
        )
        batches = split_into_batches(np.arange(len(descriptors)), 128)
        with _limit_faiss_to_one_thread():
            self._index.train(centroids)
            for rows, cells in map_in_threads(self._assign_cells, batches):
                add_preassigned(self._index, descriptors[rows], cells, rows)
        self._cell_sizes = np.array([self._index.get_list_size(cell) for cell in range(cell_count)])

    def find_candidates(self, crop_descriptors: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each query, a sorted subset of the rows that ExhaustiveIndex would yield.

        `crop_descriptors` has the shape (query_count, len(CROPS), DESCRIPTOR_SIZE).
        """
        hits = self._scan_cells([self._select_probes(v) for v in append_mirrored(crop_descriptors)])
        for rows, queries in zip(hits, _build_coarse_queries(crop_descriptors), strict=True):
            products = queries @ self._coarse_descriptors.take(rows, axis=0).T
            yield rows[products.max(axis=0) > MIN_COARSE_COSINE * DESCRIPTOR_NORM**2]

    def _assign_cells(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each of `rows` once for each cell that stores it, and those cells."""
        scores = self._descriptors[rows] @ self._centroid_columns
        positions, cells = np.divmod(_select_highest(scores, CELLS_PER_IMAGE), scores.shape[1])
        return rows[positions], cells

    def _select_probes(self, views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells that one query scans, and the closest of its `views` to each."""
        scores = views @ self._centroid_columns
        cells = _select_highest(scores.max(axis=0), CELLS_PER_QUERY)
        return cells, views[scores[:, cells].argmax(axis=0)]

    def _scan_cells(self, probes: Sequence[tuple[np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        """Yield, for each query's probes, the sorted rows that exceed MIN_SCAN_COSINE."""
        from scipy.sparse import csr_array  # Slow to import, and only large datasets need it.

        cell_lists, vector_lists = zip(*probes, strict=True)
        query_indices = np.repeat(np.arange(len(probes)), list(map(len, cell_lists)))
        cells = np.concatenate(cell_lists)
        if len(probes) > 1 and self._cell_sizes[cells].sum() > MAX_SCAN_SIZE:
            middle = len(probes) // 2
            yield from self._scan_cells(probes[:middle])
            yield from self._scan_cells(probes[middle:])
            return
        # Scanning is bound by memory bandwidth, so all probes of one cell run consecutively.
        order = cells.argsort()
        centroid_scores = np.zeros((len(cells), 1), np.float32)  # Only residuals need them.
        with _limit_faiss_to_one_thread():
            offsets, _, rows = self._index.range_search_preassigned(
                np.concatenate(vector_lists)[order],
                MIN_SCAN_COSINE * DESCRIPTOR_NORM**2,
                cells[order, None],
                centroid_scores,
            )
        hit_queries = np.repeat(query_indices[order], np.diff(offsets).astype(int))
        # Conversion to CSR groups the hits by query, sorts them and merges repeats.
        hits = csr_array(
            (np.ones(len(rows), bool), (hit_queries, rows)),
            shape=(len(probes), len(self._descriptors)),
        )
        yield from np.split(hits.indices, hits.indptr[1:-1])


@contextmanager
def _limit_faiss_to_one_thread() -> Iterator[None]:
    """Limit the calling thread's OpenMP count within the block; torch may share that runtime."""
    import faiss

    previous_count = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(previous_count)


def _build_coarse_queries(crop_descriptors: np.ndarray) -> np.ndarray:
    """Return each image's mean crop and its mirror image: (query_count, 2, DESCRIPTOR_SIZE)."""
    return append_mirrored(coarsen_descriptors(crop_descriptors.sum(axis=1, keepdims=True)))


def _select_highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Return the flat indices of the `count` highest positive scores along the last axis.

    All ties are included, since the order of ties in a partition depends on the processor.
    """
    cutoffs = np.partition(scores, -count)[..., -count, None]
    return np.flatnonzero(scores >= np.maximum(cutoffs, 1))
