"""Multi-label accuracy, beside a linear probe: `python -m benchmarks.multilabel DATASET...`."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.measure import print_header, print_row
from benchmarks.prepared import BenchmarkDataset
from benchmarks.probes import SEEDS, FeatureBenchmark, project_onto_training_span
from scenelab.datasets.label_sets import MULTILABEL
from scenelab.datasets.manifest import TrainingSet, build_training_set
from scenelab.datasets.splits import draw_folds
from scenelab.methods.sek.training import train_sek
from scenelab.methods.sek.zero_shot import build_zero_shot_model
from scenelab.params import AcceptParams
from scenelab.recipes import RECIPES
from scenelab.storage.models import StoredModel
from scenelab.tasks.multilabel.encoding import PRESENT, UNLABELLED, encode_label_sets
from scenelab.tasks.multilabel.ranking import compute_average_precisions, rank_samples
from scenelab.tasks.multilabel.task import list_present_labels
from scenelab.tasks.registry import get_task

FEW_SHOT_IMAGE_COUNT = 30
TARGET = 0.9  # Of `accept.min_recall` and `accept.min_precision`.
MIN_TARGET_POSITIVE_COUNT = 30  # Labels with fewer training positives are not scored on the target.
PROBE_PENALTIES = {"ridge": (0.03, 0.1, 0.3, 1, 3), "logistic": (1, 0.1, 0.01, 0.001)}


class MultilabelBenchmark:
    """Trains SEK and the probes on the same draws, and scores each label on the test split."""

    def __init__(self, benchmark: FeatureBenchmark) -> None:
        self.benchmark = benchmark
        self.classes = list_present_labels(benchmark.training.classes)
        self.labels = encode_label_sets([s.label for s in benchmark.samples], self.classes)
        self.embeddings = benchmark.read_pooled_embeddings()

    def draw_training_sets(self, image_count: int | None) -> list[TrainingSet]:
        """For each seed, draw the folds of `image_count` random training images, or of all."""
        samples, training_sets = self.benchmark.samples, []
        for seed in SEEDS:
            rows = np.random.default_rng(seed).permutation(self.benchmark.training.rows)
            drawn = [samples[row] for row in rows[:image_count]]
            folds = draw_folds(drawn, set(), seed, task=MULTILABEL)
            manifest = [s if s.path in folds else s._replace(split="") for s in samples]
            training_sets.append(build_training_set(manifest, folds))
        return training_sets

    def score_sek(
        self, training: TrainingSet, settings: Sequence[AcceptParams] = (AcceptParams(),)
    ) -> list[dict[str, np.ndarray]]:
        """Train once, and return `score_model` for each of `settings`. Every label is named."""
        params, names = self.benchmark.params, dict.fromkeys(self.classes, "")
        trained = train_sek(
            self.benchmark.features, training, params.sek, params.M, 0, names, MULTILABEL
        )
        task = get_task(MULTILABEL)
        return [self.score_model(task.attach_thresholds(trained, accept)) for accept in settings]

    def score_model(self, model: StoredModel) -> dict[str, np.ndarray]:
        """Return the test metrics of `per_class` by key, each of shape [labels]."""
        entries = self.benchmark.evaluate_model(model).metrics["per_class"]
        keys = ("average_precision", "f1", "recall", "precision")
        return {key: np.array([entry[key] for entry in entries], float) for key in keys}

    def score_probes(self, training: TrainingSet) -> dict[str, dict[str, np.ndarray]]:
        """Return each probe's test metrics, with two kinds of threshold for its F1.

        The penalty and the tuned thresholds are cross-validated on the folds that SEK uses.
        """
        test_rows = self.benchmark.test_rows
        inputs, test_inputs = project_onto_training_span(
            self.embeddings[training.rows], self.embeddings[test_rows]
        )
        labels, test_labels = self.labels[training.rows], self.labels[test_rows]
        is_held_out, results = training.folds >= 0, {}
        for kind, penalties in PROBE_PENALTIES.items():
            out_of_fold = {penalty: np.zeros(labels.shape) for penalty in penalties}
            for fold in np.unique(training.folds[is_held_out]):
                is_kept = training.folds != fold
                for penalty, scores in out_of_fold.items():
                    scores[~is_kept] = _fit_probe(
                        kind, penalty, inputs[is_kept], labels[is_kept], inputs[~is_kept]
                    )
            validation_labels = np.where(is_held_out[:, None], labels, UNLABELLED)
            means = {
                penalty: compute_average_precisions(scores, validation_labels).mean or 0
                for penalty, scores in out_of_fold.items()
            }
            penalty = max(means, key=means.__getitem__)
            scores = _fit_probe(kind, penalty, inputs, labels, test_inputs)
            average_precisions = compute_average_precisions(scores, test_labels).values
            tuned = list(map(_tune_threshold, out_of_fold[penalty].T, validation_labels.T))
            for name, thresholds in (("tuned", tuned), ("0.5", 0.5)):
                f1_scores = _compute_f1_scores(scores >= thresholds, test_labels)
                results[f"{kind}, {name}"] = {
                    "average_precision": average_precisions,
                    "f1": f1_scores,
                }
        return results

    def compute_rows(self) -> dict[str, float]:
        """Return the table's values for this dataset, by row title."""
        zero_shot = build_zero_shot_model(self.classes, self.benchmark.params.extract, MULTILABEL)
        scores = self.score_model(zero_shot)
        rows = {
            "Names alone: mAP": np.nanmean(scores["average_precision"]),
            "Names alone: macro F1": np.nanmean(scores["f1"]),
        }
        rows |= self.compare_with_probes(f"{FEW_SHOT_IMAGE_COUNT} images", FEW_SHOT_IMAGE_COUNT)
        return rows | self.compare_with_probes("All images", None) | self.score_targets()

    def compare_with_probes(self, title: str, image_count: int | None) -> dict[str, float]:
        """Average over the seeds. Each probe row is the best of the probes for that row."""
        results: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
        is_trained = []
        for training in self.draw_training_sets(image_count):
            is_trained.append((self.labels[training.rows] == PRESENT).any(0))
            results["SEK"] += self.score_sek(training)
            for name, scores in self.score_probes(training).items():
                results[name].append(scores)

        label_masks: dict[str, Any] = {title: True}
        if not np.all(is_trained):  # A probe can only guess a label with no positive.
            label_masks = {title: is_trained, f"{title}, with the labels they lack": True}
        rows: dict[str, float] = {}
        for prefix, mask in label_masks.items():
            for key, metric in (("average_precision", "mAP"), ("f1", "macro F1")):
                means = {}
                for name, runs in results.items():
                    values = np.where(mask, [run[key] for run in runs], np.nan)
                    means[name] = np.nanmean(values, 1).mean()
                sek = means.pop("SEK")
                rows[f"{prefix}: {metric}, probe"] = max(means.values())
                rows[f"{prefix}: {metric}, SEK"] = sek
        return rows

    def score_targets(self) -> dict[str, float]:
        """Return the mean test recall and precision under each minimum, for the common labels."""
        positive_counts = (self.labels[self.benchmark.training.rows] == PRESENT).sum(0)
        is_common = positive_counts >= MIN_TARGET_POSITIVE_COUNT
        parameters = ("min_recall", "min_precision")
        settings = [AcceptParams.model_validate({name: TARGET}) for name in parameters]
        runs = [self.score_sek(training, settings) for training in self.draw_training_sets(None)]
        return {
            f"`{name}: {TARGET}`: {key}": np.nanmean([run[index][key][is_common] for run in runs])
            for index, name in enumerate(parameters)
            for key in ("recall", "precision")
        }


