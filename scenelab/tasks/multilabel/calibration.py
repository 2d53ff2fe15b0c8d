"""Binary cross-entropy over the labelled cells, and Platt scaling of each label.

In shapes, N counts samples and C counts labels. `labels` are in the encoding of `encoding.py`.
"""

from types import ModuleType

import numpy as np

from scenelab.tasks.interface import Array
from scenelab.tasks.multilabel.encoding import PRESENT, UNLABELLED

# Gaussian priors, which dominate for a label with few positives. The bias is drawn towards the
# label's log-odds, and the inverse temperature towards 1.
BIAS_PRIOR_STD = 2.0
INVERSE_TEMPERATURE_PRIOR_STD = 0.25
MIN_INVERSE_TEMPERATURE = 0.1  # A value of 0 or less would destroy the label's ranking.
MAX_NEWTON_STEP_COUNT = 30
MAX_NEWTON_STEP = 1.5  # In logits. A full step overshoots where the sigmoid is saturated.
NEWTON_TOLERANCE = 1e-3
MAX_LOGIT = 80.0  # exp(80) is finite in float32.


def apply_sigmoid(logits: Array, xp: ModuleType = np) -> Array:
    """Return the probability of each logit. `xp` is NumPy, or torch for an export."""
    return 1 / (1 + xp.exp(-logits.clip(-MAX_LOGIT, MAX_LOGIT)))


def compute_log_odds(labels: np.ndarray) -> np.ndarray:
    """Return each label's log-odds among its labelled cells, with add-half smoothing, [C]."""
    positive_counts = (labels == PRESENT).sum(0)
    negative_counts = (labels != UNLABELLED).sum(0) - positive_counts
    return np.log((positive_counts + 0.5) / (negative_counts + 0.5)).astype(np.float32)


def compute_cell_losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the binary cross-entropy of each cell, [N, C]. It is 0 where not labelled."""
    errors = np.where(labels == PRESENT, -logits, logits)
    return (errors.clip(0) + np.log1p(np.exp(-np.abs(errors)))) * (labels != UNLABELLED)


def compute_cell_residuals(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the derivative of `compute_cell_losses` in each logit, [N, C]."""
    return (apply_sigmoid(logits) - (labels == PRESENT)) * (labels != UNLABELLED)


def fit_biases(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit the maximum a posteriori bias of each label to centred `logits` [N, C].

    Returns:
        The biases [C], and their penalty under the prior.
    """
    _, biases = _run_newton(logits, labels, inverse_temperature_std=0.0)
    offsets = (biases - compute_log_odds(labels)) / BIAS_PRIOR_STD
    return biases, float(offsets @ offsets / 2)


def fit_platt_scaling(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `inverse_temperatures` and `biases` [C], for `inverse_temperatures * logits + biases`.

    `logits` [N, C] are out of fold, centred, and already on about the right scale.
    """
    return _run_newton(logits, labels, INVERSE_TEMPERATURE_PRIOR_STD)


def _run_newton(
    logits: np.ndarray, labels: np.ndarray, inverse_temperature_std: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve every label's regression at once. A standard deviation of 0 fixes the slopes at 1."""
    logits = logits.astype(np.float32, copy=False)
    is_present, is_labelled = labels == PRESENT, labels != UNLABELLED
    log_odds = compute_log_odds(labels)
    slopes, biases = np.ones_like(log_odds), log_odds.copy()
    for _ in range(MAX_NEWTON_STEP_COUNT):
        probabilities = apply_sigmoid(slopes * logits + biases) * is_labelled
        residuals, variances = probabilities - is_present, probabilities * (1 - probabilities)
        bias_gradient = residuals.sum(0) + (biases - log_odds) / BIAS_PRIOR_STD**2
        bias_curvature = variances.sum(0) + BIAS_PRIOR_STD**-2
        slope_step, coupling = np.zeros_like(slopes), np.zeros_like(slopes)
        if inverse_temperature_std:
            precision = inverse_temperature_std**-2
            slope_gradient = (residuals * logits).sum(0) + (slopes - 1) * precision
            slope_curvature = (variances * logits * logits).sum(0) + precision
            coupling = (variances * logits).sum(0)
            # The 2 x 2 system, with the bias eliminated.
            slope_step = (slope_gradient - coupling * bias_gradient / bias_curvature) / (
                slope_curvature - coupling**2 / bias_curvature
            )
            slope_step = np.minimum(slope_step, (slopes - MIN_INVERSE_TEMPERATURE) / 2)
        bias_step = (bias_gradient - coupling * slope_step) / bias_curvature
        step_lengths = np.abs(bias_step) + np.abs(slope_step)
        damping = MAX_NEWTON_STEP / np.maximum(step_lengths, MAX_NEWTON_STEP)
        slopes, biases = slopes - damping * slope_step, biases - damping * bias_step
        if step_lengths.max() < NEWTON_TOLERANCE:
            break
    return slopes, biases
