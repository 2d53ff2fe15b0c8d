"""A directory's pooled embeddings as one cache entry, keyed by its files' metadata.

Loading it needs no file's content and none of the full features, which are 40 times as large. The
entry holds the embeddings, then a digest of each file's signature, then the number of files.
"""

import hashlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.storage.cache import Cache
from scenelab.storage.file_digests import MIN_FILE_AGE_NS, format_signature

FORMAT = 1
KEY_TYPE = np.dtype("<u8")
NO_KEY = 0  # The key of a row that isn't embedded, or whose file's metadata can't identify it.


class StoredIndex:
    """The cache entry for `root`. It reads the files' metadata when it is created.

    Args:
        root: The directory.
        paths: Its images, relative to it. Rows are indices into them.
        namespace: All that determines an embedding besides the file.
    """

    def __init__(self, root: Path, paths: Sequence[str], namespace: Mapping[str, Any]) -> None:
        self._cache = Cache("features", {"pooled_index": FORMAT, **namespace})
        self._cache_key = str(root.resolve())
        self._file_keys = _read_file_keys(root, paths)

    def load_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Return int16 vectors [images, E], and whether each is valid, bool [images].

        E is 0 if nothing is stored.
        """
        image_count = len(self._file_keys)
        entry = self._cache.get_array(self._cache_key)
        if entry is None:
            return np.zeros((image_count, 0), np.int16), np.zeros(image_count, bool)
        stored_count = int(entry[-KEY_TYPE.itemsize :].view(KEY_TYPE)[0])
        vector_bytes, key_bytes = np.split(entry, [-(stored_count + 1) * KEY_TYPE.itemsize])
        vectors = vector_bytes.view(np.int16).reshape(stored_count, -1)
        stored_keys = key_bytes.view(KEY_TYPE)[:-1]

        order = stored_keys.argsort()
        positions = stored_keys.searchsorted(self._file_keys, sorter=order)
        stored_rows = order[positions.clip(max=stored_count - 1)]
        is_valid = (stored_keys[stored_rows] == self._file_keys) & (self._file_keys != NO_KEY)
        is_aligned = stored_count == image_count and np.array_equal(
            stored_keys[is_valid], self._file_keys[is_valid]
        )
        return (vectors if is_aligned else vectors[stored_rows]), is_valid

    def save_vectors(self, vectors: np.ndarray, is_valid: np.ndarray) -> None:
        """Store what `load_vectors` is to return, unless the cache can't be written."""
        keys = np.where(is_valid, self._file_keys, NO_KEY)
        trailer = np.append(keys, KEY_TYPE.type(len(keys))).astype(KEY_TYPE)
        self._cache.try_put(self._cache_key, b"".join([vectors.data, trailer.data]))


def _read_file_keys(root: Path, paths: Sequence[str]) -> np.ndarray:
    """Return a 64-bit digest of each file's path and signature, or NO_KEY."""
    max_time_ns = time.time_ns() - MIN_FILE_AGE_NS
    prefix = os.path.join(root, "")
    keys = []
    for path in paths:
        try:
            stat = os.stat(prefix + path)
        except OSError:
            stat = None
        if stat is None or max(stat.st_mtime_ns, stat.st_ctime_ns) > max_time_ns:
            keys.append(bytes(KEY_TYPE.itemsize))
            continue
        # The path is included, since some file systems give every file the inode number 0.
        text = f"{format_signature(stat)} {path}".encode(errors="surrogatepass")
        keys.append(hashlib.blake2b(text, digest_size=KEY_TYPE.itemsize).digest())
    return np.frombuffer(b"".join(keys), KEY_TYPE)
