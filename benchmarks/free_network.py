"""The cost of everything but the network, which `benchmarks.gpu --free-network` reports."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.harness import clear_feature_cache
from benchmarks.measure import print_header, print_row
from scenelab.datasets.prepare import prepare_dataset
from scenelab.extraction import network_extractor
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.run import extract_dataset
from scenelab.parallel import get_cpu_count, map_in_threads
from scenelab.params import SplitParams
from scenelab.recipes import build_params
from scenelab.storage.cache import get_kind_directory
from scenelab.storage.file_digests import MIN_FILE_AGE_NS

ROUND_COUNT = 5
BASELINE_TITLE = "Plain Pillow, on all cores"
SETTINGS = build_params().extract
FEATURES = np.random.default_rng(0).standard_normal((21, 1536)).astype(np.float16)


class CpuSeconds(NamedTuple):
    all_processes: float
    this_process: float
    main_thread: float


class FreeBackend:
    """Returns the same float16 features for every image, as if from an infinitely fast GPU."""

    def compute_features(self, views: np.ndarray, *, use_all_cores: bool = False) -> np.ndarray:
        return np.broadcast_to(FEATURES, (len(views), *FEATURES.shape))


def create_free_extractor(device: str) -> NetworkExtractor:
    """Return the default recipe's extractor for `device`, with no weights and a free backend."""
    replacements: dict[str, Any] = {
        "choose_device": lambda: device,
        "find_weights": Path,
        "hash_weights": lambda _: "",
        "create_backend": lambda *_: FreeBackend(),
    }
    with patch.multiple(network_extractor, **replacements):
        extractor = NetworkExtractor(SETTINGS)
        extractor.get_backend()
    return extractor


def measure_cpu_seconds(job: Callable[[], object]) -> CpuSeconds:
    def read_clocks() -> np.ndarray:
        times, own_seconds = os.times(), time.process_time()
        all_seconds = own_seconds + times.children_user + times.children_system
        return np.array([all_seconds, own_seconds, time.thread_time()])

    start = read_clocks()
    with redirect_stdout(sys.stderr):
        job()
    return CpuSeconds(*(read_clocks() - start))


def decode_with_pillow(paths: Sequence[Path]) -> None:
    size = (SETTINGS.size, SETTINGS.size)
    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", size)
            np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))


def decode_with_pillow_on_all_cores(paths: Sequence[Path]) -> None:
    """Busy cores slow each other, so this is the baseline of jobs that use all of them."""
    core_count = get_cpu_count()
    shares = [paths[index::core_count] for index in range(core_count)]
    list(map_in_threads(decode_with_pillow, shares))


def print_free_network_table(root: Path, scratch_directory: Path) -> None:
    """Print the median CPU time of each job on the dataset at `root`, over interleaved rounds."""
    time.sleep(MIN_FILE_AGE_NS / 1e9)  # A newer file would be hashed twice.
    samples = prepare_dataset(root, SplitParams(), 0).samples
    paths = [root / sample.path for sample in samples]

    def run_prepare() -> None:
        shutil.rmtree(get_kind_directory("datasets"))
        prepare_dataset(root, SplitParams(), 0)

    def run_extract(device: str) -> None:
        extractor = create_free_extractor(device)
        extract_dataset(lambda: extractor, root, samples, scratch_directory / "features.h5")

    jobs: dict[str, Callable[[], None]] = {
        "Plain Pillow, on one core": lambda: decode_with_pillow(paths),
        BASELINE_TITLE: lambda: decode_with_pillow_on_all_cores(paths),
        "`prepare`": run_prepare,
        "`extract`, with threads": lambda: run_extract("cpu"),
        "`extract`, with decoder processes": lambda: run_extract("cuda:0"),
        "`extract`, all cached": lambda: run_extract("cuda:0"),
    }
    rounds: dict[str, list[CpuSeconds]] = {title: [] for title in jobs}
    for _ in range(ROUND_COUNT):
        clear_feature_cache(scratch_directory)
        for title, job in jobs.items():
            rounds[title].append(measure_cpu_seconds(job))

    title = f"CPU time for each of {len(samples):,} images"
    print_header(title, "In all", "Relative", "In the calling process", "On its main thread")
    baseline = median(seconds.all_processes for seconds in rounds[BASELINE_TITLE])
    for title, results in rounds.items():
        medians = np.median(results, 0)
        cells = [f"{1000 * seconds / len(samples):.3f} ms" for seconds in medians]
        print_row(title, cells[0], f"{medians[0] / baseline:.2f}", *cells[1:])
