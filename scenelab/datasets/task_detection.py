"""Choose the task that a dataset's labels call for."""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from scenelab.datasets.contents import scan_dataset
from scenelab.datasets.duplicates.label_copies import has_copy_for_each_label
from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL, SEPARATOR
from scenelab.datasets.manifest import Sample
from scenelab.datasets.readers.registry import read_layout
from scenelab.errors import ScenelabError
from scenelab.params import SplitParams

# If fewer of a table's images have several labels, those rows are more likely to be mistakes.
MIN_MULTILABEL_FRACTION = 0.02


def detect_task(root: Path, settings: SplitParams) -> str:
    """Return "multilabel" if the dataset plainly gives its images several labels.

    No image is decoded. Copies in class directories are found only if they have the same name.

    Args:
        root: The dataset directory.
        settings: The `split` parameters.

    Returns:
        "multilabel" or "multiclass". An invalid dataset gives the latter, and its error is raised
        when it is read.
    """
    with suppress(ScenelabError, OSError):
        tree = scan_dataset(root)
        try:
            samples = read_layout(root, tree, settings).samples
        except ScenelabError:
            samples = read_layout(root, tree, settings, MULTILABEL).samples
            labels = [sample.label for sample in samples if sample.label]
            if sum(SEPARATOR in label for label in labels) >= MIN_MULTILABEL_FRACTION * len(labels):
                return MULTILABEL
        else:
            if has_copy_for_each_label(_identify_namesakes(root, samples)):
                return MULTILABEL
    return MULTICLASS


def _identify_namesakes(root: Path, samples: Sequence[Sample]) -> list[Sample]:
    """Return the labelled samples, with a `sha256` that is equal for identical files of one name.

    Only a file that has the name and size of another is read. The others get their path instead.
    """
    samples_by_name = defaultdict(list)
    for sample in samples:
        if sample.label:
            samples_by_name[posixpath.basename(sample.path)].append(sample)
    identified = []
    for namesakes in samples_by_name.values():
        samples_by_size = defaultdict(list)
        for sample in namesakes:
            size = (root / sample.path).stat().st_size if len(namesakes) > 1 else 0
            samples_by_size[size].append(sample)
        for size, candidates in samples_by_size.items():
            for sample in candidates:
                identity = sample.path
                if size and len(candidates) > 1:
                    identity = hashlib.sha256((root / sample.path).read_bytes()).hexdigest()
                identified.append(sample._replace(sha256=identity))
    return identified
