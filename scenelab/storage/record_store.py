"""The part of the cache that holds a small value for each image, in few files.

Records are appended to segment files, `<kind>-<format>/<namespace>/<time>-<writer>.records`. A
segment starts with a table of SLOT_COUNT slots, and the values follow. A slot is written after its
value and holds its CRC-32, so a record that a kill, a full disk or damage has affected reads as a
missing one.

Readers take no lock. A writer is one user on one host and appends only to its own segments, so no
lock has to work between hosts. SQLite and LMDB need that, and are unsafe on a network drive.
"""

import hashlib
import math
import os
import platform
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Buffer, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from scenelab.errors import ScenelabError
from scenelab.files import translate_write_errors
from scenelab.storage.cache import CacheKind, get_namespace_directory
from scenelab.storage.pruning import prune_cache

SEGMENT_SUFFIX = ".records"
# `key` is 64 bits of the key's digest, and 0 in an empty slot. The checksum covers the whole key.
SLOT = np.dtype([("key", "<u8"), ("offset", "<u4"), ("length", "<u4"), ("checksum", "<u4")])
SLOT_COUNT = 1024
TABLE_BYTES = SLOT_COUNT * SLOT.itemsize
# A segment of this size takes no more records. Pruning removes whole segments.
MAX_SEGMENT_BYTES = 2**26
LOCK_TIMEOUT_SECONDS = 2
MAX_RECENT_RECORD_COUNT = 10_000  # The index is reloaded after this many records are written.


class _Location(NamedTuple):
    segment: Path
    offset: int
    length: int
    checksum: int


class _Record(NamedTuple):
    key_digest: int
    checksum: int
    value: memoryview


class RecordStore:
    """A thread-safe mapping from string keys to bytes, for many keys.

    An instance sees its own writes, and other writers' up to its first read. Of several records
    with one key, the newest intact one is read.

    Args:
        kind: The top-level directory of the segments.
        namespace: As for `Cache`.
        max_kind_bytes: A limit on the size of all namespaces of `kind`. Before a new segment is
            started, the least recently used are removed to make room for it. A limit below one
            segment's size stores nothing.
    """

    def __init__(
        self, kind: CacheKind, namespace: Mapping[str, Any], max_kind_bytes: float = math.inf
    ) -> None:
        self.directory = get_namespace_directory(kind, namespace)
        self._kind = kind
        self._max_kind_bytes = max_kind_bytes
        self._index: _Index | None = None
        self._index_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._last_segment: Path | None = None
        self._writer_id = _get_writer_id()
        self._has_shared_writer_id = True

    def get_many(self, keys: Iterable[str]) -> list[bytes | None]:
        """Return the value for each key, or None where it is missing or damaged."""
        encoded_keys = [self._encode_key(key) for key in keys]
        with self._index_lock:
            if self._index is None:
                self._index = _Index(self.directory)
            candidates = self._index.find_locations([_hash_key(key) for key in encoded_keys])

        values: list[bytes | None] = [None] * len(encoded_keys)
        while positions := [i for i, found in enumerate(candidates) if found and values[i] is None]:
            requests: dict[Path, list[tuple[int, _Location]]] = defaultdict(list)
            for position in positions:
                location = candidates[position].pop()
                requests[location.segment].append((position, location))
            for segment, segment_requests in requests.items():
                # Another process may have pruned the segment.
                with suppress(OSError), segment.open("rb", buffering=0) as file:
                    for position, location in segment_requests:
                        values[position] = _read_value(file, location, encoded_keys[position])
                    os.utime(segment)  # Pruning treats the modification time as the last use.
        return values

    def put_many(self, values: Mapping[str, Buffer]) -> None:
        """Store each value under its key. Raises ScenelabError if the cache can't be written."""
        if not values or self._max_kind_bytes < MAX_SEGMENT_BYTES:
            return
        records = []
        for key, value in values.items():
            encoded_key = self._encode_key(key)
            checksum = _compute_checksum(encoded_key, value)
            records.append(_Record(_hash_key(encoded_key), checksum, memoryview(value).cast("B")))
        with self._write_lock, translate_write_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
            with self._lock_segments():
                self._append_records(records)

    def try_put_many(self, values: Mapping[str, Buffer]) -> None:
        """Like `put_many`, but ignore a full or read-only cache, which then only costs time."""
        with suppress(ScenelabError):
            self.put_many(values)

    def _encode_key(self, key: str) -> bytes:
        """The namespace is included, so that a misplaced segment fails its checksums."""
        return f"{self.directory.name}{key}".encode(errors="surrogatepass")

    def _lock_segments(self) -> AbstractContextManager[object]:
        """Exclude this writer's other processes, or else become a writer that has none."""
        from filelock import FileLock  # It imports asyncio, which a reader can do without.

        if self._has_shared_writer_id:
            # The file system may lack locks, or a suspended process may hold this one.
            with suppress(OSError):
                lock = FileLock(self.directory / f"{self._writer_id}.lock")
                return lock.acquire(LOCK_TIMEOUT_SECONDS)
            self._has_shared_writer_id = False
            self._writer_id, self._last_segment = os.urandom(8).hex(), None
        return nullcontext()

    def _append_records(self, records: Sequence[_Record]) -> None:
        written_count = 0
        while written_count < len(records):
            if self._last_segment is None or not _has_space(self._last_segment):
                self._last_segment = self._find_or_create_segment()
            slots = _append_to_segment(self._last_segment, records[written_count:][:SLOT_COUNT])
            written_count += len(slots)
            with self._index_lock:
                if self._index is not None:
                    self._index.add_slots(self._last_segment, slots)
                    if len(self._index.recent_locations) > MAX_RECENT_RECORD_COUNT:
                        self._index = None

    def _find_or_create_segment(self) -> Path:
        newest = max(self.directory.glob(f"*-{self._writer_id}{SEGMENT_SUFFIX}"), default=None)
        if newest is not None and _has_space(newest):
            return newest
        if self._max_kind_bytes < math.inf:
            prune_cache(math.inf, self._max_kind_bytes - MAX_SEGMENT_BYTES, [self._kind])
        segment = self.directory / f"{time.time_ns():016x}-{self._writer_id}{SEGMENT_SUFFIX}"
        segment.write_bytes(bytes(TABLE_BYTES))
        return segment


