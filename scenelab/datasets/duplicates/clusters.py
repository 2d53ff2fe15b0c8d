"""Group the image files of any directory, labelled or not, into clusters of duplicates."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets.duplicates.detection import assign_cluster_ids, find_near_duplicates
from scenelab.datasets.manifest import SkippedFile
from scenelab.datasets.validation import ImageValidator


class DuplicateScan(NamedTuple):
    """The result of `scan_for_duplicates`."""

    clusters: list[list[str]]  # Each has two or more sorted paths. They are in order of the first.
    sha256_by_path: dict[str, str]  # Of each readable file.
    unreadable: list[SkippedFile]


def scan_for_duplicates(root: Path, paths: Sequence[str]) -> DuplicateScan:
    """Find the identical files and near-duplicates among `paths`, as `prepare` does.

    Args:
        root: The directory that `paths` are relative to.
        paths: The image files. Only those that changed since an earlier scan are read.
    """
    validator = ImageValidator(root)
    checks = validator.validate_files(sorted(paths))
    sha256_by_path = {path: check.sha256 for path, check in checks.items() if not check.error}
    cluster_ids = assign_cluster_ids(find_near_duplicates(validator, sha256_by_path.values()))
    paths_by_cluster = defaultdict(list)
    for path, sha256 in sha256_by_path.items():
        paths_by_cluster[cluster_ids.get(sha256, sha256)].append(path)
    return DuplicateScan(
        [cluster for cluster in paths_by_cluster.values() if len(cluster) > 1],
        sha256_by_path,
        [SkippedFile(path, check.error) for path, check in checks.items() if check.error],
    )


def find_duplicate_clusters(root: Path, paths: Sequence[str]) -> list[list[str]]:
    """Return the `clusters` of `scan_for_duplicates`. An unreadable file is in none."""
    return scan_for_duplicates(root, paths).clusters
