"""The `prepare` stage: validate the images, and assign them to a split and validation folds."""

import os
from pathlib import Path

from scenelab.datasets import manifest
from scenelab.datasets.correction_history import guard_against_stale_save
from scenelab.datasets.corrections import CORRECTIONS_PATH
from scenelab.datasets.demo import draw_demo_if_missing
from scenelab.datasets.prepare import prepare_dataset
from scenelab.errors import escape_control_characters
from scenelab.files import expand_user, resolve_project_path, write_file
from scenelab.params import Params
from scenelab.pipeline.sources import track_sources
from scenelab.report.dataset_location import write_location_stylesheet


def run_prepare(params: Params, directory: Path) -> None:
    """Prepare the dataset `params.root`, write the files in `directory`/data, and print a summary.

    Relative dataset paths and corrections.csv are resolved against the working directory.

    Raises:
        ScenelabError: If the dataset or the corrections are invalid.
    """
    root = params.root
    draw_demo_if_missing(root)
    # Printed first, so that it also precedes an error.
    print(_format_dataset_location(root, params.dataset), flush=True)
    with guard_against_stale_save(resolve_project_path(CORRECTIONS_PATH)):
        dataset = prepare_dataset(root, params.split, params.seed, params.classes, task=params.task)

    data_directory = directory / "data"
    manifest.write_manifest(data_directory / "manifest.csv", dataset.samples)
    manifest.write_folds(data_directory / "folds.csv", dataset.folds, dataset.audit_folds)
    manifest.write_groups(data_directory / "groups.csv", dataset.groups)
    manifest.write_white_level(data_directory / "decoding.json", dataset.white_level)
    manifest.write_skipped(data_directory / "skipped.csv", dataset.skipped)
    manifest.write_duplicate_pairs(data_directory / "copies.csv", dataset.duplicate_pairs)
    manifest.write_applied_corrections(data_directory / "corrected.csv", dataset.corrected)
    manifest.write_unchecked_paths(data_directory / "unchecked.csv", dataset.unchecked_paths)
    write_file(data_directory / "sources.txt", track_sources(params.dataset))
    write_location_stylesheet(directory, root)
    print(dataset.format_summary())


def _format_dataset_location(root: Path, dataset: str) -> str:
    """Name the directory `root`, and the reason if it isn't the `dataset` parameter's."""
    line = f"Dataset: {os.path.abspath(root)}"
    if root != resolve_project_path(expand_user(dataset)):
        line += f", from SCENELAB_DATASET, since `dataset: {dataset}` does not exist"
    return escape_control_characters(line)
