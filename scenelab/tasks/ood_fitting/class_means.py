"""Class means under a metric that damps the directions of largest within-class variance.

In shapes, N counts samples, C counts classes and P is the vectors' width.
"""

import numpy as np

from scenelab.tasks.ood import damp_axes

DAMPED_AXIS_COUNT = 64
DAMPING_ONSET = 4.0  # The variance at which damping sets in, as a multiple of the mean variance.
MAX_AXIS_SAMPLE_COUNT = 2000  # The most samples from which the damped axes are estimated.


def fit_class_means(
    means: np.ndarray, vectors: np.ndarray, indicators: np.ndarray, centring_fraction: float
) -> dict[str, np.ndarray]:
    """Return the detector's `centre` [P], `axes` [P, axes] and `class_means` [P, C].

    Args:
        means: Each class's mean vector, [C, P].
        vectors: Unit vectors [N, P] of at most MAX_AXIS_SAMPLE_COUNT training samples.
        indicators: Whether each of those belongs to each class, bool [N, C]. No row is empty.
        centring_fraction: The fraction of the classes' common mean to subtract.
    """
    memberships = indicators.astype(np.float32)
    residuals = vectors - memberships @ means / memberships.sum(1, keepdims=True)
    singular_values, axes = _find_principal_axes(residuals)
    onset = DAMPING_ONSET * np.square(residuals).sum() / vectors.shape[1] + 1e-9
    damping = 1 - np.sqrt(onset / (singular_values**2 + onset))
    detector = {"centre": centring_fraction * means.mean(0), "axes": axes * np.sqrt(damping)}
    return detector | {"class_means": damp_axes(means, detector).T}


def _find_principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest singular values and their axes [P, axes], by randomized SVD."""
    shape = (rows.shape[1], 2 * DAMPED_AXIS_COUNT)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(2):
        basis = np.linalg.qr(rows.T @ (rows @ basis)).Q
    _, singular_values, rotation = np.linalg.svd(rows @ basis, full_matrices=False)
    return singular_values[:DAMPED_AXIS_COUNT], basis @ rotation[:DAMPED_AXIS_COUNT].T
