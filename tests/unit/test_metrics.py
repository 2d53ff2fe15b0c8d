"""Test metrics, intervals and calibration, and the stages that write them."""

import numpy as np
import pytest
from scipy.stats import binomtest

from scenelab.datasets import manifest
from scenelab.datasets.manifest import GroupMembership, Sample
from scenelab.errors import ScenelabError
from scenelab.evaluation.audit import read_audit
from scenelab.evaluation.metrics import evaluate_model
from scenelab.evaluation.results import read_results
from scenelab.methods.registry import load_head
from scenelab.params import Params, SekParams
from scenelab.pipeline.audit import run_audit
from scenelab.pipeline.evaluate import run_evaluate
from scenelab.pipeline.train_bow import run_train_bow
from scenelab.pipeline.train_sek import run_train_sek
from scenelab.storage.features import write_features
from scenelab.storage.models import StoredModel, write_model
from scenelab.tasks.accuracy import compute_wilson_interval
from scenelab.tasks.calibration import compute_calibration_error, fit_inverse_temperature
from scenelab.tasks.probabilities import log_softmax
from tests.stored import store_features


def create_identity_model(class_count, identity):
    """Return a model whose logits are its input features."""
    info = {
        "method": "bow",
        "kernel": "linear",
        "extractor": identity,
        "classes": [str(label) for label in range(class_count)],
        "validation_accuracy": 0.5,
    }
    return StoredModel({"weights": np.eye(class_count), "bias": np.zeros(class_count)}, info)


def run_stages(directory, method, samples, groups):
    """Train, evaluate and audit `method` on generated features, and return its results."""
    paths = [sample.path for sample in samples]
    training = [sample for sample in samples if sample.split == "train"]
    has_folds = len(training) > len({sample.label for sample in training})
    folds = {sample.path: i % 5 if has_folds else -1 for i, sample in enumerate(training)}
    manifest.write_manifest(directory / "data/manifest.csv", samples)
    manifest.write_folds(directory / "data/folds.csv", folds, folds)
    manifest.write_groups(directory / "data/groups.csv", groups)
    manifest.write_unchecked_paths(directory / "data/unchecked.csv", [])
    manifest.write_skipped(directory / "data/skipped.csv", [])
    manifest.write_duplicate_pairs(directory / "data/copies.csv", [])

    x = np.random.default_rng(0).random((len(samples), 1, 8), np.float32)
    x[np.arange(len(samples)), 0, [int(sample.label) for sample in samples]] += 3
    params = Params(sek=SekParams(embedding="none"))
    if method == "sek":
        write_features(directory / "features/cnn.h5", paths, x, {})
        run_train_sek(params, directory)
    else:
        write_features(directory / "features/bow.h5", paths, x[:, 0], {})
        write_model(directory / "models/vocabulary.safetensors", StoredModel({}, {}))
        run_train_bow(params, directory)
    run_evaluate(params, directory, method)
    run_audit(params, directory, method)
    return read_results(directory / "results" / method)


def test_metrics_match_scikit_learn_on_imbalanced_classes(tmp_path):
    from sklearn.metrics import balanced_accuracy_score, precision_score, recall_score

    rng = np.random.default_rng(0)
    labels = rng.choice(8, 400, p=np.arange(1, 9) / 36)
    logits = (rng.normal(size=(400, 8)) + np.eye(8)[labels]).astype(np.float32)
    samples = [
        Sample(str(index), str(label), "test" if index >= 100 else "train")
        for index, label in enumerate(labels)
    ]
    model = create_identity_model(8, {})
    with store_features(tmp_path, logits, labels) as (features, _):
        metrics, predictions = evaluate_model(model, load_head(model), features, samples, 0)

    labels, logits = labels[100:], logits[100:]
    predicted = logits.argmax(1)
    label_ranks = (logits > logits[np.arange(300), labels, None]).sum(1)
    assert metrics["accuracy"] == (label_ranks == 0).mean()
    assert metrics["top5_accuracy"] == (label_ranks < 5).mean()
    expected_score = balanced_accuracy_score(labels, predicted)
    assert metrics["mean_class_accuracy"] == pytest.approx(expected_score)
    for key, compute_reference in (("accuracy", recall_score), ("precision", precision_score)):
        expected = compute_reference(labels, predicted, average=None)
        np.testing.assert_allclose([entry[key] for entry in metrics["per_class"]], expected)
    assert [int(prediction.predicted) for prediction in predictions] == predicted.tolist()


def test_interval_is_wilsons_for_balanced_classes():
    expected = binomtest(90, 100).proportion_ci(method="wilson")
    actual = compute_wilson_interval(0.9, np.arange(100) % 4)
    assert actual == pytest.approx(list(expected), abs=1e-4)


def test_calibration_error_is_the_mean_gap_over_bins():
    confidences, is_correct = np.array([0.9, 0.9, 0.5, 0.5]), np.array([1, 0, 1, 1])
    assert compute_calibration_error(confidences, is_correct) == pytest.approx((0.4 + 0.5) / 2)


def test_calibration_recovers_a_known_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 4))
    labels = rng.multinomial(1, np.exp(log_softmax(3 * logits))).argmax(1)
    assert fit_inverse_temperature(logits, labels) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("model_identity", [{}, {"white_level": 4095}])
def test_evaluation_refuses_features_with_another_white_level(tmp_path, model_identity):
    samples = [Sample("0", "0", "test"), Sample("1", "1", "test")]
    identity = {"white_level": 16383}
    with store_features(tmp_path, np.eye(2), np.arange(2), identity) as (features, _):
        model = create_identity_model(2, identity)
        assert evaluate_model(model, load_head(model), features, samples, 0).score == 1
        model = create_identity_model(2, model_identity)
        with pytest.raises(ScenelabError, match="white_level is 16383, not"):
            evaluate_model(model, load_head(model), features, samples, 0)


@pytest.mark.parametrize("method", ["sek", "bow"])
def test_stages_without_a_test_split_write_null_scores(tmp_path, capsys, method):
    samples = [Sample(f"{label}.jpg", label, "train", 64 * label) for label in "012"]
    results = run_stages(tmp_path, method, samples, {})
    metrics = results.metrics
    assert (results.score, results.predictions, metrics["test_images"]) == (None, [], 0)
    scalars = {key for key, value in metrics.items() if isinstance(value, int | float)}
    assert scalars == {"test_images", "skipped_images"}
    assert metrics["interval_95"] == metrics["validation_interval_95"] == []
    assert [entry["accuracy"] for entry in metrics["per_class"]] == [None] * 3
    assert "there is no test split" in capsys.readouterr().out
    assert (tmp_path / "results" / method / "confusion.png").exists()
    assert read_audit(tmp_path / "results/audit.csv") == []


def test_metrics_name_non_independent_classes_and_give_no_interval(tmp_path, capsys):
    samples = [
        Sample(f"{i:02}.jpg", str(i % 3), "train" if i < 30 else "test", f"{i:064}")
        for i in range(39)
    ]
    metrics = run_stages(tmp_path, "sek", samples, {}).metrics
    assert "non_independent_classes" not in metrics
    assert len(metrics["interval_95"]) == len(metrics["validation_interval_95"]) == 2
    assert "no estimate" not in capsys.readouterr().out

    one_cluster = {s.path: GroupMembership(cluster="a") for s in samples if s.label == "1"}
    metrics = run_stages(tmp_path, "sek", samples, one_cluster).metrics
    assert metrics["non_independent_classes"] == ["1"]
    assert metrics["interval_95"] == metrics["validation_interval_95"] == []
    assert "no estimate for new images" in capsys.readouterr().out
