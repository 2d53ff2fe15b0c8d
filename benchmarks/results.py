"""Rebuild the tables of docs/results.md: `python -m benchmarks.results DATASET...`."""

import argparse
import random
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import describe_machine, print_header, print_row, run_measured
from benchmarks.peers import create_onnx_session
from benchmarks.prepared import BenchmarkDataset, Overrides, build_params
from scenelab.evaluation.metrics import evaluate_model
from scenelab.extraction.executor import LocalExecutor
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.images import read_image
from scenelab.methods.bow.encodings import BowExtractor
from scenelab.methods.bow.training import train_bow
from scenelab.methods.bow.vocabulary import learn_vocabulary
from scenelab.methods.registry import load_head
from scenelab.methods.sek.training import train_sek
from scenelab.parallel import get_cpu_count
from scenelab.params import Params, SplitParams
from scenelab.pyramid import list_cell_levels
from scenelab.recipes import RECIPES
from scenelab.report.formatting import format_percent
from scenelab.storage.features import FeatureFile, open_features, write_features
from scenelab.storage.models import write_model
from scenelab.tasks.accuracy import compute_mean_class_accuracy
from scenelab.tasks.interface import TrainingResult

SEK_VARIANTS: dict[str, Overrides] = {
    "`paper`": RECIPES["paper"],
    "M = 100": {"M": 100},
    "M = 300": {"M": 300},
    "One level": {"extract.levels": 1},
    "Two levels": {"extract.levels": 2},
    "Embedding `random`": {"sek.embedding": "random"},
    "Embedding `none`": {"sek.embedding": "none"},
    "VGG-16, `pool` at 448": {"extract.cells": "pool", "extract.size": 448},
    "ResNet-50, `pool`": {"extract.backbone": "resnet50.a1_in1k", "extract.cells": "pool"},
    "DINOv2-S, `pool`": {
        "extract.backbone": "vit_small_patch14_dinov2.lvd142m",
        "extract.cells": "pool",
    },
    "`accurate`": RECIPES["accurate"],
}
BOW_VARIANTS: dict[str, Overrides] = {
    "`paper`": RECIPES["paper"],
    "Keypoints": {"bow.sift": "keypoints"},
    "Hellinger": {"bow.kernel": "hellinger"},
    "Three levels, Hellinger": {"bow.levels": 3, "bow.kernel": "hellinger"},
    "Three levels, χ²": {"bow.levels": 3, "bow.kernel": "chi2"},
    "Three levels, χ², hard edges": {"bow.levels": 3, "bow.kernel": "chi2", "bow.edges": "hard"},
    "Three levels, χ², 400 words": {"bow.levels": 3, "bow.kernel": "chi2", "bow.words": 400},
    "`accurate`": RECIPES["accurate"],
}
PROBED_VARIANTS = ("`paper`", "VGG-16, `pool` at 448", "DINOv2-S, `pool`")
VARIANT_COLUMNS = (
    "Validation",
    "Test",
    "95% interval",
    "Calibration error",
    "Extraction per image",
    "Training",
)
TABLE_NAMES = ("accurate", "precision", "export", "probes", "sek", "bow")
MAX_LEVELS = 3
TIMING_SECONDS = 2

_extraction_milliseconds: dict[tuple[Path, str], float] = {}  # By dataset and extractor.


def score_accurate_recipe(dataset: BenchmarkDataset) -> dict[str, float]:
    """Return the `accurate` table's column for `dataset`."""
    with dataset.open_benchmark(RECIPES["accurate"]) as benchmark:
        return benchmark.compare_class_name_variants()


def compare_precisions(dataset: BenchmarkDataset) -> dict[str, float]:
    """Train and test once with each value of `extract.precision`."""
    rows, predicted_labels = {}, {}
    for precision in ("exact", "fast"):
        overrides = {**RECIPES["accurate"], "extract.precision": precision}
        with dataset.open_benchmark(overrides) as benchmark:
            results = benchmark.evaluate_model(benchmark.train_sek(dataset.training).model)
        rows[f"`{precision}`"] = results.metrics["mean_class_accuracy"]
        predicted_labels[precision] = np.array([row.predicted for row in results.predictions])
    rows["Label agreement"] = float(np.mean(predicted_labels["exact"] == predicted_labels["fast"]))
    return rows


