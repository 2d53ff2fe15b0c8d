"""Features that last for one call, in a file that the system deletes even after a kill."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from scenelab.errors import ScenelabError
from scenelab.files import get_cache_root
from scenelab.storage.features import FeatureFile

MAX_RESIDENT_BYTES = 2**27  # More features than this go to disk.


class TemporaryFeatures(FeatureFile):
    """A `FeatureFile` whose rows are consecutive in a binary stream. It is thread-safe."""

    def __init__(
        self,
        stream: SpooledTemporaryFile[bytes],
        identity: Mapping[str, Any],
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self.identity, self.shape, self.dtype = dict(identity), shape, dtype
        self._stream = stream
        self._lock = threading.Lock()

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray:
        rows = np.empty((len(row_indices), *self.shape[1:]), self.dtype)
        with self._lock:
            for row, row_index in zip(rows, row_indices, strict=True):
                self._stream.seek(int(row_index) * row.nbytes)
                self._stream.readinto(row.data)
        return rows


@contextmanager
def store_temporarily(
    rows: Iterable[np.ndarray], identity: Mapping[str, Any]
) -> Iterator[FeatureFile]:
    """Consume `rows`, and yield random access to them in bounded memory.

    Args:
        rows: At least one array, all of one shape and type.
        identity: The extractor's `identity`.

    Raises:
        ScenelabError: If the disk of the cache is full.
    """
    # The system's temporary directory is often small, or is in memory.
    directory = get_cache_root()
    with suppress(OSError):  # It is needed only beyond MAX_RESIDENT_BYTES.
        directory.mkdir(parents=True, exist_ok=True)
    stream = SpooledTemporaryFile(MAX_RESIDENT_BYTES, dir=str(directory))  # noqa: SIM115
    try:
        row_count = 0
        for row in rows:
            try:
                stream.write(np.ascontiguousarray(row).data)
                stream.flush()
            except OSError as error:
                cause = os.strerror(error.errno) if error.errno else error
                raise ScenelabError(
                    f"can't write temporary features in {directory}: {cause}; "
                    "SCENELAB_CACHE moves the cache"
                ) from None
            row_count += 1
        yield TemporaryFeatures(stream, identity, (row_count, *row.shape), row.dtype)
    finally:
        with suppress(OSError):  # After a failed write, closing fails in the same way.
            stream.close()
