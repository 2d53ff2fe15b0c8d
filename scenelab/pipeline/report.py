"""The `report` stage: write results/report.html and print the verdict."""

from collections.abc import Sequence
from pathlib import Path

from scenelab.datasets.corrections import CORRECTIONS_PATH, read_correction_table
from scenelab.datasets.manifest import (
    read_applied_corrections,
    read_manifest,
    read_skipped,
    read_unchecked_paths,
    read_white_level,
)
from scenelab.evaluation.audit import read_audit
from scenelab.evaluation.results import read_results
from scenelab.files import resolve_project_path, write_file
from scenelab.params import Params
from scenelab.report.contents import ReportContents
from scenelab.report.evidence import compute_evidence
from scenelab.report.page import render_report
from scenelab.report.verdict import format_summary
from scenelab.storage.features import open_features
from scenelab.storage.models import read_model


def run_report(params: Params, directory: Path, methods: Sequence[str]) -> None:
    """Write results/report.html in `directory`, and print the verdict.

    corrections.csv is read from the working directory.

    Args:
        params: The project's parameters.
        directory: The project directory, which holds the outputs of the earlier stages.
        methods: The keys of the evaluated methods to include.
    """
    samples = read_manifest(directory / "data/manifest.csv")
    results = {method: read_results(directory / "results" / method) for method in methods}
    evidence = {}
    if "sek" in results:
        model = read_model(directory / "models/sek.safetensors")
        with open_features(directory / "features/cnn.h5", samples) as features:
            evidence = compute_evidence(model, features, samples, results["sek"])
    skipped = read_skipped(directory / "data/skipped.csv")
    dataset_paths = [sample.path for sample in samples] + [file.path for file in skipped]
    corrections_path = resolve_project_path(CORRECTIONS_PATH)
    contents = ReportContents(
        root=params.root,
        samples=samples,
        skipped=skipped,
        results=results,
        evidence=evidence,
        findings=read_audit(directory / "results/audit.csv"),
        applied_corrections=read_applied_corrections(directory / "data/corrected.csv"),
        correction_table=read_correction_table(corrections_path, dataset_paths),
        white_level=read_white_level(directory / "data/decoding.json"),
        unchecked_paths=read_unchecked_paths(directory / "data/unchecked.csv"),
    )
    report_path = directory / "results/report.html"
    write_file(report_path, render_report(contents))
    print(f"\n{format_summary(contents)}\nReport: {report_path}\n")
