"""Measure out-of-distribution detection, acceptance and the label audit.

Usage: `python -m benchmarks.decisions DATASET... [--source-count N] [--leave-out PATTERN]`
"""

import argparse
import re
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks.decision_trials import (
    DecisionTrials,
    attach_thresholds,
    decide_batches,
    normalize_label,
)
from benchmarks.measure import print_header, print_row
from benchmarks.prepared import BenchmarkDataset
from benchmarks.probes import SEEDS, FeatureBenchmark
from scenelab.evaluation.audit import collect_out_of_fold_predictions, rank_findings
from scenelab.methods.registry import train_for_audit
from scenelab.methods.sek.zero_shot import build_zero_shot_model
from scenelab.recipes import RECIPES
from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import ACCEPT, UNKNOWN

RECIPE = RECIPES["accurate"]
TARGET_ACCURACIES = (0.95, 0.98)
DEFAULT_ACCURACY = 0.98
LABEL_NOISE_FRACTION = 0.05  # Of the training labels, changed to another class at random.
REVIEWED_FRACTION = 0.1  # Of the training images, from the top of the audit's ranking.


def print_source_table(sources: Sequence[DecisionTrials]) -> None:
    """Print how often each dataset's model calls its classes unknown in the other datasets."""
    print_header("Trained on", "Same classes in", "Images", "Unknown")
    for trained in sources:
        models = attach_thresholds(trained.training_results, DEFAULT_ACCURACY)
        for tested in sources:
            rows = _find_known_rows(models[0], tested)
            if tested is not trained and len(rows):
                unknown = _format_share(tested.decide_rows(models, rows).decisions == UNKNOWN)
                print_row(trained.title, tested.title, str(len(rows)), unknown)


def print_shrinking_table(datasets: Sequence[DecisionTrials]) -> None:
    """Print the decisions on test images before and after shrinking and recompression."""
    print_header("", "Unknown", "Shrunk", "Accepted", "Shrunk", "Ratio")
    for trials in datasets:
        models = attach_thresholds(trials.training_results, DEFAULT_ACCURACY)
        before = trials.decide_rows(models, trials.shrunk_rows).decisions
        after = decide_batches(models, [trials.extract_shrunk_features()]).decisions
        flags = (before == UNKNOWN, after == UNKNOWN, before == ACCEPT, after == ACCEPT)
        ratio = f"{flags[3].sum() / flags[2].sum():.2f}" if flags[2].any() else "n/a"
        print_row(trials.title, *map(_format_share, flags), ratio)


def print_content_table(datasets: Sequence[DecisionTrials], excluded_pattern: str) -> None:
    """Print the decisions of the first dataset's models on the other datasets' other content.

    Args:
        datasets: The in-distribution dataset, and then the others.
        excluded_pattern: Regular expression for their classes that resemble the first one's.
    """
    first, *others = datasets
    classes, settings = first.benchmark.training.classes, first.benchmark.params.extract
    model_sets = [
        attach_thresholds(first.training_results, DEFAULT_ACCURACY),
        attach_thresholds(first.train_without_text_encoder(), DEFAULT_ACCURACY),
        [build_zero_shot_model(classes, settings)],
    ]

    def print_decisions(title: str, trials: DecisionTrials, rows: np.ndarray) -> None:
        if len(rows):
            results = [trials.decide_rows(models, rows).decisions for models in model_sets]
            unknown = [_format_share(decisions == UNKNOWN) for decisions in results]
            print_row(title, _format_share(results[0] == ACCEPT), *unknown)

    print_header(f"Trained on {first.title}", "Accepted", "Unknown", "Distance alone", "Zero-shot")
    print_decisions("Its own test split", first, first.benchmark.test_rows)
    for trials in others:
        known_rows = _find_known_rows(model_sets[0][0], trials)
        print_decisions(f"Its classes in {trials.title}", trials, known_rows)
        rows = trials.select_test_rows(lambda label: not re.search(excluded_pattern, label))
        print_decisions(f"Other content in {trials.title}", trials, np.setdiff1d(rows, known_rows))


def print_held_out_table(datasets: Sequence[DecisionTrials]) -> None:
    """Print the decisions on classes that training left out. Each class is left out once."""
    print_header("Held-out classes of", "Unknown", *(f"Accepted at {a}" for a in TARGET_ACCURACIES))
    for trials in datasets:
        decisions = []
        for seed in SEEDS:
            trained = trials.train_without_classes(seed)
            models = [attach_thresholds([trained], accuracy)[0] for accuracy in TARGET_ACCURACIES]
            rows = np.setdiff1d(trials.benchmark.test_rows, _find_known_rows(models[0], trials))
            if len(rows):
                decisions.append(trials.decide_rows(models, rows).decisions)
        by_target = np.hstack(decisions)
        accepted = map(_format_share, by_target == ACCEPT)
        print_row(trials.title, _format_share(by_target[0] == UNKNOWN), *accepted)


