"""Fit W2 in closed form, by weighted ridge regression on the embedded cells."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.methods.sek.head import embed_cells
from scenelab.methods.sek.ridge_solver import RidgeProblem, cross_validate_ridge
from scenelab.methods.sek.terms import Prior, Term
from scenelab.methods.sek.training_data import RowReader, TrainingData

# Differences between the four cells of the second level: vertical, horizontal and diagonal.
QUADRANT_CONTRASTS = [[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]
CONTENT_PRIOR = Prior(5, 3)
LAYOUT_PRIOR = Prior(0, 2)  # Its mean is 0, so layout counts only if validation supports it.
VARIANCE_FLOOR = 0.1  # Added to each dimension's variance, as a fraction of their mean.


def fit_ridge_terms(
    data: TrainingData, cosine_layer: Mapping[str, np.ndarray], baseline: np.ndarray | float
) -> list[Term]:
    """Fit a term for the images' content and, with two or more levels, one for their layout.

    Args:
        data: The training samples.
        cosine_layer: Fixed `W1` and `b1`, or an empty mapping for Eq. 10's linear kernel.
        baseline: Probabilities [samples, classes] or [classes]. The terms fit their residuals.
    """
    residuals = data.targets.indicators.astype(np.float32) - baseline
    poolings = _build_poolings(data.cell_levels)
    readers = _create_sum_readers(data, cosine_layer, poolings)
    return [
        _fit_term(data, next(readers), pooling, residuals, prior)
        for pooling, prior in zip(poolings, (CONTENT_PRIOR, LAYOUT_PRIOR), strict=False)
    ]


def _build_poolings(levels: np.ndarray) -> list[np.ndarray]:
    """Return each term's sums of cells, [sums, cells], for cells at the pyramid `levels`."""
    if len(levels) == 1:
        return [np.ones((1, 1), np.float32)]
    # Content is the first cell, and the sum of each finer level's mean cell.
    content = np.array([levels == 0, (levels > 0) / np.bincount(levels)[levels]], np.float32)
    layout = np.zeros((len(QUADRANT_CONTRASTS), len(levels)), np.float32)
    layout[:, levels == 1] = QUADRANT_CONTRASTS
    return [content, layout]


def _create_sum_readers(
    data: TrainingData, cosine_layer: Mapping[str, np.ndarray], poolings: list[np.ndarray]
) -> Iterator[RowReader]:
    """Yield a reader of each pooling's sums of the embedded cells, [samples, sums, M].

    If all sums fit in memory together, one pass over the features computes them.
    """

    def sum_cells(pooling: np.ndarray, features: np.ndarray) -> np.ndarray:
        return pooling @ embed_cells(features, cosine_layer)

    sum_all = partial(sum_cells, np.vstack(poolings))
    if not data.fits_in_memory(sum_all):
        for pooling in poolings:
            yield data.create_reader(partial(sum_cells, pooling))
        return
    all_sums = data.read_transformed(sum_all, data.all_indices)
    for sums in np.split(all_sums, [len(poolings[0])], axis=1):
        yield sums.__getitem__


def _fit_term(
    data: TrainingData, read_sums: RowReader, pooling: np.ndarray, targets: np.ndarray, prior: Prior
) -> Term:
    """Regress on the sums `pooling` [sums, cells] of the cells, centred and of equal variance."""
    subset = read_sums(data.subset_indices)
    mean, scale = subset.mean(0), _compute_input_scales(subset.var(0), data.task.name)

    def read_inputs(indices: np.ndarray) -> np.ndarray:
        inputs = read_sums(indices)  # A new array.
        inputs -= mean
        inputs *= scale
        return inputs

    problem = RidgeProblem(
        read_inputs, targets, data.compute_sample_weights, data.targets.is_labelled
    )
    coefficients, logits = cross_validate_ridge(problem, data.folds)

    # The pooling, centring and scaling are linear, so they fold into W2 and b2.
    slopes = scale[..., None] * coefficients[:-1].reshape(*mean.shape, -1)
    W2 = np.tensordot(pooling.T, slopes, 1).reshape(-1, coefficients.shape[1])
    b2 = coefficients[-1] - np.tensordot(mean, slopes, 2)
    return Term({"W2": W2, "b2": b2}, logits, prior)


def _compute_input_scales(variances: np.ndarray, task_name: str) -> np.ndarray:
    """Return factors for inputs of `variances` [sums, M], which give each sum an equal share of 1.

    A multi-label task standardizes each dimension first. Otherwise the pooled embedding has a
    tenth of the first cell's variance, and objects count for less than texture.
    """
    scales = np.ones((len(variances), 1), np.float32)
    if task_name == MULTILABEL:
        scales = (variances + VARIANCE_FLOOR * variances.mean(1, keepdims=True) + 1e-6) ** -0.5
    totals = (scales**2 * variances).sum(1, keepdims=True)
    return scales * (len(variances) * totals + 1e-6) ** -0.5
