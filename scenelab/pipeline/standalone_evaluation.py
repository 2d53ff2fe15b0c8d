"""`scenelab evaluate`: score stored models on any labelled dataset."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.datasets.prepare import PreparedDataset, prepare_evaluation_dataset
from scenelab.errors import ScenelabError, escape_control_characters
from scenelab.evaluation.audit import predict_test_split, rank_findings
from scenelab.evaluation.metrics import evaluate_feature_batches
from scenelab.evaluation.results import EvaluationResults
from scenelab.evaluation.training_images import get_training_digests, has_unrecorded_training_images
from scenelab.evaluation.training_overlap import separate_training_images
from scenelab.extraction.run import open_dataset_features
from scenelab.methods.registry import load_extractor, load_head
from scenelab.model import Model
from scenelab.params import Params
from scenelab.pipeline.standalone_report import build_report_contents, write_report
from scenelab.report.contents import CommandRun, ReportContents
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel

UNRECORDED_TRAINING_IMAGES_NOTE = (
    "{model} is from an earlier release, and doesn't record its training images. "
    "If these images include any, its score is too high."
)


class DatasetEvaluation(NamedTuple):
    """The outcome of `evaluate_on_dataset`."""

    contents: ReportContents  # The model's results, for `format_summary`.
    baseline_results: EvaluationResults | None


def evaluate_on_dataset(
    model: Model,
    root: Path,
    params: Params,
    *,
    baseline: Model | None = None,
    report_path: Path | None = None,
    corrections_path: Path | None = None,
) -> DatasetEvaluation:
    """Score `model` on a dataset's test split or, if it has none, on all its images.

    Args:
        model: A model that was loaded from a file.
        root: The dataset directory.
        params: Its `split` and `seed` say how the dataset is read.
        baseline: A second model to score on the same images. Both models' training images are left
            out.
        report_path: The HTML report of `model` to write, if any.
        corrections_path: The corrections file to apply, if any.

    Raises:
        ScenelabError: If the dataset is invalid or has only training images, or the two models are
            for different tasks.
    """
    assert model.path is not None
    if baseline and baseline.task != model.task:
        raise ScenelabError(
            f"{model.path} has task={model.task} and --baseline {baseline.path} has "
            f"task={baseline.task}; compare two models of one task"
        )
    dataset = prepare_evaluation_dataset(
        root,
        params.split,
        model.classes,
        task=model.task,
        corrections_path=corrections_path,
        seed=params.seed,
    )
    print(*dataset.notes, sep="\n", flush=True)
    dataset = _leave_out_training_images(dataset, [model, baseline] if baseline else [model])
    test_samples = [sample for sample in dataset.samples if sample.split == "test"]
    command = CommandRun(
        "evaluate", model.path, report_path, len(dataset.samples) - len(test_samples)
    )

    with _open_test_features(model.stored, root, dataset) as features:
        results = score_test_split(model.stored, dataset, features)
        contents = build_report_contents(root, dataset, model.stored, results, command)
        contents = replace(contents, samples=test_samples)
        if report_path:
            predictions = predict_test_split(model.stored, features, test_samples)
            contents = replace(contents, findings=rank_findings(predictions, ()))
            write_report(report_path, contents, model.stored, features, corrections_path)
    if baseline is None:
        return DatasetEvaluation(contents, None)
    with _open_test_features(baseline.stored, root, dataset) as features:
        return DatasetEvaluation(contents, score_test_split(baseline.stored, dataset, features))


def score_test_split(
    model: StoredModel, dataset: PreparedDataset, features: FeatureFile
) -> EvaluationResults:
    """Return the results of `model`, given `features` with one row for each test sample only."""
    return evaluate_feature_batches(
        model,
        load_head(model),
        features.iter_batches(np.arange(features.shape[0])),
        dataset.samples,
        len(dataset.skipped),
        groups=dataset.groups,
        unchecked_paths=dataset.unchecked_paths,
    )


def _leave_out_training_images(
    dataset: PreparedDataset, models: Sequence[Model]
) -> PreparedDataset:
    training_digests: set[str] = set()
    for model in models:
        training_digests |= get_training_digests(model.stored)
        if has_unrecorded_training_images(model.stored):
            note = UNRECORDED_TRAINING_IMAGES_NOTE.format(model=model.path)
            print(escape_control_characters(note))
    return separate_training_images(dataset, training_digests)


def _open_test_features(
    model: StoredModel, root: Path, dataset: PreparedDataset
) -> AbstractContextManager[FeatureFile]:
    samples = [sample for sample in dataset.samples if sample.split == "test"]
    return open_dataset_features(partial(load_extractor, model), root, samples)
