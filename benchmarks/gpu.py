"""Check a GPU's features against the CPU's, and time it: `python -m benchmarks.gpu`.

It needs no dataset and no network: it draws its images, and generates seeded weights where the
pretrained ones are absent.
"""

import argparse
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # The hub's client reads this when it is imported.

import numpy as np
import timm
import torch
from safetensors.torch import save_file

from benchmarks.contenders import WORKLOADS
from benchmarks.drawn_images import CAMERA_SIZE, WEB_SIZE, write_drawn_images
from benchmarks.harness import (
    Harness,
    compute_agreement,
    create_sample,
    print_timing,
    print_timing_header,
)
from benchmarks.measure import create_scratch_directory, describe_machine, print_row, run_measured
from scenelab.backbones.weights import find_weights
from scenelab.backends.device import choose_device
from scenelab.errors import ScenelabError
from scenelab.files import get_cache_root

CPU_IMAGE_COUNT = 4
MIN_MEAN_COSINE = 0.9999
DEFAULT_IMAGE_COUNT = 40_000
FREE_NETWORK_IMAGE_COUNT = 4000
DISTINCT_IMAGE_COUNT = 64
CROP_IMAGE_FRACTION = 0.2
CAMERA_IMAGE_FRACTION = 0.05
SAMPLING_INTERVAL_SECONDS = 0.1
TRIALS = ["trial-overlap", "trial-nvjpeg", "trial-compile"]


@cache  # A second call would take the seeded file for pretrained weights.
def provide_weights(workload: str) -> tuple[str, str]:
    """Return the workload to run, and whether its weights are `pretrained` or `seeded`."""
    try:
        find_weights(WORKLOADS[workload].backbone)
    except ScenelabError:
        workload = "seeded" if workload == "accurate" else workload
        backbone = WORKLOADS[workload].backbone
        path = get_cache_root() / "weights" / f"{backbone}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        save_file(timm.create_model(backbone).state_dict(), path)
        return workload, "seeded"
    return workload, "pretrained"


@contextmanager
def record_utilization(device: str) -> Iterator[list[tuple[float, float]]]:
    """Yield a list that fills with (time, percent utilization) if `device` is an NVIDIA GPU."""
    readings: list[tuple[float, float]] = []
    stop_event = threading.Event()
    command = [
        *("nvidia-smi", f"--id={device.removeprefix('cuda:')}"),
        *("--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"),
    ]

    def poll_utilization() -> None:
        while not stop_event.wait(SAMPLING_INTERVAL_SECONDS):
            readings.append((time.time(), float(run_measured(command).output)))

    if device.startswith("cuda") and shutil.which("nvidia-smi"):
        threading.Thread(target=poll_utilization, daemon=True).start()
    try:
        yield readings
    finally:
        stop_event.set()


def compare_device(
    harness: Harness, root: Path, paths: list[Path], name: str, device: str, peers: list[str]
) -> bool:
    """Print the table for the workload `name`, and return whether `device` agrees with the CPU."""
    workload, weights_kind = provide_weights(name)
    samples = [create_sample(path, root) for path in paths]
    harness.select_samples(root, samples[:CPU_IMAGE_COUNT])
    cpu_timing = harness.time_contender("exact", workload)
    harness.select_samples(root, samples)
    with record_utilization(device) as readings:
        timing = harness.time_contender("exact", workload, device)

    percentages = [
        percent for moment, percent in readings if timing.start_time < moment < timing.end_time
    ]
    note = f"; {np.mean(percentages):.0f}% GPU utilization" if percentages else ""
    print_timing_header(f"`{name}`, {weights_kind} weights, {len(samples):,} {root.name} images")
    print_timing(timing._replace(name="scenelab"), timing, cpu_timing, note)
    for peer in peers:
        if peer == "trial-nvjpeg" and WORKLOADS[workload].cells != "pool":
            continue
        try:
            print_timing(harness.time_contender(peer, workload, device), timing, cpu_timing)
        except SystemExit as error:  # Such as `torch.compile` with no C compiler.
            print(error, file=sys.stderr)
            print_row(peer, "failed", "", "", "")
    return bool(compute_agreement(timing, cpu_timing).mean() >= MIN_MEAN_COSINE)


def run_on_device(directory: Path, image_count: int, peers: list[str]) -> None:
    device = choose_device()
    if device == "cpu" and not os.environ.get("SCENELAB_DEVICE"):
        raise SystemExit("torch finds no GPU; --free-network needs none")
    print(torch.cuda.get_device_name(device) if device.startswith("cuda") else device)
    harness, agreements = Harness(directory), []
    for root, size, fraction in (
        (directory / "web-size", WEB_SIZE, 1),
        (directory / "12-megapixel", CAMERA_SIZE, CAMERA_IMAGE_FRACTION),
    ):
        count = math.ceil(image_count * fraction)
        paths = write_drawn_images(root, count, size, min(count, DISTINCT_IMAGE_COUNT))
        crop_paths = paths[: math.ceil(image_count * CROP_IMAGE_FRACTION)]
        agreements.append(compare_device(harness, root, paths, "accurate", device, peers))
        agreements.append(compare_device(harness, root, crop_paths, "crop", device, peers))
    if not all(agreements):
        raise SystemExit(f"the mean cosine of {device} to the CPU is below {MIN_MEAN_COSINE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, help="web-size images; the other tables take fewer")
    parser.add_argument(
        "--trials", action="store_true", help="also try overlapped copies, nvJPEG and torch.compile"
    )
    parser.add_argument(
        "--free-network", action="store_true", help="time all but the network, without a GPU"
    )
    parser.add_argument("--dataset", type=Path, help="real images for --free-network")
    options = parser.parse_args()
    print(describe_machine())
    with create_scratch_directory() as directory:
        if options.free_network:
            # A GPU host may lack the dependencies of `prepare`.
            from benchmarks.free_network import print_free_network_table

            root = options.dataset or directory / "images"
            if not options.dataset:
                write_drawn_images(root, options.photos or FREE_NETWORK_IMAGE_COUNT, WEB_SIZE)
            print_free_network_table(root, directory)
        else:
            trials = TRIALS if options.trials else []
            run_on_device(directory, options.photos or DEFAULT_IMAGE_COUNT, ["dataloader", *trials])


if __name__ == "__main__":
    main()
