"""Hash and test-decode each image once, and cache the results by content."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
import pillow_heif

from scenelab import images
from scenelab.datasets.duplicates import thumbnails
from scenelab.datasets.duplicates.thumbnails import THUMBNAIL_SIZE, make_thumbnail
from scenelab.errors import ScenelabError, escape_control_characters
from scenelab.images import ImageSource, UnreadableImageError, describe_unsupported_format
from scenelab.storage.file_digests import (
    FileDigest,
    FileDigestStore,
    format_signature,
    read_with_digest,
)
from scenelab.storage.record_store import RecordStore

MAX_TASK_SIZE = 32  # Images in one task of a worker thread.
MIN_TASK_COUNT = 64  # With fewer images than fill so many tasks, the tasks are smaller.
WRITE_BATCH_SIZE = 256  # Images in one write to the cache, and so the most that a kill loses.
READ_BATCH_SIZE = 4096


class FileCheck(NamedTuple):
    """The result of validating one image."""

    sha256: str = ""  # Empty if the file was not read.
    error: str = ""  # Why the file is unusable, or "" if it decodes.
    peak_level: int | None = None  # `images.measure_peak_level`, if the file needs a white level.


class _Outcome(NamedTuple):
    """A check, and what the cache doesn't hold yet."""

    check: FileCheck
    record: bytes = b""  # Empty if the image was not decoded.
    digest: FileDigest | None = None


