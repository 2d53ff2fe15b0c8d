"""Out-of-distribution detection, the acceptance threshold and the label audit."""

import numpy as np
import pytest

from scenelab.datasets.manifest import DuplicatePair, Sample
from scenelab.evaluation.audit import (
    collect_out_of_fold_predictions,
    predict_test_split,
    rank_findings,
)
from scenelab.evaluation.metrics import evaluate_model
from scenelab.methods.registry import load_head, train_for_audit
from scenelab.methods.sek.training import train_sek
from scenelab.params import AcceptParams, Params, SekParams
from scenelab.tasks.decision import (
    ACCEPT,
    REVIEW,
    UNKNOWN,
    fit_acceptance_rule,
    get_expected_shares,
)
from scenelab.tasks.registry import get_task
from tests.stored import store_features

CLASS_MEANS = np.random.default_rng(0).normal(size=(12, 1, 96))
UNSEEN_CLASSES = range(4, 12)


def generate_samples(count, seed, classes=range(4), noise=1.0):
    labels = np.resize(classes, count)
    x = 1 + CLASS_MEANS[labels] + noise * np.random.default_rng(seed).normal(size=(count, 5, 96))
    return x.astype(np.float16), labels


def train_ridge(directory, x, labels, **training_fields):
    with store_features(directory, x, labels) as (features, training):
        training = training._replace(**training_fields)
        return train_sek(features, training, SekParams(embedding="none"), 1, 0)


def attach_thresholds(trained, target_accuracy):
    return get_task().attach_thresholds(trained, AcceptParams(accuracy=target_accuracy))


def compute_decisions(model, labelled_samples):
    x, _ = labelled_samples
    policy = get_task().create_decision_policy(model)
    return policy.compute_decisions(x, load_head(model).compute_logits(x))[:2]


def test_ood_samples_are_unknown_and_others_keep_their_confidence(tmp_path):
    model = attach_thresholds(train_ridge(tmp_path, *generate_samples(600, 1)), 0.98)
    probabilities, decisions = compute_decisions(model, generate_samples(2000, 2))
    assert (decisions == UNKNOWN).mean() == pytest.approx(0.02, abs=0.015)
    np.testing.assert_allclose(probabilities[decisions != UNKNOWN].sum(1), 1, rtol=1e-5)
    assert probabilities[decisions == UNKNOWN].max() <= 0.8
    probabilities, decisions = compute_decisions(model, generate_samples(400, 3, UNSEEN_CLASSES))
    assert (decisions == UNKNOWN).all()
    assert probabilities.max() < 0.2


def test_model_stores_the_shares_that_validation_expects(tmp_path):
    trained = train_ridge(tmp_path, *generate_samples(600, 1, noise=7))
    assert get_expected_shares(trained.model) is None
    model = attach_thresholds(trained, 0.95)
    _, decisions = compute_decisions(model, generate_samples(2000, 2, noise=7))
    actual = {"accept": (decisions == ACCEPT).mean(), "unknown": (decisions == UNKNOWN).mean()}
    assert get_expected_shares(model) == pytest.approx(actual, abs=0.08)


def test_accepted_test_samples_reach_the_target_accuracy(tmp_path):
    model = attach_thresholds(train_ridge(tmp_path, *generate_samples(1000, 1, noise=9)), 0.95)
    x, labels = generate_samples(4000, 2, noise=9)
    samples = [Sample(str(index), str(label), "test") for index, label in enumerate(labels)]
    with store_features(tmp_path, x, labels) as (features, _):
        metrics, _ = evaluate_model(model, load_head(model), features, samples, 0)
    assert metrics["accuracy"] < 0.9
    assert metrics["accepted_accuracy"] == pytest.approx(0.95, abs=0.025)
    assert metrics["accepted_share"] > 0.15


