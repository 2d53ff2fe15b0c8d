"""The task registry, and what every task must satisfy."""

import numpy as np
import pytest
from scipy.optimize import check_grad

from scenelab.errors import ScenelabError
from scenelab.storage.models import StoredModel
from scenelab.tasks.registry import get_model_task, get_task


def test_unknown_task_is_refused_by_name():
    with pytest.raises(ScenelabError, match="task 'ordinal' is unknown; use multiclass"):
        get_model_task(StoredModel({}, {"task": "ordinal"}))


def test_multiclass_factor_loss_is_the_loss_of_the_weighted_sum(rng):
    task, term_logits, labels = get_task(), rng.normal(size=(30, 4, 2)), rng.integers(0, 4, 30)
    factors, weights = np.array([0.5, 2.0]), task.compute_sample_weights(labels)
    loss, _ = task.compute_factor_loss(term_logits, factors, labels, weights)
    assert loss == pytest.approx(task.compute_loss(term_logits @ factors, labels, weights))


@pytest.mark.parametrize("name", ["multiclass", "multilabel"])
def test_factor_loss_has_its_gradient(rng, name):
    task, term_logits = get_task(name), rng.normal(size=(30, 4, 2))
    labels = rng.integers(0, 4, 30) if name == "multiclass" else rng.integers(-1, 2, (30, 4))
    weights = task.compute_sample_weights(labels)

    def compute_output(factors, index):
        return task.compute_factor_loss(term_logits, factors, labels, weights)[index]

    error = check_grad(
        lambda factors: compute_output(factors, 0),
        lambda factors: compute_output(factors, 1),
        np.array([0.5, 2.0]),
        epsilon=1e-3,
    )
    assert error < 5e-3