def print_acceptance_table(datasets: Sequence[DecisionTrials]) -> None:
    """Print the coverage and the accuracy of accepted predictions, pooled over the seeds."""
    column_names = []
    for target_accuracy in TARGET_ACCURACIES:
        column_names += [f"Coverage at {target_accuracy}", "Accuracy"]
    print_header("", *column_names)
    for trials in datasets:
        rows, cells = trials.benchmark.test_rows, []
        for target_accuracy in TARGET_ACCURACIES:
            models = attach_thresholds(trials.training_results, target_accuracy)
            predicted, decisions = trials.decide_rows(models, rows)
            is_correct, is_accepted = predicted == trials.labels[rows], decisions == ACCEPT
            cells += [_format_share(is_accepted), _format_share(is_correct[is_accepted])]
        print_row(trials.title, *cells)


def print_label_error_table(datasets: Sequence[DecisionTrials]) -> None:
    """Print the recall of injected label errors within the top of each tool's ranking."""
    rankers = {"scenelab": _rank_with_audit}
    if find_spec("cleanlab"):
        rankers["cleanlab"] = _rank_with_cleanlab
    print_header("Label errors found", *rankers)
    for trials in datasets:
        benchmark = trials.benchmark
        reviewed_count = round(REVIEWED_FRACTION * len(benchmark.training.rows))
        recalls: dict[str, list[float]] = {name: [] for name in rankers}
        for seed in SEEDS:
            noisy_labels = _add_label_noise(benchmark, seed)
            error_indices = np.flatnonzero(noisy_labels != benchmark.training.labels)
            for name, rank_samples in rankers.items():
                reviewed_indices = rank_samples(benchmark, noisy_labels)[:reviewed_count]
                recalls[name].append(np.isin(error_indices, reviewed_indices).mean())
        print_row(trials.title, *(f"{np.mean(values):.1%}" for values in recalls.values()))


def _find_known_rows(model: StoredModel, trials: DecisionTrials) -> np.ndarray:
    """Return the test rows of `trials` whose label has the letters of a class of `model`."""
    names = set(map(normalize_label, model.info["classes"]))
    return trials.select_test_rows(lambda label: normalize_label(label) in names)


def _format_share(flags: np.ndarray) -> str:
    return f"{flags.mean():.1%}" if flags.size else "n/a"


def _add_label_noise(benchmark: FeatureBenchmark, seed: int) -> np.ndarray:
    """Return the training labels, with LABEL_NOISE_FRACTION of them changed."""
    rng = np.random.default_rng(seed)
    labels, class_count = benchmark.training.labels.copy(), len(benchmark.training.classes)
    indices = rng.permutation(len(labels))[: round(LABEL_NOISE_FRACTION * len(labels))]
    labels[indices] = (labels[indices] + rng.integers(1, class_count, len(indices))) % class_count
    return labels


def _rank_with_audit(benchmark: FeatureBenchmark, noisy_labels: np.ndarray) -> list[int]:
    """Return indices into the training set, with the most probable label error first."""
    training = benchmark.training._replace(labels=noisy_labels)
    samples = list(benchmark.samples)
    for row, label in zip(training.rows, noisy_labels, strict=True):
        samples[row] = samples[row]._replace(label=training.classes[label])
    trained = train_for_audit("sek", benchmark.features, training, benchmark.params)
    findings = rank_findings(collect_out_of_fold_predictions(trained, samples), [])
    index_by_path = {samples[row].path: index for index, row in enumerate(training.rows)}
    return [index_by_path[finding.path] for finding in findings]


def _rank_with_cleanlab(benchmark: FeatureBenchmark, noisy_labels: np.ndarray) -> list[int]:
    """Like `_rank_with_audit`, from a cross-validated linear probe on the pooled embedding."""
    from cleanlab.rank import get_label_quality_scores

    embeddings = benchmark.read_pooled_embeddings()[benchmark.training.rows]
    probe = LogisticRegression(alpha=1 / 30, max_iter=300)
    probabilities = cross_val_predict(probe, embeddings, noisy_labels, method="predict_proba")
    return get_label_quality_scores(noisy_labels, probabilities).argsort().tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="the first is in-distribution")
    parser.add_argument(
        "--source-count",
        type=int,
        help="in this many datasets, from the first, equal names mean equal content; default: all",
    )
    parser.add_argument(
        "--leave-out",
        default="^$",
        help="regular expression for the other datasets' classes that resemble the first one's",
    )
    parser.add_argument("--shots", type=int, default=50, help="training images a class")
    options = parser.parse_args()
    with ExitStack() as stack:
        datasets = []
        for root in options.datasets:
            dataset = BenchmarkDataset(root, Path(stack.enter_context(TemporaryDirectory())))
            benchmark = stack.enter_context(dataset.open_benchmark(RECIPE))
            datasets.append(DecisionTrials(root, benchmark, options.shots))
        print_source_table(datasets[: options.source_count])
        print_shrinking_table(datasets)
        print_content_table(datasets, options.leave_out)
        print_held_out_table(datasets)
        print_acceptance_table(datasets)
        print_label_error_table(datasets)


if __name__ == "__main__":
    main()
