"""Measure the recall and the cost of the near-duplicate search.

    python -m benchmarks.copies recall DATASET... [--peer]
    python -m benchmarks.copies speed DATASET... [--photos 40000]
    python -m benchmarks.copies scaling DATASET... [--photos 30000 300000] [--sample N]

`recall` plants edited copies in each dataset; `--peer` also runs CleanVision, which must be
installed. `speed` times a first, an unchanged and an incremental search. `scaling` times a first
search at each size, and compares its recall with that of the exhaustive search. Those two exclude
decoding, and derive 39 distinct images from each image of the datasets. With `--sample`, `scaling`
builds the whole index, but times only N queries and extrapolates to all of them.
"""

import argparse
import io
import operator
import resource
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from benchmarks.measure import create_scratch_directory, describe_machine, print_header, print_row
from scenelab.datasets.duplicates import detection
from scenelab.datasets.duplicates.clusters import find_duplicate_clusters
from scenelab.datasets.duplicates.detection import assign_cluster_ids, find_near_duplicates
from scenelab.datasets.duplicates.search import NO_ROW, NearDuplicateSearch, NeighborTable
from scenelab.datasets.duplicates.thumbnails import THUMBNAIL_SIZE, make_thumbnail
from scenelab.datasets.splits import find_connected_components
from scenelab.datasets.validation import ImageValidator
from scenelab.datasets.walk import find_images
from scenelab.images import read_image
from scenelab.parallel import get_cpu_count, map_in_threads

PLANTED_COUNT = 700  # Near-duplicates that `recall` adds to each dataset.
PLANTED_FRACTION = 0.01  # Of the images in `scaling`.


def resize_image(image: Image.Image, random: Random) -> Image.Image:
    scale = random.uniform(0.4, 0.8)
    return image.resize((round(image.width * scale), round(image.height * scale)))


def recompress_image(image: Image.Image, random: Random) -> Image.Image:
    return Image.open(io.BytesIO(encode_jpeg(image, quality=random.randint(15, 50))))


def filter_image(image: Image.Image, random: Random) -> Image.Image:
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(random.uniform(0.7, 1.35))
    image = image.filter(random.choice([ImageFilter.SHARPEN(), ImageFilter.GaussianBlur(1.5)]))
    sepia = ImageOps.colorize(image.convert("L"), "#201000", "#fff0c8")
    return random.choice([sepia, ImageEnhance.Color(image).enhance(random.uniform(0, 2))])


def mirror_image(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(image)


def crop_image(image: Image.Image, random: Random) -> Image.Image:
    """Remove up to a tenth from each side."""
    left, top, right, bottom = (
        round(length * random.choice([0, 0.1, random.uniform(0, 0.1)])) for length in image.size * 2
    )
    return ImageOps.crop(image, (left, top, right, bottom))


def add_caption(image: Image.Image, random: Random) -> Image.Image:
    """Draw a bar with text over the top or the bottom of `image`, or add one below it."""
    width, height = image.size
    bar_height = round(height * random.uniform(0.08, 0.2))
    bar_width = random.choice([width, width * 0.4])
    top = random.choice([0, height - bar_height, height])
    background, foreground = random.sample(["white", "black"], 2)
    captioned = Image.new("RGB", (width, max(height, top + bar_height)), background)
    captioned.paste(image)
    canvas = ImageDraw.Draw(captioned)
    canvas.rectangle((0, top, bar_width, top + bar_height), background)
    text = f"Holiday {random.randint(1990, 2030)}"
    canvas.text((3, top), text, foreground, font_size=bar_height * 0.7)
    return captioned


def apply_five_edits(image: Image.Image, random: Random) -> Image.Image:
    for edit in (crop_image, filter_image, mirror_image, resize_image, recompress_image):
        image = edit(image, random)
    return image


EDITS = (
    resize_image,
    recompress_image,
    filter_image,
    mirror_image,
    crop_image,
    add_caption,
    apply_five_edits,
)


class SearchRun(NamedTuple):
    cluster_ids: list[str]  # For each thumbnail.
    seconds: float
    cpu_seconds: float


class PreloadedValidator(ImageValidator):
    """Gives the search `thumbnails` that were never files, in the order of their digests."""

    def __init__(self, root: Path, thumbnails: Sequence[bytes]) -> None:
        super().__init__(root)
        self._thumbnails = thumbnails

    def load_thumbnails(self, digests: Sequence[str]) -> np.ndarray:
        pixels = np.frombuffer(b"".join(self._thumbnails), np.uint8)
        return pixels.reshape(len(digests), THUMBNAIL_SIZE, THUMBNAIL_SIZE)


def encode_jpeg(image: Image.Image, quality: int = 88) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "jpeg", quality=quality)
    return buffer.getvalue()


