"""Batched inference on one torch device, usually a GPU."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from scenelab.backbones.network import Backbone, Vgg
from scenelab.backbones.resize import resize_cells
from scenelab.errors import ScenelabError

CUDA_MAX_VIEWS = 256
OTHER_DEVICE_MAX_VIEWS = 32
# MPS, cuBLAS and cuDNN raise a plain RuntimeError with one of these in its message.
OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "Invalid buffer size",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
)


class TorchBackend:
    """A `Backend` that runs one batch at a time on `device`.

    Args:
        backbone: The float32 network, which is moved to `device` when it is needed.
        device: A torch device name.
        half: Whether to compute with float16 weights. An image whose activations overflow is
            recomputed in float32.
        overlap_copies: Whether to copy through pinned memory, on a separate CUDA stream. Only a
            GPU can run that code, and none has, so only `benchmarks.gpu --trials` sets it.

    Raises:
        ScenelabError: If the network, or later a single image, doesn't fit in the device's memory.
    """

    def __init__(
        self, backbone: Backbone, device: str, *, half: bool = False, overlap_copies: bool = False
    ) -> None:
        self._device = torch.device(device)
        is_cuda = self._device.type == "cuda"
        self._max_views = CUDA_MAX_VIEWS if is_cuda else OTHER_DEVICE_MAX_VIEWS
        self._device_lock = threading.Lock()
        self._copy_stream = torch.cuda.Stream(device) if is_cuda and overlap_copies else None
        convolutions = (
            backbone.get_convolution_layers() if isinstance(backbone, Vgg) else backbone.network
        )
        convolutions.to(memory_format=torch.channels_last)
        self._float32_backbone = self.backbone = backbone
        if half:
            self.backbone = copy.deepcopy(backbone)
            self.backbone.network.half()  # The input is still normalised in float32.
        with self._translate_memory_error("the network"):
            self.backbone.to(device)

    def compute_features(self, views: np.ndarray, *, use_all_cores: bool = False) -> np.ndarray:
        """uint8 [images, views, size, size, 3] -> [images, cells, feature_width]."""
        return self._compute_with_overflow_check(views)

    def compute_image_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Like `compute_features` with `cells: crop`, but crop and resize the cells on the device.

        Args:
            images: uint8 RGB images [height, width, 3], of any sizes.
        """
        return self._compute_with_overflow_check(list(images))

    def _compute_with_overflow_check(self, inputs: np.ndarray | list[np.ndarray]) -> np.ndarray:
        with self._translate_memory_error("one image"), torch.no_grad():
            # The staged pixels stay referenced until the results are on the host, so a copy
            # stream can't reuse their memory while the network reads it.
            if isinstance(inputs, list):
                pixels: Tensor | list[Tensor] = [self._stage_pixels(image) for image in inputs]
            else:
                pixels = self._stage_pixels(inputs)
            features, is_finite = self._run_network(self.backbone, pixels)
            if self.backbone is not self._float32_backbone and not is_finite.all():
                float32_features, _ = self._run_network(self._float32_backbone, pixels)
                features = torch.where(is_finite[:, None, None], features, float32_features)
        return features.numpy()

    def _stage_pixels(self, array: np.ndarray) -> Tensor:
        """Return `array` on the host or, with a copy stream, copy it to the device and wait.

        This runs outside the device's lock, and MPS can abort if two threads use it at once.
        """
        if self._copy_stream is None:
            return torch.from_numpy(np.require(array, np.uint8, ["C_CONTIGUOUS", "WRITEABLE"]))
        staged = torch.empty(array.shape, dtype=torch.uint8, pin_memory=True)
        staged.numpy()[:] = array
        with torch.cuda.stream(self._copy_stream):
            return staged.to(self._device)

    def _run_network(self, backbone: Backbone, pixels: Tensor | list[Tensor]) -> list[Tensor]:
        """Return the features, and whether each image's are finite, on the host."""
        with self._device_lock:
            if backbone.mean.device.type != self._device.type:
                backbone.to(self._device)
            features = self._run_with_oom_backoff(backbone, pixels)
            results = [features, features.isfinite().flatten(1).all(1)]
            if self._copy_stream is None:
                return [result.cpu() for result in results]
            results = [result.to("cpu", non_blocking=True) for result in results]
            copy_done = torch.cuda.current_stream(self._device).record_event()
        copy_done.synchronize()  # Outside the lock, so that the next thread queues its batch.
        return results

    def _run_with_oom_backoff(self, backbone: Backbone, pixels: Tensor | list[Tensor]) -> Tensor:
        """Halve the number of views in each forward pass until they fit in memory."""
        while True:
            try:
                return self._run_in_passes(backbone, pixels)
            except RuntimeError as error:
                if not _is_out_of_memory(error) or self._max_views == 1:
                    raise
                self._max_views //= 2

    def _run_in_passes(self, backbone: Backbone, pixels: Tensor | list[Tensor]) -> Tensor:
        if isinstance(pixels, list):
            settings = backbone.settings
            cells = [
                resize_cells(image.to(self._device), settings.levels, settings.size)
                for image in pixels
            ]
            pixels = torch.stack(cells).movedim(2, 4).contiguous()
        weight_type = next(backbone.network.parameters()).dtype

        def run_trunk(views: Tensor) -> Tensor:
            batches = views.to(weight_type).split(self._max_views)
            return torch.cat([backbone.run_trunk(batch) for batch in batches])

        batches = pixels.split(max(1, self._max_views // pixels.shape[1]))
        features = [
            backbone.compute_features(batch.to(self._device), run_trunk) for batch in batches
        ]
        return torch.cat(features)

    @contextmanager
    def _translate_memory_error(self, workload: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            raise ScenelabError(
                f"{self._device} is out of memory even for {workload}; "
                "free some memory, or set SCENELAB_DEVICE=cpu"
            ) from None


def _is_out_of_memory(error: RuntimeError) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES)
