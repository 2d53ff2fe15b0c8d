"""Cross-validated, weighted ridge regression, with one Gram matrix for all folds.

In shapes, N counts samples, C counts classes, and W is the number of inputs plus one for the bias,
which is penalised too.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from scenelab.methods.sek.training_data import RowReader
from scenelab.parallel import split_into_batches

# For inputs with a total variance of 1. From 0.3 to 1, scores differ only by chance.
RIDGE_PENALTY = 0.5
BATCH_SIZE = 2048
MAX_FOLD_GRAM_BYTES = 2**29  # Beyond this, a fold's Gram matrix is computed twice, and not kept.
# A class that is labelled on few samples is fitted to those alone, because imputation converges
# slowly for it.
MAX_SPARSE_SAMPLE_COUNT = 1024
MAX_SPARSE_FRACTION = 0.25
IMPUTATION_TOLERANCE = 1e-3  # Of the residual's norm, relative to its first value.
MAX_IMPUTATION_STEP_COUNT = 100


class RidgeProblem(NamedTuple):
    """The data of a regression. A sample index is a row of `targets`."""

    read_inputs: RowReader  # Returns the inputs of given samples; each sample's are flattened.
    targets: np.ndarray  # float32 [N, C]
    compute_weights: Callable[[np.ndarray], np.ndarray]  # Indices [n] -> weights that sum to 1.
    is_labelled: np.ndarray | None = None  # bool [N, C]. Other cells are left out of the loss.


class RidgeFit(NamedTuple):
    """The result of `cross_validate_ridge`."""

    coefficients: np.ndarray  # [W, C], fitted to all samples. The last row is the bias.
    logits: np.ndarray  # [N, C], out of fold; 0 for a sample in no fold.


class _Solution(NamedTuple):
    coefficients: np.ndarray  # [W, C]
    # Maps sample indices [n] and their targets [n, k] to coefficients, with 0 for other targets.
    fit_targets: Callable[[np.ndarray, np.ndarray], np.ndarray]


def cross_validate_ridge(problem: RidgeProblem, folds: Sequence[np.ndarray]) -> RidgeFit:
    """Fit once without each of `folds`, which hold sample indices, and once on all samples."""
    if problem.is_labelled is None or problem.is_labelled.all():
        return _fit_together(problem._replace(is_labelled=None), folds)

    # Each group of classes, by the samples that it is fitted to.
    sample_count = len(problem.targets)
    max_sparse_count = min(MAX_SPARSE_SAMPLE_COUNT, MAX_SPARSE_FRACTION * sample_count)
    class_groups = defaultdict(list)
    for index, is_labelled in enumerate(problem.is_labelled.T):
        is_sparse = is_labelled.sum() <= max_sparse_count
        class_groups[(is_labelled | (not is_sparse)).tobytes()].append(index)

    coefficients = np.zeros((_measure_width(problem), problem.targets.shape[1]), np.float32)
    logits = np.zeros_like(problem.targets)
    for key, columns in class_groups.items():
        rows = np.flatnonzero(np.frombuffer(key, bool))
        subset_folds = [np.flatnonzero(np.isin(rows, fold)) for fold in folds]
        fit = _fit_together(_select_cells(problem, rows, columns), subset_folds)
        coefficients[:, columns], logits[np.ix_(rows, columns)] = fit
    return RidgeFit(coefficients, logits)


def _select_cells(problem: RidgeProblem, rows: np.ndarray, columns: list[int]) -> RidgeProblem:
    assert problem.is_labelled is not None
    is_labelled = problem.is_labelled[np.ix_(rows, columns)]
    return RidgeProblem(
        lambda indices: problem.read_inputs(rows[indices]),
        problem.targets[np.ix_(rows, columns)] * is_labelled,
        lambda indices: problem.compute_weights(rows[indices]),
        None if is_labelled.all() else is_labelled,
    )


def _fit_together(problem: RidgeProblem, folds: Sequence[np.ndarray]) -> RidgeFit:
    """Solve all classes with one factorization a fold. Unlabelled cells' targets must be 0."""
    all_indices = np.arange(len(problem.targets))
    folds = [fold for fold in folds if 0 < len(fold) < len(all_indices)]
    is_wide = len(all_indices) < _measure_width(problem)
    system = _DualSystem(problem) if is_wide else _PrimalSystem(problem, folds)

    def fit_without(fold: np.ndarray) -> np.ndarray:
        solution = system.solve_without(fold)
        if problem.is_labelled is None:
            return solution.coefficients
        return _impute_targets(problem, np.delete(all_indices, fold), solution)

    logits = np.zeros_like(problem.targets)
    for fold in folds:
        logits[fold] = _predict_targets(problem, fold, fit_without(fold))
    return RidgeFit(fit_without(np.empty(0, int)), logits)


class _DualSystem:
    """For fewer samples than inputs: each fit uses a submatrix of one [N, N] kernel."""

    def __init__(self, problem: RidgeProblem) -> None:
        self._problem = problem
        self._all_indices = np.arange(len(problem.targets))
        self._inputs = _read_with_ones(problem, self._all_indices)
        self._kernel = self._inputs @ self._inputs.T

    def solve_without(self, fold: np.ndarray) -> _Solution:
        kept = np.delete(self._all_indices, fold)
        penalties = RIDGE_PENALTY / (len(kept) * self._problem.compute_weights(kept))
        solve = _factorize_gram(self._kernel[np.ix_(kept, kept)], penalties)

        def fit_targets(indices: np.ndarray, targets: np.ndarray) -> np.ndarray:
            duals = np.zeros((len(self._inputs), targets.shape[1]), np.float32)
            duals[indices] = targets
            duals[kept] = solve(duals[kept])
            return self._inputs.T @ duals

        return _Solution(fit_targets(kept, self._problem.targets[kept]), fit_targets)


