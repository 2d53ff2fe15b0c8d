"""Turn the images of the Python API into a prepared dataset and its features."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.datasets.in_memory import prepare_samples
from scenelab.datasets.manifest import Sample
from scenelab.datasets.prepare import PreparedDataset
from scenelab.errors import ScenelabError, format_list
from scenelab.estimator.labels import encode_groups
from scenelab.estimator.temporary_features import store_temporarily
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.extraction.sources import hash_source, snapshot_source
from scenelab.images import ImageSource, UnreadableImageError
from scenelab.parallel import track_progress
from scenelab.params import Params
from scenelab.storage.features import FeatureFile


def list_images(images: Any) -> list[ImageSource]:
    """Return one source for each entry of a sequence, an array, a Series or a one-column table.

    Raises:
        ScenelabError: If `images` is a single image or a directory, or has several columns.
    """
    if hasattr(images, "to_numpy"):  # By position, whatever the index of a pandas object.
        images = images.to_numpy()
    if isinstance(images, np.ndarray) and images.ndim == 2:
        if images.shape[1] != 1:
            raise ScenelabError(
                f"the images have the shape {images.shape}; pass one column of paths, or pixels "
                "of the shape (images, height, width, 3)"
            )
        images = images[:, 0]
    is_single = isinstance(images, str | bytes | os.PathLike) or hasattr(images, "read")
    is_single |= getattr(images, "ndim", 0) == 3 and images.shape[2] in (3, 4)
    if is_single or not hasattr(images, "__iter__"):
        raise ScenelabError(
            f"the images must be a sequence, not one {type(images).__name__}; put it in a list"
        )
    # An open file has one position, so it can't be read by several threads.
    sources = [snapshot_source(item, None) if hasattr(item, "read") else item for item in images]
    for index, source in enumerate(sources):
        if isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source)):
            raise ScenelabError(
                f"the image at index {index}, {source}, is a directory; list the files in it"
            )
    return sources


def prepare_images(
    images: Any, labels: Sequence[str], groups: Any, split: str, params: Params
) -> tuple[PreparedDataset, dict[str, ImageSource]]:
    """Validate the images, find their near-duplicates, and draw the folds.

    Args:
        images: As for `list_images`.
        labels: Each image's `Sample.label`.
        groups: Each image's group, or None.
        split: The split of every sample: "train" or "test".
        params: Supplies `task`, `seed` and `split.near_copies`.

    Returns:
        The dataset, and each sample's source by its `path`. Files are sorted as in a manifest, so
        that the result doesn't depend on their order.

    Raises:
        ScenelabError: If the arguments' lengths differ, or an image can't be read.
    """
    sources = list_images(images)
    group_names = encode_groups(groups, len(sources))
    if not sources:
        raise ScenelabError("there are no images; pass at least one")
    for name, values in (("labels", labels), ("groups", group_names)):
        if len(values) != len(sources):
            raise ScenelabError(
                f"there are {len(sources)} images and {len(values)} {name}; pass one for each image"
            )

    digests = _hash_sources(sources)
    indices = list(range(len(sources)))
    if all(isinstance(source, str | os.PathLike) for source in sources):
        indices.sort(key=lambda index: Path(str(sources[index])).as_posix())
    samples = [
        Sample(_describe_source(sources[i], i), labels[i], split, digests[i], group_names[i])
        for i in indices
    ]
    sorted_sources = [sources[index] for index in indices]
    dataset = prepare_samples(samples, sorted_sources, params.split, params.seed, params.task)
    if dataset.skipped:
        failures = [f"{file.path}: {file.reason}" for file in dataset.skipped]
        raise ScenelabError(f"can't read the image at {format_list(failures)}")
    return dataset, {s.path: source for s, source in zip(samples, sorted_sources, strict=True)}


def open_source_features(
    extractor: Extractor, sources: dict[str, ImageSource]
) -> AbstractContextManager[FeatureFile]:
    """Extract or look up one row for each of `sources`, whose keys name them in an error."""

    def iter_rows() -> Iterator[np.ndarray]:
        results = OnDemandFeatures(extractor, "training").iter_in_parallel(sources.values())
        results = track_progress(results, len(sources), "computing")
        for name, result in zip(sources, results, strict=True):
            if isinstance(result, UnreadableImageError):
                raise ScenelabError(f"can't read the image at {name}: {result}")
            yield result

    return store_temporarily(iter_rows(), extractor.identity)


def _hash_sources(sources: Sequence[ImageSource]) -> list[str]:
    digests, failures = [], []
    for index, source in enumerate(sources):
        try:
            digests.append(hash_source(source))
        except UnreadableImageError as error:
            failures.append(f"{_describe_source(source, index)}: {error}")
    if failures:
        raise ScenelabError(f"can't read the image at {format_list(failures)}")
    return digests


def _describe_source(source: ImageSource, index: int) -> str:
    is_path = isinstance(source, str | os.PathLike)
    return f"index {index} ({source!s})" if is_path else f"index {index}"
