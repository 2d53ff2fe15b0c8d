"""Thresholds, metrics, intervals and the paired comparison of the multi-label task."""

import json
import re

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from scenelab.datasets.manifest import Sample
from scenelab.errors import ScenelabError
from scenelab.evaluation.results import EvaluationResults, read_results, write_results
from scenelab.storage.models import StoredModel
from scenelab.tasks.multilabel.calibration import apply_sigmoid
from scenelab.tasks.multilabel.intervals import compute_change_interval, compute_interval
from scenelab.tasks.multilabel.ranking import compute_average_precisions, rank_samples
from scenelab.tasks.multilabel.thresholds import fit_label_rule
from scenelab.tasks.registry import get_task
from tests.label_features import LABELS, PREVALENCES, create_samples

TASK = get_task("multilabel")


def draw_scores(rng, count, separation=2.5, prevalences=PREVALENCES):
    """Return calibrated logits [count, labels], and the labels."""
    labels = (rng.random((count, len(prevalences))) < prevalences).astype(np.int8)
    log_odds = np.log(np.divide(prevalences, np.subtract(1, prevalences)))
    return separation * (
        rng.normal(size=labels.shape) + separation * (labels - 0.5)
    ) + log_odds, labels


def evaluate_logits(logits, samples, classes=LABELS):
    model = StoredModel({}, {"classes": classes, "validation_accuracy": None})
    return TASK.evaluate_batches(model, samples, [(logits[:, None], logits)] if samples else [])


def fit_rule(logits, labels, min_recall=None, min_precision=None):
    ranking = rank_samples(apply_sigmoid(logits[:, 0]), labels[:, 0])
    return fit_label_rule("boat", ranking, min_recall, min_precision)


def test_metrics_match_scikit_learn_on_the_labelled_cells(rng):
    logits, labels = draw_scores(rng, 200)
    logits = logits.round()  # Ties must count as one threshold.
    is_unlabelled = rng.random(labels.shape) < 0.3
    scores, details, _ = evaluate_logits(logits, create_samples(labels == 1, "test", is_unlabelled))
    for entry, z, y, skip in zip(
        details["per_class"], logits.T, labels.T, is_unlabelled.T, strict=True
    ):
        assert entry["average_precision"] == pytest.approx(
            average_precision_score(y[~skip], z[~skip])
        )
        assert entry["f1"] == pytest.approx(f1_score(y[~skip], z[~skip] >= 0))
        assert (entry["test_images"], entry["labelled_images"]) == (y[~skip].sum(), (~skip).sum())
        assert entry["curve"][-1][0] == 1
    for key, class_key in (("mean_average_precision", "average_precision"), ("macro_f1", "f1")):
        assert scores[key] == pytest.approx(np.mean([e[class_key] for e in details["per_class"]]))


def test_label_without_test_positives_is_left_out_of_the_means():
    samples = [Sample("a", "sea;whale"), Sample("b", "none;?boat"), Sample("c", "none")]
    logits = np.array([[-5.0, 5, -5], [5, -5, -5], [5, -5, -5]])
    scores, details, predictions = evaluate_logits(logits, samples)
    assert (scores["mean_average_precision"], scores["macro_f1"]) == (1, 1)
    boat = details["per_class"][0]
    assert (boat["average_precision"], boat["false_positives"], boat["curve"]) == (None, 1, [])
    assert list(map(TASK.is_mistake, predictions)) == [False, False, True]
    assert details["interval_95"][0] < 0.5  # One positive proves little.
    json.dumps([scores, details], allow_nan=False)


def test_empty_test_split_has_no_scores():
    scores, details, predictions = evaluate_logits(np.empty((0, 3)), [])
    assert (set(scores.values()), details["interval_95"], predictions) == ({None}, [], [])


def test_influences_are_the_derivative_in_each_samples_weight(rng):
    logits, labels = draw_scores(rng, 40, 1)
    precisions = compute_average_precisions(logits, labels)
    for index in range(5):
        weights = 1 + 1e-6 * np.eye(40)[index]
        change = average_precision_score(labels, logits, sample_weight=weights) - precisions.mean
        assert precisions.influences[index] == pytest.approx(change / 1e-6, abs=1e-4)


