"""HDF5 feature files: the datasets `features` and `paths`, with one row for each sample."""

import json
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np

from scenelab.errors import ScenelabError
from scenelab.files import write_atomically
from scenelab.parallel import split_into_batches
from scenelab.storage.migrations import migrate_extractor_identity

FORMAT = 1
VALUES_PER_READ = 2**23


class ManifestRow(Protocol):
    @property
    def path(self) -> str: ...


class FeatureWriter:
    """Writes the rows of a new feature file in any order, from any number of threads.

    h5py runs one call at a time. So it only lays the file out, with `features` as one contiguous
    block, and each thread writes its rows straight to their offsets in that block.
    """

    def __init__(self, path: Path, paths: Sequence[str], identity: Mapping[str, Any]) -> None:
        self._path, self._paths, self._identity = path, paths, identity
        self._layout_lock = threading.Lock()
        self._block_offset: int | None = None
        self.is_row_written = np.zeros(len(paths), bool)

    def write_rows(self, indexed_rows: Iterable[tuple[int, np.ndarray]]) -> None:
        """Write each (row index, features). All rows must have one shape and type."""
        with self._path.open("r+b") as stream:
            for index, row in indexed_rows:
                stream.seek(self._get_block_offset(row) + index * row.nbytes)
                if (row.shape, row.dtype) != self._row_format:
                    raise ValueError(f"row {index} is {row.dtype} {row.shape}, unlike the first")
                self.is_row_written[index] = True
                stream.write(np.ascontiguousarray(row).data)

    def _get_block_offset(self, row: np.ndarray) -> int:
        with self._layout_lock:
            if self._block_offset is None:
                self._row_format = (row.shape, row.dtype)
                self._block_offset = self._write_layout(row)
            return self._block_offset

    def _write_layout(self, row: np.ndarray) -> int:
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        shape = (len(self._paths), *row.shape)
        # h5py doesn't survive a failure to extend the file, so the size is tried first.
        for size in (len(self._paths) * row.nbytes, 0):
            os.truncate(self._path, size)
        # Through a Python file object, HDF5 takes no locks, and a full disk is an ordinary OSError.
        with self._path.open("r+b") as stream, h5py.File(stream, "w") as file:
            file.attrs.update(format=FORMAT, extractor=json.dumps(self._identity, sort_keys=True))
            file.create_dataset("paths", data=self._paths, dtype=h5py.string_dtype())
            dataset = file.create_dataset(
                "features", shape, row.dtype, dcpl=options, fill_time="never"
            )
            return int(dataset.id.get_offset())


@contextmanager
def create_feature_writer(
    path: Path, paths: Sequence[str], identity: Mapping[str, Any]
) -> Iterator[FeatureWriter]:
    """Write a feature file atomically. The block must write every row, in any order.

    Equal inputs give identical bytes.

    Args:
        path: The output file.
        paths: Each sample's path in the manifest.
        identity: The extractor's `identity`.
    """
    with write_atomically(path) as temporary:
        temporary.touch()
        writer = FeatureWriter(temporary, paths, identity)
        yield writer
        if not writer.is_row_written.all():
            raise ValueError(f"row {writer.is_row_written.argmin()} of {path} was not written")


def write_features(
    path: Path, paths: Sequence[str], rows: Iterable[np.ndarray], identity: Mapping[str, Any]
) -> None:
    """Stream `rows`, one for each of `paths`, to a feature file; see `create_feature_writer`."""
    with create_feature_writer(path, paths, identity) as writer:
        writer.write_rows(enumerate(rows))


class FeatureFile:
    """An open feature file, whose rows are read on demand.

    Attributes:
        identity: The `identity` of the extractor that wrote it.
        shape: [samples, cells, feature_width] for a backbone, [samples, width] for encodings.
    """

    def __init__(self, file: h5py.File) -> None:
        self._dataset = file["features"]
        self.identity: dict[str, Any] = migrate_extractor_identity(
            json.loads(file.attrs["extractor"])
        )
        self.shape: tuple[int, ...] = self._dataset.shape
        self.dtype: np.dtype = self._dataset.dtype

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray:
        rows = np.empty((len(row_indices), *self.shape[1:]), self.dtype)
        for position, row_index in enumerate(row_indices):
            rows[position] = self._dataset[int(row_index)]
        return rows

    def iter_batches(self, row_indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the rows at `row_indices`, in batches of about VALUES_PER_READ values."""
        batch_size = max(1, VALUES_PER_READ // math.prod(self.shape[1:]))
        for batch_indices in split_into_batches(row_indices, batch_size):
            yield self[batch_indices]


@contextmanager
def open_features(path: Path, samples: Sequence[ManifestRow]) -> Iterator[FeatureFile]:
    """Open the feature file at `path`, which must have one row for each of `samples`.

    Raises:
        ScenelabError: If it is missing, damaged, of a newer format, or for other samples.
    """
    try:
        file = h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    except OSError:
        raise ScenelabError(f"{path} is missing or damaged; run `dvc repro`") from None
    with file:
        if file.attrs.get("format", 0) > FORMAT:
            raise ScenelabError(f"{path} was written by a newer scenelab; upgrade to read it")
        expected_paths = [sample.path for sample in samples]
        if "paths" not in file or file["paths"].asstr()[:].tolist() != expected_paths:
            raise ScenelabError(f"{path} doesn't match the manifest; run `dvc repro`")
        yield FeatureFile(file)
