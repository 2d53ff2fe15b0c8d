"""Time and memory of `train_sek` and `audit`: `python -m benchmarks.training`.

The features and the class names' text embeddings are generated, in the default recipe's shape.
"""

import argparse
import hashlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from benchmarks.measure import describe_machine, print_header, print_row, run_measured
from scenelab.datasets import manifest
from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL, format_label_set, parse_label_set
from scenelab.datasets.manifest import Sample
from scenelab.datasets.splits import draw_folds
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.files import write_csv
from scenelab.methods.sek.prompts import embed_prompts
from scenelab.pipeline.audit import run_audit
from scenelab.pipeline.train_sek import run_train_sek
from scenelab.recipes import build_params
from scenelab.storage.features import write_features

CELL_COUNT = 21
EMBEDDING_WIDTH = 768  # Of each of the two blocks.
MEAN_LABEL_COUNT = 3
NOISE_ROW_COUNT = 4000


def generate_text_embeddings(texts: Sequence[str], *_: str) -> np.ndarray:
    """Replace `embed_texts`: return a unit vector for each text, seeded by the text."""
    seeds = [list(hashlib.sha256(text.encode()).digest()) for text in texts]
    rows = np.stack([np.random.default_rng(seed).normal(size=EMBEDDING_WIDTH) for seed in seeds])
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def generate_samples(
    task: str, image_count: int, names: np.ndarray, unlabelled_fraction: float
) -> list[Sample]:
    """Return training samples with one of `names` each, or MEAN_LABEL_COUNT on average."""
    rng, samples = np.random.default_rng(0), []
    for index in range(image_count):
        label = str(names[index % len(names)])
        if task == MULTILABEL:
            is_present = rng.random(len(names)) < MEAN_LABEL_COUNT / len(names)
            is_unlabelled = rng.random(len(names)) < unlabelled_fraction
            label = format_label_set(names[is_present & ~is_unlabelled], names[is_unlabelled])
        path = f"{index:07}.jpg"
        samples.append(Sample(path, label, "train", hashlib.sha256(path.encode()).hexdigest()))
    return samples


def generate_features(
    samples: Sequence[Sample], directions: dict[str, np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield float16 [CELL_COUNT, 2 * EMBEDDING_WIDTH]: noise, plus each label's direction."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((NOISE_ROW_COUNT, 2 * EMBEDDING_WIDTH), np.float32)
    for sample in samples:
        cells = noise[rng.integers(0, NOISE_ROW_COUNT, CELL_COUNT)]
        cells[0] = rng.standard_normal(cells.shape[1], np.float32)
        for name in parse_label_set(sample.label).present:
            cells[0, EMBEDDING_WIDTH:] += 3 * directions[name]
            cells[1:, :EMBEDDING_WIDTH] += directions[name]
        yield cells.astype(np.float16)


def write_inputs(directory: Path, task: str, options: argparse.Namespace) -> None:
    """Write what `prepare` and `extract` would, in the project `directory`."""
    names = np.array([f"class {index}" for index in range(options.classes)], object)
    samples = generate_samples(task, options.images, names, options.unlabelled)
    folds = draw_folds(samples, set(), 0, task=task)
    manifest.write_manifest(directory / "data/manifest.csv", samples)
    manifest.write_folds(directory / "data/folds.csv", folds, folds)
    manifest.write_groups(directory / "data/groups.csv", {})
    manifest.write_duplicate_pairs(directory / "data/copies.csv", [])
    write_csv(directory / "data/unchecked.csv", ("path",), [])
    identity = NetworkExtractor(build_params().extract).identity
    directions = dict(zip(names, embed_prompts(list(names), identity).T, strict=True))
    paths, rows = [sample.path for sample in samples], generate_features(samples, directions)
    write_features(directory / "features/cnn.h5", paths, rows, identity)


def run_stage(stage: str, task: str, directory: Path) -> None:
    params = build_params(values={"task": task})
    if stage == "train_sek":
        run_train_sek(params, directory)
    else:
        run_audit(params, directory, "sek")


def time_stages(task: str, options: argparse.Namespace) -> None:
    """Run each stage in a process of its own, and print its row."""
    with TemporaryDirectory() as directory:
        write_inputs(Path(directory), task, options)
        for stage in ("train_sek", "audit"):
            command = [sys.executable, "-m", "benchmarks.training", "--run", stage, task, directory]
            result = run_measured(command)
            print_row(task, f"`{stage}`", f"{result.seconds:.1f} s", result.peak_memory)


def main() -> None:
    tasks = [MULTICLASS, MULTILABEL]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=40_000)
    parser.add_argument("--classes", type=int, default=400)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument(
        "--unlabelled", type=float, default=0, help="the fraction of multi-label cells left empty"
    )
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)  # Stage, task and directory.
    options = parser.parse_args()
    with patch("scenelab.methods.sek.prompts.embed_texts", generate_text_embeddings):
        if options.run:
            stage, task, directory = options.run
            run_stage(stage, task, Path(directory))
            return
        print(describe_machine())
        print_header("Task", "Stage", "Time", "Peak memory")
        for task in options.tasks:
            time_stages(task, options)


if __name__ == "__main__":
    main()
