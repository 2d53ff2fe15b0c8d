"""Stacking: SEK's logits are a weighted sum of terms, with factors fitted to out-of-fold logits.

In shapes, N counts training samples and C counts classes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from scenelab.methods.sek.training_data import TrainingData
from scenelab.tasks.interface import Calibration, Task

# A class's logits are lower in the folds that hold its samples out. A negative factor would exploit
# that to inflate the validation score, so factors are kept positive.
MIN_FACTOR = 1e-3


class Prior(NamedTuple):
    """The Gaussian prior of a term's factor, which dominates when there are few samples."""

    mean: float
    std: float


class Term(NamedTuple):
    """One additive part of the logits."""

    weights: dict[str, np.ndarray]  # Its part of the model's arrays; classes are the last axis.
    logits: np.ndarray  # [N, C], out of fold. Rows of samples in no validation fold are unused.
    prior: Prior


class CombinedTerms(NamedTuple):
    """The calibrated, weighted sum of terms."""

    weights: dict[str, np.ndarray]
    logits: np.ndarray  # [N, C]
    validation_score: float | None
    losses: list[float]  # The objective at each iteration of fitting the terms' multipliers.


def combine_terms(terms: Sequence[Term], data: TrainingData) -> CombinedTerms:
    """Fit each term's factor on the validation samples of `data`, sum the terms and calibrate.

    With no validation samples, each factor is its prior's mean and nothing is calibrated.
    """
    targets, task, validation_indices = data.targets, data.task, data.validation_indices
    labels = targets.labels[validation_indices]
    if len(labels):
        factors, losses = _fit_factors(terms, validation_indices, labels, task)
    else:
        factors = [term.prior.mean for term in terms]
        losses = [data.compute_loss()]
    weighted_terms = list(zip(factors, terms, strict=True))
    logits = np.asarray(sum(factor * term.logits for factor, term in weighted_terms))

    calibration = Calibration(class_bias=targets.prior_logits)
    if len(labels):
        calibration = task.fit_calibration(logits[validation_indices], labels, targets.class_counts)
    score, inverse_temperature, class_bias = calibration

    weights = {"b2": np.asarray(inverse_temperature * class_bias)}
    for factor, term in weighted_terms:
        for name, weight in term.weights.items():
            weights[name] = weights.get(name, 0) + inverse_temperature * factor * weight
    return CombinedTerms(weights, inverse_temperature * (logits + class_bias), score, losses)


def _fit_factors(
    terms: Sequence[Term], indices: np.ndarray, labels: np.ndarray, task: Task
) -> tuple[list[float], list[float]]:
    """Return the maximum a posteriori factors, and the objective at each step of L-BFGS."""
    # The search runs in units of each prior's standard deviation.
    means, stds = np.array([term.prior for term in terms], float).T
    term_logits = np.stack([term.logits[indices] for term in terms], 2, dtype=float) * stds
    start = means / stds
    weights = task.compute_sample_weights(labels)
    prior_weight = weights @ weights  # The reciprocal of the effective sample size.

    def compute_objective(factors: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = task.compute_factor_loss(term_logits, factors, labels, weights)
        offset = factors - start
        return prior_weight * offset @ offset / 2 + loss, gradient + prior_weight * offset

    iterates = [start]
    result = minimize(
        compute_objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(MIN_FACTOR, None)] * len(terms),
        callback=iterates.append,
    )
    losses = [float(compute_objective(factors)[0]) for factors in iterates]
    return (result.x * stds).tolist(), losses