@pytest.mark.parametrize(("group_size", "separation"), [(1, 1.5), (1, 4), (10, 1.5), (10, 4)])
def test_intervals_cover_the_true_values(rng, group_size, separation):
    truth = compute_average_precisions(*draw_scores(rng, 100_000, separation)).mean
    groups = [str(index // group_size) for index in range(400)]
    score_hits, change_hits = [], []
    for _ in range(200):
        # Each group is near-duplicates of one image, and both models are equally good.
        logits, labels = draw_scores(rng, 400 // group_size, separation)
        other_logits = separation * (rng.normal(size=labels.shape) + separation * labels)
        labels = labels.repeat(group_size, 0)
        before, after = (
            compute_average_precisions(
                z.repeat(group_size, 0) + rng.normal(0, 0.1, labels.shape), labels
            )
            for z in (logits, other_logits)
        )
        low, high = compute_interval(before, labels, groups)
        score_hits.append(low <= truth <= high)
        low, high = compute_change_interval(before, after, labels, groups)
        change_hits.append(low <= 0 <= high)
    assert min(np.mean(score_hits), np.mean(change_hits)) >= 0.92


def test_default_threshold_nearly_reaches_the_best_f1(rng):
    threshold = fit_rule(*draw_scores(rng, 500, 1.5)).threshold
    logits, labels = draw_scores(rng, 20000, 1.5)
    probabilities = apply_sigmoid(logits[:, 0])
    best = max(f1_score(labels[:, 0], probabilities >= t) for t in np.arange(0.1, 0.9, 0.1))
    assert f1_score(labels[:, 0], probabilities >= threshold) > best - 0.01


def test_most_thresholds_meet_their_minimum_on_new_samples(rng):
    logits, labels = draw_scores(rng, 20000)
    probabilities, is_positive = apply_sigmoid(logits[:, 0]), labels[:, 0] == 1
    recalls, precisions = [], []
    for _ in range(100):
        validation = draw_scores(rng, 250)
        threshold = fit_rule(*validation, min_recall=0.9).threshold
        recalls.append((probabilities[is_positive] >= threshold).mean())
        threshold = fit_rule(*validation, min_precision=0.9).threshold
        precisions.append(is_positive[probabilities >= threshold].mean())
    for values in (recalls, precisions):
        assert 0.9 < np.mean(values) < 0.97
        assert np.mean(np.array(values) >= 0.9) > 0.65


@pytest.mark.parametrize(
    ("count", "separation", "minimums", "expected"),
    [
        (400, 4, (0.9, 0.9), "^$"),
        (40, 4, (0.9, None), r"accept.min_recall=0.9 needs 16 validation images.*there are \d;"),
        (40, 4, (None, 0.95), "accept.min_precision=0.95 needs 32 validation images"),
        (10, 4, (None, None), "threshold is uncertain"),
        (400, 0.1, (None, 0.9), "no threshold showed accept.min_precision=0.9"),
        (2000, 2, (0.95, 0.8), "only the recall is met"),
    ],
)
def test_note_says_what_validation_cannot_show(rng, count, separation, minimums, expected):
    assert re.search(expected, fit_rule(*draw_scores(rng, count, separation), *minimums).note)


def compare_logits(before, after, labels, old_names=LABELS, new_names=LABELS):
    sides = [
        evaluate_logits(logits, create_samples(labels == 1, "test", names=names), names).predictions
        for logits, names in ((before, old_names), (after, new_names))
    ]
    return TASK.compare_predictions(list(zip(*sides, strict=True)), {p.label for p in sides[1]})


def test_paired_comparison_finds_a_regression_in_one_label_even_if_it_is_renamed(rng):
    logits, labels = draw_scores(rng, 400)
    worse = logits + [6, 0, 0] * rng.normal(size=logits.shape)
    assert not compare_logits(logits, logits, labels).is_regression(0)
    paired = compare_logits(logits, worse, labels, new_names=["ship", "sea", "sunset"])
    assert paired.is_regression(0.01)
    assert paired.broken_count > paired.fixed_count
    changed = [name for name, before, after in paired.class_scores if before != after]
    assert changed == ["ship"]


def test_stored_predictions_reproduce_the_score_and_need_the_same_task(tmp_path, rng):
    logits, labels = draw_scores(rng, 100, 6)
    scores, _, predictions = evaluate_logits(logits, create_samples(labels == 1, "test"))
    write_results(tmp_path, EvaluationResults(scores, predictions))
    stored = read_results(tmp_path).predictions
    paired = TASK.compare_predictions([(p, p) for p in stored], {p.label for p in stored})
    assert paired.after == scores["mean_average_precision"]
    with pytest.raises(ScenelabError, match="is not a multi-label model"):
        TASK.compare_predictions([(p._replace(probabilities={}), p) for p in stored], LABELS)
