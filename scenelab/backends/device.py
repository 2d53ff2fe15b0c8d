"""Choose the device that runs the backbone. torch is imported only if there may be a GPU."""

import os
import platform
import shutil
import sys
from pathlib import Path

from scenelab.errors import ScenelabError

# Device files of the drivers for NVIDIA GPUs, NVIDIA Jetson boards, AMD GPUs and WSL.
GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/kfd", "/dev/dxg")
NVIDIA_PCI_VENDOR_ID = "0x10de"


def choose_device() -> str:
    """Return the torch device that `SCENELAB_DEVICE` names, or else the fastest one that works.

    Returns:
        "cpu", "mps" or "cuda:<index>". Passing over an unusable GPU prints a warning on stderr.

    Raises:
        ScenelabError: If `SCENELAB_DEVICE` names a device that torch can't use.
    """
    requested = _read_requested_device()
    if requested == "cpu" or (not requested and not _may_have_gpu()):
        return "cpu"
    import torch

    available_devices = _list_devices()
    device = "cuda:0" if requested == "cuda" else requested or available_devices[0]
    if device not in available_devices:
        raise ScenelabError(
            f"SCENELAB_DEVICE is {requested}, but torch can use only {', '.join(available_devices)}"
        )
    if device == "cpu":
        if _has_nvidia_gpu():
            print(
                f"This machine has an NVIDIA GPU that torch {torch.__version__} can't use. "
                "Check the driver, and install a torch built for its CUDA version.",
                file=sys.stderr,
            )
        return device

    # torch also lists a GPU that is too old for its kernels, so one kernel is run as a test.
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        torch.conv2d(ones, ones).item()
    except RuntimeError as error:
        problem = f"torch {torch.__version__} fails on {device} ({str(error).splitlines()[0]})"
        if requested:
            raise ScenelabError(f"SCENELAB_DEVICE is {requested}, but {problem}") from None
        print(
            f"Using the CPU, since {problem}. The GPU may be out of memory or too old.",
            file=sys.stderr,
        )
        return "cpu"
    return device


def has_gpu() -> bool:
    """Return whether SCENELAB_DEVICE names a GPU or, if it is unset, an NVIDIA or Apple GPU exists.

    Unlike `choose_device`, it doesn't import torch to check that the GPU works.
    """
    if requested := _read_requested_device():
        return requested.startswith(("cuda", "mps"))
    is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    return is_apple_silicon or _has_nvidia_gpu()


def _read_requested_device() -> str:
    return os.environ.get("SCENELAB_DEVICE", "").strip().lower()


def _list_devices() -> list[str]:
    """Return the devices that torch reports, fastest first."""
    import torch

    devices = []
    if torch.cuda.is_available():
        devices += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return [*devices, "cpu"]


def _may_have_gpu() -> bool:
    if sys.platform == "darwin":
        return True
    return any(map(os.path.exists, GPU_DEVICE_FILES)) or _has_nvidia_gpu()


def _has_nvidia_gpu() -> bool:
    if shutil.which("nvidia-smi"):
        return True
    vendor_files = Path("/sys/bus/pci/devices").glob("*/vendor")
    return any(path.read_text().strip() == NVIDIA_PCI_VENDOR_ID for path in vendor_files)
