"""Simulate labelling with known labels: `python -m benchmarks.selection DATASET...`.

Each dataset's training split is the unlabelled directory, and its test split scores the result.
"""

import argparse
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import describe_machine, print_header, print_row
from benchmarks.prepared import BenchmarkDataset
from benchmarks.probes import FeatureBenchmark
from scenelab.datasets.label_sets import MULTICLASS
from scenelab.datasets.manifest import build_training_set
from scenelab.datasets.splits import draw_folds
from scenelab.methods.registry import load_head
from scenelab.recipes import DEFAULT_RECIPE, RECIPES
from scenelab.retrieval.embeddings import EmbeddingTable
from scenelab.retrieval.labels import ImageLabels
from scenelab.retrieval.learner import ActiveLearner
from scenelab.tasks.accuracy import compute_mean_class_accuracy

ROUND_SIZES = (2, 1, 1)  # The `--count` of each call of `select`, in images for each class.
RANDOM_LABELS_PER_CLASS = 8
NAME_MODES = ("`--class`", "Labels only", "No names")
POOL_SHARE = 0.9  # `select` is deterministic, so each seed gives it another share of the images.
SCREEN_SIZE = 24
MAX_SCREEN_COUNT = 50


class Simulation:
    """One run on a dataset's training split.

    Args:
        benchmark: The dataset's features.
        embeddings: The result of its `read_pooled_embeddings`.
        seed: Renames the images, which changes their random order and the reserved share.
        name_mode: One of NAME_MODES: the class names are given, learned from the labels, or unused.
        pool_share: The share of the training split that the run draws as its directory.
    """

    def __init__(
        self,
        benchmark: FeatureBenchmark,
        embeddings: np.ndarray,
        seed: int,
        name_mode: str,
        pool_share: float = 1,
    ) -> None:
        if name_mode == "No names":  # Names are ignored if the identity has no text encoder.
            benchmark = copy(benchmark)
            benchmark.features = copy(benchmark.features)
            extra_block = benchmark.params.extract.extra_block
            benchmark.features.identity = {"settings": {"extra_block": extra_block}}
        self.benchmark, self.seed = benchmark, seed
        self.class_names = benchmark.training.classes if name_mode == "`--class`" else []
        rows = np.random.default_rng(seed).permutation(benchmark.training.rows)
        rows = np.sort(rows[: round(pool_share * len(rows))])
        self.samples = {f"{seed}/{benchmark.samples[r].path}": benchmark.samples[r] for r in rows}
        self.table = EmbeddingTable(list(self.samples), benchmark.features.identity)
        self.table.put_embeddings(np.arange(len(rows)), embeddings[rows])

    def fit_learner(self, splits: dict[str, str]) -> ActiveLearner:
        """Fit a learner to the true labels of some images, given their `splits` by path."""
        labels = {p: ImageLabels((self.samples[p].label,), split) for p, split in splits.items()}
        return ActiveLearner(self.table, MULTICLASS, labels, self.class_names)

    def select_actively(self, round_sizes: Sequence[int]) -> list[str]:
        """Return the paths from successive calls of `select`."""
        paths: list[str] = []
        for size in round_sizes:
            learner = self.fit_learner(dict.fromkeys(paths, "train"))
            paths += learner.select_next(size * len(self.benchmark.training.classes))
        return paths

    def select_randomly(self, labels_per_class: int) -> list[str]:
        """Return the paths from `select --random`."""
        count = labels_per_class * len(self.benchmark.training.classes)
        return self.table.order.draw_sample(count)

    def score_training_paths(self, paths: Sequence[str]) -> float:
        """Train the default recipe on `paths`, and return its mean-class test accuracy."""
        benchmark = self.benchmark
        folds = draw_folds([self.samples[path] for path in paths], set(), self.seed)
        samples = [s if s.path in folds else s._replace(split="") for s in benchmark.samples]
        descriptions = dict.fromkeys(self.class_names, "")
        training = build_training_set(samples, folds)
        model = benchmark.train_sek(training, descriptions, self.seed).model
        head = load_head(model)
        batches = benchmark.features.iter_batches(benchmark.test_rows)
        indices = np.concatenate([head.compute_logits(batch).argmax(1) for batch in batches])
        labels = np.array([benchmark.samples[row].label for row in benchmark.test_rows])
        return compute_mean_class_accuracy(labels, np.array(model.info["classes"])[indices])


