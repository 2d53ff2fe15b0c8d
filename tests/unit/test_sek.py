"""SEK's equations and closed-form training, on generated features."""

import numpy as np
import pytest

from scenelab.methods.sek import training_data
from scenelab.methods.sek.equations import (
    apply_cosine_layer,
    draw_fourier_features,
    standardize_descriptors,
)
from scenelab.methods.sek.head import SekHead, compute_head_logits
from scenelab.methods.sek.ridge import fit_ridge_terms
from scenelab.methods.sek.ridge_solver import RIDGE_PENALTY
from scenelab.methods.sek.training import train_sek
from scenelab.params import SekParams
from scenelab.tasks.registry import get_task
from tests.scene_features import (
    ONE_FOLD,
    compute_accuracy,
    compute_logits,
    generate_scenes,
    train_model,
)
from tests.stored import store_features


def test_eq_13_standardizes_each_descriptor_and_maps_a_constant_one_to_zero():
    x = np.array([[1.0, 2.0, 6.0], [4.0, 4.0, 4.0]])
    expected = [np.array([-2, -1, 3]) / (14 / 3) ** 0.5, [0, 0, 0]]
    np.testing.assert_allclose(standardize_descriptors(x), expected)


def test_head_computes_eq_9_and_eq_8_in_numpy_and_in_torch(rng):
    import torch

    features = rng.random((2, 5, 7))
    W1, W2, b2 = rng.normal(size=(7, 3)), rng.normal(size=(15, 4)), rng.normal(size=4)
    expected = []
    for cells in features:
        embedded = [2 / np.sqrt(3) * np.cos(W1.T @ ((x - x.mean()) / x.std())) for x in cells]
        expected.append(W2.T @ np.concatenate(embedded) + b2)

    weights = {"W1": W1, "W2": W2, "b2": b2}
    np.testing.assert_allclose(SekHead(weights).compute_logits(features), expected, atol=1e-4)
    tensors = {name: torch.tensor(weight) for name, weight in weights.items()}
    logits = compute_head_logits(torch.tensor(features), tensors, {}, torch.cos)
    np.testing.assert_allclose(logits, expected)


def test_trained_w2_equals_summing_cells_and_then_classifying_as_in_eq_11(tmp_path):
    """Training sums the cells before it regresses, as Fig. 2 does, and stores a single W2.

    The reference keeps the two steps apart, fits the second with scikit-learn, and is compared on
    new samples.
    """
    from sklearn.linear_model import Ridge

    x, labels = generate_scenes(10, 16, 1)
    new_x, _ = generate_scenes(3, 16, 2)
    with store_features(tmp_path, x, labels) as (features, training):
        data = training_data.TrainingData(features, training, get_task(), 0)
        content_term, layout_term = fit_ridge_terms(data, {}, 0.0)

    def sum_content(cells):
        whole, *quadrants = cells.swapaxes(0, 1)
        return np.stack([whole, sum(quadrants) / 4], 1)

    def sum_layout(cells):
        _, a, b, c, d = cells.swapaxes(0, 1)
        return np.stack([a + b - c - d, a - b + c - d, a - b - c + d], 1)

    for term, sum_cells in ((content_term, sum_content), (layout_term, sum_layout)):
        sums = sum_cells(standardize_descriptors(np.vstack([x, new_x]).astype(float)))
        sums -= sums[:40].mean(0)
        sums /= np.sqrt(sums.shape[1] * sums[:40].var(0).sum(1, keepdims=True))
        inputs = np.column_stack([sums.reshape(len(sums), -1), np.ones(len(sums))])
        reference = Ridge(RIDGE_PENALTY, fit_intercept=False).fit(inputs[:40], np.eye(4)[labels])
        logits = SekHead(term.weights).compute_logits(new_x)
        np.testing.assert_allclose(logits, reference.predict(inputs[40:]), atol=1e-4)


def test_fourier_features_approximate_the_gaussian_kernel(rng):
    x, sigma = rng.normal(size=(30, 8)), 3
    mapped = apply_cosine_layer(x, **draw_fourier_features(8, 20000, sigma, 0))
    expected = np.exp(-np.square(x - x[:, None]).sum(2) / (2 * sigma**2))
    # Eq. 6 and Eq. 7 each have a factor of √2, so the inner products are twice the kernel.
    np.testing.assert_allclose(mapped @ mapped.T / 2, expected, atol=0.03)


@pytest.mark.parametrize("cell_count", [1, 85])
@pytest.mark.parametrize("embedding", ["random", "none"])
def test_ridge_accepts_any_pyramid_and_one_sample_a_class(tmp_path, rng, embedding, cell_count):
    x = rng.normal(size=(3, cell_count, 16)).astype(np.float16)
    model, curve, _ = train_model(tmp_path, x, np.arange(3), embedding)
    assert compute_logits(model, x).argmax(1).tolist() == [0, 1, 2]
    assert (model.info["validation_accuracy"], len(curve)) == (None, 1)


def test_validation_logits_do_not_leak_which_classes_a_fold_holds(tmp_path, rng):
    labels = np.arange(400) % 200
    x = rng.normal(size=(400, 5, 4)).astype(np.float16)
    logits = train_model(tmp_path, x, labels, "none").held_out.logits
    label_logits = logits[np.arange(400), labels][:, None]
    assert (logits < label_logits).mean() < 0.55  # The features are noise, so chance is 0.5.


def test_closed_form_scores_every_fold_but_calibrates_on_the_first(tmp_path):
    x, labels = generate_scenes(20, 16, 1, noise=2)
    model, _, held_out = train_model(tmp_path, x, labels, "none", **ONE_FOLD)
    assert held_out.rows.tolist() == list(range(80))
    is_correct = held_out.logits.argmax(1) == held_out.labels
    is_in_first_fold = labels.argsort(kind="stable").argsort() % 5 == 0
    assert model.info["validation_accuracy"] == pytest.approx(is_correct[is_in_first_fold].mean())


def test_common_class_that_a_given_fold_lacks_is_still_predicted(tmp_path):
    x, labels = generate_scenes(300, 64, 1, noise=2.5)
    is_kept = (labels == 0) | (np.arange(1200) < 160)
    with store_features(tmp_path, x[is_kept], labels[is_kept]) as (features, training):
        folds = np.where((training.labels > 0) & (training.folds < 2), 0, -1)
        trained = train_sek(
            features, training._replace(folds=folds), SekParams(embedding="none"), 1, 0
        )
    x, labels = generate_scenes(100, 64, 2, noise=2.5)
    assert compute_accuracy(trained.model, x[labels == 0], 0) > 0.5


@pytest.mark.parametrize("embedding", ["learned", "none"])
def test_streamed_features_give_the_same_model(tmp_path, monkeypatch, embedding):
    x, labels = generate_scenes(1, 16, 1)
    resident = train_model(tmp_path, x, labels, embedding, 20).model
    monkeypatch.setattr(training_data, "MAX_RESIDENT_BYTES", 0)
    streamed = train_model(tmp_path, x, labels, embedding, 20).model
    np.testing.assert_allclose(compute_logits(resident, x), compute_logits(streamed, x), atol=0.01)


def test_baseline_and_evidence_sum_to_the_logits(tmp_path):
    x, labels = generate_scenes(5, 16, 1)
    model = train_model(tmp_path, x, labels, M=20, **ONE_FOLD).model
    head = SekHead.for_model(model)
    totals = head.compute_baseline() + head.compute_evidence(x).sum(1)
    np.testing.assert_allclose(totals, head.compute_logits(x), atol=1e-3)
