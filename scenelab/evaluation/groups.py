"""The sets of correlated samples that confidence intervals and the gate treat as units."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from scenelab.datasets.manifest import GroupMembership, Sample
from scenelab.datasets.splits import find_connected_components

GROUP_ID_LENGTH = 12


def assign_group_ids(samples: Sequence[Sample], groups: Mapping[str, GroupMembership]) -> list[str]:
    """Return an ID for each sample, which is empty if no other sample is correlated with it.

    Samples share an ID if a chain of groups and near-duplicate clusters connects them. The ID is a
    digest of their first path, because a group's name may be private and results are kept in git.

    Args:
        samples: The samples of one split.
        groups: Each path's group and cluster. A missing path has neither.
    """
    edges = []
    for sample in samples:
        group, cluster = groups.get(sample.path, GroupMembership())
        if group:
            edges.append((f"sample:{sample.path}", f"group:{group}"))
        if cluster:
            edges.append((f"sample:{sample.path}", f"cluster:{cluster}"))
    roots = find_connected_components(edges)

    paths_by_root = defaultdict(list)
    for sample in samples:
        if root := roots.get(f"sample:{sample.path}"):
            paths_by_root[root].append(sample.path)
    group_ids: dict[str, str] = {}
    for paths in paths_by_root.values():
        if len(paths) > 1:
            digest = hashlib.sha256(min(paths).encode(errors="surrogatepass")).hexdigest()
            group_ids |= dict.fromkeys(paths, digest[:GROUP_ID_LENGTH])
    return [group_ids.get(sample.path, "") for sample in samples]
