"""Training, thresholds, decisions and the audit of the multi-label task, on generated features."""

import numpy as np
import pytest

from scenelab.datasets.label_sets import parse_label_set
from scenelab.errors import ScenelabError
from scenelab.evaluation.audit import collect_out_of_fold_predictions, rank_findings
from scenelab.methods.registry import check_task_support, load_head
from scenelab.storage.models import read_model, write_model
from scenelab.tasks.decision import ACCEPT, REVIEW, UNKNOWN
from scenelab.tasks.multilabel.calibration import apply_sigmoid, fit_platt_scaling
from scenelab.tasks.multilabel.policy import MultilabelPolicy
from tests.label_features import (
    LABELS,
    create_samples,
    evaluate_model,
    generate_images,
    train_model,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    x, is_present = generate_images(400, 1)
    directory = tmp_path_factory.mktemp("multilabel")
    return train_model(directory, x, create_samples(is_present, "train"), accuracy=0.95).model


def evaluate_new_images(model, noise=0.5, columns=slice(None)):
    x, is_present = generate_images(1000, 2, noise)
    samples = create_samples(is_present[:, columns], "test", names=LABELS[columns])
    return evaluate_model(model, x, samples)


@pytest.mark.parametrize("embedding", ["none", "random", "learned"])
def test_every_embedding_learns_calibrated_labels(tmp_path, embedding):
    x, is_present = generate_images(300, 1, noise=0.3)
    model = train_model(tmp_path, x, create_samples(is_present, "train"), embedding).model
    metrics = evaluate_new_images(model, noise=0.3).metrics
    assert (model.info["task"], model.info["classes"]) == ("multilabel", LABELS)
    assert min(metrics["mean_average_precision"], metrics["validation_accuracy"]) > 0.9
    assert metrics["macro_f1"] > 0.85
    assert metrics["calibration_error"] < 0.06


@pytest.mark.parametrize("embedding", ["none", "learned"])
def test_unlabelled_cells_are_not_learned_as_absent(tmp_path, rng, embedding):
    x, is_present = generate_images(400, 1, noise=0.3)
    is_unlabelled = rng.random(is_present.shape) < [0, 0.7, 0]
    samples = create_samples(is_present, "train", is_unlabelled)
    model = train_model(tmp_path, x, samples, embedding).model
    predictions = evaluate_new_images(model, noise=0.3).predictions
    # Half of the images have `sea`. Counted as absent, the cells would give a mean of 0.15.
    assert np.mean([p.probabilities["sea"] for p in predictions]) == pytest.approx(0.5, abs=0.07)


def test_one_label_against_none_is_a_detector_at_the_chosen_recall(tmp_path):
    x, is_present = generate_images(600, 1, noise=1.2)
    samples = create_samples(is_present[:, :1], "train", names=["boat"])
    entries = []
    for accept in ({}, {"min_recall": {"boat": 0.9}}, {"min_precision": {"boat": 0.9}}):
        model = train_model(tmp_path, x, samples, **accept).model
        entries += evaluate_new_images(model, 1.2, slice(1)).metrics["per_class"]
    best_f1, high_recall, high_precision = entries
    assert high_recall["threshold"] < best_f1["threshold"] < high_precision["threshold"]
    assert best_f1["recall"] < 0.9 <= high_recall["recall"]
    assert best_f1["precision"] < 0.9 <= high_precision["precision"]


def test_images_without_validation_folds_still_train(tmp_path):
    x, _ = generate_images(3, 1)
    samples = create_samples(np.eye(3, dtype=bool), "train")
    model = train_model(tmp_path, x, samples, min_recall=0.9).model
    results = evaluate_model(model, x, [sample._replace(split="test") for sample in samples])
    assert [prediction.predicted for prediction in results.predictions] == LABELS
    assert (model.info["validation_accuracy"], results.metrics["accepted_share"]) == (None, 0)
    assert "there are 0" in results.metrics["per_class"][0]["note"]


@pytest.mark.parametrize("is_present", [True, False])
def test_training_without_a_contrast_is_refused(tmp_path, is_present):
    samples = create_samples(np.full((6, 3), is_present), "train")
    with pytest.raises(ScenelabError, match="images with a label and images without it"):
        train_model(tmp_path, generate_images(6, 1)[0], samples)


def test_bag_of_words_refuses_the_task():
    check_task_support("sek", "multilabel")
    with pytest.raises(ScenelabError, match=r"bag of words.*task=multilabel; use the method sek"):
        check_task_support("bow", "multilabel")


def test_platt_scaling_recovers_each_scale_and_bias(rng):
    logits = rng.normal(0, 2, (20000, 2))
    labels = (rng.random(logits.shape) < apply_sigmoid(logits * [0.5, 1.5] + [-3, 1])).astype(int)
    labels[::3, 0] = -1
    np.testing.assert_allclose(fit_platt_scaling(logits, labels), [[0.5, 1.5], [-3, 1]], atol=0.1)


def test_accepted_images_have_every_label_right_at_the_target_rate(model):
    metrics = evaluate_new_images(model).metrics
    assert metrics["accepted_share"] > 0.5
    assert metrics["accepted_accuracy"] > 0.93


def test_decisions_follow_the_least_certain_label_and_the_distribution(model, rng):
    policy = MultilabelPolicy(model)
    typical = generate_images(400, 1)[0].mean(0, dtype=np.float32)
    features = np.stack([typical, typical, rng.normal(size=typical.shape).astype(np.float32)])
    logits = np.array([[-9.0, 9, 9], [-9, 9, 0], [-9, 9, 9]])
    probabilities, decisions, _ = policy.compute_decisions(features, logits)
    assert decisions.tolist() == [ACCEPT, REVIEW, UNKNOWN]
    assert policy.format_labels(probabilities)[::2] == ["sea;sunset"] * 2
    assert policy.compute_confidences(probabilities)[1] == pytest.approx(0.5, abs=1e-3)


def test_stored_model_decides_alike_in_numpy_and_torch(model, tmp_path):
    import torch

    write_model(tmp_path / "model.safetensors", model)
    x = generate_images(50, 3)[0].astype(np.float32)
    logits = load_head(model).compute_logits(x)
    expected = MultilabelPolicy(model).compute_decisions(x, logits)
    policy = MultilabelPolicy(read_model(tmp_path / "model.safetensors"))
    actual = policy.compute_decisions(torch.tensor(x), torch.tensor(logits), torch)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-4)


def test_evidence_points_to_each_labels_cell_and_sums_to_its_logit(model):
    (x, is_present), head = generate_images(200, 3), load_head(model)
    evidence = head.compute_evidence(x)
    totals = head.compute_baseline() + evidence.sum(1)
    np.testing.assert_allclose(totals, head.compute_logits(x), atol=1e-3)
    for index in range(len(LABELS)):
        assert evidence[is_present[:, index], :, index].mean(0).argmax() == 1 + index


def test_audit_suggests_the_label_set_with_one_label_added_or_removed(tmp_path):
    x, is_present = generate_images(400, 1, noise=0.3)
    is_unlabelled = np.zeros_like(is_present)
    is_unlabelled[:5, 0] = True
    expected = create_samples(is_present, "train", is_unlabelled)[:10]
    is_present[:10, 1] ^= True
    samples = create_samples(is_present, "train", is_unlabelled)
    predictions = collect_out_of_fold_predictions(train_model(tmp_path, x, samples), samples)
    findings = [f for f in rank_findings(predictions, []) if f.finding == "label"][:10]
    assert {f.path: f.suggestion for f in findings} == {s.path: s.label for s in expected}
    assert parse_label_set(expected[0].label).unlabelled == ("boat",)
