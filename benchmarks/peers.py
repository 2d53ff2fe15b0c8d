"""The same networks as a user would run them on other libraries, from files to stored features."""

import os
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scenelab.datasets.manifest import Sample
from scenelab.images import read_image
from scenelab.parallel import get_cpu_count, map_in_threads
from scenelab.params import ExtractParams
from scenelab.pyramid import compute_cell_boxes, list_grid_sizes
from scenelab.storage.features import write_features

# Writes the features of the samples below a root directory to an output path.
type Job = Callable[[Path, list[Sample], Path], None]
# uint8 [images, views, size, size, 3] -> [images, cells, feature_width]
type Network = Callable[[Any], np.ndarray]

DATALOADER_BATCH_SIZES = {"crop": 12, "pool": 128}

os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1")


def create_views(settings: ExtractParams, source: Path | Image.Image) -> np.ndarray:
    """Decode at full size with scenelab's colour handling, into [1, views, size, size, 3]."""
    return crop_views(settings, read_image(source))


def crop_views(settings: ExtractParams, image: Image.Image) -> np.ndarray:
    boxes = compute_cell_boxes(*image.size, _count_view_levels(settings))
    size = (settings.size, settings.size)
    views = [image.crop(box).resize(size, Image.Resampling.BILINEAR) for box in boxes]
    return np.stack([np.asarray(view) for view in views])[None]


def _count_view_levels(settings: ExtractParams) -> int:
    return settings.levels if settings.cells == "crop" else 1


def create_blank_views(settings: ExtractParams) -> np.ndarray:
    return create_views(settings, Image.new("RGB", (64, 64)))


def create_job(iter_feature_batches: Callable[[list[Path]], Iterable[np.ndarray]]) -> Job:
    """Return a job that stores the batches that `iter_feature_batches` yields for its files."""

    def run_job(root: Path, samples: list[Sample], output_path: Path) -> None:
        batches = iter_feature_batches([root / sample.path for sample in samples])
        rows = (row for batch in batches for row in batch.astype(np.float16, copy=False))
        write_features(output_path, [sample.path for sample in samples], rows, {})

    return run_job


def create_per_image_job(settings: ExtractParams, network: Network, per_core: bool = False) -> Job:
    """Warm up `network`. All cores share each image, or with `per_core` each takes its own."""
    map_function: Any = map_in_threads if per_core else map
    thread_count = get_cpu_count() if per_core else 1
    list(map_function(network, [create_blank_views(settings)] * thread_count))
    return create_job(partial(map_function, lambda path: network(create_views(settings, path))))


def load_torch_module(settings: ExtractParams) -> Any:
    """Return the backbone in float32, as a module from views to features."""
    from scenelab.backbones.network import load_backbone
    from scenelab.backbones.weights import find_weights

    backbone: Any = load_backbone(settings, find_weights(settings.backbone)).requires_grad_(False)
    backbone.forward = lambda views: backbone.compute_features(views)
    return backbone


def create_eager_torch_job(settings: ExtractParams) -> Job:
    """timm's own network in eager float32, over each image's cells."""
    import timm
    import torch

    from scenelab.backbones.weights import find_weights

    weights = {"file": str(find_weights(settings.backbone))}
    model: Any = timm.create_model(
        settings.backbone, True, pretrained_cfg_overlay=weights, num_classes=0
    )
    model.eval().requires_grad_(False)
    mean, std = (torch.tensor(model.pretrained_cfg[name]) for name in ("mean", "std"))

    def run_network(views: np.ndarray) -> np.ndarray:
        cells = (torch.from_numpy(views[0]) / 255 - mean) / std
        return model(cells.permute(0, 3, 1, 2).contiguous()).numpy()[None]

    return create_per_image_job(settings, run_network)


