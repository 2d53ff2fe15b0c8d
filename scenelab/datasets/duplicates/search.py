"""Find the pairs of near-duplicates among thumbnails.

The result depends only on the set of thumbnails, so an incremental search equals a fresh one.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from scenelab.datasets.duplicates import perceptual_hash
from scenelab.datasets.duplicates.index import (
    MAX_EXHAUSTIVE_SIZE,
    ExhaustiveIndex,
    InvertedFileIndex,
    select_cell_count,
)
from scenelab.datasets.duplicates.perceptual_hash import (
    DESCRIPTOR_NORM,
    MIN_FINE_COSINE,
    MIN_SIMILARITY,
    MIN_VIEW_COSINE,
    NO_CROP,
    append_mirrored,
    compute_descriptors,
    compute_fine_descriptors,
)
from scenelab.datasets.splits import find_connected_components
from scenelab.parallel import map_in_threads, split_into_batches, track_progress

NEIGHBOR_COUNT = 8  # Candidates verified for an image in one round, which bounds the cost.
NO_ROW = -1
BATCH_SIZE = 128

type ScoredPairs = dict[tuple[int, int], float]
"""The similarity of each pair of near-duplicates, by their rows in ascending order."""


class NeighborTable(NamedTuple):
    """Each image's best candidates. Both arrays have the shape (image_count, NEIGHBOR_COUNT)."""

    rows: np.ndarray  # Best first, and padded with NO_ROW.
    similarities: np.ndarray

    @classmethod
    def create_empty(cls, image_count: int) -> "NeighborTable":
        """Return a table in which no image has a candidate."""
        shape = (image_count, NEIGHBOR_COUNT)
        return cls(np.full(shape, NO_ROW, np.int32), np.zeros(shape, np.float32))


