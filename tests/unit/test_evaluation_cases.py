"""Metrics and the gate for grouped samples, unchecked labels and labels that a model lacks."""

import numpy as np
import pytest

from benchmarks.gate import simulate_grouped_trials
from scenelab.datasets.manifest import GroupMembership, Sample
from scenelab.errors import ScenelabError
from scenelab.evaluation.groups import assign_group_ids
from scenelab.evaluation.metrics import evaluate_feature_batches
from scenelab.evaluation.results import read_results, write_results
from scenelab.gate.checks import check_min_score
from scenelab.gate.compare import compare_results
from scenelab.methods.registry import load_head
from scenelab.storage.models import StoredModel
from scenelab.tasks.accuracy import compute_accuracy_interval

SAMPLES = [Sample(f"{index:03}", "ab"[index // 100], "test", str(index)) for index in range(200)]
TRAINING_SAMPLE = Sample("training", "a", "train", "training")
GROUPS = {sample.path: GroupMembership(group=sample.path[:2]) for sample in SAMPLES}


def evaluate_predictions(predicted, classes="ab", samples=SAMPLES, task="multiclass", **options):
    """Evaluate a model that confidently predicts the labels in each item of `predicted`."""
    info = {
        "method": "bow",
        "task": task,
        "kernel": "linear",
        "classes": list(classes),
        "validation_accuracy": 0.9,
        "accept": {"target_accuracy": 0.98, "threshold": 0.9, "note": ""},
    }
    model = StoredModel({"weights": np.eye(len(classes)), "bias": np.zeros(len(classes))}, info)
    logits = np.array(
        [[5.0 if name in labels else -5.0 for name in classes] for labels in predicted]
    )
    return evaluate_feature_batches(model, load_head(model), [logits], samples, **options)


def predict_with_mistakes(mistake_indices):
    return ["ab"[(index // 100 + (index in mistake_indices)) % 2] for index in range(200)]


def test_groups_and_clusters_connect_into_one_id():
    groups = {
        "000": GroupMembership("house", ""),
        "001": GroupMembership("house", "copy"),
        "002": GroupMembership("", "copy"),
        "003": GroupMembership("copy", ""),
    }
    first, second, third, *others = assign_group_ids(SAMPLES[:5], groups)
    assert first == second == third != ""
    assert others == ["", ""]


@pytest.mark.parametrize(("accuracy", "correlation"), [(0.9, 0.5), (0.97, 0.9)])
def test_interval_covers_on_groups_of_correlated_images(accuracy, correlation):
    rates = simulate_grouped_trials(30, accuracy, correlation, trial_count=300)
    assert rates.coverage >= 0.93 > rates.ungrouped_coverage
    assert rates.failure_rate < 0.03 < rates.ungrouped_failure_rate


def test_interval_without_errors_counts_each_group_once():
    groups = [str(index // 10) for index in range(200)]
    expected = compute_accuracy_interval(np.ones(20, bool))
    assert compute_accuracy_interval(np.ones(200, bool), groups) == expected


def test_metrics_and_stored_predictions_respect_groups(tmp_path):
    predicted = predict_with_mistakes(range(20))
    independent = evaluate_predictions(predicted)
    grouped = evaluate_predictions(predicted, groups=GROUPS)
    assert grouped.score == independent.score == 0.9
    for key in ("interval_95", "accepted_interval_95"):
        assert np.ptp(grouped.metrics[key]) > 2.5 * np.ptp(independent.metrics[key])
    write_results(tmp_path, grouped)
    assert read_results(tmp_path) == grouped


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_gate_needs_a_fall_in_more_than_two_groups(task):
    def compare_with_perfect_model(mistake_indices, groups):
        base, head = (
            evaluate_predictions(predict_with_mistakes(indices), task=task, groups=groups)
            for indices in ((), mistake_indices)
        )
        return compare_results(base, head, "old", "new")

    assert not compare_with_perfect_model(range(20), {}).passed
    comparison = compare_with_perfect_model(range(20), GROUPS)
    assert comparison.passed
    assert "200 images 20 independent units" in comparison.markdown
    assert not compare_with_perfect_model(range(0, 200, 5), GROUPS).passed


def test_gate_refuses_results_of_different_tasks():
    predicted = predict_with_mistakes(())
    base, head = evaluate_predictions(predicted), evaluate_predictions(predicted, task="multilabel")
    with pytest.raises(ScenelabError, match="task changed from multiclass to multilabel"):
        compare_results(base, head, "old", "new")


def test_scores_on_unchecked_test_labels_are_agreement():
    results = evaluate_predictions(predict_with_mistakes(range(20)), unchecked_paths={"150"})
    metrics = results.metrics
    assert metrics["unchecked_labels"] == [{"test_images": 1, "training_images": 0}]
    for prefix in ("", "mean_class_", "accepted_"):
        assert (metrics[f"{prefix}accuracy"], metrics[f"{prefix}agreement"]) == (None, 0.9)
    first_class = metrics["per_class"][0]
    assert (first_class["accuracy"], first_class["agreement"]) == (None, 0.8)
    assert metrics["validation_accuracy"] == results.score == 0.9

    markdown = compare_results(results, results, "old", "new").markdown
    assert "mean-class agreement with unchecked labels" in markdown
    assert "accuracy" not in markdown
    assert "can't show the floor" in check_min_score(results, 0.5)


def test_unchecked_training_labels_mark_validation_and_the_accept_note():
    metrics = evaluate_predictions(
        predict_with_mistakes(()), samples=[*SAMPLES, TRAINING_SAMPLE], unchecked_paths={"training"}
    ).metrics
    assert (metrics["validation_accuracy"], metrics["validation_agreement"]) == (None, 0.9)
    assert metrics["accuracy"] == 1
    assert "98% for accepted images is agreement" in metrics["accept"][0]["note"]


def test_labels_that_the_model_lacks_are_reported_and_not_scored():
    results = evaluate_predictions("a" * 200, classes="ac")
    assert (results.score, results.metrics["test_images"], len(results.predictions)) == (
        1,
        100,
        200,
    )
    assert results.metrics["out_of_distribution"] == [
        {"class": "b", "test_images": 100, "unknown_share": 0, "accepted_share": 1}
    ]
    comparison = compare_results(results, results, "old", "new")
    assert "Neither model has b" in comparison.markdown
    assert "| 100.0% | 100.0% |" in comparison.markdown
    complete = evaluate_predictions(predict_with_mistakes(()))
    assert not compare_results(complete, results, "old", "new").passed


def test_multilabel_gate_counts_false_positives_on_images_of_a_missing_label():
    base = evaluate_predictions(["a"] * 100 + [""] * 100, classes="a", task="multilabel")
    head = evaluate_predictions(["a"] * 200, classes="a", task="multilabel")
    assert not compare_results(base, head, "old", "new").passed
