"""Choose the numeric precision and the inference backend for a backbone and a device.

Backends are imported on demand, so that the int8 backend starts without torch.
"""

import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from scenelab.backbones.registry import get_backbone_spec
from scenelab.params import ExtractParams

# int8 has been measured to be faster only on x86-64. Elsewhere, `precision: fast` uses float32.
HAS_INT8_BACKEND = platform.machine() in ("x86_64", "AMD64")


class Backend(Protocol):
    """Runs a backbone on batches of images. It is safe to call from several threads at once."""

    def compute_features(self, views: np.ndarray, *, use_all_cores: bool = False) -> np.ndarray:
        """Compute the features of each pyramid cell.

        Args:
            views: uint8 RGB network inputs of shape [images, views, size, size, 3].
            use_all_cores: Whether this call may use every CPU core, which minimises the latency
                of one image. Otherwise it uses one, which maximises the throughput of threads.

        Returns:
            float16 or float32 features of shape [images, cells, D].
        """


def select_precision(settings: ExtractParams, device: str) -> str:
    """Return the name of the arithmetic that `create_backend` will use.

    Args:
        settings: The `extract` parameters.
        device: A torch device name, such as "cpu" or "cuda:0".

    Returns:
        "float16" on CUDA; `CpuCapabilities.precision` for `precision: fast` on an x86-64
        CPU; otherwise "float32".
    """
    if device.startswith("cuda"):
        return "float16"
    if device != "cpu" or settings.precision != "fast" or not HAS_INT8_BACKEND:
        return "float32"

    from scenelab.backends.openvino_cpu import detect_cpu_capabilities

    precision = detect_cpu_capabilities().precision
    is_vgg = get_backbone_spec(settings.backbone).architecture.startswith("vgg")
    # Without VNNI, int8 halves VGG's work, whereas float32 Winograd convolutions quarter it.
    if is_vgg and precision == "int8-saturating":
        return "float32"
    return precision


def create_backend(
    settings: ExtractParams, weights: Path, device: str, identity: Mapping[str, Any]
) -> Backend:
    """Load the backbone on the fastest backend for `device`.

    A backbone that can't be quantized to int8 runs in float32, with a warning on stderr.

    Args:
        settings: The `extract` parameters.
        weights: Path of the backbone's weights file, from `find_weights`.
        device: A torch device name, such as "cpu" or "cuda:0".
        identity: The extractor's identity, which is part of a compiled network's cache key.

    Raises:
        ScenelabError: If the weights are damaged, or `settings` don't suit the backbone.
    """
    precision = select_precision(settings, device)
    if precision.startswith("int8"):
        from scenelab.backends.openvino_backend import OpenVinoBackend
        from scenelab.backends.quantization import QuantizationError

        try:
            return OpenVinoBackend(settings, weights, identity)
        except QuantizationError as error:
            print(f"{settings.backbone} runs in float32, not int8: {error}", file=sys.stderr)

    from scenelab.backbones.network import load_backbone
    from scenelab.backends.cpu_backend import CpuBackend
    from scenelab.backends.torch_backend import TorchBackend

    backbone = load_backbone(settings, weights)
    # On macOS, ncnn bundles a second OpenMP runtime, which conflicts with torch's.
    if device == "cpu" and sys.platform != "darwin":
        return CpuBackend(backbone)
    return TorchBackend(backbone, device, half=precision == "float16")
