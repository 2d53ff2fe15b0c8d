"""Time `train` and `evaluate`, and measure a project's disk use.

`python -m benchmarks.standalone DATASET`, where DATASET holds one directory for each class.
"""

import argparse
import shutil
import sys
import time
from itertools import batched, chain, zip_longest
from pathlib import Path
from statistics import median

from benchmarks.commands import make_uncached
from benchmarks.harness import create_sample
from benchmarks.measure import (
    Measurement,
    create_scratch_directory,
    describe_machine,
    print_header,
    print_row,
    run_measured,
)
from benchmarks.scale import FEATURE_WIDTHS, generate_features, generate_images
from scenelab.datasets.walk import find_images
from scenelab.extraction.feature_cache import ExtractedImage, FeatureCache
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.project.init import init_project
from scenelab.recipes import build_params
from scenelab.storage.cache import get_kind_directory
from scenelab.storage.file_digests import MIN_FILE_AGE_NS

PARTS = ("time", "memory", "disk")
REPEAT_COUNT = 3


def run_scenelab(*arguments: object, directory: Path | None = None) -> Measurement:
    return run_measured([sys.executable, "-m", "scenelab", *arguments], directory)


def copy_images(source: Path, destination: Path, image_count: int) -> list[Path]:
    """Copy up to `image_count` images, evenly from the classes, and return the copies' paths."""
    by_class = [find_images(directory) for directory in sorted(source.glob("*/"))]
    originals = list(filter(None, chain.from_iterable(zip_longest(*by_class))))[:image_count]
    copies = [destination / path.relative_to(source) for path in originals]
    for original, copy in zip(originals, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
    return copies


def renew_images(paths: list[Path]) -> None:
    """Make every image new to the cache, and old enough for its timestamp to be trusted."""
    make_uncached(paths)
    time.sleep(MIN_FILE_AGE_NS / 1e9)


def time_commands(directory: Path, dataset: Path, paths: list[Path], model: Path) -> None:
    """`model` was trained on other files than `paths`, so `evaluate` scores all of them."""
    project = directory / "timed-project"
    init_project(project, dataset, "accurate", "auto", ["sek"])
    renew_images(paths)
    run_scenelab("stage", "prepare", directory=project)
    extraction = run_scenelab("stage", "extract", directory=project)
    renew_images(paths)
    train_arguments = ("train", dataset, "-o", directory / "new.safetensors")
    training = run_scenelab(*train_arguments)

    print_header(f"{len(paths):,} images", "Time", "Peak memory", "Relative time")

    def print_result(title: str, result: Measurement, baseline_seconds: float) -> None:
        ratio = result.seconds / baseline_seconds
        print_row(title, f"{result.seconds:.2f} s", result.peak_memory, f"{ratio:.2f}")

    print_result("The `extract` stage", extraction, extraction.seconds)
    print_result("`train`, new images", training, extraction.seconds)
    import_command = [sys.executable, "-c", "import torch"]
    import_seconds = median(run_measured(import_command).seconds for _ in range(REPEAT_COUNT))
    print_row("`import torch`", f"{import_seconds:.2f} s", "", "1.00")
    for arguments in (train_arguments, ("evaluate", model, dataset)):
        results = sorted(run_scenelab(*arguments) for _ in range(REPEAT_COUNT))
        print_result(f"`{arguments[0]}`, cached images", results[len(results) // 2], import_seconds)


def measure_evaluation_memory(directory: Path, model: Path, labels: list[str], count: int) -> None:
    """Evaluate on `count` generated images, whose generated features are put in the cache."""
    dataset = directory / "generated"
    names = [f"{labels[index % len(labels)]}/{index}.jpg" for index in range(count)]
    generate_images(dataset, names)
    samples = [create_sample(dataset / name) for name in names]
    extractor = NetworkExtractor(build_params().extract)
    cache = FeatureCache(extractor.identity, OnDemandFeatures(extractor).fingerprint, "training")
    rows = generate_features(samples, FEATURE_WIDTHS["accurate"])
    for batch in batched(zip(samples, rows, strict=True), 256):
        cache.put_many([ExtractedImage(sample.sha256, False, row) for sample, row in batch])

    print_header(f"{count:,} generated images", "Time", "Peak memory")
    for options in ([], ["--report", directory / "report.html"]):
        result = run_scenelab("evaluate", model, dataset, *options)
        title = "`evaluate --report`" if options else "`evaluate`"
        print_row(title, f"{result.seconds:.1f} s", result.peak_memory)


def count_stored_bytes(*directories: Path) -> int:
    """Return the size of the files below `directories`, counting hard links to one file once."""
    statuses = [path.stat() for root in directories for path in root.rglob("*") if path.is_file()]
    return sum({status.st_ino: status.st_size for status in statuses}.values())


def measure_disk_use(directory: Path, dataset: Path, paths: list[Path]) -> None:
    """Measure all that `dvc repro train_sek` stores, which includes the manifest and the model."""
    project = directory / "measured-project"
    init_project(project, dataset, "accurate", "auto", ["sek"])
    renew_images(paths)
    locations = {
        "scenelab's feature cache": [get_kind_directory("features")],
        "`data/`, `features/`, `models/` and DVC's cache": [
            project / name for name in ("data", "features", "models", ".dvc/cache")
        ],
        "scenelab's cache of file checks and thumbnails": [get_kind_directory("datasets")],
    }
    sizes_before = {title: count_stored_bytes(*roots) for title, roots in locations.items()}
    run_measured([sys.executable, "-m", "dvc", "repro", "train_sek"], project)
    print_header(f"Disk use, {len(paths):,} images", "For each image")
    for title, roots in locations.items():
        added_bytes = count_stored_bytes(*roots) - sizes_before[title]
        print_row(title, f"{added_bytes / len(paths) / 1000:.1f} kB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--images", type=int, default=1500)
    parser.add_argument("--generated-images", type=int, default=15_000, help="For `memory`.")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()

    print(describe_machine())
    with create_scratch_directory() as directory:
        dataset, model = directory / "dataset", directory / "first.safetensors"
        paths = copy_images(arguments.dataset, dataset, arguments.images)
        # This also does the work that is done once on a machine, such as compiling the network.
        limits = ("-S", "split.train_per_class=5", "-S", "split.test_per_class=1")
        run_scenelab("train", dataset, "-o", model, *limits)
        if "time" in arguments.parts:
            time_commands(directory, dataset, paths, model)
        if "disk" in arguments.parts:
            measure_disk_use(directory, dataset, paths)
        if "memory" in arguments.parts:
            labels = sorted(path.name for path in dataset.iterdir())
            measure_evaluation_memory(directory, model, labels, arguments.generated_images)


if __name__ == "__main__":
    main()
