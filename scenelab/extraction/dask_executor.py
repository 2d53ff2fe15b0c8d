"""An executor for a Dask cluster. Workers need no shared disk, but use one if they have it."""

import math
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

from scenelab.datasets.manifest import Sample
from scenelab.errors import ScenelabError
from scenelab.extraction.dask_worker import (
    BatchRequest,
    call_with_extractor,
    check_scenelab_version,
    extract_requested_batch,
)
from scenelab.extraction.executor import StoreFunction
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.feature_cache import ExtractedImage
from scenelab.extraction.loader import STORE_BATCH_SIZE, iter_batches, merge_batches
from scenelab.parallel import map_in_order
from scenelab.version import get_full_version

# With fewer images in a task, the scheduler's overhead dominates.
MIN_BATCH_SIZE = 4
# After this long without a result, the workers are checked for having left or paused.
RESULT_TIMEOUT_SECONDS = 30
THREAD_COUNT_REFRESH_SECONDS = 5

# Tasks carry image files on purpose, for workers that can't read the dataset.
warnings.filterwarnings("ignore", "Sending large graph")


class DaskExecutor:
    """An `Executor` for the cluster whose scheduler is at `address`.

    Raises:
        ScenelabError: If the scheduler is unreachable, or a node has another version of Python or
            scenelab.
    """

    def __init__(self, address: str, create_extractor: Callable[[], Extractor]) -> None:
        self._address = address
        self._pickled_factory = pickle.dumps(create_extractor)
        self._thread_count = 0
        self._thread_count_time = -math.inf
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ScenelabError(
                f"can't reach the Dask scheduler at {address} ({error}); "
                "start it, or unset DASK_SCHEDULER_ADDRESS"
            ) from None
        try:
            with self._translate_errors():
                self._wait_for_a_worker()
                self._check_python_versions()
                self._check_scenelab_versions()
                get_attributes = attrgetter("identity", "batch_size", "device")
                self.identity, batch_size, device = self.run_on_worker(get_attributes)
                worker_count = len(self._client.nthreads())
        except BaseException:
            self.close()
            raise
        self._batch_size = max(batch_size, MIN_BATCH_SIZE)
        self.description = f"{device}, with {worker_count} Dask workers at {address}"

    def run_on_worker[T](self, function: Callable[[Extractor], T]) -> T:
        with self._translate_errors():
            future = self._client.submit(
                call_with_extractor, self._pickled_factory, function, pure=False
            )
            return self._wait_for_result(future)

    def extract_files(self, root: Path, samples: Sequence[Sample], store: StoreFunction) -> None:
        for images in merge_batches(self._iter_results(root, samples), STORE_BATCH_SIZE):
            store(images)

    def close(self) -> None:
        self._client.close()

    def _iter_results(
        self, root: Path, samples: Sequence[Sample]
    ) -> Iterator[list[ExtractedImage]]:
        """Workers read the files themselves until one fails to; later tasks carry the files."""
        root = root.absolute()
        send_contents = False

        def submit_batch(batch: Sequence[Sample]) -> Any:
            request = BatchRequest(
                self._pickled_factory, self.identity, root, batch, send_contents=send_contents
            )
            return self._client.submit(extract_requested_batch, request, pure=False)

        batches = list(iter_batches(root, samples, self._batch_size))
        with self._translate_errors():
            results = map_in_order(
                submit_batch, batches, self._get_max_pending, self._wait_for_result
            )
            for batch, images in zip(batches, results, strict=True):
                if images is None:
                    send_contents = True
                    images = self._wait_for_result(submit_batch(batch))
                yield images

    def _check_python_versions(self) -> None:
        """This request carries no pickle, so it is safe on a node with any version of Python."""
        versions: Any = self._client.get_versions()
        expected = f"{sys.version_info.major}.{sys.version_info.minor}"
        for node, report in _name_nodes(versions["scheduler"], versions["workers"]).items():
            actual = ".".join(report["host"]["python"].split(".")[:2])
            if actual != expected:
                raise ScenelabError(
                    f"the Dask {node} runs Python {actual}, but this run uses {expected}; "
                    "start the cluster with the same version"
                )

    def _check_scenelab_versions(self) -> None:
        """The function is pickled by name, so a node that lacks it returns an import error."""
        try:
            scheduler_version = self._client.run_on_scheduler(get_full_version)
        except (ImportError, AttributeError) as error:
            scheduler_version = error
        worker_versions = self._client.run(get_full_version, on_error="return")
        for node, version in _name_nodes(scheduler_version, worker_versions).items():
            if isinstance(version, OSError):  # The worker has just left the cluster.
                continue
            actual = "older or none" if isinstance(version, Exception) else version
            check_scenelab_version(node, actual, get_full_version())

    def _wait_for_a_worker(self) -> None:
        if not self._client.nthreads():
            print(f"Waiting for a worker to join {self._address}", flush=True)
            self._client.wait_for_workers(1)

    def _wait_for_result(self, future: Future) -> Any:
        while True:
            try:
                return future.result(timeout=RESULT_TIMEOUT_SECONDS)
            except TimeoutError:
                if future.done():  # The task itself may have raised the TimeoutError.
                    return future.result()
            self._wait_for_a_worker()
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            if workers and all(worker["status"] == "paused" for worker in workers):
                raise ScenelabError(
                    "every Dask worker has paused at its memory limit; "
                    "start them with --memory-limit 0, or give them more memory"
                )

    def _get_max_pending(self) -> int:
        """Return enough tasks to keep every worker thread busy, as workers join and leave."""
        if time.monotonic() > self._thread_count_time + THREAD_COUNT_REFRESH_SECONDS:
            self._thread_count = sum(self._client.nthreads().values())
            self._thread_count_time = time.monotonic()
        return 2 * self._thread_count + 2

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker:
            raise ScenelabError(
                "one batch killed several Dask workers in turn; give them more memory"
            ) from None
        except (CancelledError, OSError) as error:
            raise ScenelabError(f"the Dask cluster at {self._address} failed: {error}") from None


def _name_nodes[T](scheduler_value: T, worker_values: dict[str, T]) -> dict[str, T]:
    """Key the scheduler's and the workers' values by the names that messages use for them."""
    by_worker = {f"worker {address}": value for address, value in worker_values.items()}
    return {"scheduler": scheduler_value, **by_worker}
