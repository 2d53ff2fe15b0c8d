"""The executor interface, and the default executor, which uses this machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from scenelab.datasets.manifest import Sample
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.feature_cache import ExtractedImage
from scenelab.extraction.loader import (
    STORE_BATCH_SIZE,
    LoadedSample,
    extract_samples,
    iter_batches,
    load_samples,
    merge_batches,
)
from scenelab.parallel import consume_in_threads, get_cpu_count, limit_blas_to_one_thread
from scenelab.process_pool import ProcessPool
from scenelab.storage.file_digests import FileDigestStore

type StoreFunction = Callable[[list[ExtractedImage]], None]

# Threads decode fewer images than this in less time than decoder processes take to start.
MIN_IMAGE_COUNT_FOR_PROCESSES = 1000
# Threads beyond one for each decoder process. They run the network and store its results.
DEVICE_THREAD_COUNT = 4
DECODER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}  # Each core has its own decoder process.


class Executor(Protocol):
    """Runs an extractor locally or on a cluster.

    Attributes:
        identity: The extractor's `identity`.
        description: The device and the number of workers, for messages.
    """

    identity: dict[str, Any]
    description: str

    def run_on_worker[T](self, function: Callable[[Extractor], T]) -> T:
        """Return `function(extractor)`, computed where the extractor is loaded."""

    def extract_files(self, root: Path, samples: Sequence[Sample], store: StoreFunction) -> None:
        """Pass the features of `samples`, whose files are below `root`, to `store`.

        `store` is called with batches in any order, and from several threads at once.
        """


class LocalExecutor:
    """An `Executor` whose threads each take a batch from its files to its stored features.

    A network on the CPU takes most of the time and releases the GIL, so the threads also decode.
    For a network on another device, each core runs a decoder process.
    """

    def __init__(self, extractor: Extractor) -> None:
        self._extractor = extractor
        self.identity = extractor.identity
        self.description = f"{extractor.device}, with {get_cpu_count()} cores"

    def run_on_worker[T](self, function: Callable[[Extractor], T]) -> T:
        with limit_blas_to_one_thread():
            return function(self._extractor)

    def extract_files(self, root: Path, samples: Sequence[Sample], store: StoreFunction) -> None:
        extractor, paths = self._extractor, [sample.path for sample in samples]
        known_digests = FileDigestStore().get_many(f"{root}/{path}" for path in paths)
        digests_by_path = dict(zip(paths, known_digests, strict=True))
        thread_count = get_cpu_count()
        pool: ProcessPool | None = None

        def load_batch(batch: list[Sample]) -> list[LoadedSample]:
            digests = [digests_by_path[sample.path] for sample in batch]
            load = partial(load_samples, extractor, root, batch, digests, as_arrays=bool(pool))
            return pool.run_function(load) if pool else load()

        def extract_and_store(batches: Iterator[list[Sample]]) -> None:
            loaded_batches = merge_batches(map(load_batch, batches), extractor.batch_size)
            results = (extract_samples(extractor, loaded) for loaded in loaded_batches)
            for images in merge_batches(results, STORE_BATCH_SIZE):
                store(images)

        with ExitStack() as stack:
            if extractor.device != "cpu" and len(samples) >= MIN_IMAGE_COUNT_FOR_PROCESSES:
                pool = ProcessPool(get_cpu_count(), DECODER_ENVIRONMENT)
                stack.callback(pool.close)
                thread_count += DEVICE_THREAD_COUNT
            batches = iter_batches(root, samples, extractor.batch_size)
            consume_in_threads(extract_and_store, batches, thread_count)
