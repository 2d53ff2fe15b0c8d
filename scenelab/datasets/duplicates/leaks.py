"""Decide how identical files and near-duplicates affect the split."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scenelab.datasets.duplicates.detection import (
    NearDuplicatePair,
    assign_cluster_ids,
    find_near_duplicates,
)
from scenelab.datasets.duplicates.label_copies import group_by_sha256
from scenelab.datasets.label_sets import MULTILABEL, are_labels_contradictory
from scenelab.datasets.manifest import DuplicatePair, GroupMembership, Sample, SkippedFile
from scenelab.datasets.splits import ClusterIds
from scenelab.datasets.validation import ImageValidator

# Reasons in skipped.csv. Each is followed by the path of the other file.
CONFLICTING_LABEL_REASON = "same bytes, but another label, as"
IDENTICAL_TO_TEST_REASON = "same bytes as the test image"
NEAR_DUPLICATE_OF_TEST_REASON = "a near-duplicate of the test image"

MAX_INDIVISIBLE_SIZE = 4  # A cluster of up to this many images is never divided.
MIN_FIXED_VIEW_SIZE = 10  # A smaller cluster in one class is divided only if no class is testable.
DOMINANT_FRACTION = 0.75  # A cluster dominates a class if it holds more than this fraction of it.
MAX_LEAKED_FRACTION = 0.9  # Of a class's training samples, the most that may be dropped as leaks.


class Clusters(NamedTuple):
    """A dataset's near-duplicate clusters."""

    all_ids: ClusterIds
    indivisible_ids: ClusterIds  # Without the clusters of `find_fixed_view_clusters`.
    pairs: list[NearDuplicatePair]  # Those in the indivisible clusters.


def find_clusters(
    validator: ImageValidator, samples: Sequence[Sample], task: str, *, is_enabled: bool
) -> Clusters:
    """Cluster the readable `samples` that `validator` checked, if `is_enabled`."""
    pairs = find_near_duplicates(validator, (s.sha256 for s in samples)) if is_enabled else []
    all_ids = assign_cluster_ids(pairs)
    fixed_views = find_fixed_view_clusters(samples, all_ids, task)
    pairs = [pair for pair in pairs if all_ids[pair.first] not in fixed_views]
    return Clusters(all_ids, assign_cluster_ids(pairs), pairs)


def build_memberships(
    samples: Sequence[Sample], cluster_ids: ClusterIds
) -> dict[str, GroupMembership]:
    """Return the rows of groups.csv by path. Identical files form a cluster too."""
    file_counts = Counter(sample.sha256 for sample in samples)
    memberships = {}
    for sample in samples:
        default_id = sample.sha256 if file_counts[sample.sha256] > 1 else ""
        cluster_id = cluster_ids.get(sample.sha256, default_id)
        memberships[sample.path] = GroupMembership(sample.group, cluster_id)
    return memberships


def find_conflicting_files(samples: Sequence[Sample]) -> list[SkippedFile]:
    """Return the samples that have a byte-identical file with another label."""
    conflicting_files = []
    for identical in group_by_sha256(samples).values():
        if len(identical) == 1 or len({sample.label for sample in identical}) == 1:
            continue
        for sample in identical:
            others = (s for s in identical if are_labels_contradictory(s.label, sample.label))
            if other := next(others, None):
                reason = f"{CONFLICTING_LABEL_REASON} {other.path}"
                conflicting_files.append(SkippedFile(sample.path, reason))
    return conflicting_files


def find_fixed_view_clusters(
    samples: Sequence[Sample], cluster_ids: ClusterIds, task: str
) -> set[str]:
    """Return the IDs of the clusters that must be divided for a class to be trained and tested.

    These are typically the frames of a fixed camera. Such a cluster dominates a class or, in a
    predefined split, leaks nearly all of a class's training samples.
    """
    if not cluster_ids:
        return set()
    if task == MULTILABEL:
        # One burst may be all that a rare label has, and the other labels can still be tested.
        samples = [sample._replace(label="") for sample in samples]
    cluster_sizes = Counter(cluster_ids.values())
    large_cluster_ids = {
        sha256: cluster_id
        for sha256, cluster_id in cluster_ids.items()
        if cluster_sizes[cluster_id] > MAX_INDIVISIBLE_SIZE
    }
    distinct_samples = list({(s.sha256, s.label, s.split): s for s in samples}.values())
    dominant_clusters = _find_dominant_clusters(distinct_samples, large_cluster_ids)
    return dominant_clusters | _find_class_depleting_clusters(distinct_samples, large_cluster_ids)


