"""Divide a dataset into batches, and turn each batch's files into features."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.datasets.manifest import Sample, read_sample_bytes
from scenelab.errors import ScenelabError
from scenelab.extraction.extractor import Extractor, LoadedImage, extract_loaded, load_batch
from scenelab.extraction.feature_cache import ExtractedImage
from scenelab.images import UnreadableImageError, uses_white_level
from scenelab.storage.file_digests import FileDigest

# These bound the work that a kill loses. A batch's files take about a second to decode.
MAX_BATCH_FILE_BYTES = 2**23
MAX_MERGE_SECONDS = 1.0
STORE_BATCH_SIZE = 64  # Each write to the cache has a fixed cost.


class LoadedSample(NamedTuple):
    sample: Sample
    uses_white_level: bool
    image: LoadedImage | UnreadableImageError


def iter_batches(root: Path, samples: Iterable[Sample], batch_size: int) -> Iterator[list[Sample]]:
    """Yield batches of `batch_size` samples, or of fewer if their files are large."""
    batch: list[Sample] = []
    byte_count = 0
    for sample in samples:
        batch.append(sample)
        if len(batch) < batch_size:
            with suppress(OSError):  # Reading the file reports the error.
                byte_count += os.stat(os.path.join(root, sample.path)).st_size
        if len(batch) == batch_size or byte_count >= MAX_BATCH_FILE_BYTES:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def decode_samples(
    extractor: Extractor, samples: Sequence[Sample], contents: Iterable[bytes]
) -> list[LoadedSample]:
    """Decode the `contents` of the files of `samples` for `extractor`."""
    loaded = []
    for sample, data in zip(samples, contents, strict=True):
        (image,) = load_batch(extractor, [data])
        loaded.append(LoadedSample(sample, uses_white_level(data), image))
    return loaded


def load_samples(
    extractor: Extractor,
    root: Path,
    samples: Sequence[Sample],
    digests: Sequence[FileDigest | None],
    *,
    as_arrays: bool = False,
) -> list[LoadedSample]:
    """Read and decode the files of `samples`.

    Args:
        extractor: Decodes the files.
        root: The directory that the samples' paths are relative to.
        samples: The batch.
        digests: Each file's last known digest, which saves hashing it if it is unchanged.
        as_arrays: Whether to give arrays, which pass between processes faster than PIL images.

    Raises:
        ScenelabError: If a file can't be read, or has changed since `prepare`.
    """
    contents = map(read_sample_bytes, [root] * len(samples), samples, digests)
    loaded = decode_samples(extractor, samples, contents)
    if as_arrays:
        for index, item in enumerate(loaded):
            if not isinstance(item.image, UnreadableImageError):
                loaded[index] = item._replace(image=np.asarray(item.image))
    return loaded


def extract_samples(extractor: Extractor, loaded: Sequence[LoadedSample]) -> list[ExtractedImage]:
    """Return the features of a decoded batch.

    Raises:
        ScenelabError: If a file couldn't be decoded, or its features overflow.
    """
    images = []
    results = extract_loaded(extractor, [item.image for item in loaded])
    for item, result in zip(loaded, results, strict=True):
        if isinstance(result, UnreadableImageError):
            raise ScenelabError(f"can't read {item.sample.path}: {result}")
        images.append(ExtractedImage(item.sample.sha256, item.uses_white_level, result))
    return images


def merge_batches[T](batches: Iterable[list[T]], min_count: int) -> Iterator[list[T]]:
    """Merge consecutive `batches` until they hold `min_count` items or took MAX_MERGE_SECONDS."""
    merged: list[T] = []
    deadline = time.monotonic() + MAX_MERGE_SECONDS
    for batch in batches:
        merged += batch
        if len(merged) >= min_count or time.monotonic() >= deadline:
            yield merged
            merged, deadline = [], time.monotonic() + MAX_MERGE_SECONDS
    if merged:
        yield merged
