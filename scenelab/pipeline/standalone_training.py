"""`scenelab train`: the pipeline's SEK branch in one process, with no intermediate files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.datasets.manifest import build_training_set
from scenelab.datasets.prepare import prepare_dataset
from scenelab.evaluation.audit import predict_held_out, rank_findings
from scenelab.evaluation.metrics import evaluate_model
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.run import open_dataset_features
from scenelab.methods.registry import load_head
from scenelab.params import Params
from scenelab.pipeline.final_model import TrainingInputs
from scenelab.pipeline.standalone_report import build_report_contents, write_report
from scenelab.pipeline.train_sek import fit_sek_model
from scenelab.report.contents import CommandRun, ReportContents
from scenelab.storage.models import write_model


def train_on_dataset(
    params: Params,
    root: Path,
    model_path: Path,
    report_path: Path | None = None,
    corrections_path: Path | None = None,
) -> ReportContents:
    """Train, store and evaluate a SEK model, and print the dataset's summary.

    Args:
        params: The parameters, of which `dataset` is unused.
        root: The dataset directory.
        model_path: The model file to write.
        report_path: The HTML report to write, with the label audit, if any.
        corrections_path: The corrections file to apply, if any.

    Returns:
        The results, for `format_summary`.

    Raises:
        ScenelabError: If the dataset or the corrections are invalid, or a file can't be written.
    """
    dataset = prepare_dataset(
        root, params.split, params.seed, params.classes, corrections_path, task=params.task
    )
    print(dataset.format_summary(in_project=False), flush=True)
    samples = dataset.samples
    training = build_training_set(samples, dataset.folds)
    inputs = TrainingInputs(samples, training, dataset.groups, dataset.unchecked_paths)

    create_extractor = partial(NetworkExtractor, params.extract, dataset.white_level)
    with open_dataset_features(create_extractor, root, samples) as features:
        trained = fit_sek_model(params, features, inputs)
        write_model(model_path, trained.model)
        results = evaluate_model(
            trained.model,
            load_head(trained.model),
            features,
            samples,
            len(dataset.skipped),
            groups=dataset.groups,
            unchecked_paths=dataset.unchecked_paths,
        )
        command = CommandRun("train", model_path, report_path)
        contents = build_report_contents(root, dataset, trained.model, results, command)
        if report_path:
            predictions = predict_held_out(trained, features, samples)
            findings = rank_findings(predictions, dataset.duplicate_pairs)
            contents = replace(contents, findings=findings)
            write_report(report_path, contents, trained.model, features, corrections_path)
    return contents
