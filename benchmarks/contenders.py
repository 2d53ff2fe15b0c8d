"""Time one contender: `python -m benchmarks.contenders NAME WORKLOAD DIRECTORY`.

A contender loads its model, warms up, and returns the job to time, which goes from image files to
stored features. DIRECTORY holds manifest.csv and `dataset`, a link to the images.
"""

import sys
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import peers
from benchmarks.harness import create_sample
from benchmarks.peers import Job
from scenelab.datasets.manifest import Sample, read_manifest
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.run import extract_dataset
from scenelab.methods.bow.encodings import BowExtractor
from scenelab.methods.bow.sift import build_scale_space, compute_sift, read_grayscale
from scenelab.parallel import get_cpu_count, limit_blas_to_one_thread, map_in_threads
from scenelab.params import BowParams, ExtractParams
from scenelab.recipes import build_params
from scenelab.storage.models import read_model

ACCURATE_SETTINGS = build_params("accurate").extract
WORKLOADS = {
    "accurate": ACCURATE_SETTINGS,
    # The same architecture under its timm name, for which seeded weights can be generated.
    "seeded": ACCURATE_SETTINGS.model_copy(
        update={"backbone": "vit_base_patch16_siglip_224.webli"}
    ),
    "large": build_params("large").extract,
    "crop": ExtractParams(),
    "pool": ExtractParams(cells="pool", size=448),
}


def create_scenelab_job(extractor: Extractor, directory: Path) -> Job:
    """The warm-up extracts a blank image, so that the cache's probes are not timed."""
    path = directory / "blank.png"
    Image.new("RGB", (300, 200)).save(path)
    extract_dataset(lambda: extractor, directory, [create_sample(path)], directory / "blank.h5")
    batch = [extractor.read_image(path)] * extractor.batch_size
    list(map_in_threads(extractor.extract_features, [batch] * get_cpu_count()))
    return partial(extract_dataset, lambda: extractor)


def create_network_job(settings: ExtractParams, precision: str, directory: Path) -> Job:
    extractor = NetworkExtractor(settings.model_copy(update={"precision": precision}))
    return create_scenelab_job(extractor, directory)


def create_encode_job(directory: Path) -> Job:
    vocabulary = read_model(directory / "vocabulary.safetensors")
    return create_scenelab_job(BowExtractor(vocabulary, 1), directory)


def run_dense_sift(root: Path, samples: list[Sample], output_path: Path) -> None:
    """One scale on one thread, like benchmarks/vlfeat.py. Saves the last image's descriptors."""
    with limit_blas_to_one_thread():
        for sample in samples:
            result = compute_sift(read_grayscale(root / sample.path, 4096), BowParams(scales=1))
    np.save(output_path.with_suffix(".npy"), result.descriptors)


def run_opencv_sift(root: Path, samples: list[Sample], _: Path) -> None:
    """Descriptors only, on the grid and at the scales of `encode`, with one image on each core."""
    import cv2

    settings = BowParams()

    @lru_cache(256)
    def build_keypoint_grid(shape: tuple[int, ...]) -> list[cv2.KeyPoint]:
        rows, columns = (range(10, side // 4 * 4 - 6, 4) for side in shape)
        return [cv2.KeyPoint(x, y, 4 / 1.5, 0) for y in rows for x in columns]

    def compute_descriptors(sample: Sample) -> None:
        pixels = np.asarray(read_grayscale(root / sample.path, settings.max_side))
        for scaled in build_scale_space(pixels, settings.scales):
            cv2.SIFT.create().compute(scaled.astype(np.uint8), build_keypoint_grid(scaled.shape))

    list(map_in_threads(compute_descriptors, samples))


def create_trial_job(settings: ExtractParams, variant: str, directory: Path) -> Job:
    from benchmarks import gpu_trials  # It imports torch.

    if variant == "nvjpeg":
        return gpu_trials.create_nvjpeg_job(settings)
    if variant == "overlap":
        return create_scenelab_job(gpu_trials.create_overlapping_extractor(settings), directory)
    return create_scenelab_job(gpu_trials.create_compiled_extractor(settings), directory)


def main(name: str, workload: str, directory: Path) -> None:
    """Print the job's start and end times."""
    settings = WORKLOADS[workload]
    library, _, variant = name.partition("-")
    job_factories: dict[str, Callable[[], Job]] = {
        "exact": lambda: create_network_job(settings, "exact", directory),
        "fast": lambda: create_network_job(settings, "fast", directory),
        "plain": lambda: peers.create_eager_torch_job(settings),
        "dataloader": lambda: peers.create_dataloader_job(settings),
        "trial": lambda: create_trial_job(settings, variant, directory),
        "onnxruntime": lambda: peers.create_onnx_runtime_job(settings, directory, variant),
        "openvino": lambda: peers.create_openvino_job(settings, directory, variant),
        "sift": lambda: run_dense_sift,
        "encode": lambda: create_encode_job(directory),
        "opencv": lambda: run_opencv_sift,
    }
    job = job_factories[library]()
    start_time = time.time()
    job(directory / "dataset", read_manifest(directory / "manifest.csv"), directory / f"{name}.h5")
    print(start_time, time.time())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