def cluster_with_scenelab(directory: Path) -> dict[str, str]:
    """Map each file name in `directory` to the ID of its near-duplicate cluster."""
    cluster_ids = {path.name: path.name for path in directory.iterdir()}
    for cluster in find_duplicate_clusters(directory, list(cluster_ids)):
        cluster_ids |= dict.fromkeys(cluster, cluster[0])
    return cluster_ids


def cluster_with_cleanvision(directory: Path) -> dict[str, str]:
    """Like `cluster_with_scenelab`, with CleanVision's default settings."""
    from cleanvision import Imagelab

    imagelab = Imagelab(data_path=str(directory), verbose=False)
    issue_types = ("exact_duplicates", "near_duplicates")
    imagelab.find_issues({name: {} for name in issue_types}, n_jobs=get_cpu_count(), verbose=False)
    cluster_ids = {path.name: path.name for path in directory.iterdir()}
    for issue_type in issue_types:
        for cluster in imagelab.info[issue_type]["sets"]:
            cluster_ids |= {Path(path).name: min(cluster) for path in cluster}
    return cluster_ids


def plant_near_duplicates(paths: Sequence[Path], directory: Path) -> dict[int, str]:
    """Copy `paths` to `directory`, and add edited copies. Returns each edit by its image index."""
    directory.mkdir()
    for index, path in enumerate(paths):
        shutil.copy(path, directory / f"{index}.jpg")
    random = Random(1)
    edit_names = {}
    for position, index in enumerate(random.sample(range(len(paths)), PLANTED_COUNT)):
        edit = EDITS[position % len(EDITS)]
        edited = edit(read_image(paths[index]), random)
        (directory / f"{index}-copy.jpg").write_bytes(encode_jpeg(edited))
        edit_names[index] = edit.__name__
    return edit_names


def score_clusters(cluster_ids: Mapping[str, str], edit_names: Mapping[int, str]) -> list[str]:
    """Return the overall recall, each edit's recall, and the share of originals in a cluster."""
    outcomes = defaultdict(list)
    for index, edit_name in edit_names.items():
        outcomes[edit_name].append(cluster_ids[f"{index}.jpg"] == cluster_ids[f"{index}-copy.jpg"])
    recalls = [np.mean(outcomes[edit.__name__]) for edit in EDITS]
    # This includes the dataset's own near-duplicates, so it bounds the false positive rate.
    sizes = Counter(cluster_id for name, cluster_id in cluster_ids.items() if "copy" not in name)
    joined_fraction = sum(size for size in sizes.values() if size > 1) / sizes.total()
    return [*(f"{recall:.1%}" for recall in (np.mean(recalls), *recalls)), f"{joined_fraction:.2%}"]


