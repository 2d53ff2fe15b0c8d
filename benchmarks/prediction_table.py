"""Time `predict --output` and measure its memory: `python -m benchmarks.prediction_table MODEL`.

The old images are hard links to a few generated ones, so the feature cache answers for them and
the set-up is quick. The new images of each run are in no cache.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from benchmarks.measure import (
    Measurement,
    create_scratch_directory,
    describe_machine,
    print_header,
    print_row,
    run_measured,
)
from scenelab.storage.file_digests import MIN_FILE_AGE_NS

DISTINCT_IMAGE_COUNT = 20


def draw_images(directory: Path, name: str, count: int, rng: np.random.Generator) -> list[Path]:
    """Write `count` distinct JPEG files of 800 x 600 pixels, and return their paths."""
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{name}-{index}.jpg" for index in range(count)]
    for path in paths:
        pixels = rng.integers(0, 256, (60, 80, 3), np.uint8)
        Image.fromarray(pixels).resize((800, 600), Image.Resampling.BICUBIC).save(path)
    return paths


def link_images(directory: Path, sources: list[Path], count: int) -> None:
    """Fill `directory` with `count` hard links, and wait until their timestamps can be trusted."""
    directory.mkdir()
    for index in range(count):
        os.link(sources[index % len(sources)], directory / f"IMG_{index:07}.jpg")
    time.sleep(MIN_FILE_AGE_NS / 1e9)


def run_predict(*arguments: object) -> Measurement:
    return run_measured([sys.executable, "-m", "scenelab", "predict", *arguments])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--images", type=int, default=10_000, help="in the table")
    parser.add_argument("--new", type=int, default=20, help="images in each update")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    print(describe_machine())
    with create_scratch_directory() as directory:
        sources = draw_images(directory / "sources", "old", DISTINCT_IMAGE_COUNT, rng)
        run_predict(options.model, *sources)  # Compiles the network, and fills the cache.

        # The peak of a short run that loads the network would hide any growth, so none loads it.
        print_header("Images", "Peak memory of `predict`", "With `--output`")
        for count in (options.images // 10, options.images):
            images = directory / str(count)
            link_images(images, sources, count)
            table_arguments = (options.model, images, "--output", directory / f"{count}.csv")
            plain_memory = run_predict(options.model, images).peak_memory
            print_row(f"{count:,}", plain_memory, run_predict(*table_arguments).peak_memory)

        baseline_seconds, update_seconds = [], []
        for repeat in range(options.repeats):
            paths = draw_images(directory / "baseline", f"new-{repeat}", options.new, rng)
            baseline_seconds.append(run_predict(options.model, *paths).seconds)
            draw_images(images, f"new-{repeat}", options.new, rng)
            update_seconds.append(run_predict(*table_arguments).seconds)
        print_header("Command", "Median time", "Relative time")
        for title, seconds in (
            (f"`predict`, {options.new} new images", median(baseline_seconds)),
            (f"`--output`, {options.images:,} old and {options.new} new", median(update_seconds)),
            ("`--output`, nothing new", run_predict(*table_arguments).seconds),
        ):
            print_row(title, f"{seconds:.2f} s", f"{seconds / median(baseline_seconds):.2f}")


if __name__ == "__main__":
    main()
