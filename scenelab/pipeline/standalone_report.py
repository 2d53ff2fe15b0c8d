"""The verdict and the HTML report of `scenelab train` and `scenelab evaluate`."""

from dataclasses import replace
from pathlib import Path

from scenelab.datasets.corrections import read_correction_table
from scenelab.datasets.prepare import PreparedDataset
from scenelab.evaluation.results import EvaluationResults
from scenelab.files import write_file
from scenelab.report.contents import CommandRun, ReportContents
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel


def build_report_contents(
    root: Path,
    dataset: PreparedDataset,
    model: StoredModel,
    results: EvaluationResults,
    command: CommandRun,
) -> ReportContents:
    """Collect what the verdict states about the `results` of `model` on the dataset at `root`."""
    return ReportContents(
        root=root,
        samples=dataset.samples,
        skipped=dataset.skipped,
        results={model.info["method"]: results},
        applied_corrections=dataset.corrected,
        white_level=model.info["extractor"].get("white_level"),
        unchecked_paths=dataset.unchecked_paths,
        command=command,
    )


def write_report(
    path: Path,
    contents: ReportContents,
    model: StoredModel,
    features: FeatureFile,
    corrections_path: Path | None,
) -> None:
    """Write the HTML report of `contents`, with SEK's evidence, to `path`.

    Args:
        path: The output file.
        contents: The result of `build_report_contents`.
        model: The evaluated model.
        features: One row for each of `contents.samples`.
        corrections_path: The corrections file that was applied, which a save from the page extends.
    """
    # Slow to import, and not needed for the verdict.
    from scenelab.report.evidence import compute_evidence
    from scenelab.report.page import render_report

    if model.info["method"] == "sek":
        evidence = compute_evidence(model, features, contents.samples, contents.best_results)
        contents = replace(contents, evidence=evidence)
    if corrections_path:
        dataset_paths = [sample.path for sample in contents.samples]
        dataset_paths += [file.path for file in contents.skipped]
        table = read_correction_table(corrections_path, dataset_paths)
        contents = replace(contents, correction_table=table)
    write_file(path, render_report(contents))