def print_selection_rows(
    title: str, benchmark: FeatureBenchmark, options: argparse.Namespace
) -> None:
    """Print the mean score of each strategy, and the standard error of their difference."""
    embeddings = benchmark.read_pooled_embeddings()
    for name_mode in NAME_MODES:
        scores = []
        for seed in range(options.seeds):
            simulation = Simulation(benchmark, embeddings, seed, name_mode, POOL_SHARE)
            selections = (
                simulation.select_actively(options.rounds),
                simulation.select_randomly(RANDOM_LABELS_PER_CLASS),
            )
            scores.append([100 * simulation.score_training_paths(paths) for paths in selections])
        active, random = np.array(scores).T
        error = np.std(active - random, ddof=1) / len(scores) ** 0.5
        difference = f"{np.mean(active - random):+.1f} ± {error:.1f}"
        print_row(title, name_mode, f"{active.mean():.1f}", f"{random.mean():.1f}", difference)


def print_stopping_row(
    title: str, benchmark: FeatureBenchmark, options: argparse.Namespace
) -> None:
    """Label the page's screens until it reports a plateau, and check what it then shows.

    The true accuracy is that of the page's own classifier on the dataset's test split.
    """
    embeddings = benchmark.read_pooled_embeddings()
    test_labels = np.array([benchmark.samples[row].label for row in benchmark.test_rows])

    def score_learner(learner: ActiveLearner) -> float:
        assert learner.classifier is not None
        indices = learner.classifier.compute_logits(embeddings[benchmark.test_rows]).argmax(1)
        return float(np.mean(np.array(learner.classifier.classes)[indices] == test_labels))

    results = []
    for seed in range(options.seeds):
        simulation = Simulation(benchmark, embeddings, seed, NAME_MODES[0])
        splits: dict[str, str] = {}
        learner, has_plateaued = simulation.fit_learner(splits), False
        for _ in range(MAX_SCREEN_COUNT):
            screen = learner.select_screen(SCREEN_SIZE)
            splits |= dict.fromkeys(screen.train_paths, "train")
            splits |= dict.fromkeys(screen.test_paths, "test")
            learner = simulation.fit_learner(splits)
            progress = learner.measure_progress()
            has_plateaued = progress is not None and progress.has_plateaued
            if has_plateaued or not screen.train_paths:
                break
        estimate, score = learner.estimate_score(), score_learner(learner)
        assert estimate is not None
        final_score = score_learner(
            simulation.fit_learner(dict.fromkeys(simulation.samples, "train"))
        )
        is_covered = estimate.interval[0] <= score <= estimate.interval[1]
        results.append((has_plateaued, is_covered, len(splits), estimate.score, score, final_score))
    plateau_count, covered_count = np.sum(results, axis=0)[:2].astype(int)
    label_count, *scores = np.mean(results, axis=0)[2:]
    print_row(
        title,
        f"{plateau_count} of {options.seeds}",
        f"{label_count:.0f} of {len(benchmark.training.rows)}",
        *(f"{100 * score:.1f}" for score in scores),
        f"{covered_count} of {options.seeds}",
    )


TABLES = {
    "selection": (print_selection_rows, ("Class names", "`select`", "Random", "Difference")),
    "stopping": (
        print_stopping_row,
        ("Plateaus", "Labels", "Shown", "True", "With all labels", "Interval holds"),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--table", choices=TABLES, default="selection")
    parser.add_argument("--seeds", type=int, default=5, help="the number of runs; at least 2")
    parser.add_argument(
        "--rounds", type=int, nargs="+", default=ROUND_SIZES, help="each call's images per class"
    )
    options = parser.parse_args()
    print_rows, column_names = TABLES[options.table]
    print(describe_machine())
    print_header("Dataset", *column_names)
    with TemporaryDirectory() as directory:
        for root in options.datasets:
            dataset = BenchmarkDataset(root, Path(directory))
            with dataset.open_benchmark(RECIPES[DEFAULT_RECIPE]) as benchmark:
                print_rows(dataset.title, benchmark, options)


if __name__ == "__main__":
    main()
