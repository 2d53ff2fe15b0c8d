"""Measure the CPU time of reading and splitting a large multi-label dataset.

    python -m benchmarks.label_tables [--photos 40000] [--labels 400]

The images are empty files, since no step that is measured opens one. Label frequencies follow
Zipf's law, with three labels an image on average. The last column is the mean distance of a label's
test count from a quarter of its images, in standard deviations of an unstratified draw.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.measure import create_scratch_directory, describe_machine, print_header, print_row
from scenelab.datasets.label_sets import MULTILABEL, format_label_set
from scenelab.datasets.listing import read_labelled_samples
from scenelab.datasets.splits import count_strata, draw_folds, draw_split
from scenelab.params import SplitParams

LABELS_PER_IMAGE = 3


def format_tables(paths: list[str], is_present: np.ndarray) -> dict[str, str]:
    """Return the same labels as a list in one cell, and as a 0/1 column for each label."""
    names = np.array([f"tag-{index}" for index in range(is_present.shape[1])])
    lists, columns = ["path,labels"], [",".join(["path", *names])]
    for path, row in zip(paths, is_present, strict=True):
        lists.append(f"{path},{format_label_set(names[row].tolist())}")
        columns.append(",".join([path, *np.where(row, "1", "0").tolist()]))
    return {"A list in one cell": "\n".join(lists), "0/1 columns": "\n".join(columns)}


@contextmanager
def append_cpu_seconds(cells: list[str]) -> Iterator[None]:
    start = time.process_time()
    yield
    cells.append(f"{time.process_time() - start:.2f} s")


def measure_dataset(root: Path) -> list[str]:
    cells: list[str] = []
    with append_cpu_seconds(cells):
        samples = read_labelled_samples(root, SplitParams(), MULTILABEL).samples
    samples = [sample._replace(sha256=sample.path) for sample in samples]
    with append_cpu_seconds(cells):
        samples = draw_split(samples, 0.25, 0, task=MULTILABEL)
    with append_cpu_seconds(cells):
        draw_folds([s for s in samples if s.split == "train"], set(), 0, task=MULTILABEL)
    test_counts = count_strata((s for s in samples if s.split == "test"), MULTILABEL)
    errors = [
        abs(test_counts[name] - count / 4) / (count * 3 / 16) ** 0.5
        for name, count in count_strata(samples, MULTILABEL).items()
    ]
    return [*cells, f"{np.mean(errors):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=int, default=40_000)
    parser.add_argument("--labels", type=int, default=400)
    options = parser.parse_args()
    print(describe_machine())
    weights = 1 / np.arange(1, options.labels + 1)
    draws = np.random.default_rng(0).random((options.photos, options.labels), np.float32)
    is_present = draws < LABELS_PER_IMAGE * weights / weights.sum()
    paths = [f"{number}.jpg" for number in range(options.photos)]
    print_header("Table", "Reading", "Test split", "Folds", "Imbalance")
    with create_scratch_directory() as directory:
        root = directory / "images"
        root.mkdir()
        for path in paths:
            (root / path).touch()
        for title, text in format_tables(paths, is_present).items():
            (root / "labels.csv").write_text(text)
            print_row(title, *measure_dataset(root))


if __name__ == "__main__":
    main()
