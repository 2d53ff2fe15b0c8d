"""The random order of a directory's images, which defines its test sample.

The order depends only on the paths, so it survives restarts, and new files don't reorder old ones.
The first TEST_SHARE of it is reserved for testing. If the hardest images could be taken from that
share for training, the rest of it would overstate the accuracy.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

TEST_SHARE = 0.25


class RandomOrder:
    """A pseudo-random order of `paths`, in which a near-duplicate cluster has one representative.

    A row is an index into `paths`.

    Attributes:
        rows_by_path: The inverse of `paths`.
        is_reserved: Whether each row is reserved for testing, bool [images].
        representatives: The row that stands for each row's cluster, [images].
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        digests = b"".join(
            hashlib.sha256(path.encode(errors="surrogatepass")).digest()[:8] for path in paths
        )
        self._keys = np.frombuffer(digests, "<u8") / 2**64
        self._shuffled_rows = self._keys.argsort(kind="stable")
        self._is_usable = np.ones(len(paths), bool)
        self.rows_by_path = {path: row for row, path in enumerate(paths)}
        self.is_reserved = self._keys < TEST_SHARE
        self.representatives = np.arange(len(paths))

    def scan_files(self, root: Path) -> dict[str, str]:
        """Find the near-duplicates below `root`, and leave out the files that training would skip.

        Returns:
            The cause for each such file, by path.
        """
        # Slow to import, and a search doesn't need it.
        from scenelab.datasets.duplicates.clusters import scan_for_duplicates

        scan = scan_for_duplicates(root, self._paths)
        representatives = np.arange(len(self._paths))
        for cluster in scan.clusters:
            # Not the first in the random order, which would favour large clusters for testing.
            rows = self._find_rows(cluster)
            representatives[rows] = rows[0]
        self.representatives = representatives
        causes = dict(scan.unreadable)
        self._is_usable[self._find_rows(causes)] = False
        return causes

    def list_available_rows(self, used_paths: Iterable[str] = ()) -> np.ndarray:
        """Return, in random order, one row of each cluster that has none of `used_paths`."""
        representatives = self.representatives
        is_available = self._is_usable & (representatives == np.arange(len(representatives)))
        is_available[representatives[self._find_rows(used_paths)]] = False
        return self._shuffled_rows[is_available[self._shuffled_rows]]

    def draw_sample(self, count: int, used_paths: Iterable[str] = ()) -> list[str]:
        """Return the paths of the first `count` rows of `list_available_rows`."""
        return [self._paths[row] for row in self.list_available_rows(used_paths)[:count]]

    def list_interleaved_rows(self) -> np.ndarray:
        """Return all rows, with the reserved ones spread evenly and still in their random order."""
        return (self._keys % TEST_SHARE).argsort(kind="stable")

    def _find_rows(self, paths: Iterable[str]) -> np.ndarray:
        return np.array([self.rows_by_path[p] for p in paths if p in self.rows_by_path], int)