def measure_recall(datasets: Sequence[Path], include_peer: bool) -> None:
    finders = {"scenelab": cluster_with_scenelab}
    if include_peer:
        finders["CleanVision"] = cluster_with_cleanvision
    edit_columns = [edit.__name__ for edit in EDITS]
    print_header(
        "Dataset", "Finder", "Recall", *edit_columns, "Others joined", "ms an image, with decoding"
    )
    for dataset in datasets:
        with create_scratch_directory() as scratch_directory:
            directory = scratch_directory / "images"
            edit_names = plant_near_duplicates(find_images(dataset), directory)
            for name, find_clusters in finders.items():
                start = time.perf_counter()
                cluster_ids = find_clusters(directory)
                milliseconds = 1e3 * (time.perf_counter() - start) / len(cluster_ids)
                scores = score_clusters(cluster_ids, edit_names)
                print_row(dataset.name, name, *scores, f"{milliseconds:.2f}")


def derive_thumbnails(paths: Sequence[Path], count: int) -> list[bytes]:
    """Return `count` distinct thumbnails with the statistics of real images, in random order.

    Each image and its four quadrants are transposed, flipped vertically and inverted in every
    combination. The search treats none of these as a near-duplicate. Unchanged images are omitted.
    """

    def read_regions(path: Path) -> np.ndarray:
        size = THUMBNAIL_SIZE
        image = read_image(path, "L", short=2 * size).resize((2 * size, 2 * size))
        quadrants = np.asarray(image).reshape(2, size, 2, size).swapaxes(1, 2)
        return np.stack([np.asarray(image.reduce(2)), *quadrants.reshape(4, size, size)])

    transforms: list[Callable] = [np.transpose, np.flipud, np.invert]
    variant_count = 5 * 8 - 1
    if count > variant_count * len(paths):
        raise SystemExit(f"--photos {count} needs {count // variant_count + 1} dataset images")
    regions = list(map_in_threads(read_regions, paths))
    thumbnails = []
    for choice in Random(0).sample(range(variant_count * len(paths)), count):
        image_index, variant = divmod(choice, variant_count)
        region_index, transform_bits = divmod(variant + 1, 8)
        pixels = regions[image_index][region_index]
        for bit, transform in enumerate(transforms):
            if transform_bits >> bit & 1:
                pixels = transform(pixels)
        thumbnails.append(pixels.tobytes())
    return thumbnails


def make_planted_thumbnails(paths: Sequence[Path], pair_count: int) -> list[bytes]:
    """Return the thumbnails of `pair_count` images, each followed by that of an edited copy."""

    def make_pair(item: tuple[int, Path]) -> tuple[bytes, bytes]:
        index, path = item
        edited = EDITS[index % len(EDITS)](read_image(path), Random(index))
        return make_thumbnail(path.read_bytes()), make_thumbnail(encode_jpeg(edited))

    pairs = map_in_threads(make_pair, enumerate(Random(1).sample(paths, pair_count)))
    return [thumbnail for pair in pairs for thumbnail in pair]


def run_search(directory: Path, thumbnails: Sequence[bytes]) -> SearchRun:
    """Time the search of `prepare` on `thumbnails`, with the cache entries of `directory`."""
    digests = [f"{index:064}" for index in range(len(thumbnails))]
    validator = PreloadedValidator(directory, thumbnails)
    start, cpu_start = time.perf_counter(), time.process_time()
    # In this process, so that its clock and peak memory cover the search.
    with patch.object(detection, "_run_in_child_process", operator.call):
        pairs = find_near_duplicates(validator, digests)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    cluster_ids = assign_cluster_ids(pairs)
    return SearchRun([cluster_ids.get(digest, digest) for digest in digests], seconds, cpu_seconds)


def query_rows(search: NearDuplicateSearch, image_count: int, rows: np.ndarray) -> NeighborTable:
    """Query only `rows`, by presenting them as the images whose neighbor was removed."""
    previous = NeighborTable.create_empty(image_count + 1)
    previous.rows[rows, 0] = image_count
    return search.find_neighbors(previous, np.append(np.arange(image_count), NO_ROW))