def score_model_and_export(dataset: BenchmarkDataset) -> dict[str, float]:
    """Score a model, and its `export --int8` on ONNX Runtime."""
    with dataset.open_benchmark(RECIPES["accurate"]) as benchmark:
        model = benchmark.train_sek(dataset.training).model
        results = benchmark.evaluate_model(model)
    model_path = dataset.features_path.with_suffix(".safetensors")
    onnx_path = dataset.features_path.with_suffix(".onnx")
    write_model(model_path, model)
    run_measured([sys.executable, "-m", "scenelab", "export", model_path, onnx_path, "--int8"])

    session = create_onnx_session(onnx_path)
    onnx_indices, model_indices = [], []
    for prediction in results.predictions:
        image = read_image(dataset.root / prediction.path, white_level=dataset.white_level)
        onnx_indices.append(session.run(None, {"image": np.asarray(image)})[0].argmax())
        model_indices.append(model.info["classes"].index(prediction.predicted))
    test_labels = benchmark.labels[benchmark.test_rows]
    return {
        "Stored model": results.metrics["mean_class_accuracy"],
        "`export --int8`": compute_mean_class_accuracy(test_labels, np.array(onnx_indices)),
        "Label agreement": float(np.mean(np.equal(onnx_indices, model_indices))),
    }


def compare_with_probes(dataset: BenchmarkDataset, title_pattern: str) -> dict[str, float]:
    """Score SEK and the probes on each of PROBED_VARIANTS whose title matches the pattern."""
    rows = {}
    for variant in PROBED_VARIANTS:
        if re.search(title_pattern, variant):
            with dataset.open_benchmark(SEK_VARIANTS[variant]) as benchmark:
                for classifier, score in benchmark.compare_with_probes().items():
                    rows[f"{variant}: {classifier}"] = score
    return rows


def measure_sek_variant(dataset: BenchmarkDataset, params: Params) -> list[str]:
    """Return the values of VARIANT_COLUMNS for SEK with `params`."""
    # A shallower pyramid is the first cells of the deepest, which is probably cached already.
    deepest_settings = params.extract.model_copy(update={"levels": MAX_LEVELS})
    dataset.extract_features(NetworkExtractor(deepest_settings, dataset.white_level))
    if params.extract.levels < MAX_LEVELS:
        _keep_first_cells(dataset, len(list_cell_levels(params.extract.levels)))
    train = partial(train_sek, training=dataset.training, settings=params.sek, M=params.M, seed=0)
    return _measure_variant(dataset, NetworkExtractor(params.extract, dataset.white_level), train)


def measure_bow_variant(dataset: BenchmarkDataset, params: Params) -> list[str]:
    """Return the values of VARIANT_COLUMNS for the bag of words with `params`."""
    settings = params.bow
    vocabulary = learn_vocabulary(dataset.root, dataset.samples, settings, 0, dataset.white_level)
    extractor = BowExtractor(vocabulary, settings.levels, settings.edges, dataset.white_level)
    dataset.extract_features(extractor)
    train = partial(
        train_bow, training=dataset.training, vocabulary=vocabulary, kernel=settings.kernel, seed=0
    )
    return _measure_variant(dataset, extractor, train)


def _keep_first_cells(dataset: BenchmarkDataset, cell_count: int) -> None:
    paths = [sample.path for sample in dataset.samples]
    with open_features(dataset.features_path, dataset.samples) as features:
        batches = features.iter_batches(np.arange(len(paths)))
        rows = (row[:cell_count] for batch in batches for row in batch)
        write_features(dataset.features_path, paths, rows, features.identity)


