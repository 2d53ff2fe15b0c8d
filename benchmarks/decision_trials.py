"""Models of one dataset for each seed, and their decisions on any dataset's test images."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.probes import FeatureBenchmark
from scenelab.datasets.manifest import TrainingSet
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.images import read_image
from scenelab.methods.registry import load_head
from scenelab.params import AcceptParams
from scenelab.storage.models import StoredModel
from scenelab.tasks.interface import TrainingResult
from scenelab.tasks.registry import get_task

SHRUNK_IMAGE_COUNT = 100
MAX_SHRUNK_SIDE = 400
MAX_SHRUNK_SCALE = 0.75  # So that an image that is small already is shrunk too.
JPEG_QUALITY = 75


class Outcomes(NamedTuple):
    """Each model's results for each image, both of shape [models, images]."""

    predicted: np.ndarray  # Class names.
    decisions: np.ndarray  # Indices into `decision.DECISIONS`.


class DecisionTrials:
    """Trains one model for each seed on `shot_count` images a class of the dataset at `root`."""

    def __init__(self, root: Path, benchmark: FeatureBenchmark, shot_count: int) -> None:
        self.root = root
        self.title = f"`{root.name}`"
        self.benchmark = benchmark
        self.training_sets = benchmark.draw_training_sets(shot_count)
        self.labels = np.array([sample.label for sample in benchmark.samples])

    @cached_property
    def training_results(self) -> list[TrainingResult]:
        """The result for each seed."""
        return [self.benchmark.train_sek(training) for training in self.training_sets]

    @cached_property
    def shrunk_rows(self) -> np.ndarray:
        """The test rows with the lowest digests, which is a random sample."""
        samples = self.benchmark.samples
        rows = sorted(self.benchmark.test_rows, key=lambda row: samples[row].sha256)
        return np.array(rows[:SHRUNK_IMAGE_COUNT])

    def extract_shrunk_features(self) -> np.ndarray:
        """Return the features of the shrunk and recompressed images of `shrunk_rows`."""
        features = OnDemandFeatures(NetworkExtractor(self.benchmark.params.extract))
        paths = [self.root / self.benchmark.samples[row].path for row in self.shrunk_rows]
        return np.array(list(features.iter_in_parallel(map(shrink_image, paths))))

    def select_test_rows(self, is_selected: Callable[[str], object]) -> np.ndarray:
        """Return the test rows whose label satisfies `is_selected`."""
        rows = [row for row in self.benchmark.test_rows if is_selected(self.labels[row])]
        return np.array(rows, int)

    def decide_rows(self, models: Sequence[StoredModel], rows: np.ndarray) -> Outcomes:
        """Apply `models`, which may be another dataset's, to this dataset's `rows`."""
        return decide_batches(models, self.benchmark.features.iter_batches(rows))

    def train_without_text_encoder(self) -> list[TrainingResult]:
        """Return each seed's result for the same features, as if there were no text encoder."""
        benchmark = copy(self.benchmark)
        benchmark.features = copy(benchmark.features)
        settings = {"extra_block": benchmark.params.extract.extra_block}
        benchmark.features.identity = {"settings": settings}
        return [benchmark.train_sek(training) for training in self.training_sets]

    def train_without_classes(self, seed: int) -> TrainingResult:
        """Train without every fifth class, starting at index `seed`."""
        training = self.training_sets[seed]
        is_kept = training.labels % len(self.training_sets) != seed
        kept_classes, labels = np.unique(training.labels[is_kept], return_inverse=True)
        classes = [training.classes[index] for index in kept_classes]
        rows, folds = training.rows[is_kept], training.folds[is_kept]
        return self.benchmark.train_sek(TrainingSet(rows, labels, folds, classes))


def attach_thresholds(results: Iterable[TrainingResult], accuracy: float) -> list[StoredModel]:
    """Return the model of each result, with its threshold for the target `accuracy`."""
    settings = AcceptParams(accuracy=accuracy)
    return [get_task().attach_thresholds(trained, settings) for trained in results]


def decide_batches(models: Sequence[StoredModel], batches: Iterable[np.ndarray]) -> Outcomes:
    """Apply each of `models` to the feature `batches`, of which there must be at least one."""
    predicted: list[list[str]] = [[] for _ in models]
    decisions: list[list[int]] = [[] for _ in models]
    for batch in batches:
        for index, model in enumerate(models):
            logits = load_head(model).compute_logits(batch).astype(np.float64)
            policy = get_task().create_decision_policy(model)
            predicted[index].extend(np.array(model.info["classes"])[logits.argmax(1)])
            decisions[index].extend(policy.compute_decisions(batch, logits).decision_indices)
    return Outcomes(np.array(predicted), np.array(decisions))


def shrink_image(path: Path) -> bytes:
    """Return the image at `path`, shrunk and saved as a JPEG."""
    image = read_image(path)
    side = min(MAX_SHRUNK_SIDE, round(MAX_SHRUNK_SCALE * max(image.size)))
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def normalize_label(label: str) -> str:
    """Return a label's letters, so that `LivingRoom` and `living_room` are equal."""
    return re.sub("[^a-z]", "", label.lower())