class _PrimalSystem:
    """For more samples than inputs: each fit subtracts its fold from one [W, W] Gram matrix.

    A sample therefore has the same weight in every fit.
    """

    def __init__(self, problem: RidgeProblem, folds: Sequence[np.ndarray]) -> None:
        self._problem = problem
        all_indices = np.arange(len(problem.targets))
        weights = len(all_indices) * problem.compute_weights(all_indices)
        self._row_scales = np.sqrt(weights, dtype=np.float32)[:, None]
        remainder = np.delete(all_indices, np.concatenate([all_indices[:0], *folds]))
        self._totals = self._compute_products(remainder)
        self._fold_products = {}
        is_kept = len(folds) * sum(total.nbytes for total in self._totals) <= MAX_FOLD_GRAM_BYTES
        for fold in folds:
            products = self._compute_products(fold)
            for total, product in zip(self._totals, products, strict=True):
                total += product
            if is_kept:
                self._fold_products[fold.tobytes()] = products

    def solve_without(self, fold: np.ndarray) -> _Solution:
        products = self._fold_products.pop(fold.tobytes(), None) or self._compute_products(fold)
        gram, right_side = (
            np.subtract(total, product, out=product)
            for total, product in zip(self._totals, products, strict=True)
        )
        solve = _factorize_gram(gram, RIDGE_PENALTY)

        def fit_targets(indices: np.ndarray, targets: np.ndarray) -> np.ndarray:
            right_side = np.zeros((len(gram), targets.shape[1]), np.float32)
            for batch in split_into_batches(np.arange(len(indices)), BATCH_SIZE):
                weighted = self._row_scales[indices[batch]] ** 2 * targets[batch]
                right_side += _read_with_ones(self._problem, indices[batch]).T @ weighted
            return solve(right_side)

        return _Solution(solve(right_side), fit_targets)

    def _compute_products(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted X^T X [W, W] and X^T Y [W, C] of the samples at `indices`."""
        width, targets = _measure_width(self._problem), self._problem.targets
        gram = np.zeros((width, width), np.float32)
        right_side = np.zeros((width, targets.shape[1]), np.float32)
        for batch in split_into_batches(indices, 2 * BATCH_SIZE):
            inputs = _read_with_ones(self._problem, batch)
            inputs *= self._row_scales[batch]
            gram += inputs.T @ inputs
            right_side += inputs.T @ (self._row_scales[batch] * targets[batch])
        return gram, right_side


def _impute_targets(problem: RidgeProblem, indices: np.ndarray, solution: _Solution) -> np.ndarray:
    """Return the coefficients of the fit to the labelled cells of the samples at `indices`.

    A cell adds nothing to the loss if its target equals its own prediction. Those targets z solve
    `(I - H) z = p`, where H is the hat matrix on the unlabelled cells and p is their prediction
    for z = 0. Conjugate gradients solve that for all classes at once.
    """
    assert problem.is_labelled is not None
    rows = indices[~problem.is_labelled[indices].all(1)]
    coefficients = solution.coefficients
    if not len(rows):
        return coefficients
    is_missing = ~problem.is_labelled[rows]
    weights = len(rows) * problem.compute_weights(rows).astype(np.float32)

    residuals = is_missing * _predict_targets(problem, rows, coefficients)
    directions, norms = residuals.copy(), weights @ residuals**2
    final_norms = IMPUTATION_TOLERANCE**2 * norms
    for _ in range(MAX_IMPUTATION_STEP_COUNT):
        active = np.flatnonzero(norms > final_norms)
        if not len(active):
            break
        direction = directions[:, active]
        change = solution.fit_targets(rows, direction)
        product = direction - is_missing[:, active] * _predict_targets(problem, rows, change)
        step = norms[active] / (weights @ (direction * product))
        coefficients[:, active] += step * change
        residuals[:, active] -= step * product
        new_norms = weights @ residuals[:, active] ** 2
        directions[:, active] = residuals[:, active] + new_norms / norms[active] * direction
        norms[active] = new_norms
    return coefficients


def _predict_targets(
    problem: RidgeProblem, indices: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    predictions = [
        problem.read_inputs(batch).reshape(len(batch), -1) @ coefficients[:-1]
        for batch in split_into_batches(indices, BATCH_SIZE)
    ]
    return np.concatenate(predictions) + coefficients[-1]


def _measure_width(problem: RidgeProblem) -> int:
    return problem.read_inputs(np.zeros(1, int)).size + 1


def _read_with_ones(problem: RidgeProblem, indices: np.ndarray) -> np.ndarray:
    """Return the flattened inputs of the samples at `indices` and a constant 1, [n, W]."""
    inputs = problem.read_inputs(indices).reshape(len(indices), -1)
    return np.pad(inputs, [(0, 0), (0, 1)], constant_values=1)


def _factorize_gram(
    gram: np.ndarray, penalties: np.ndarray | float
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that solves `(gram + diag(penalties)) @ x = b`. `gram` is overwritten."""
    gram[np.diag_indices_from(gram)] += penalties
    return partial(cho_solve, cho_factor(gram.T, overwrite_a=True), check_finite=False)