class NearDuplicateSearch:
    """A search over `thumbnails`, of the shape (image_count, THUMBNAIL_SIZE, THUMBNAIL_SIZE)."""

    def __init__(self, thumbnails: np.ndarray) -> None:
        self._thumbnails = thumbnails
        self._all_rows = np.arange(len(thumbnails))
        self._cell_count = select_cell_count(len(thumbnails))
        self._descriptors = self._compute_uncropped_descriptors(compute_descriptors, np.float32)
        # Chance candidates multiply in a large dataset, and aligning all of them would dominate.
        self._fine_descriptors = None
        if self._cell_count:
            self._fine_descriptors = self._compute_uncropped_descriptors(
                compute_fine_descriptors, np.int16
            )

    def find_neighbors(self, previous: NeighborTable, current_rows: np.ndarray) -> NeighborTable:
        """Find and verify each image's NEIGHBOR_COUNT best candidates.

        Args:
            previous: The result of an earlier search with the same cell count, or an empty table.
                Only the images that may be affected by a change are queried again.
            current_rows: For each row of `previous`, that image's row now, or NO_ROW if it was
                removed.
        """
        table = NeighborTable.create_empty(len(self._all_rows))
        # Appending NO_ROW maps the padding, whose index is -1, to itself.
        moved_neighbors = np.append(current_rows, NO_ROW)[previous.rows]
        lost_neighbor = ((moved_neighbors == NO_ROW) & (previous.rows != NO_ROW)).any(axis=1)
        is_kept = (current_rows != NO_ROW) & ~lost_neighbor
        kept_rows = current_rows[is_kept]
        table.rows[kept_rows] = moved_neighbors[is_kept]
        table.similarities[kept_rows] = previous.similarities[is_kept]

        new_rows = np.setdiff1d(self._all_rows, current_rows)
        valid_rows = self._select_unaffected_rows(kept_rows, new_rows)
        stale_rows = np.setdiff1d(self._all_rows, valid_rows)
        self._update_table(table, stale_rows, cluster_ids=self._all_rows)
        return table

    def link_clusters(self, neighbors: NeighborTable) -> ScoredPairs:
        """Return the verified pairs of `neighbors`, and those that a full row of it has hidden.

        A cluster of more than NEIGHBOR_COUNT images can fill its members' rows. So, as in Boruvka's
        algorithm, each such image is queried again for its best candidate in each of the
        NEIGHBOR_COUNT closest other clusters, until no clusters merge.
        """
        table = NeighborTable(neighbors.rows.copy(), neighbors.similarities.copy())
        pairs: ScoredPairs = {}
        updated_rows = self._all_rows
        while _collect_pairs(table, updated_rows, pairs):
            cluster_ids = self._all_rows.copy()
            roots = find_connected_components(pairs)
            cluster_ids[list(roots)] = list(roots.values())
            updated_rows = _find_redundant_rows(table, cluster_ids)
            self._update_table(table, updated_rows, cluster_ids)
        return pairs

    @cached_property
    def _index(self) -> ExhaustiveIndex | InvertedFileIndex:
        if self._cell_count:
            return InvertedFileIndex(self._descriptors, self._cell_count)
        return ExhaustiveIndex(self._descriptors)

    def _compute_uncropped_descriptors(
        self, compute: Callable[[np.ndarray, np.ndarray], np.ndarray], dtype: type
    ) -> np.ndarray:
        def compute_batch(thumbnails: np.ndarray) -> np.ndarray:
            return compute(thumbnails, np.array([NO_CROP]))[:, 0].astype(dtype)

        batches = map_in_threads(compute_batch, split_into_batches(self._thumbnails, BATCH_SIZE))
        return np.concatenate(list(batches))

    def _select_unaffected_rows(self, rows: np.ndarray, new_rows: np.ndarray) -> np.ndarray:
        """Return those of `rows` that certainly have no candidate in `new_rows`."""
        if not len(rows) or not len(new_rows):
            return rows
        if len(new_rows) > MAX_EXHAUSTIVE_SIZE:  # Querying every row again is then cheaper.
            return rows[:0]
        new_index = ExhaustiveIndex(self._descriptors[new_rows])

        def filter_batch(batch: np.ndarray) -> np.ndarray:
            is_unaffected = [
                not len(self._rank_candidates_with_best_views(views, new_rows[positions])[0])
                for views, positions in self._query_index(new_index, batch)
            ]
            return batch[is_unaffected]

        batches = map_in_threads(filter_batch, split_into_batches(rows, BATCH_SIZE))
        return np.concatenate(list(batches))

    def _update_table(
        self, table: NeighborTable, rows: np.ndarray, cluster_ids: np.ndarray
    ) -> None:
        """Refill `rows` of `table`, with at most one candidate from each other cluster."""
        if not len(rows):
            return
        update_batch = partial(self._update_batch, self._index, table, cluster_ids)
        batches = map_in_threads(update_batch, split_into_batches(rows, BATCH_SIZE))
        for _ in track_progress(chain.from_iterable(batches), len(rows), "finding near-duplicates"):
            pass

    def _update_batch(
        self,
        index: ExhaustiveIndex | InvertedFileIndex,
        table: NeighborTable,
        cluster_ids: np.ndarray,
        rows: np.ndarray,
    ) -> np.ndarray:
        unverified = []
        for row, (views, candidates) in zip(
            rows.tolist(), self._query_index(index, rows), strict=True
        ):
            candidates = candidates[cluster_ids[candidates] != cluster_ids[row]]
            candidates, view_indices = self._rank_candidates_with_best_views(views, candidates)
            if not len(candidates):  # As for most images.
                table.rows[row], table.similarities[row] = NO_ROW, 0
                continue
            _, first_positions = np.unique(cluster_ids[candidates], return_index=True)
            known = dict(zip(table.rows[row].tolist(), table.similarities[row], strict=True))
            table.rows[row], table.similarities[row] = NO_ROW, 0
            for column, position in enumerate(np.sort(first_positions)[:NEIGHBOR_COUNT]):
                table.rows[row, column] = candidate = int(candidates[position])
                if candidate in known:
                    table.similarities[row, column] = known[candidate]
                else:
                    unverified.append((row, column, view_indices[position]))
        if unverified:
            self._verify_candidates(table, np.array(unverified))
        return rows

    def _verify_candidates(self, table: NeighborTable, entries: np.ndarray) -> None:
        """Fill in the similarity of each (row, column, view index) in `entries`."""
        if self._fine_descriptors is not None:
            rows, columns, view_indices = entries.T
            distinct_rows, positions = np.unique(rows, return_inverse=True)
            views = append_mirrored(compute_fine_descriptors(self._thumbnails[distinct_rows]))
            candidates = self._fine_descriptors[table.rows[rows, columns]]
            products = np.vecdot(views[positions, view_indices], candidates)
            entries = entries[products > MIN_FINE_COSINE * DESCRIPTOR_NORM**2]
        for row, column, view_index in entries.tolist():
            table.similarities[row, column] = perceptual_hash.compute_aligned_similarity(
                self._thumbnails[row], self._thumbnails[table.rows[row, column]], view_index
            )

    def _query_index(
        self, index: ExhaustiveIndex | InvertedFileIndex, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the view descriptors of each image in `rows`, and its candidates in `index`."""
        crop_descriptors = compute_descriptors(self._thumbnails[rows])
        candidates = index.find_candidates(crop_descriptors)
        return zip(append_mirrored(crop_descriptors), candidates, strict=True)

    def _rank_candidates_with_best_views(
        self, views: np.ndarray, candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `candidates` above MIN_VIEW_COSINE, best first, and each one's best view."""
        products = views @ self._descriptors.take(candidates, axis=0).T
        best_products = products.max(axis=0)
        (passing,) = (best_products > MIN_VIEW_COSINE * DESCRIPTOR_NORM**2).nonzero()
        if not len(passing):
            return passing, passing
        ranked = passing[np.argsort(-best_products[passing], kind="stable")]
        return candidates[ranked], products[:, ranked].argmax(axis=0)


def search_thumbnails(
    thumbnails: np.ndarray, previous: NeighborTable, current_rows: np.ndarray
) -> tuple[NeighborTable, ScoredPairs]:
    """Run both steps of a `NearDuplicateSearch`, whose methods describe the arguments."""
    search = NearDuplicateSearch(thumbnails)
    neighbors = search.find_neighbors(previous, current_rows)
    return neighbors, search.link_clusters(neighbors)


def _collect_pairs(table: NeighborTable, rows: np.ndarray, pairs: ScoredPairs) -> bool:
    """Add the verified pairs in `rows` of `table` to `pairs`, and return whether there were any."""
    positions, columns = np.nonzero(table.similarities[rows] >= MIN_SIMILARITY)
    for row, column in zip(rows[positions].tolist(), columns.tolist(), strict=True):
        neighbor = int(table.rows[row, column])
        key = (min(row, neighbor), max(row, neighbor))
        pairs[key] = max(pairs.get(key, 0), float(table.similarities[row, column]))
    return len(positions) > 0


def _find_redundant_rows(table: NeighborTable, cluster_ids: np.ndarray) -> np.ndarray:
    """Return the full rows of `table` that cover fewer than NEIGHBOR_COUNT other clusters."""
    full_rows = np.flatnonzero(table.rows[:, -1] != NO_ROW)
    clusters = np.sort(cluster_ids[np.column_stack([full_rows, table.rows[full_rows]])])
    return full_rows[(np.diff(clusters) == 0).any(axis=1)]
