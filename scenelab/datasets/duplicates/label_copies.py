"""Multi-label datasets that hold a copy of an image in the directory of each of its labels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from scenelab.datasets.label_sets import MULTILABEL, NO_LABELS, SEPARATOR, format_label_set
from scenelab.datasets.manifest import Sample, SkippedFile
from scenelab.errors import ParameterRequiredError, format_list

MERGED_COPY_REASON = "a copy for another label, merged with"  # Followed by the path that is kept.
# Below either limit, identical files under two labels are more likely to be filing mistakes.
MIN_COPIED_COUNT = 3
MIN_COPIED_FRACTION = 0.05


def has_copy_for_each_label(samples: Sequence[Sample]) -> bool:
    """Return whether so many images have identical files under several labels that it is meant."""
    image_count = len({sample.sha256 for sample in samples})
    return len(_find_copies(samples)) >= max(MIN_COPIED_COUNT, MIN_COPIED_FRACTION * image_count)


def refuse_copy_for_each_label(samples: Sequence[Sample]) -> None:
    """Raise ParameterRequiredError if `has_copy_for_each_label` is true of multiclass `samples`."""
    if not has_copy_for_each_label(samples):
        return
    copies = _find_copies(samples)
    raise ParameterRequiredError(
        f"{len(copies)} images have identical files under several labels, such as "
        f"{format_list(sample.path for sample in copies[0])}, and with task=multiclass an image "
        "can have only one label. If several labels apply, set `task: multilabel`. Otherwise "
        "delete the wrong copies, or give each image its label in corrections.csv",
        {"task": MULTILABEL},
    )


def merge_labels(samples: Sequence[Sample]) -> dict[str, str]:
    """Map the path of each file that has a copy under another label to the labels of all copies.

    Nothing is merged if any sample lists several labels itself, since each sample then states its
    whole set. Nor is a copy under `none` merged. In both cases, the labels conflict.
    """
    if any(SEPARATOR in sample.label for sample in samples):
        return {}
    merged_labels: dict[str, str] = {}
    for copies in _find_copies(samples):
        labels = {sample.label for sample in copies}
        if NO_LABELS not in labels:
            merged_labels |= {sample.path: format_label_set(labels) for sample in copies}
    return merged_labels


def find_redundant_copies(
    samples: Iterable[Sample], merged_paths: Collection[str]
) -> list[SkippedFile]:
    """Return the samples in `merged_paths`, except the first of each image in each split."""
    kept_paths: dict[tuple[str, str], str] = {}
    redundant_copies = []
    for sample in samples:
        if sample.path in merged_paths:
            kept_path = kept_paths.setdefault((sample.sha256, sample.split), sample.path)
            if kept_path != sample.path:
                reason = f"{MERGED_COPY_REASON} {kept_path}"
                redundant_copies.append(SkippedFile(sample.path, reason))
    return redundant_copies


def _find_copies(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Return each set of identical files that has more than one label."""
    return [
        identical
        for identical in group_by_sha256(samples).values()
        if len(identical) > 1 and len({sample.label for sample in identical}) > 1
    ]


def group_by_sha256(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Return the samples that have each digest, in their original order."""
    samples_by_sha256 = defaultdict(list)
    for sample in samples:
        samples_by_sha256[sample.sha256].append(sample)
    return samples_by_sha256