def _fit_probe(
    kind: str, penalty: float, inputs: np.ndarray, labels: np.ndarray, new_inputs: np.ndarray
) -> np.ndarray:
    """Fit one regression for each label, and return the scores [new samples, labels]."""
    scores = np.zeros((len(new_inputs), labels.shape[1]))
    for index, column in enumerate(labels.T):
        x, y = inputs[column != UNLABELLED], column[column != UNLABELLED]
        if len(set(y)) < 2:
            scores[:, index] = y.any()
        elif kind == "ridge":
            scores[:, index] = Ridge(penalty).fit(x, y).predict(new_inputs)
        else:
            probe = LogisticRegression(alpha=penalty / len(y), max_iter=500).fit(x, y)
            scores[:, index] = probe.predict_proba(new_inputs)[:, 1]
    return scores


def _tune_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return the middle of the range of thresholds with the best F1 on one label's samples."""
    ranking = rank_samples(scores, labels)
    if ranking.positive_count == 0:
        return 0.5
    best = (ranking.true_positives / (ranking.predicted_counts + ranking.positive_count)).argmax()
    return float(ranking.thresholds[best : best + 2].mean())


def _compute_f1_scores(is_predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    is_present, is_predicted = labels == PRESENT, is_predicted & (labels != UNLABELLED)
    totals = np.where(is_present.any(0), is_present.sum(0) + is_predicted.sum(0), np.nan)
    return 2 * (is_present & is_predicted).sum(0) / totals


def print_table(columns: dict[str, dict[str, float]]) -> None:
    """Print the rows of each dataset, in percent."""
    print_header("Setting", *columns)
    for title in max(columns.values(), key=len):
        cells = (f"{100 * rows[title]:.1f}" if title in rows else "" for rows in columns.values())
        print_row(title, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path, metavar="DATASET")
    columns = {}
    with TemporaryDirectory() as directory:
        for root in parser.parse_args().datasets:
            dataset = BenchmarkDataset(root, Path(directory), task=MULTILABEL)
            with dataset.open_benchmark(RECIPES["accurate"]) as benchmark:
                columns[dataset.title] = MultilabelBenchmark(benchmark).compute_rows()
    print_table(columns)


if __name__ == "__main__":
    main()