def find_leaked_samples(samples: Sequence[Sample], cluster_ids: ClusterIds) -> list[SkippedFile]:
    """Return the training samples that are identical to a test sample or in its cluster."""
    test_path_by_sha256 = {s.sha256: s.path for s in samples if s.split == "test"}
    test_path_by_cluster = {
        cluster_ids[sha256]: path
        for sha256, path in test_path_by_sha256.items()
        if sha256 in cluster_ids
    }
    leaked_samples = []
    for sample in samples:
        if sample.split != "train":
            continue
        if test_path := test_path_by_sha256.get(sample.sha256):
            reason = f"{IDENTICAL_TO_TEST_REASON} {test_path}"
        elif test_path := test_path_by_cluster.get(cluster_ids.get(sample.sha256, "")):
            reason = f"{NEAR_DUPLICATE_OF_TEST_REASON} {test_path}"
        else:
            continue
        leaked_samples.append(SkippedFile(sample.path, reason))
    return leaked_samples


def list_duplicate_pairs(
    samples: Sequence[Sample], near_duplicates: Iterable[NearDuplicatePair]
) -> list[DuplicatePair]:
    """Return the sorted rows of copies.csv. Identical files are paired with the first of them."""
    samples_by_sha256 = group_by_sha256(samples)
    pairs = [
        _build_pair(samples_by_sha256[first][0], samples_by_sha256[second][0], score)
        for first, second, score in near_duplicates
        if first in samples_by_sha256 and second in samples_by_sha256
    ]
    for first_sample, *identical in samples_by_sha256.values():
        pairs += [_build_pair(first_sample, sample, 1.0) for sample in identical]
    return sorted(pairs)


def _find_dominant_clusters(samples: Sequence[Sample], cluster_ids: ClusterIds) -> set[str]:
    class_sizes = Counter(sample.label for sample in samples)
    overlaps = Counter((cluster_ids[s.sha256], s.label) for s in samples if s.sha256 in cluster_ids)
    dominated = [
        (cluster_id, label)
        for (cluster_id, label), count in overlaps.items()
        if count > max(DOMINANT_FRACTION * class_sizes[label], MAX_INDIVISIBLE_SIZE / 2)
    ]
    is_every_class_dominated = {label for _, label in dominated} == class_sizes.keys()
    cluster_sizes = Counter(cluster_ids.values())
    dominant_clusters = set()
    for cluster_id, label in dominated:
        size = cluster_sizes[cluster_id]
        spans_classes = size > overlaps[cluster_id, label]
        # Otherwise the class is a few copies of one image, and stays untested.
        if is_every_class_dominated or spans_classes or size >= MIN_FIXED_VIEW_SIZE:
            dominant_clusters.add(cluster_id)
    return dominant_clusters


def _find_class_depleting_clusters(samples: Sequence[Sample], cluster_ids: ClusterIds) -> set[str]:
    test_clusters = {cluster_ids.get(s.sha256) for s in samples if s.split == "test"} - {None}
    training = [sample for sample in samples if sample.split == "train"]
    leaked = [sample for sample in training if cluster_ids.get(sample.sha256) in test_clusters]
    training_counts = Counter(sample.label for sample in training)
    leaked_counts = Counter(sample.label for sample in leaked)
    return {
        cluster_ids[sample.sha256]
        for sample in leaked
        if leaked_counts[sample.label] > MAX_LEAKED_FRACTION * training_counts[sample.label]
    }


def _build_pair(first: Sample, second: Sample, score: float) -> DuplicatePair:
    finding = "conflict" if are_labels_contradictory(first.label, second.label) else "copy"
    path, other_path = sorted((first.path, second.path))
    return DuplicatePair(path, other_path, finding, score)
