"""The label audit: rank the samples whose labels may be wrong. It changes no label and no score."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.datasets.manifest import DuplicatePair, Sample
from scenelab.evaluation.metrics import find_test_rows
from scenelab.files import parse_csv
from scenelab.methods.registry import load_head
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel
from scenelab.tasks.interface import Task, TrainingResult
from scenelab.tasks.ood import detect_ood
from scenelab.tasks.registry import get_model_task

LABEL_ERROR_ODDS = 10  # A label's error score is 0.5 when its rival is this many times as probable.
MIN_LABEL_ERROR_SCORE = 0.02  # Labels with a lower score are not listed.
OUTLIER_PENALTY_THRESHOLD = 0.4  # A sample with a lower OOD penalty factor may be listed as `odd`.
# Near-duplicates rank last, because `prepare` already keeps them on one side of the split.
DUPLICATE_SCORES = {"conflict": 1.0, "copy": 0.01}


class Finding(NamedTuple):
    """A row of audit.csv."""

    path: str
    finding: str  # label, conflict, copy or odd
    score: float  # From 0 to 1; higher is more suspect.
    suggestion: str = ""  # For `label`, the class or the whole label set that fits better.
    other: str = ""  # For `conflict` and `copy`, the second file.


class OutOfFoldPrediction(NamedTuple):
    """A row of out_of_fold.csv: a prediction by a model that was not trained on the sample."""

    path: str
    label: str
    predicted: str
    confidence: float
    rival: str  # The most probable class, or label set, other than the label.
    margin: float  # The label's logit minus the rival's.
    familiarity: float  # The OOD penalty factor: 1 in distribution, and lower outside it.


def collect_out_of_fold_predictions(
    trained: TrainingResult, samples: Sequence[Sample]
) -> list[OutOfFoldPrediction]:
    """Return the predictions for the validation samples of the manifest `samples`, by path."""
    held_out = trained.held_out
    predictions = _iter_predictions(
        get_model_task(trained.model),
        [samples[row] for row in held_out.rows],
        held_out.logits,
        held_out.ood_penalties,
        held_out.classes,
    )
    return sorted(predictions)


def predict_test_split(
    model: StoredModel, features: FeatureFile, samples: Sequence[Sample]
) -> list[OutOfFoldPrediction]:
    """Return the predictions for the test samples of the manifest `samples`, in its order.

    Args:
        model: A model that was not trained on them. Labels that it lacks are not audited.
        features: One row for each of `samples`.
        samples: The whole manifest, which may have no test samples.
    """
    task, head, classes = get_model_task(model), load_head(model), model.info["classes"]
    rows = find_test_rows(samples)
    if task.name != MULTILABEL:
        rows = rows[np.isin([samples[row].label for row in rows], classes)]
    logits: list[np.ndarray] = []
    ood_penalties: list[float] = []
    for batch in features.iter_batches(rows):
        logits.extend(head.compute_logits(batch))
        ood_penalties.extend(detect_ood(batch, model).penalties)
    test_samples = [samples[row] for row in rows.tolist()]
    return list(_iter_predictions(task, test_samples, logits, ood_penalties, classes))


def predict_held_out(
    trained: TrainingResult, features: FeatureFile, samples: Sequence[Sample]
) -> list[OutOfFoldPrediction]:
    """Return the out-of-fold predictions for the training split, then those for the test split."""
    out_of_fold = collect_out_of_fold_predictions(trained, samples)
    return out_of_fold + predict_test_split(trained.model, features, samples)


def rank_findings(
    predictions: Iterable[OutOfFoldPrediction], duplicate_pairs: Iterable[DuplicatePair]
) -> list[Finding]:
    """Return probable label errors, outliers and `prepare`'s duplicates, most suspect first."""
    findings = [
        Finding(pair.path, pair.finding, DUPLICATE_SCORES[pair.finding], other=pair.other)
        for pair in duplicate_pairs
    ]
    for prediction in predictions:
        label_odds = float(np.exp(min(prediction.margin, 50)))  # The cap prevents overflow.
        error_score = 1 / (1 + LABEL_ERROR_ODDS * label_odds)
        outlier_score = 1 - prediction.familiarity
        if prediction.familiarity < OUTLIER_PENALTY_THRESHOLD and outlier_score > error_score:
            findings.append(Finding(prediction.path, "odd", outlier_score))
        elif error_score >= MIN_LABEL_ERROR_SCORE:
            findings.append(Finding(prediction.path, "label", error_score, prediction.rival))
    findings.sort(key=lambda finding: (-finding.score, finding))
    return [finding._replace(score=round(finding.score, 4)) for finding in findings]


def read_audit(path: Path) -> list[Finding]:
    """Read the findings in an audit.csv."""
    return [
        Finding(row["path"], row["finding"], float(row["score"]), row["suggestion"], row["other"])
        for row in parse_csv(path.read_bytes())
    ]


def read_out_of_fold_predictions(path: Path) -> list[OutOfFoldPrediction]:
    """Read a table with the columns of out_of_fold.csv."""
    return [
        OutOfFoldPrediction(
            path=row["path"],
            label=row["label"],
            predicted=row["predicted"],
            confidence=float(row["confidence"]),
            rival=row["rival"],
            margin=float(row["margin"]),
            familiarity=float(row["familiarity"]),
        )
        for row in parse_csv(path.read_bytes())
    ]


def _iter_predictions(
    task: Task,
    samples: Sequence[Sample],
    logits: Iterable[np.ndarray],
    ood_penalties: Iterable[float],
    classes: Sequence[str],
) -> Iterator[OutOfFoldPrediction]:
    for sample, sample_logits, penalty in zip(samples, logits, ood_penalties, strict=True):
        label_margin = task.compute_label_margin(sample_logits, sample.label, classes)
        yield OutOfFoldPrediction(
            path=sample.path,
            label=sample.label,
            predicted=label_margin.predicted,
            confidence=round(float(label_margin.probability * penalty), 4),
            rival=label_margin.rival,
            margin=round(float(label_margin.margin), 4),
            familiarity=round(float(penalty), 4),
        )
