"""Remember each file's SHA-256 beside its metadata, so that an unchanged file is hashed once."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from scenelab.storage.record_store import RecordStore

# A file modified more recently than this could change again without a new timestamp.
MIN_FILE_AGE_NS = 2 * 10**9

type FilePath = str | os.PathLike[str]


class FileDigest(NamedTuple):
    """The SHA-256 of a file's content, which holds for as long as the file has `signature`."""

    sha256: str
    signature: str  # Empty if the metadata can't vouch for the content.


def format_signature(stat: os.stat_result) -> str:
    """Return the metadata that any change to a file's content alters."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def read_with_digest(path: FilePath, known: FileDigest | None = None) -> tuple[bytes, FileDigest]:
    """Return a file's content and digest. The content is hashed only if `known` is outdated.

    Raises:
        OSError: If the file can't be read.
    """
    start_time_ns = time.time_ns()
    with open(path, "rb", buffering=0) as file:
        data = file.read()
        stat = os.fstat(file.fileno())  # After the read, so that it reveals a write during it.
    signature = format_signature(stat)
    if known is not None and known.signature == signature:
        return data, known
    age_ns = start_time_ns - max(stat.st_mtime_ns, stat.st_ctime_ns)
    sha256 = hashlib.sha256(data).hexdigest()
    return data, FileDigest(sha256, signature if age_ns > MIN_FILE_AGE_NS else "")


class FileDigestStore:
    """The digests of files by absolute path, shared by all commands. It is thread-safe."""

    def __init__(self) -> None:
        self._records = RecordStore("datasets", {"content": "file digests"})

    def get_many(self, paths: Iterable[FilePath]) -> list[FileDigest | None]:
        """Return each path's last digest, or None. The caller must compare its `signature`."""
        values = self._records.get_many(map(os.path.abspath, paths))
        return [FileDigest(*value.decode().split()) if value else None for value in values]

    def put_many(self, digests: Mapping[Any, FileDigest]) -> None:
        """Remember the digests that have a signature, unless the cache can't be written."""
        values = {
            os.path.abspath(path): " ".join(digest).encode()
            for path, digest in digests.items()
            if digest.signature
        }
        self._records.try_put_many(values)
