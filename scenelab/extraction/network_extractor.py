"""The extractor that describes each pyramid cell of an image with a frozen backbone."""

import threading
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from PIL import Image

from scenelab.backbones.weights import find_weights, hash_weights
from scenelab.backends.device import choose_device
from scenelab.backends.selection import Backend, create_backend, select_precision
from scenelab.errors import ScenelabError
from scenelab.extraction.extractor import LoadedImage
from scenelab.images import ImageSource, read_image
from scenelab.params import ExtractParams
from scenelab.pyramid import compute_cell_boxes, list_grid_sizes
from scenelab.storage.models import StoredModel

# Images in each batch, by the device's type and `extract.cells`. The backend divides a batch that
# doesn't fit in the device's memory. On a CPU, each thread takes one image.
BATCH_SIZES = {
    "cuda": {"crop": 12, "pool": 64},
    "mps": {"crop": 4, "pool": 32},
    "cpu": {"crop": 1, "pool": 1},
}


class NetworkExtractor:
    """An `Extractor` of float16 features [images, cells, feature_width].

    A view is one input of the network: each cell with `cells: crop`, and the whole image with
    `cells: pool`.

    Raises:
        ScenelabError: If the weights can't be found, or SCENELAB_DEVICE is unusable.
    """

    def __init__(self, settings: ExtractParams, white_level: int | None = None) -> None:
        self.settings = settings
        self.white_level = white_level
        self.device = choose_device()
        self.weights = find_weights(settings.backbone)
        self.batch_size = BATCH_SIZES[self.device.partition(":")[0]][settings.cells]
        self._view_levels = settings.levels if settings.cells == "crop" else 1
        self._network_identity: dict[str, Any] = {
            "settings": settings.model_dump(exclude_none=True),
            "weights": hash_weights(self.weights),
            "precision": select_precision(settings, self.device),
        }
        self.identity = dict(self._network_identity)
        if white_level is not None:
            self.identity["white_level"] = white_level
        self._backend: Backend | None = None
        self._backend_lock = threading.Lock()

    @classmethod
    def for_model(cls, model: StoredModel) -> Self:
        """Recreate the extractor that `model` was trained with, in this machine's precision."""
        stored = model.info["extractor"]
        extractor = cls(ExtractParams(**stored["settings"]), stored.get("white_level"))
        actual_digest = extractor.identity["weights"]
        if actual_digest != stored["weights"]:
            raise ScenelabError(
                f"the model was trained on other weights: {extractor.weights} has the SHA-256 "
                f"{actual_digest}, and the model expects {stored['weights']}. "
                "Supply those weights, or train the model again."
            )
        return extractor

    def __getstate__(self) -> dict[str, Any]:
        """Leave the backend out of a pickle, since a decoder process needs only `read_image`."""
        return vars(self) | {"_backend": None, "_backend_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _backend_lock=threading.Lock())

    def read_image(self, source: ImageSource) -> Image.Image:
        """Decode at the smallest scale at which no view has to be enlarged."""
        min_side = list_grid_sizes(self._view_levels)[-1] * self.settings.size
        image = read_image(source, short=min_side, white_level=self.white_level)
        # A single view is resized at once, so that a batch holds no full-size images.
        return self._resize_to_input(image) if self._view_levels == 1 else image

    def create_views(self, image: LoadedImage) -> np.ndarray:
        """Return the network's inputs for `image`, as uint8 [views, size, size, 3]."""
        if isinstance(image, np.ndarray):  # A decoder process has made the single view.
            return image[None]
        if self._view_levels == 1:
            return np.asarray(self._resize_to_input(image))[None]
        boxes = compute_cell_boxes(*image.size, self._view_levels)
        return np.stack([np.asarray(self._resize_to_input(image.crop(box))) for box in boxes])

    def extract_features(self, images: Sequence[Any], *, use_all_cores: bool = False) -> np.ndarray:
        """Return float16 [images, cells, feature_width]. Values that overflow become infinite."""
        backend: Any = self.get_backend()
        if self._view_levels > 1 and self.device != "cpu":
            features = backend.compute_image_features([np.asarray(image) for image in images])
        else:
            views = np.stack([self.create_views(image) for image in images])
            features = backend.compute_features(views, use_all_cores=use_all_cores)
        with np.errstate(over="ignore"):
            return features.astype(np.float16, copy=False)

    def get_backend(self) -> Backend:
        """Return the backend, loading it on first use, so that a fully cached run loads none."""
        with self._backend_lock:
            if self._backend is None:
                self._backend = create_backend(
                    self.settings, self.weights, self.device, self._network_identity
                )
            return self._backend

    def _resize_to_input(self, image: Image.Image) -> Image.Image:
        size = self.settings.size
        if image.size == (size, size):
            return image
        return image.resize((size, size), Image.Resampling.BILINEAR)