class ImageValidator:
    """Validates images. It hashes only changed files, and decodes only content that is new.

    An image's record in the cache is a line of JSON with its `error` and `peak_level`, followed by
    its thumbnail. An I/O error is not cached, since a permission or a mount may be repaired later.

    Attributes:
        root: The directory that paths are relative to.
        decoder_identity: The decoder's versions and source digest, for cache namespaces.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        decoder_path = Path(images.__file__)
        source_paths = [decoder_path, *sorted(decoder_path.parent.glob("imaging/*.py"))]
        self.decoder_identity = {
            "decoder": hash_source_files([*source_paths, Path(thumbnails.__file__)]),
            "pillow": PIL.__version__,
            "pillow_heif": pillow_heif.__version__,
        }
        self._records = RecordStore("datasets", {"image_checks": 1, **self.decoder_identity})
        self._digests = FileDigestStore()
        self._checks: dict[str, FileCheck] = {}  # These three are keyed by SHA-256.
        self._new_records: dict[str, bytes] = {}
        self._sources: dict[str, ImageSource] = {}

    def validate_files(self, paths: Sequence[str]) -> dict[str, FileCheck]:
        """Return the result for each of `paths`, which are relative to `root`."""
        checks: dict[str, FileCheck] = {}
        known_digests: dict[str, FileDigest] = {}
        files = [os.path.join(self.root, path) for path in paths]
        for file, path, digest in zip(files, paths, self._digests.get_many(files), strict=True):
            try:
                path.encode()
                if advice := describe_unsupported_format(path):
                    checks[file] = FileCheck(error=advice)
                elif digest and digest.signature == format_signature(os.stat(file)):
                    known_digests[file] = digest
            except UnicodeEncodeError:
                checks[file] = FileCheck(error="the file's name is not UTF-8")
            except OSError as error:
                checks[file] = FileCheck(error=error.strerror or str(error))
        self._load_checks(digest.sha256 for digest in known_digests.values())
        for file, digest in known_digests.items():
            if digest.sha256 in self._checks:
                checks[file] = self._checks[digest.sha256]

        pending_files = [file for file in files if file not in checks]
        checks |= self._run_checks(
            lambda file: self._check_file(file, known_digests.get(file)), pending_files
        )
        self._sources |= {check.sha256: file for file, check in checks.items()}
        return {path: checks[file] for path, file in zip(paths, files, strict=True)}

    def validate_sources(self, sources: Mapping[str, ImageSource]) -> dict[str, FileCheck]:
        """Return the result for each of `sources`, which are keyed by a digest of their content."""
        self._sources |= sources
        self._load_checks(sources)
        checks = {sha256: self._checks[sha256] for sha256 in sources if sha256 in self._checks}
        pending_digests = [sha256 for sha256 in sources if sha256 not in checks]
        return checks | self._run_checks(
            lambda sha256: self._decode_image(sha256, sources[sha256]), pending_digests
        )

    def load_thumbnails(self, digests: Sequence[str]) -> np.ndarray:
        """Return the thumbnails [N, THUMBNAIL_SIZE, THUMBNAIL_SIZE] of images that were valid.

        Raises:
            ScenelabError: An image has left the cache, and can no longer be read.
        """
        pixels = np.empty((len(digests), THUMBNAIL_SIZE**2), np.uint8)
        rows = {sha256: row for row, sha256 in enumerate(digests)}
        uncached_records = ((d, self._new_records.pop(d)) for d in rows if d in self._new_records)
        cached_records = self._read_records([d for d in rows if d not in self._new_records])
        for sha256, cached_record in chain(uncached_records, cached_records):
            record = cached_record or self._recompute_record(sha256)
            pixels[rows[sha256]] = np.frombuffer(record[-pixels.shape[1] :], np.uint8)
        return pixels.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)

    def _read_records(self, digests: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
        for batch in batched(digests, READ_BATCH_SIZE):
            yield from zip(batch, self._records.get_many(batch), strict=True)

    def _load_checks(self, digests: Iterable[str]) -> None:
        for sha256, record in self._read_records(d for d in digests if d not in self._checks):
            if record:
                self._checks[sha256] = FileCheck(sha256, *json.loads(record.partition(b"\n")[0]))

    def _recompute_record(self, sha256: str) -> bytes:
        source = self._sources[sha256]
        check, record, _ = self._decode_image(sha256, source)
        if check.error:
            raise ScenelabError(f"can't read {escape_control_characters(source)}: {check.error}")
        return record

    def _run_checks(
        self, check_item: Callable[[str], _Outcome], items: Sequence[str]
    ) -> dict[str, FileCheck]:
        """Check `items` in threads, and cache the results as they arrive."""
        if not items:
            return {}
        # Slow to import, and not needed when no file has changed.
        from scenelab.parallel import map_in_threads, track_progress

        tasks = batched(items, min(MAX_TASK_SIZE, len(items) // MIN_TASK_COUNT + 1))
        results = map_in_threads(lambda task: [(item, check_item(item)) for item in task], tasks)
        outcomes = track_progress(chain.from_iterable(results), len(items), "checking")
        checks: dict[str, FileCheck] = {}
        for batch in batched(outcomes, WRITE_BATCH_SIZE):
            records = {new.check.sha256: new.record for _, new in batch if new.record}
            self._new_records |= records
            self._records.try_put_many(records)
            self._digests.put_many({item: new.digest for item, new in batch if new.digest})
            checks |= {item: new.check for item, new in batch}
        return checks

    def _check_file(self, file: str, known_digest: FileDigest | None) -> _Outcome:
        try:
            data, digest = read_with_digest(file, known_digest)
        except OSError as error:
            return _Outcome(FileCheck(error=error.strerror or str(error)))
        new_digest = None if digest == known_digest else digest
        self._load_checks([digest.sha256])  # The file may have been moved or copied.
        if check := self._checks.get(digest.sha256):
            return _Outcome(check, digest=new_digest)
        return self._decode_image(digest.sha256, data)._replace(digest=new_digest)

    def _decode_image(self, sha256: str, source: ImageSource) -> _Outcome:
        try:
            if isinstance(source, str | os.PathLike):
                source = images.read_source_bytes(source)
            thumbnail = make_thumbnail(source)
            peak_level = images.measure_peak_level(source) if isinstance(source, bytes) else None
            check = FileCheck(sha256, peak_level=peak_level)
        except UnreadableImageError as error:
            check, thumbnail = FileCheck(sha256, error=str(error) or "damaged"), b""
        except OSError as error:
            return _Outcome(FileCheck(error=error.strerror or str(error)))
        self._checks[sha256] = check
        return _Outcome(check, f"{json.dumps(check[1:])}\n".encode() + thumbnail)


def hash_source_files(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of the files' concatenated content, for a cache namespace."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
