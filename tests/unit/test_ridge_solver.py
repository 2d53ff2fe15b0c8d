"""Cross-validated ridge regression, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from scenelab.methods.sek import ridge_solver
from scenelab.methods.sek.ridge_solver import RIDGE_PENALTY, RidgeProblem, cross_validate_ridge
from scenelab.tasks.accuracy import compute_balanced_weights

SAMPLE_COUNT = 60
FOLDS = [np.arange(start, 57, 3) for start in range(3)]  # The last three samples are in no fold.
DUAL_WIDTH, PRIMAL_WIDTH = 200, 8


def generate_inputs(rng, width):
    """Return inputs with a total variance of 1, and the same with a column of ones."""
    x = (rng.normal(size=(SAMPLE_COUNT, 1, width)) / width**0.5).astype(np.float32)
    return x, np.column_stack([x[:, 0], np.ones(SAMPLE_COUNT)])


def fit_reference(inputs, targets, indices, weights=None):
    reference = Ridge(RIDGE_PENALTY, fit_intercept=False)
    return reference.fit(inputs[indices], targets[indices], weights).coef_.T


@pytest.mark.parametrize(
    ("width", "max_bytes"), [(DUAL_WIDTH, 0), (PRIMAL_WIDTH, 0), (PRIMAL_WIDTH, 2**20)]
)
def test_each_fold_matches_a_weighted_fit_without_it(rng, monkeypatch, width, max_bytes):
    monkeypatch.setattr(ridge_solver, "MAX_FOLD_GRAM_BYTES", max_bytes)
    labels = np.repeat([0, 1, 2], [49, 10, 1])
    (x, inputs), targets = generate_inputs(rng, width), np.eye(3, dtype=np.float32)[labels]
    problem = RidgeProblem(
        x.__getitem__, targets, lambda indices: compute_balanced_weights(labels[indices])
    )
    coefficients, logits = cross_validate_ridge(problem, FOLDS)

    all_indices = np.arange(SAMPLE_COUNT)
    all_weights = SAMPLE_COUNT * compute_balanced_weights(labels)
    expected = fit_reference(inputs, targets, all_indices, all_weights)
    np.testing.assert_allclose(coefficients, expected, atol=1e-4)
    for fold in FOLDS:
        kept = np.delete(all_indices, fold)
        weights = all_weights[kept]
        if width == DUAL_WIDTH:  # Only the dual system can balance each fit's classes afresh.
            weights = len(kept) * compute_balanced_weights(labels[kept])
        expected = inputs[fold] @ fit_reference(inputs, targets, kept, weights)
        np.testing.assert_allclose(logits[fold], expected, atol=1e-4)
    assert not logits[57:].any()


@pytest.mark.parametrize("width", [DUAL_WIDTH, PRIMAL_WIDTH])
def test_unlabelled_cells_are_left_out_of_their_class_alone(rng, width):
    x, inputs = generate_inputs(rng, width)
    targets = rng.normal(size=(SAMPLE_COUNT, 5)).astype(np.float32)
    is_labelled = rng.random((SAMPLE_COUNT, 5)) < [1, 0.9, 0.5, 0.15, 0]
    is_labelled[0, 4] = True
    problem = RidgeProblem(
        x.__getitem__, targets, lambda indices: np.ones(len(indices)) / len(indices), is_labelled
    )
    coefficients, logits = cross_validate_ridge(problem, FOLDS)

    for column, flags in enumerate(is_labelled.T):
        indices = np.flatnonzero(flags)
        expected = fit_reference(inputs, targets[:, column], indices)
        np.testing.assert_allclose(coefficients[:, column], expected, atol=5e-3)
        held_out = np.intersect1d(indices, FOLDS[1])
        expected = fit_reference(inputs, targets[:, column], np.setdiff1d(indices, held_out))
        np.testing.assert_allclose(logits[held_out, column], inputs[held_out] @ expected, atol=5e-3)
