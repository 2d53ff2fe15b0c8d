"""Measure the cache, and remove its least recently used entries."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, get_args

from scenelab.files import get_cache_root
from scenelab.storage.cache import CacheKind

SECONDS_PER_DAY = 86400
# A temporary file of this age was left by a killed run; a newer one may still be being written.
TEMPORARY_FILE_MAX_AGE_SECONDS = 3600
# `checks` and `copies` are directories of cache format 1, which are pruned like the others.
PRUNED_KINDS = (*get_args(CacheKind), "checks", "copies")
# SCENELAB_CACHE may contain other files, so only paths of exactly this form are entries.
ENTRY_PATH = re.compile(
    r"""
    \w+-\d+                          # The kind and the format.
    (
      (/[0-9a-f]{32}/[0-9a-f]{2})?   # The namespace and the key's prefix.
      /\.?[0-9a-f]{64}(\.blob)?      # The key's digest.
      (\.[0-9a-f]{32}\.part)?        # The suffix of a temporary file.
    |
      /[0-9a-f]{32}                  # The namespace of a record store.
      /[0-9a-f]{16}-[0-9a-f]{16}\.records
    )
    """,
    re.VERBOSE,
)


class CacheEntry(NamedTuple):
    last_used_time: float
    size_bytes: int
    path: Path


def list_entries(kinds: Iterable[str] = PRUNED_KINDS) -> list[CacheEntry]:
    """Return the cache's entries, most recently used first. Supplied weights are not entries."""
    root = get_cache_root()
    entries = []
    for kind in kinds:
        for path in root.glob(f"{kind}-*/**/*"):
            with suppress(FileNotFoundError):  # Another process may rename or prune the file.
                if ENTRY_PATH.fullmatch(path.relative_to(root).as_posix()) and path.is_file():
                    status = path.stat()
                    entries.append(CacheEntry(status.st_mtime, status.st_size, path))
    return sorted(entries, reverse=True)


def prune_cache(
    max_age_days: float, max_bytes: float, kinds: Iterable[str] = PRUNED_KINDS
) -> list[CacheEntry]:
    """Remove and return the entries unused for `max_age_days`, and those beyond `max_bytes`."""
    removed = []
    cumulative_bytes = 0
    now = time.time()
    for entry in list_entries(kinds):
        cumulative_bytes += entry.size_bytes
        age_seconds = now - entry.last_used_time
        if entry.path.suffix == ".part":
            is_stale = age_seconds > TEMPORARY_FILE_MAX_AGE_SECONDS
        else:
            is_stale = age_seconds > max_age_days * SECONDS_PER_DAY or cumulative_bytes > max_bytes
        if is_stale:
            entry.path.unlink(missing_ok=True)
            removed.append(entry)
    for directory in {entry.path.parent for entry in removed if entry.path.suffix == ".records"}:
        if not any(directory.glob("*.records")):
            for lock_path in directory.glob(f"{'[0-9a-f]' * 16}.lock"):
                lock_path.unlink(missing_ok=True)
    return removed


def format_usage(entries: list[CacheEntry]) -> str:
    """Return the count and total size of `entries`, such as `3 files, 1.5 MB`."""
    megabytes = sum(entry.size_bytes for entry in entries) / 1e6
    return f"{len(entries)} files, {megabytes:,.1f} MB"