class _Index:
    """The slots of every segment in `directory`, sorted by key, and those written since."""

    def __init__(self, directory: Path) -> None:
        self._segments = sorted(directory.glob(f"*{SEGMENT_SUFFIX}"))
        tables = [_read_slots(segment) for segment in self._segments]
        slots = np.concatenate([np.empty(0, SLOT), *tables])
        segment_indices = np.arange(len(tables)).repeat([len(table) for table in tables])
        order = np.argsort(slots["key"], kind="stable")
        self._slots, self._segment_indices = slots[order], segment_indices[order]
        self._keys = np.ascontiguousarray(self._slots["key"])
        self.recent_locations: dict[int, _Location] = {}

    def add_slots(self, segment: Path, slots: np.ndarray) -> None:
        for key_digest, *fields in slots.tolist():
            self.recent_locations[key_digest] = _Location(segment, *fields)

    def find_locations(self, key_digests: Sequence[int]) -> list[list[_Location]]:
        """Return the locations of each key's records, oldest first."""
        queries = np.array(key_digests, np.uint64)
        starts = self._keys.searchsorted(queries).tolist()
        stops = self._keys.searchsorted(queries, "right").tolist()
        results = []
        for key_digest, start, stop in zip(key_digests, starts, stops, strict=True):
            locations = []
            for row in range(start, stop):
                segment = self._segments[self._segment_indices.item(row)]
                locations.append(_Location(segment, *self._slots.item(row)[1:]))
            if key_digest in self.recent_locations:
                locations.append(self.recent_locations[key_digest])
            results.append(locations)
        return results


def _read_slots(segment: Path) -> np.ndarray:
    """Return the slots that are in use and lie within the file; none if it is unreadable."""
    try:
        with segment.open("rb") as file:
            slots, file_size = _read_table(file), file.seek(0, os.SEEK_END)
    except OSError:
        return np.empty(0, SLOT)
    is_within_file = slots["offset"].astype(np.int64) + slots["length"] <= file_size
    return slots[(slots["key"] != 0) & is_within_file]


def _read_table(file: BinaryIO) -> np.ndarray:
    return np.frombuffer(file.read(TABLE_BYTES).ljust(TABLE_BYTES, b"\0"), SLOT)


def _read_value(file: BinaryIO, location: _Location, encoded_key: bytes) -> bytes | None:
    file.seek(location.offset)
    value = file.read(location.length)
    return value if _compute_checksum(encoded_key, value) == location.checksum else None


def _has_space(segment: Path) -> bool:
    with suppress(OSError), segment.open("r+b") as file:
        is_table_full = _read_table(file)["key"][-1] != 0
        return not is_table_full and TABLE_BYTES <= file.seek(0, os.SEEK_END) < MAX_SEGMENT_BYTES
    return False


def _append_to_segment(segment: Path, records: Sequence[_Record]) -> np.ndarray:
    """Write as many of the first `records` as fit, and return their slots."""
    with segment.open("r+b") as file:
        used_slots = np.flatnonzero(_read_table(file)["key"])
        first_free_slot = int(used_slots.max(initial=-1)) + 1
        offset = file.seek(0, os.SEEK_END)
        rows = []
        for key_digest, checksum, value in records[: SLOT_COUNT - first_free_slot]:
            if offset >= MAX_SEGMENT_BYTES:
                break
            rows.append((key_digest, offset, len(value), checksum))
            offset += file.write(value)
        slots = np.array(rows, SLOT)
        file.seek(first_free_slot * SLOT.itemsize)
        file.write(slots.tobytes())
    return slots


def _hash_key(encoded_key: bytes) -> int:
    return int.from_bytes(hashlib.sha256(encoded_key).digest()[:8]) or 1


def _compute_checksum(encoded_key: bytes, value: Buffer) -> int:
    return zlib.crc32(value, zlib.crc32(encoded_key))


def _get_writer_id() -> str:
    host_and_user = f"{platform.node()} {os.path.expanduser('~')}"
    return hashlib.sha256(os.fsencode(host_and_user)).hexdigest()[:16]
