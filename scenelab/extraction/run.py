"""Extract a dataset's features, computing only those that aren't cached."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path

import numpy as np

from scenelab.datasets.manifest import Sample
from scenelab.errors import ScenelabError
from scenelab.extraction.executor import Executor, LocalExecutor
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.feature_cache import ExtractedImage, FeatureCache
from scenelab.extraction.fingerprint import resolve_fingerprint
from scenelab.parallel import consume_in_threads, create_progress_bar, get_cpu_count
from scenelab.storage.features import FeatureFile, create_feature_writer

type Rows = dict[str, np.ndarray]  # Features by the SHA-256 of their image file.

CACHE_READ_BATCH_SIZE = 64


def extract_dataset(
    create_extractor: Callable[[], Extractor],
    root: Path,
    samples: Sequence[Sample],
    output_path: Path,
) -> None:
    """Write one row of features for each sample to the HDF5 file `output_path`.

    Args:
        create_extractor: Called once in each worker process. It must be picklable if
            DASK_SCHEDULER_ADDRESS is set.
        root: The directory that the samples' paths are relative to.
        samples: The manifest's rows.
        output_path: Written atomically.

    Raises:
        ScenelabError: If a file is unreadable or has changed since `prepare`, or on a full disk.
    """
    paths = [sample.path for sample in samples]
    row_indices: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        row_indices[sample.sha256].append(index)

    def write_rows(rows: Rows) -> None:
        writer.write_rows((index, rows[sha256]) for sha256 in rows for index in row_indices[sha256])

    with (
        _open_executor(create_extractor) as executor,
        create_feature_writer(output_path, paths, executor.identity) as writer,
    ):
        _CachedExtraction(executor, root).visit_rows(samples, write_rows)


@contextmanager
def open_dataset_features(
    create_extractor: Callable[[], Extractor], root: Path, samples: Sequence[Sample]
) -> Iterator[FeatureFile]:
    """Like `extract_dataset`, but write no file: yield a view of the rows in the feature cache."""
    with _open_executor(create_extractor) as executor:
        extraction = _CachedExtraction(executor, root)
        extraction.visit_rows(samples, lambda rows: None)
        yield _CachedFeatureFile(extraction, samples)


@contextmanager
def _open_executor(create_extractor: Callable[[], Extractor]) -> Iterator[Executor]:
    address = os.environ.get("DASK_SCHEDULER_ADDRESS")
    if not address:
        yield LocalExecutor(create_extractor())
        return
    try:
        from scenelab.extraction.dask_executor import DaskExecutor
    except ModuleNotFoundError:
        raise ScenelabError(
            "DASK_SCHEDULER_ADDRESS is set, but Dask is missing: pip install 'dask[distributed]'"
        ) from None
    with closing(DaskExecutor(address, create_extractor)) as executor:
        yield executor


class _CachedExtraction:
    """Reads rows from the feature cache, and computes and caches those that it lacks."""

    def __init__(self, executor: Executor, root: Path) -> None:
        self.identity = executor.identity
        self._executor, self._root = executor, root
        fingerprint = resolve_fingerprint(executor.identity, executor.run_on_worker)
        self._cache = FeatureCache(executor.identity, fingerprint, "training")

    def visit_rows(self, samples: Sequence[Sample], visit: Callable[[Rows], None]) -> None:
        """Pass each distinct image's row to `visit`, in batches and from several threads."""
        uncached = {sample.sha256: sample for sample in samples}

        def visit_cached(batches: Iterator[tuple[str, ...]]) -> None:
            for digests in batches:
                rows = self._read_cached(digests)
                visit(rows)
                for sha256 in rows:
                    del uncached[sha256]

        batches = batched(list(uncached), CACHE_READ_BATCH_SIZE)
        consume_in_threads(visit_cached, batches, get_cpu_count())
        description = self._executor.description
        print(f"{len(uncached)} of {len(samples)} images to compute, on {description}", flush=True)
        self._compute_rows(list(uncached.values()), visit)

    def read_rows(self, samples: Sequence[Sample]) -> np.ndarray:
        """Return the rows of `samples`. One that was pruned from the cache is computed again."""
        rows = self._read_cached([sample.sha256 for sample in samples])
        self._compute_rows([sample for sample in samples if sample.sha256 not in rows], rows.update)
        return np.stack([rows[sample.sha256] for sample in samples])

    def _read_cached(self, digests: Sequence[str]) -> Rows:
        rows = zip(digests, self._cache.get_many(digests), strict=True)
        return {sha256: row for sha256, row in rows if row is not None}

    def _compute_rows(self, samples: Sequence[Sample], visit: Callable[[Rows], None]) -> None:
        if not samples:
            return
        progress_lock = threading.Lock()

        def store_images(images: list[ExtractedImage]) -> None:
            self._cache.put_many(images)
            visit({image.sha256: image.features for image in images})
            with progress_lock:
                progress.update(len(images))

        with create_progress_bar(len(samples), "computing", "image") as progress:
            self._executor.extract_files(self._root, samples, store_images)


class _CachedFeatureFile(FeatureFile):
    def __init__(self, extraction: _CachedExtraction, samples: Sequence[Sample]) -> None:
        self._extraction, self._samples = extraction, samples
        (first_row,) = extraction.read_rows(samples[:1])
        self.identity = extraction.identity
        self.shape = (len(samples), *first_row.shape)
        self.dtype = first_row.dtype

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray:
        if not len(row_indices):
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self._extraction.read_rows([self._samples[index] for index in row_indices])
