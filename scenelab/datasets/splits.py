"""Draw the test split and the validation folds.

Identical files, near-duplicates and the samples of one group form a block that is never divided.
Blocks are ordered by a seeded hash of their content, so new samples barely move existing ones.

In a multi-label task, each block is assigned to balance its rarest label, and the rarest labels
come first. This is iterative stratification, with the order of the labels fixed in advance.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL, get_strata
from scenelab.datasets.manifest import NEVER_HELD_OUT, Sample

FOLD_COUNT = 5

type ClusterIds = Mapping[str, str]
"""Maps the SHA-256 of each image that has near-duplicates to the lowest one in its cluster."""

NO_CLUSTERS: ClusterIds = MappingProxyType({})


class Block(NamedTuple):
    """Samples that must stay together."""

    samples: list[Sample]
    counts: dict[str, int]  # The number of them in each stratum.
    deciding_strata: Collection[str]  # The strata whose balance decides where the block goes.


def find_connected_components[Node: (str, int)](
    edges: Iterable[tuple[Node, Node]],
) -> dict[Node, Node]:
    """Map each node in `edges` to the lowest node of its connected component, by union-find."""
    parents: dict[Node, Node] = {}

    def find_root(node: Node) -> Node:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node] = parents[parent]
            node = parent
        return node

    for edge in edges:
        lower_root, higher_root = sorted(map(find_root, edge))
        parents[higher_root] = lower_root
    return {node: find_root(node) for node in parents}


def draw_split(
    samples: Sequence[Sample],
    test_fraction: float,
    seed: int,
    cluster_ids: ClusterIds = NO_CLUSTERS,
    task: str = MULTICLASS,
) -> list[Sample]:
    """Assign each sample to "train" or "test", stratified by class.

    Every class keeps a training sample, so a class that is a single block gets no test sample.

    Args:
        samples: Labelled samples with their `sha256` and `group`.
        test_fraction: The target fraction of each class for the test split.
        seed: Determines the order of the blocks.
        cluster_ids: The near-duplicate clusters.
        task: The `task` parameter. In a multi-label task, each label and `none` is a class.

    Returns:
        The samples in their original order, with `split` set.
    """
    training_counts = count_strata(samples, task)
    target_counts = {
        stratum: max(1, round(count * test_fraction)) for stratum, count in training_counts.items()
    }
    test_counts: Counter[str] = Counter()
    test_samples: set[Sample] = set()

    def move_to_test(block: Block) -> None:
        if all(training_counts[stratum] > count for stratum, count in block.counts.items()):
            test_samples.update(block.samples)
            test_counts.update(block.counts)
            training_counts.subtract(block.counts)

    blocks = _build_blocks(samples, "split", seed, cluster_ids, task)
    for block in blocks:
        error_reduction = 0
        for stratum in block.deciding_strata:
            deficit = target_counts[stratum] - test_counts[stratum]
            error_reduction += abs(deficit) - abs(deficit - block.counts[stratum])
        if error_reduction > 0:
            move_to_test(block)

    # A class whose blocks all overshoot its target count is tested on the smallest block.
    for block in sorted(blocks, key=lambda block: len(block.samples)):
        if any(test_counts[stratum] == 0 for stratum in block.counts):
            move_to_test(block)
    return [s._replace(split="test" if s in test_samples else "train") for s in samples]


def cap_samples_per_class(
    samples: Sequence[Sample], limits: Mapping[str, int | None], seed: int, task: str = MULTICLASS
) -> list[Sample]:
    """Keep at most `limits[split]` samples of each class in each split; None means no limit.

    For one `seed`, a lower limit keeps a subset of the samples that a higher limit keeps. In a
    multi-label task, a sample is kept if any of its labels needs it, so a frequent label may exceed
    the limit.
    """
    if not any(limits.values()):
        return list(samples)
    counts: Counter[tuple[str, str]] = Counter()
    kept = []
    for sample in sorted(samples, key=lambda s: (_compute_sort_key("cap", seed, s.sha256), s.path)):
        keys = [(sample.split, stratum) for stratum in get_strata(sample.label, task)]
        counts.update(keys)
        limit = limits[sample.split]
        if limit is None or any(counts[key] <= limit for key in keys):
            kept.append(sample)
    return kept


def draw_folds(
    samples: Sequence[Sample],
    validation_paths: Collection[str],
    seed: int,
    cluster_ids: ClusterIds = NO_CLUSTERS,
    task: str = MULTICLASS,
) -> dict[str, int]:
    """Assign each training sample to a validation fold, stratified by class.

    Args:
        samples: The training samples.
        validation_paths: A predefined validation set, whose blocks then form the only fold. If it
            has none of `samples`, FOLD_COUNT folds are drawn.
        seed: Determines the order of the blocks.
        cluster_ids: The near-duplicate clusters.
        task: The `task` parameter. In a multi-label task, each label and `none` is a class.

    Returns:
        Each path's fold index. It is NEVER_HELD_OUT outside a predefined validation set, and where
        holding the block out would leave a class with no training sample.
    """
    total_counts = count_strata(samples, task)
    is_predefined = any(sample.path in validation_paths for sample in samples)
    fold_count = 1 if is_predefined else FOLD_COUNT
    fold_counts = {stratum: [0] * fold_count for stratum in total_counts}
    fold_sizes = [0] * fold_count
    folds: dict[str, int] = {}
    for block in _build_blocks(samples, "fold", seed, cluster_ids, task):
        fold_index = NEVER_HELD_OUT
        if not is_predefined or any(sample.path in validation_paths for sample in block.samples):
            fold_index = _choose_fold(block, fold_counts, fold_sizes, total_counts)
        if fold_index != NEVER_HELD_OUT:
            fold_sizes[fold_index] += len(block.samples)
            for stratum, count in block.counts.items():
                fold_counts[stratum][fold_index] += count
        for sample in block.samples:
            folds[sample.path] = fold_index
    return folds


def count_strata(samples: Iterable[Sample], task: str) -> Counter[str]:
    """Count the samples of each class or, in a multi-label task, of each label and of `none`."""
    return Counter([stratum for sample in samples for stratum in get_strata(sample.label, task)])


def _choose_fold(
    block: Block,
    fold_counts: Mapping[str, list[int]],
    fold_sizes: list[int],
    total_counts: Mapping[str, int],
) -> int:
    """Return the fold with the fewest samples of the block's strata, and then the smallest.

    A fold is ruled out if it would then hold all samples of a stratum.
    """
    deciding_counts = map(
        sum, zip(*map(fold_counts.__getitem__, block.deciding_strata), strict=True)
    )
    same_class_counts = map(sum, zip(*map(fold_counts.__getitem__, block.counts), strict=True))
    ranks = zip(deciding_counts, same_class_counts, fold_sizes, range(len(fold_sizes)), strict=True)
    for *_, index in sorted(ranks):
        if all(fold_counts[s][index] + n < total_counts[s] for s, n in block.counts.items()):
            return index
    return NEVER_HELD_OUT


def _build_blocks(
    samples: Sequence[Sample], purpose: str, seed: int, cluster_ids: ClusterIds, task: str
) -> list[Block]:
    """Partition `samples` into blocks, in the order in which they are assigned."""
    # "#" sorts before any digest, so a group keeps its sort key when it gains samples.
    group_edges = [(f"#{sample.group}", sample.sha256) for sample in samples if sample.group]
    block_ids = find_connected_components([*group_edges, *cluster_ids.items()])
    members = defaultdict(list)
    for sample in samples:
        members[block_ids.get(sample.sha256, sample.sha256)].append(sample)
    blocks = []
    for block_id in sorted(members, key=lambda key: _compute_sort_key(purpose, seed, key)):
        counts: dict[str, int] = {}  # A Counter is slow to create, and most blocks are tiny.
        for sample in members[block_id]:
            for stratum in get_strata(sample.label, task):
                counts[stratum] = counts.get(stratum, 0) + 1
        blocks.append(Block(members[block_id], counts, counts.keys()))
    if task != MULTILABEL:
        return blocks

    ranks = {name: (count, name) for name, count in count_strata(samples, task).items()}
    ranked_blocks = [(min(map(ranks.__getitem__, block.counts)), block) for block in blocks]
    ranked_blocks.sort(key=lambda item: item[0])
    return [Block(block.samples, block.counts, [name]) for (_, name), block in ranked_blocks]


def _compute_sort_key(purpose: str, seed: int, key: str) -> bytes:
    return hashlib.sha256(f"{purpose} {seed} {key}".encode()).digest()