def _measure_variant(
    dataset: BenchmarkDataset,
    extractor: Extractor,
    train: Callable[[FeatureFile], TrainingResult],
) -> list[str]:
    timing_key = (dataset.root, str(extractor.identity))
    if timing_key not in _extraction_milliseconds:
        _extraction_milliseconds[timing_key] = _time_extraction(dataset, extractor)
    with open_features(dataset.features_path, dataset.samples) as features:
        start_time = time.perf_counter()
        model = train(features).model
        training_seconds = time.perf_counter() - start_time
        metrics = evaluate_model(model, load_head(model), features, dataset.samples, 0).metrics
    return [
        format_percent(metrics["validation_accuracy"]),
        format_percent(metrics["mean_class_accuracy"]),
        " to ".join(map(format_percent, metrics["interval_95"])),
        f"{metrics['calibration_error']:.3f}",
        f"{_extraction_milliseconds[timing_key]:,.0f} ms",
        f"{training_seconds:.0f} s",
    ]


def _time_extraction(dataset: BenchmarkDataset, extractor: Extractor) -> float:
    """Return the milliseconds for each image, on all cores and without the feature cache."""
    executor = LocalExecutor(extractor)
    # The first call loads the backend.
    executor.extract_files(dataset.root, dataset.samples[:1], lambda images: None)
    samples_per_round = 2 * get_cpu_count() * extractor.batch_size
    image_count = 0
    start_time = time.perf_counter()
    while time.perf_counter() < start_time + TIMING_SECONDS:
        samples = random.Random(image_count).choices(dataset.samples, k=samples_per_round)
        executor.extract_files(dataset.root, samples, lambda images: None)
        image_count += len(samples)
    return 1000 * (time.perf_counter() - start_time) / image_count


def print_dataset_columns(
    datasets: Sequence[BenchmarkDataset],
    compute_column: Callable[[BenchmarkDataset], dict[str, float]],
) -> None:
    """Print a table with one column for each dataset, and their mean."""
    columns = [compute_column(dataset) for dataset in datasets]
    print_header("", *(dataset.title for dataset in datasets), "Mean")
    for title in columns[0]:
        values = [column[title] for column in columns]
        format_spec = ".3f" if "error" in title else ".1%"
        print_row(title, *(format(value, format_spec) for value in (*values, np.mean(values))))


def print_variant_rows(dataset: BenchmarkDataset, method: str, title_pattern: str) -> None:
    """Print a table with one row for each variant of `method` whose title matches the pattern."""
    variants = SEK_VARIANTS if method == "sek" else BOW_VARIANTS
    measure_variant = measure_sek_variant if method == "sek" else measure_bow_variant
    print_header(f"`{method}` on {dataset.title}", *VARIANT_COLUMNS)
    for title, overrides in variants.items():
        if re.search(title_pattern, title):
            print_row(title, *measure_variant(dataset, build_params(overrides)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--tables", nargs="+", choices=TABLE_NAMES, default=["accurate"])
    parser.add_argument(
        "--only", default="", help="regular expression for the rows of probes, sek and bow"
    )
    parser.add_argument(
        "--per-class", type=int, help="maximum training images, and test images, in each class"
    )
    options = parser.parse_args()
    column_functions: dict[str, Callable[[BenchmarkDataset], dict[str, float]]] = {
        "accurate": score_accurate_recipe,
        "precision": compare_precisions,
        "export": score_model_and_export,
        "probes": partial(compare_with_probes, title_pattern=options.only),
    }
    settings = SplitParams(train_per_class=options.per_class, test_per_class=options.per_class)
    print(describe_machine())
    with TemporaryDirectory() as directory:
        datasets = [BenchmarkDataset(root, Path(directory), settings) for root in options.datasets]
        for table in options.tables:
            if table in column_functions:
                print_dataset_columns(datasets, column_functions[table])
            else:
                for dataset in datasets:
                    print_variant_rows(dataset, table, options.only)


if __name__ == "__main__":
    main()