def run_sampled_search(thumbnails: Sequence[bytes], pair_count: int, sample_size: int) -> SearchRun:
    """Estimate `run_search` from `sample_size` queries, and cluster the planted pairs."""

    def read_clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    count = len(thumbnails)
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(count, THUMBNAIL_SIZE, -1)
    sample_rows = np.random.default_rng(0).permutation(count)[:sample_size]
    start = read_clocks()
    search = NearDuplicateSearch(pixels)
    query_rows(search, count, sample_rows[:1])  # The first query builds the index.
    built = read_clocks()
    query_rows(search, count, sample_rows)
    seconds, cpu_seconds = built - start + (read_clocks() - built) * count / len(sample_rows)
    pairs = search.link_clusters(query_rows(search, count, np.arange(2 * pair_count)))
    roots = find_connected_components(pairs)
    return SearchRun([str(roots.get(row, row)) for row in range(count)], seconds, cpu_seconds)


def format_cost(run: SearchRun) -> list[str]:
    """Return the run's seconds, its CPU milliseconds an image, and the process's peak memory."""
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    cpu_milliseconds = 1e3 * run.cpu_seconds / len(run.cluster_ids)
    return [f"{run.seconds:.1f}", f"{cpu_milliseconds:.2f}", f"{peak_gigabytes:.2f} GB"]


def format_planted_recall(run: SearchRun, pair_count: int) -> str:
    cluster_ids = np.reshape(run.cluster_ids[: 2 * pair_count], (pair_count, 2))
    return f"{np.mean(cluster_ids[:, 0] == cluster_ids[:, 1]):.2%}"


def measure_speed(paths: Sequence[Path], image_count: int) -> None:
    thumbnails = derive_thumbnails(paths, image_count + 100)
    print_header("Run", "Images", "Seconds", "CPU ms an image", "Peak memory")
    with create_scratch_directory() as directory:
        for name, added_count in (("First", 0), ("Unchanged", 0), ("100 added", 100)):
            run = run_search(directory, thumbnails[: image_count + added_count])
            print_row(name, image_count + added_count, *format_cost(run))


def measure_scaling(
    paths: Sequence[Path], image_counts: Sequence[int], sample_size: int | None
) -> None:
    derived = derive_thumbnails(paths, max(image_counts))
    planted = make_planted_thumbnails(paths, round(max(image_counts) * PLANTED_FRACTION))
    print_header(
        *("Images", "Seconds", "CPU ms an image", "Peak memory", "Time ratio", "CPU time ratio"),
        *("Planted pairs", "Recall", "Recall, exhaustive on the pairs alone"),
    )
    first_run = None
    for image_count in sorted(image_counts):
        pair_count = round(image_count * PLANTED_FRACTION)
        pairs = planted[: 2 * pair_count]
        with create_scratch_directory() as directory:
            reference_run = run_search(directory / "reference", pairs)
            thumbnails = pairs + derived[: image_count - len(pairs)]
            if sample_size:
                run = run_sampled_search(thumbnails, pair_count, sample_size)
            else:
                run = run_search(directory, thumbnails)
        first_run = first_run or run
        print_row(
            image_count,
            *format_cost(run),
            f"{run.seconds / first_run.seconds:.1f}",
            f"{run.cpu_seconds / first_run.cpu_seconds:.1f}",
            pair_count,
            format_planted_recall(run, pair_count),
            format_planted_recall(reference_run, pair_count),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["recall", "speed", "scaling"])
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--photos", type=int, nargs="+", help="the numbers of images to search")
    parser.add_argument("--sample", type=int, help="the number of queries that `scaling` times")
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    print(describe_machine())
    if options.mode == "recall":
        measure_recall(options.datasets, options.peer)
        return
    paths = [path for dataset in options.datasets for path in find_images(dataset)]
    if options.mode == "speed":
        for image_count in options.photos or [40_000]:
            measure_speed(paths, image_count)
    else:
        measure_scaling(paths, options.photos or [30_000, 300_000], options.sample)


if __name__ == "__main__":
    main()
