"""Features of arbitrary image sources, read from and added to the feature cache."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched
from typing import Any, NamedTuple

from scenelab.errors import ScenelabError
from scenelab.extraction.executor import LocalExecutor
from scenelab.extraction.extractor import Extractor, FeatureResult, extract_batch
from scenelab.extraction.feature_cache import ExtractedImage, FeatureCache, Retention
from scenelab.extraction.fingerprint import resolve_fingerprint
from scenelab.extraction.sources import hash_source, is_encoded_source, snapshot_source
from scenelab.images import (
    ImageSource,
    UnreadableImageError,
    read_source_bytes,
    uses_white_level,
    wrap_decoder_errors,
)
from scenelab.parallel import get_cpu_count, limit_blas_to_one_thread, map_in_threads

# Sources may be full-size frames, so the threads take smaller batches than a GPU could.
MAX_IMAGES_IN_THREADS = 128


class _KeyedSource(NamedTuple):
    source: ImageSource  # A file's content, so that what is decoded is what was hashed.
    sha256: str | None  # None if the source's features are not to be cached.


class OnDemandFeatures:
    """Runs `extractor` on the sources whose features aren't cached. It is thread-safe.

    A full or read-only cache only costs time.

    Args:
        extractor: Computes the features.
        retention: See `FeatureCache`. With None, the cache is neither read nor written.
        cache_pixels: Whether `prediction` caches PIL images, arrays and tensors, as `training`
            does. They are often frames that never recur.
    """

    def __init__(
        self,
        extractor: Extractor,
        retention: Retention | None = "prediction",
        *,
        cache_pixels: bool = False,
    ) -> None:
        self.extractor = extractor
        self._retention = retention
        self._cache_pixels = cache_pixels or retention == "training"
        self._lock = threading.RLock()
        self._fingerprint: str | None = None
        self._cache: FeatureCache | None = None

    @property
    def fingerprint(self) -> str:
        """Identifies the feature code's behaviour. After an upgrade, it first runs the network."""
        with self._lock:
            if self._fingerprint is None:
                executor = LocalExecutor(self.extractor)
                self._fingerprint = resolve_fingerprint(executor.identity, executor.run_on_worker)
            return self._fingerprint

    def iter_in_parallel(self, sources: Iterable[ImageSource]) -> Iterator[FeatureResult]:
        """Yield each source's result, reading ahead in `sources` to give each core a batch."""
        snapshots = (snapshot_source(source, self.extractor.white_level) for source in sources)
        max_batch_size = max(1, MAX_IMAGES_IN_THREADS // get_cpu_count())
        batches = batched(snapshots, min(self.extractor.batch_size, max_batch_size))
        for results in map_in_threads(self._get_batch_features, batches):
            yield from results

    def iter_sequentially(
        self, sources: Iterable[ImageSource], *, use_all_cores: bool
    ) -> Iterator[FeatureResult]:
        """Yield each source's result before taking the next one from `sources`."""
        for source in sources:
            with limit_blas_to_one_thread():
                batch = [snapshot_source(source, self.extractor.white_level)]
                (result,) = self._get_batch_features(batch, use_all_cores=use_all_cores)
            yield result

    def _get_batch_features(
        self, sources: Sequence[ImageSource], *, use_all_cores: bool = False
    ) -> list[FeatureResult]:
        items = [self._add_key(source) for source in sources]
        digests = [item.sha256 for item in items if item.sha256]
        if not digests:
            return extract_batch(self.extractor, sources, use_all_cores=use_all_cores)

        cache = self._get_cache()
        rows = zip(digests, cache.get_many(digests), strict=True)
        cached_rows = {sha256: row for sha256, row in rows if row is not None}
        uncached = [item.source for item in items if item.sha256 not in cached_rows]
        computed = iter(extract_batch(self.extractor, uncached, use_all_cores=use_all_cores))
        results: list[FeatureResult] = []
        new_images = []
        for source, sha256 in items:
            if sha256 in cached_rows:
                results.append(cached_rows[sha256])
                continue
            result = next(computed)
            results.append(result)
            if sha256 and not isinstance(result, UnreadableImageError):
                is_16_bit = isinstance(source, bytes) and uses_white_level(source)
                new_images.append(ExtractedImage(sha256, is_16_bit, result))
        with suppress(ScenelabError):
            cache.put_many(new_images)
        return results

    def _add_key(self, source: Any) -> _KeyedSource:
        """An unreadable source gets no key, and decoding then reports its error."""
        with suppress(UnreadableImageError), wrap_decoder_errors():
            if self._retention and is_encoded_source(source):
                data = read_source_bytes(source)
                return _KeyedSource(data, hash_source(data))
            if self._retention and self._cache_pixels:
                return _KeyedSource(source, hash_source(source, self.extractor.white_level))
        return _KeyedSource(source, None)

    def _get_cache(self) -> FeatureCache:
        assert self._retention is not None
        with self._lock:
            if self._cache is None:
                identity = self.extractor.identity
                self._cache = FeatureCache(identity, self.fingerprint, self._retention)
            return self._cache
