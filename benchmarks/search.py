"""Time search and selection on a large directory: `python -m benchmarks.search`.

The files are links to one image, and their embeddings are generated and written to the index, so
nothing is extracted. The text encoder is real, and each query is a new text.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from uuid import uuid4

import numpy as np
from PIL import Image

from benchmarks.measure import (
    BYTES_PER_RSS_UNIT,
    create_scratch_directory,
    describe_machine,
    print_header,
    print_row,
    run_measured,
)
from scenelab.backbones.registry import get_backbone_spec
from scenelab.datasets.label_sets import MULTICLASS
from scenelab.parallel import split_into_batches
from scenelab.recipes import build_params
from scenelab.retrieval.index import EmbeddingIndex
from scenelab.retrieval.labels import ImageLabels
from scenelab.retrieval.learner import ActiveLearner
from scenelab.retrieval.search import search_text
from scenelab.storage.file_digests import MIN_FILE_AGE_NS

FILES_PER_DIRECTORY = 1000
SCREEN_SIZE = 24
NOISE_STD = 5  # Relative to the class means' spread, so that some suggestions are wrong.


def create_indexed_directory(root: Path, image_count: int, class_count: int) -> None:
    """Write links to one image, and their index."""
    for number in range(image_count):
        directory_number, file_number = divmod(number, FILES_PER_DIRECTORY)
        path = root / f"{directory_number:04}/{file_number:04}.jpg"
        if file_number == 0:
            path.parent.mkdir(parents=True)
            Image.new("RGB", (64, 64)).save(path)
        else:
            path.hardlink_to(path.with_name("0000.jpg"))
    write_generated_index(root, class_count)


def write_generated_index(root: Path, class_count: int) -> None:
    """Index the images below `root` with generated embeddings, of class `row % class_count`."""
    time.sleep(MIN_FILE_AGE_NS / 1e9)  # The index doesn't trust the metadata of a newer file.
    index = EmbeddingIndex(root, build_params().extract)
    width = get_backbone_spec(index.backbone).embedding_width or 0
    rng = np.random.default_rng(0)
    class_means = rng.standard_normal((class_count, width), np.float32)
    for rows in split_into_batches(np.arange(len(index.paths)), 1000):
        noise = NOISE_STD * rng.standard_normal((len(rows), width), np.float32)
        index.put_embeddings(rows, class_means[rows % class_count] + noise)
    index.save_embeddings()


def measure_seconds(function: Callable[[], object], repeat_count: int) -> str:
    """Return the median and the longest wall-clock time of `function`, formatted."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return f"{statistics.median(durations):.2f} s (longest {max(durations):.2f})"


def print_command_rows(root: Path, repeat_count: int) -> None:
    for title in ("`import torch`", "`scenelab search --text`"):
        results = []
        for _ in range(repeat_count):
            arguments = ["-m", "scenelab", "search", root, "--text", f"a lake {uuid4()}"]
            if title == "`import torch`":
                arguments = ["-c", "import torch"]
            results.append(run_measured([sys.executable, *arguments]))
        seconds = statistics.median(result.seconds for result in results)
        print_row(title, f"{seconds:.2f} s", results[-1].peak_memory)


def print_page_rows(root: Path, options: argparse.Namespace) -> None:
    """Time the computation behind the labelling page, without its server and browser."""
    index = EmbeddingIndex(root, build_params().extract)
    class_names = [f"class {number}" for number in range(options.classes)]
    labels: dict[str, ImageLabels] = {}

    def add_labels(paths: list[str], split: str) -> None:
        for path in paths:
            name = class_names[index.rows_by_path[path] % options.classes]
            labels[path] = ImageLabels((name,), split)

    def label_next_screen() -> None:
        learner = ActiveLearner(index, MULTICLASS, labels, class_names)
        screen = learner.select_screen(SCREEN_SIZE)
        learner.suggest_labels(screen.train_paths)
        learner.estimate_score()
        learner.measure_progress()
        add_labels(screen.train_paths, "train")
        add_labels(screen.test_paths, "test")

    def search_new_text() -> None:
        search_text(index, f"a lake {uuid4()}", 100)

    add_labels(index.paths[: options.labels * 3 // 4], "train")
    add_labels(index.paths[len(labels) : options.labels], "test")
    label_next_screen()  # It embeds the class names and fits the learning curve.
    for title, function in (("Text search", search_new_text), ("Next screen", label_next_screen)):
        seconds = measure_seconds(function, options.repeats)
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * BYTES_PER_RSS_UNIT
        print_row(f"{title}, in a running process", seconds, f"{peak_bytes / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--classes", type=int, default=10)
    parser.add_argument("--labels", type=int, default=200, help="before the first timed screen")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(describe_machine())
    with create_scratch_directory() as directory:
        root = directory / "images"
        with ProcessPoolExecutor(1) as pool:  # Its memory must not count towards the peaks.
            pool.submit(create_indexed_directory, root, options.images, options.classes).result()
        print_header(f"{options.images:,} images", "Median time", "Peak memory")
        print_command_rows(root, options.repeats)
        print_page_rows(root, options)


if __name__ == "__main__":
    main()
