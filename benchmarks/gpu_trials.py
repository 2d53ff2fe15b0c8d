"""Variants of the GPU path that `benchmarks.gpu` tries, and that scenelab itself doesn't use."""

import os
from collections.abc import Iterable
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional
from torchvision.io import ImageReadMode, decode_jpeg, read_file

from benchmarks.peers import Job, create_blank_views, create_job, load_torch_module
from scenelab.backends import torch_backend
from scenelab.backends.torch_backend import TorchBackend
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.parallel import map_in_threads
from scenelab.params import ExtractParams

NVJPEG_BATCH_SIZE = 64


def create_nvjpeg_job(settings: ExtractParams) -> Job:
    """Decode and resize on the device, for `cells: pool`.

    It ignores orientation, colour profiles and the cache, so it gives an upper bound on the gain.
    """
    device = os.environ["SCENELAB_DEVICE"]
    backbone = load_torch_module(settings).to(device)

    def run_network(views: Any) -> np.ndarray:
        with torch.autocast(views.device.type, torch.float16):
            return backbone(views).cpu().numpy()

    def read_files(paths: Iterable[Path]) -> list[torch.Tensor]:
        return [read_file(str(path)) for path in paths]

    def iter_feature_batches(paths: list[Path]) -> Iterable[np.ndarray]:
        for contents in map_in_threads(read_files, batched(paths, NVJPEG_BATCH_SIZE)):
            views = [
                functional.interpolate(
                    image[None].float(), settings.size, mode="bilinear", antialias=True
                )
                for image in decode_jpeg(contents, ImageReadMode.RGB, device)
            ]
            yield run_network(torch.stack(views).movedim(2, 4))

    run_network(torch.from_numpy(create_blank_views(settings)).to(device))
    return create_job(iter_feature_batches)


def create_compiled_extractor(settings: ExtractParams) -> NetworkExtractor:
    """Return scenelab's extractor, with its network's trunk under `torch.compile`."""
    extractor = NetworkExtractor(settings)
    backend: Any = extractor.get_backend()
    backend.backbone.run_trunk = torch.compile(backend.backbone.run_trunk, dynamic=True)
    return extractor


def create_overlapping_extractor(settings: ExtractParams) -> NetworkExtractor:
    """Return scenelab's extractor, with copies through pinned memory on a separate stream."""
    extractor = NetworkExtractor(settings)
    with patch.object(torch_backend, "TorchBackend", partial(TorchBackend, overlap_copies=True)):
        extractor.get_backend()
    return extractor
