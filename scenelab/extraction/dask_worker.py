"""The tasks that run on Dask workers. Each worker process loads the extractor once."""

import pickle
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from scenelab.datasets.manifest import Sample, read_sample_bytes
from scenelab.errors import ScenelabError
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.feature_cache import ExtractedImage
from scenelab.extraction.loader import decode_samples, extract_samples
from scenelab.version import get_full_version

_load_lock = threading.Lock()


class BatchRequest:
    """The arguments of `extract_requested_batch`.

    This is not a tuple or a dataclass, because Dask searches those for task keys.

    Args:
        pickled_factory: The pickled function that creates the extractor.
        identity: The extractor identity that the worker must have.
        root: The dataset's absolute path on the client.
        samples: The batch.
        send_contents: Whether to include the files' bytes, for workers that can't read `root`.
    """

    def __init__(
        self,
        pickled_factory: bytes,
        identity: dict[str, Any],
        root: Path,
        samples: Sequence[Sample],
        *,
        send_contents: bool,
    ) -> None:
        self.pickled_factory = pickled_factory
        self.identity = identity
        self.version = get_full_version()
        self.root = root
        self.samples = samples
        self.contents = self.read_contents() if send_contents else None

    def read_contents(self) -> list[bytes]:
        return [read_sample_bytes(self.root, sample) for sample in self.samples]


def extract_requested_batch(request: BatchRequest) -> list[ExtractedImage] | None:
    """Return the batch's features, or None if this worker needs the files to be sent."""
    check_scenelab_version("worker that joined late", get_full_version(), request.version)
    extractor = _get_extractor(request.pickled_factory)
    for name, expected in request.identity.items():
        actual = extractor.identity[name]
        if actual != expected:
            raise ScenelabError(
                f"the Dask workers differ in {name}: {expected} and {actual}; use workers of one "
                "kind, or on different processors set extract.precision to exact"
            )
    try:
        contents = request.contents or request.read_contents()
    except ScenelabError:
        return None
    return extract_samples(extractor, decode_samples(extractor, request.samples, contents))


def call_with_extractor[T](pickled_factory: bytes, function: Callable[[Extractor], T]) -> T:
    """Return `function(extractor)` for this worker's extractor."""
    return function(_get_extractor(pickled_factory))


def check_scenelab_version(node: str, actual: str, expected: str) -> None:
    """Raise ScenelabError unless the cluster's `node` has the client's version of scenelab."""
    if actual != expected:
        raise ScenelabError(
            f"the Dask {node} has scenelab version {actual}, but this run has {expected}; "
            "install the same version everywhere"
        )


def _get_extractor(pickled_factory: bytes) -> Extractor:
    with _load_lock:
        return _load_extractor(pickled_factory)


@lru_cache(maxsize=1)
def _load_extractor(pickled_factory: bytes) -> Extractor:
    extractor: Extractor = pickle.loads(pickled_factory)()
    threadpool_limits(1, "blas")  # Each of the worker's threads uses one core.
    return extractor