@pytest.mark.parametrize(("sample_count", "min_coverage"), [(100, 0.55), (300, 0.64), (3000, 0.66)])
def test_threshold_reaches_the_target_at_a_small_cost_in_coverage(sample_count, min_coverage):
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(200):
        confidences = 1 - rng.random(sample_count) ** 3 / 2
        is_correct = rng.random(sample_count) < confidences
        thresholds.append(fit_acceptance_rule(confidences, is_correct, 0.95).threshold or 1)
    errors = 1 - np.array(thresholds)
    coverages, accuracies = (2 * errors) ** (1 / 3), 1 - errors / 4
    assert np.average(accuracies, weights=coverages) > 0.95
    assert (accuracies >= 0.95).mean() > 0.7
    assert coverages.mean() > min_coverage  # The exact threshold, 0.8, has a coverage of 0.74.


def test_threshold_accepts_everything_if_validation_has_no_error():
    confidences = np.linspace(0.6, 1, 49)
    assert fit_acceptance_rule(confidences, np.ones(49, bool), 0.98).threshold == 0.6


def test_too_few_samples_accept_nothing_and_give_the_remedy(tmp_path):
    model = attach_thresholds(train_ridge(tmp_path, *generate_samples(16, 1)), 0.98)
    note = get_task().create_decision_policy(model).note
    assert "accept.accuracy=0.98 needs 49 validation images, and there are 16; add at least" in note
    _, decisions = compute_decisions(model, generate_samples(100, 2, range(12)))
    assert (decisions == REVIEW).all()


def test_unvalidated_class_is_always_reviewed(tmp_path):
    x, labels = generate_samples(500, 1, range(5), noise=0.3)
    is_kept = (labels < 4) | (np.arange(500) == 4)
    model = attach_thresholds(train_ridge(tmp_path, x[is_kept], labels[is_kept]), 0.9)
    probabilities, decisions = compute_decisions(model, generate_samples(50, 2, [4], noise=0.3))
    assert (probabilities.argmax(1) == 4).all()
    assert (decisions == REVIEW).all()


def test_ood_detection_covers_a_class_that_the_given_fold_lacks(tmp_path):
    x, labels = generate_samples(600, 1)
    folds = np.where((labels > 0) & (np.arange(600) // 4 % 5 == 0), 0, -1)
    model = attach_thresholds(train_ridge(tmp_path, x, labels, folds=folds), 0.9)
    probabilities, decisions = compute_decisions(model, generate_samples(400, 3, UNSEEN_CLASSES))
    assert (probabilities.argmax(1) == 0).any()
    assert (decisions == UNKNOWN).all()
    _, decisions = compute_decisions(model, generate_samples(100, 4, [0]))
    assert (decisions == REVIEW).mean() > 0.8


@pytest.mark.parametrize("method", ["sek", "bow"])
def test_audit_ranks_test_samples_without_validation_folds(tmp_path, method):
    x, labels = generate_samples(8, 1)
    if method == "bow":
        x = x.reshape(8, -1)
    samples = [Sample(str(i), str(i % 4), "train" if i < 4 else "test") for i in range(8)]
    samples[7] = samples[7]._replace(label="0")
    with store_features(tmp_path, x, labels) as (features, training):
        training = training._replace(rows=np.arange(4), labels=labels[:4], folds=np.full(4, -1))
        trained = train_for_audit(method, features, training, Params())
        predictions = predict_test_split(trained.model, features, samples)
    assert collect_out_of_fold_predictions(trained, samples) == []
    first = rank_findings(predictions, [])[0]
    assert (first.path, first.finding, first.suggestion) == ("7", "label", "3")


def test_audit_ranks_conflicts_then_label_errors_and_outliers_first(tmp_path):
    x, labels = generate_samples(400, 1)
    labels[:20] = (labels[:20] + 1) % 4
    x[20:23] = generate_samples(3, 2, [9, 10, 11])[0]
    samples = [Sample(f"{index:03}", str(label)) for index, label in enumerate(labels)]
    predictions = collect_out_of_fold_predictions(train_ridge(tmp_path, x, labels), samples)
    pairs = [DuplicatePair("a", "b", kind, 1) for kind in ("copy", "conflict")]
    first, *findings, last = rank_findings(predictions, pairs)
    assert (len(predictions), first.finding, last.finding) == (400, "conflict", "copy")
    top = {int(finding.path): (finding.finding, finding.suggestion) for finding in findings[:30]}
    assert [top[index] for index in range(20)] == [("label", str(i % 4)) for i in range(20)]
    assert [top[index][0] for index in (20, 21, 22)] == ["odd"] * 3