def create_dataloader_job(settings: ExtractParams) -> Job:
    """The usual fast loop on SCENELAB_DEVICE.

    A DataLoader has one worker for each core and decodes in JPEG draft mode. Batches are large and
    pinned, and the network is channels-last under float16 autocast.
    """
    import torch
    from torch.utils.data import DataLoader

    device = torch.device(os.environ["SCENELAB_DEVICE"])
    batch_size = DATALOADER_BATCH_SIZES[settings.cells]
    backbone = load_torch_module(settings).to(device)
    is_vgg = hasattr(backbone, "get_convolution_layers")
    convolutions = backbone.get_convolution_layers() if is_vgg else backbone.network
    convolutions.to(memory_format=torch.channels_last)

    def run_network(views: Any) -> np.ndarray:
        with torch.autocast(device.type, torch.float16):
            return backbone(views.to(device, non_blocking=True)).half().cpu().numpy()

    def iter_feature_batches(paths: Any) -> Iterable[np.ndarray]:
        loader = DataLoader(
            paths,
            batch_size,
            num_workers=get_cpu_count(),
            collate_fn=partial(_collate_views, settings),
            pin_memory=device.type == "cuda",
            multiprocessing_context="fork",
        )
        return map(run_network, loader)

    run_network(torch.from_numpy(create_blank_views(settings).repeat(batch_size, 0)))
    return create_job(iter_feature_batches)


def _collate_views(settings: ExtractParams, paths: list[Path]) -> Any:
    import torch

    min_side = settings.size * list_grid_sizes(_count_view_levels(settings))[-1]
    views = []
    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", (min_side, min_side))
            views.append(crop_views(settings, image.convert("RGB")))
    return torch.from_numpy(np.concatenate(views))


def create_onnx_session(path: Path, thread_count: int = 0) -> Any:
    """With a `thread_count` of 0, ONNX Runtime chooses it."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    return onnxruntime.InferenceSession(path, options)


def create_onnx_runtime_job(settings: ExtractParams, directory: Path, variant: str) -> Job:
    """`variant` is empty for the defaults, `per-core`, or `int8` for dynamic quantization."""
    path = directory / f"{settings.cells}.onnx"
    if not path.exists():
        import torch

        example = (torch.from_numpy(create_blank_views(settings)),)
        with warnings.catch_warnings(action="ignore"):
            module = load_torch_module(settings)
            torch.onnx.export(module, example, path, input_names=["views"], verbose=False)
    if variant == "int8":
        from onnxruntime.quantization import quantize_dynamic

        float_path, path = path, path.with_name("int8.onnx")
        quantize_dynamic(float_path, path, ["MatMul"], per_channel=True)
    per_core = variant == "per-core"
    session = create_onnx_session(path, thread_count=1 if per_core else 0)
    return create_per_image_job(
        settings, lambda views: session.run(None, {"views": views})[0], per_core
    )


def create_openvino_job(settings: ExtractParams, directory: Path, variant: str) -> Job:
    """`variant` is empty for the defaults, `per-core`, or `int8` for NNCF's weight compression."""
    import openvino

    from scenelab.backends.openvino_cpu import detect_cpu_capabilities

    core = openvino.Core()
    path = directory / f"{settings.cells}.xml"
    if not path.exists():
        import torch

        example = torch.from_numpy(create_blank_views(settings))
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(load_torch_module(settings), (example,))
            model = openvino.convert_model(program, input=[(list(example.shape), openvino.Type.u8)])
        openvino.save_model(model, path, compress_to_fp16=False)
    model = core.read_model(path)
    options = {"NUM_STREAMS": str(get_cpu_count())} if variant == "per-core" else {}
    if variant == "int8":
        import nncf

        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_SYM)
        options = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "128"}
    # Under ONEDNN_MAX_CPU_ISA, OpenVINO can default to bfloat16 kernels that it may not run.
    if detect_cpu_capabilities().precision != "int8-bfloat16":
        options["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = core.compile_model(model, "CPU", options)
    if variant == "per-core":
        return create_per_image_job(
            settings, lambda views: compiled.create_infer_request().infer(views)[0], per_core=True
        )
    return create_per_image_job(settings, lambda views: compiled(views)[0])
