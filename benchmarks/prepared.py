"""A dataset prepared for the accuracy benchmarks, whose features are extracted on demand."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.probes import FeatureBenchmark
from scenelab.datasets.manifest import build_training_set
from scenelab.datasets.prepare import prepare_dataset
from scenelab.extraction.extractor import Extractor
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.run import extract_dataset
from scenelab.params import Params, SplitParams, set_params, validate_params
from scenelab.storage.features import open_features

type Overrides = Mapping[str, Any]  # Parameter values by dotted name, such as "extract.size".


def build_params(overrides: Overrides) -> Params:
    """Return the default parameters with `overrides` applied."""
    values = Params().model_dump()
    set_params(values, overrides)
    return validate_params(values)


class BenchmarkDataset:
    """A dataset's samples and folds, with seed 0.

    Args:
        root: The dataset's directory.
        scratch_directory: Where the feature file is written. Datasets may share it.
        settings: The `split` parameters, or None for the defaults.
        task: `multiclass` or `multilabel`.
    """

    def __init__(
        self,
        root: Path,
        scratch_directory: Path,
        settings: SplitParams | None = None,
        task: str = "multiclass",
    ) -> None:
        prepared = prepare_dataset(root, settings or SplitParams(), seed=0, task=task)
        self.root = root
        self.title = f"`{root.name}`"
        self.features_path = scratch_directory / "features.h5"
        self.samples = prepared.samples
        self.white_level = prepared.white_level
        self.training = build_training_set(prepared.samples, prepared.folds)

    def extract_features(self, extractor: Extractor) -> None:
        """Overwrite `features_path`. Progress goes to stderr, since stdout holds the tables."""
        with redirect_stdout(sys.stderr):
            extract_dataset(lambda: extractor, self.root, self.samples, self.features_path)

    @contextmanager
    def open_benchmark(self, overrides: Overrides) -> Iterator[FeatureBenchmark]:
        """Extract the backbone features that `overrides` select, and yield a benchmark on them."""
        params = build_params(overrides)
        self.extract_features(NetworkExtractor(params.extract, self.white_level))
        with open_features(self.features_path, self.samples) as features:
            yield FeatureBenchmark(features, self.samples, self.training, params)
