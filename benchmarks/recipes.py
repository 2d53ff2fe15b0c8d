"""Compare the recipes on the same images: `python -m benchmarks.recipes DATASET...`."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import describe_machine
from benchmarks.prepared import BenchmarkDataset
from benchmarks.results import print_dataset_columns
from scenelab.params import SplitParams
from scenelab.recipes import RECIPES


def parse_dataset_argument(text: str) -> tuple[Path, SplitParams]:
    """Parse `DIRECTORY[=TRAIN,TEST]`, with limits for each class that may be blank."""
    directory, _, limits = text.partition("=")
    train_limit, _, test_limit = limits.partition(",")
    settings = SplitParams(
        train_per_class=int(train_limit) if train_limit else None,
        test_per_class=int(test_limit) if test_limit else None,
    )
    return Path(directory), settings


def score_recipes(dataset: BenchmarkDataset, recipes: list[str]) -> dict[str, float]:
    """Return the test scores of each recipe's SEK model and linear probe, by row title."""
    rows = {}
    for recipe in recipes:
        with dataset.open_benchmark(RECIPES[recipe]) as benchmark:
            embeddings = benchmark.read_pooled_embeddings()
            rows[f"`{recipe}`"] = benchmark.score_sek(None)
            rows[f"`{recipe}`: probe"] = benchmark.score_best_probe(embeddings, None)
            rows[f"`{recipe}`: 1-shot"] = benchmark.score_sek(1)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "datasets",
        type=parse_dataset_argument,
        nargs="+",
        metavar="DATASET[=TRAIN,TEST]",
        help="a directory, and optional limits on each class's training and test images",
    )
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    options = parser.parse_args()
    print(describe_machine())
    with TemporaryDirectory() as directory:
        datasets = [
            BenchmarkDataset(root, Path(directory), settings) for root, settings in options.datasets
        ]
        print_dataset_columns(datasets, lambda dataset: score_recipes(dataset, options.recipes))


if __name__ == "__main__":
    main()
