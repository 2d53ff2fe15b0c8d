"""The on-disk cache of everything that scenelab can recompute, shared by all projects.

An entry is one file, `<kind>-<format>/<namespace>/<xx>/<key digest>`, that holds the value and a
CRC-32. Entries appear by atomic rename, so processes share the cache without locks. A damaged entry
reads as a missing one. Values that exist for each image belong in a `RecordStore` instead.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Buffer, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy

from scenelab.errors import ScenelabError
from scenelab.files import get_cache_root, write_atomically

FORMAT = 2
CHECKSUM_BYTES = 4

CacheKind = Literal["features", "predictions", "networks", "datasets", "thumbnails"]
"""`datasets` and `thumbnails` hold pixels of users' images; the other kinds do not."""


def get_kind_directory(kind: CacheKind) -> Path:
    """Return the directory that holds every entry of `kind`."""
    return get_cache_root() / f"{kind}-{FORMAT}"


def get_namespace_directory(kind: CacheKind, namespace: Mapping[str, Any]) -> Path:
    """Return the directory that holds the entries of `namespace`; see `Cache`."""
    return get_kind_directory(kind) / _hash_text(json.dumps(namespace, sort_keys=True))[:32]


class Cache:
    """A mapping from string keys to bytes.

    Args:
        kind: The top-level directory of the entries.
        namespace: JSON-serialisable description of all that determines a value besides its key,
            such as settings and a digest of the code. Other namespaces' entries are invisible.
    """

    def __init__(self, kind: CacheKind, namespace: Mapping[str, Any]) -> None:
        self.directory = get_namespace_directory(kind, namespace)

    def get_path(self, key: str) -> Path:
        """Return the path of the entry for `key`, whether or not it exists."""
        name = _hash_text(key)
        return self.directory / f"{name[:2]}/{name}"

    def get(self, key: str) -> bytes | None:
        """Return the value for `key`, or None if its entry is missing or damaged."""
        return self._read_entry(self.get_path(key))

    def get_array(self, key: str) -> np.ndarray | None:
        """Like `get`, but return a writable uint8 array, which avoids copying a large value."""
        path = self.get_path(key)
        try:
            value, checksum = np.split(np.fromfile(path, np.uint8), [-CHECKSUM_BYTES])
        except OSError:
            return None
        return value if self._verify_and_touch(path, value.data, checksum.tobytes()) else None

    def iter_values(self) -> Iterator[bytes]:
        """Yield the value of every intact entry, in a stable order."""
        for path in sorted(self.directory.glob("*/[!.]*")):
            value = self._read_entry(path)
            if value is not None:
                yield value

    def put(self, key: str, value: bytes) -> None:
        """Store `value` under `key`. Raises ScenelabError if the entry can't be written."""
        path = self.get_path(key)
        with write_atomically(path, shared=True) as temporary, temporary.open("wb") as file:
            file.write(value)
            file.write(self._compute_checksum(path, value))

    def try_put(self, key: str, value: bytes) -> None:
        """Like `put`, but ignore a full or read-only cache, which then only costs time."""
        with suppress(ScenelabError):
            self.put(key, value)

    def _read_entry(self, path: Path) -> bytes | None:
        try:
            with path.open("rb") as file:
                value = file.read(max(0, os.fstat(file.fileno()).st_size - CHECKSUM_BYTES))
                checksum = file.read()
        except OSError:
            return None
        return value if self._verify_and_touch(path, value, checksum) else None

    def _verify_and_touch(self, path: Path, value: Buffer, checksum: bytes) -> bool:
        """Return whether `checksum` matches, and if so record that the entry was used."""
        if checksum != self._compute_checksum(path, value):
            return False
        # Pruning treats the modification time as the last use. Another user may own the file.
        with suppress(OSError):
            os.utime(path)
        return True

    def _compute_checksum(self, path: Path, value: Buffer) -> bytes:
        """The checksum covers the namespace and the key, so a misplaced entry fails it."""
        seed = zlib.crc32(f"{self.directory.name}{path.name}".encode())
        return zlib.crc32(value, seed).to_bytes(CHECKSUM_BYTES)


def encode_arrays(**arrays: np.ndarray) -> bytes:
    """Serialise named numeric arrays as a cache value."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous)


def decode_arrays(value: bytes) -> dict[str, np.ndarray]:
    """Return the arrays that `encode_arrays` serialised."""
    return safetensors.numpy.load(value)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
