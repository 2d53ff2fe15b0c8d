"""Time contenders on the same images, each in its own process and with an empty feature cache."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from benchmarks.measure import compute_cosines, print_header, print_row, run_measured
from scenelab.datasets.manifest import Sample, write_manifest
from scenelab.files import hash_file
from scenelab.storage.cache import get_kind_directory
from scenelab.storage.file_digests import FileDigestStore, read_with_digest

COMPARED_IMAGE_COUNT = 200


class Timing(NamedTuple):
    name: str
    start_time: float
    end_time: float
    ms_per_image: float
    peak_memory: str
    features: np.ndarray  # Of the first COMPARED_IMAGE_COUNT images.


class Harness:
    """Runs contenders in `directory`, which must come from `create_scratch_directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.image_count = 0

    def select_samples(self, root: Path, samples: list[Sample]) -> None:
        """Set the images that later contenders process."""
        dataset_link = self.directory / "dataset"
        dataset_link.unlink(missing_ok=True)
        dataset_link.symlink_to(root.resolve())
        write_manifest(self.directory / "manifest.csv", samples)
        self.image_count = len(samples)
        # `prepare` records the digests, so `extract` doesn't hash the files again.
        paths = [dataset_link / sample.path for sample in samples]
        FileDigestStore().put_many({path: read_with_digest(path)[1] for path in paths})

    def time_contender(
        self, name: str, workload: str = "crop", device: str = "cpu", python: str = sys.executable
    ) -> Timing:
        """Run a contender and a workload of `benchmarks.contenders` with interpreter `python`."""
        clear_feature_cache(self.directory)
        if name == "vlfeat":
            arguments = ["benchmarks.vlfeat"]
        else:
            arguments = ["benchmarks.contenders", name, workload]
        result = run_measured([python, "-m", *arguments, self.directory], SCENELAB_DEVICE=device)
        start_time, end_time = map(float, result.output.split()[-2:])

        features = np.empty(0)
        feature_path = self.directory / f"{name}.h5"
        if feature_path.exists():
            with h5py.File(feature_path) as file:
                features = file["features"][:COMPARED_IMAGE_COUNT]
            feature_path.unlink()
        ms_per_image = 1000 * (end_time - start_time) / self.image_count
        return Timing(name, start_time, end_time, ms_per_image, result.peak_memory, features)


def clear_feature_cache(scratch_directory: Path) -> None:
    """Delete all cached features, provided that the cache is inside `scratch_directory`."""
    cache_directory = get_kind_directory("features")
    assert cache_directory.is_relative_to(scratch_directory), "this is the user's own cache"
    shutil.rmtree(cache_directory, ignore_errors=True)


def create_sample(path: Path, root: Path | None = None) -> Sample:
    """Return an unlabelled sample for `path`, relative to `root` or else to its own directory."""
    return Sample(path.relative_to(root or path.parent).as_posix(), "", "", hash_file(path))


def compute_agreement(first: Timing, second: Timing) -> np.ndarray:
    """Return the cosine similarity of each cell's features, over the images that both have."""
    count = min(len(first.features), len(second.features))
    return compute_cosines(first.features[:count], second.features[:count])


def print_timing_header(title: str) -> None:
    print_header(title, "Time per image", "Peak memory", "Relative time", "Cosine to float32")


def print_timing(
    timing: Timing, baseline: Timing, reference: Timing | None = None, note: str = ""
) -> None:
    """Print a row with the time relative to `baseline`, and the agreement with `reference`."""
    if reference and reference is not timing:
        cosines = compute_agreement(timing, reference)
        note = f"mean {cosines.mean():.4f}, lowest {cosines.min():.4f}{note}"
    ratio = timing.ms_per_image / baseline.ms_per_image
    time_per_image = f"{timing.ms_per_image:,.2f} ms"
    print_row(timing.name, time_per_image, timing.peak_memory, f"{ratio:.2f}", note)
