"""The embeddings of a directory's images, which can be read while they are being extracted."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from scenelab.datasets.walk import is_input_image, read_tree
from scenelab.errors import ScenelabError, escape_control_characters
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.images import ImageSource, UnreadableImageError
from scenelab.methods.sek.head import select_pooled_embeddings
from scenelab.parallel import track_progress
from scenelab.params import ExtractParams
from scenelab.retrieval.embeddings import EmbeddingTable, normalize_embeddings
from scenelab.retrieval.stored_index import StoredIndex

# The index is saved after each tenth of the directory, but no more often than this many images.
MIN_IMAGES_BETWEEN_SAVES = 1000
SAVE_COUNT = 10


class IndexStatus(NamedTuple):
    """The progress of an `EmbeddingIndex`."""

    image_count: int
    embedded_count: int
    unreadable: dict[str, str]  # The cause for each image that can't be embedded.
    is_complete: bool  # Whether every image has been tried, and near-duplicates have been found.
    error: str  # Why the background work stopped, or "".


def list_image_paths(root: Path) -> list[str]:
    """Return the sorted paths of the images below `root`, relative to it.

    Raises:
        ScenelabError: If `root` is not a directory, or holds no images.
    """
    name = escape_control_characters(root)
    if not root.is_dir():
        raise ScenelabError(f"{name} is not a directory; pass the directory that holds the images")
    paths = list(filter(is_input_image, read_tree(root).files))
    if not paths:
        raise ScenelabError(f"{name} holds no images, in it or in any subdirectory")
    return paths


class EmbeddingIndex(EmbeddingTable):
    """The pooled embeddings of the images below `root`. It is thread-safe.

    It starts with those that were stored for unchanged files. The others come from the feature
    cache, or are extracted into it, so that training reuses them.

    Args:
        root: The directory.
        settings: The `extract` parameters.
        paths: The images, relative to `root`. The default is `list_image_paths(root)`.

    Raises:
        ScenelabError: If there are no images, or the backbone's weights are unavailable.
    """

    def __init__(
        self, root: Path, settings: ExtractParams, paths: Sequence[str] | None = None
    ) -> None:
        paths = list_image_paths(root) if paths is None else paths
        extractor = NetworkExtractor(settings)
        super().__init__(paths, extractor.identity)
        self.root = root
        self._features = OnDemandFeatures(extractor, "training")
        namespace = {"extractor": self.identity, "fingerprint": self._features.fingerprint}
        self._stored = StoredIndex(root, paths, namespace)
        self._vectors, self.is_embedded = self._stored.load_vectors()

        self._changed = threading.Condition()  # Guards the four attributes below.
        self._unreadable: dict[str, str] = {}
        self._has_tried_all = False
        self._has_clusters = False
        self._error = ""
        self._stop_event = threading.Event()
        self._extraction_thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def index_images(self) -> None:
        """Do the work of `start_indexing` in this thread, with progress bars."""
        self.find_near_duplicates()
        self.embed_missing_images()

    def start_indexing(self, first_paths: Iterable[str] = ()) -> None:
        """Embed the missing images and find near-duplicates, in background threads.

        Args:
            first_paths: The images to embed first. The others follow in a random order, so those
                embedded so far are a random sample of the directory.
        """
        first_rows = [self.rows_by_path[path] for path in first_paths if path in self]
        rows = dict.fromkeys([*first_rows, *self.order.list_interleaved_rows().tolist()])
        missing_rows = [row for row in rows if not self.is_embedded[row]]

        def embed_images() -> None:
            with closing(self._iter_tried_rows(missing_rows)) as tried_rows:
                for _ in tried_rows:
                    if self._stop_event.is_set():
                        break

        self._extraction_thread = self._start_thread(embed_images)
        self._start_thread(self.find_near_duplicates)

    def close(self) -> None:
        """Stop the background extraction, and save the embeddings that it has added."""
        self._stop_event.set()
        if self._extraction_thread is not None:
            self._extraction_thread.join()

    def get_status(self) -> IndexStatus:
        """Return the current progress."""
        with self._changed:
            return IndexStatus(
                image_count=len(self.paths),
                embedded_count=int(np.count_nonzero(self.is_embedded)),
                unreadable=dict(self._unreadable),
                is_complete=self._has_tried_all and self._has_clusters,
                error=self._error,
            )

    def wait_for_images(self, count: int, timeout: float | None) -> bool:
        """Wait up to `timeout` seconds until `count` images are embedded or no more will be.

        Returns:
            False if it timed out.
        """

        def is_ready() -> bool:
            has_ended = self._has_tried_all or bool(self._error)
            return has_ended or bool(np.count_nonzero(self.is_embedded) >= count)

        with self._changed:
            return self._changed.wait_for(is_ready, timeout)

    def embed_missing_images(self) -> None:
        """Embed the images that aren't embedded, in this thread and with a progress bar."""
        rows = np.flatnonzero(~self.is_embedded).tolist()
        with closing(self._iter_tried_rows(rows)) as tried_rows:
            for _ in track_progress(tried_rows, len(rows), "computing"):
                pass

    def find_near_duplicates(self) -> None:
        """Record the images' near-duplicate clusters in `order`."""
        self.order.scan_files(self.root)
        with self._changed:
            self._has_clusters = True

    def embed_image(self, source: ImageSource) -> np.ndarray:
        """Return the unit-length embedding [E] of any image. Raises UnreadableImageError."""
        (result,) = self._features.iter_sequentially([source], use_all_cores=True)
        if isinstance(result, UnreadableImageError):
            raise result
        return normalize_embeddings(select_pooled_embeddings(result[None], self.identity))[0]

    def save_embeddings(self) -> None:
        """Store the embeddings for the next index of `root`. Extraction calls it periodically."""
        self._stored.save_vectors(self._vectors, self.is_embedded)

    def _iter_tried_rows(self, rows: Sequence[int]) -> Generator[int]:
        """Embed each of `rows` and yield it. Progress is saved even if the iterator is closed."""
        save_interval = max(MIN_IMAGES_BETWEEN_SAVES, len(self.paths) // SAVE_COUNT)
        unsaved_count = 0
        results = self._features.iter_in_parallel(self.root / self.paths[row] for row in rows)
        try:
            for row, result in zip(rows, results, strict=True):
                with self._changed:
                    if isinstance(result, UnreadableImageError):
                        self._unreadable[self.paths[row]] = str(result)
                    else:
                        embeddings = select_pooled_embeddings(result[None], self.identity)
                        self.put_embeddings(np.array([row]), embeddings)
                        unsaved_count += 1
                    self._changed.notify_all()
                if unsaved_count >= save_interval:
                    self.save_embeddings()
                    unsaved_count = 0
                yield row
        finally:
            if unsaved_count:
                self.save_embeddings()
        with self._changed:
            self._has_tried_all = True
            self._changed.notify_all()

    def _start_thread(self, function: Callable[[], None]) -> threading.Thread:
        def run_and_record_error() -> None:
            try:
                function()
            except Exception as error:  # No caller can catch it, so `get_status` reports it.
                with self._changed:
                    self._error = str(error) or type(error).__name__
                    self._changed.notify_all()

        thread = threading.Thread(target=run_and_record_error, daemon=True)
        thread.start()
        return thread
