"""Score a model on the test split, and assemble the contents of metrics.json."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL, parse_label_set
from scenelab.datasets.manifest import (
    GroupMembership,
    Sample,
    TrainingSet,
    find_non_independent_classes,
)
from scenelab.errors import ScenelabError, format_list
from scenelab.evaluation.agreement import mark_unchecked_labels
from scenelab.evaluation.groups import assign_group_ids
from scenelab.evaluation.results import EvaluationResults
from scenelab.evaluation.training_images import get_training_digests
from scenelab.methods.registry import Head
from scenelab.params import flatten_params
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import note_unchecked_labels
from scenelab.tasks.interface import SamplePrediction
from scenelab.tasks.registry import DEFAULT_TASK_NAME, get_model_task


def evaluate_model(
    model: StoredModel,
    head: Head,
    features: FeatureFile,
    samples: Sequence[Sample],
    skipped_count: int,
    *,
    groups: Mapping[str, GroupMembership] | None = None,
    unchecked_paths: Collection[str] = (),
    training: TrainingSet | None = None,
) -> EvaluationResults:
    """Call `evaluate_feature_batches` with a feature file that has one row for each of `samples`.

    Raises:
        ScenelabError: The features come from another extractor than the model was trained with.
    """
    _check_same_extractor(model.info["extractor"], features.identity)
    return evaluate_feature_batches(
        model,
        head,
        features.iter_batches(find_test_rows(samples)),
        samples,
        skipped_count,
        groups=groups,
        unchecked_paths=unchecked_paths,
        training=training,
    )


def evaluate_feature_batches(
    model: StoredModel,
    head: Head,
    feature_batches: Iterable[np.ndarray],
    samples: Sequence[Sample],
    skipped_count: int = 0,
    *,
    groups: Mapping[str, GroupMembership] | None = None,
    unchecked_paths: Collection[str] = (),
    training: TrainingSet | None = None,
) -> EvaluationResults:
    """Return the whole of metrics.json and predictions.csv. With no test samples, scores are None.

    Args:
        model: The model to score.
        head: Computes that model's logits.
        feature_batches: The features [batch, ...] of the test samples alone, in their order.
        samples: The whole manifest. Samples of the split `test` are scored.
        skipped_count: The number of files that were skipped, which the metrics record.
        groups: Each path's group and near-duplicate cluster. A missing path has neither.
        unchecked_paths: The samples whose label a model gave and nobody has checked.
        training: The model's training set within `samples`, for `validation_interval_95`. Without
            it, the interval is the one that the model stores, if any.
    """
    task, groups = get_model_task(model), groups or {}
    unchecked_counts = Counter(s.split for s in samples if s.path in unchecked_paths)
    model = note_unchecked_labels(model, unchecked_counts["train"])
    non_independent_classes = find_non_independent_classes(samples, groups, task.name)

    test_samples = [sample for sample in samples if sample.split == "test"]
    # A non-independent class may be one cluster. Counting it as one sample would disable the gate.
    group_ids = assign_group_ids(test_samples, {} if non_independent_classes else groups)
    test_samples = [s._replace(group=id_) for s, id_ in zip(test_samples, group_ids, strict=True)]
    batches = ((batch, head.compute_logits(batch).astype(np.float64)) for batch in feature_batches)
    evaluation = task.evaluate_batches(model, test_samples, batches)

    metrics: dict[str, Any] = dict(evaluation.scores)
    metrics.setdefault("test_images", len(test_samples))
    metrics |= {"skipped_images": skipped_count, **evaluation.details}
    if task.name != DEFAULT_TASK_NAME:
        metrics["task"] = task.name
    if missing_classes := _summarize_missing_classes(model, evaluation.predictions):
        metrics["out_of_distribution"] = missing_classes
    metrics |= compute_validation_metrics(model, samples, training, groups)
    mark_non_independent_classes(metrics, non_independent_classes)

    training_count = model.info.get("unchecked_label_count", 0)
    metrics = mark_unchecked_labels(metrics, unchecked_counts["test"], training_count)
    return EvaluationResults(metrics, evaluation.predictions)


def find_test_rows(samples: Sequence[Sample]) -> np.ndarray:
    """Return the indices of the samples in the test split."""
    return np.flatnonzero([sample.split == "test" for sample in samples])


def compute_validation_metrics(
    model: StoredModel,
    samples: Sequence[Sample],
    training: TrainingSet | None,
    groups: Mapping[str, GroupMembership] | None = None,
) -> dict[str, Any]:
    """Return what the gate needs to compare validation scores.

    Returns:
        `validation_interval_95`, which is empty if the model was not validated, and
        `photos_sha256`, a digest of the images in `samples` and the model's training images.
    """
    task, score = get_model_task(model), model.info["validation_accuracy"]
    interval = model.info.get("validation_interval_95", [])
    if score is not None and training is not None:
        is_validation = np.isin(training.folds, training.select_validation_folds())
        labels = task.encode_targets(training).labels[is_validation]
        validation_samples = [samples[row] for row in training.rows[is_validation]]
        group_ids = assign_group_ids(validation_samples, groups or {})
        interval = task.compute_score_interval(score, labels, group_ids)
    image_digests = "".join(sorted({s.sha256 for s in samples} | get_training_digests(model)))
    return {
        "validation_interval_95": interval,
        # A list, because DVC leaves lists out of its tables.
        "photos_sha256": [hashlib.sha256(image_digests.encode()).hexdigest()],
    }


def mark_non_independent_classes(metrics: dict[str, Any], classes: Sequence[str]) -> None:
    """Record in `metrics` the `classes` whose test samples are not independent of training.

    Scores that include such a class are no estimate for new images, so the confidence intervals
    are emptied. With no such classes, `metrics` is unchanged.
    """
    if classes:
        metrics.update({key: [] for key in metrics if key.endswith("interval_95")})
        metrics["non_independent_classes"] = list(classes)


def _summarize_missing_classes(
    model: StoredModel, predictions: Iterable[SamplePrediction]
) -> list[dict[str, Any]]:
    """Return the shares of `unknown` and `accept` for each test label that `model` lacks."""
    classes, is_multilabel = set(model.info["classes"]), get_model_task(model).name == MULTILABEL
    decisions: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for prediction in predictions:
        names = parse_label_set(prediction.label).present if is_multilabel else [prediction.label]
        for name in set(names) - classes:
            decisions[name][prediction.decision] += 1
    return [
        {
            "class": name,
            "test_images": counts.total(),
            "unknown_share": counts["unknown"] / counts.total(),
            "accepted_share": counts["accept"] / counts.total(),
        }
        for name, counts in sorted(decisions.items())
    ]


def _check_same_extractor(trained: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    """Compare two identities, apart from the precision and code version, which may change."""
    expected, actual = flatten_params(dict(trained)), flatten_params(dict(current))
    differences = [
        f"{key} is {actual.get(key)}, not {expected.get(key)}"
        for key in expected | actual
        if expected.get(key) != actual.get(key) and not key.endswith(("precision", "version"))
    ]
    if differences:
        raise ScenelabError(
            "the model was trained on another extractor's features "
            f"({format_list(differences)}); run `dvc repro`"
        )
