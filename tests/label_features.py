"""Generate the cell features of images with several labels, and train and evaluate SEK on them."""

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL, format_label_set
from scenelab.datasets.manifest import Sample, build_training_set
from scenelab.datasets.splits import draw_folds
from scenelab.evaluation.metrics import evaluate_feature_batches
from scenelab.methods.registry import load_head
from scenelab.methods.sek.training import train_sek
from scenelab.params import AcceptParams, SekParams
from scenelab.tasks.registry import get_task
from tests.stored import store_features

LABELS = ["boat", "sea", "sunset"]
PREVALENCES = (0.15, 0.5, 0.3)
WIDTH = 24


def generate_images(count, seed, noise=0.5):
    """Return features [count, 5, WIDTH], and whether each image has each of LABELS.

    A label adds its own direction to the first cell, and to the quadrant of the same index.
    """
    rng = np.random.default_rng(seed)
    is_present = rng.random((count, len(LABELS))) < PREVALENCES
    directions = np.random.default_rng(0).normal(size=(len(LABELS), WIDTH)) * 2 / WIDTH**0.5
    x = np.linspace(0, 4, WIDTH) + noise * rng.normal(size=(count, 5, WIDTH))
    x[:, 0] += is_present @ directions / 2
    x[:, 1:4] += 2 * is_present[:, :, None] * directions
    return x.astype(np.float16), is_present


def create_samples(is_present, split, is_unlabelled=None, names=LABELS):
    if is_unlabelled is None:
        is_unlabelled = np.zeros_like(is_present)
    names = np.array(names, object)
    return [
        Sample(
            f"{split}/{index}",
            format_label_set(names[present & ~unlabelled], names[unlabelled]),
            split,
            f"{split}{index}",
        )
        for index, (present, unlabelled) in enumerate(zip(is_present, is_unlabelled, strict=True))
    ]


def train_model(directory, x, samples, embedding="none", identity=None, classes=None, **accept):
    """Return the training result, whose model has thresholds for the `accept` parameters."""
    training = build_training_set(samples, draw_folds(samples, set(), 0, task=MULTILABEL))
    if embedding == "learned":
        training = training._replace(target_validation_count=1)  # Two fits in place of six.
    with store_features(directory, x, training.labels, identity) as (features, _):
        settings = SekParams(embedding=embedding)
        trained = train_sek(features, training, settings, 40, 0, classes, MULTILABEL)
    model = get_task(MULTILABEL).attach_thresholds(trained, AcceptParams(**accept))
    return trained._replace(model=model)


def evaluate_model(model, x, samples, **options):
    return evaluate_feature_batches(model, load_head(model), [x], samples, **options)
