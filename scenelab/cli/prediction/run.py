"""Find the input images, classify them, and pass each prediction to the requested outputs."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from scenelab.cli.prediction.evidence import EvidenceWriter
from scenelab.cli.prediction.inputs import InputImages
from scenelab.cli.prediction.output import (
    OutputFormat,
    format_csv_header,
    format_prediction,
    print_csv_header,
    print_error,
)
from scenelab.cli.prediction.path_list import PathList
from scenelab.cli.prediction.sorting import ImageSorter
from scenelab.cli.prediction.summary import format_decision_counts, format_table_summary
from scenelab.cli.prediction.table import PredictionTable, open_table
from scenelab.errors import ScenelabError
from scenelab.export.table_row import list_columns
from scenelab.model import Model
from scenelab.parallel import track_progress
from scenelab.tasks.decision import get_expected_shares


class OutputOptions(NamedTuple):
    """Where predictions go, apart from an `--output` table."""

    output_format: OutputFormat | None  # The format of each line on stdout. None prints nothing.
    top: int  # The number of classes in each JSON record.
    evidence_directory: Path | None = None  # The value of `--explain`.
    sort_directory: Path | None = None  # The value of `--sort`.


class _Outcome(NamedTuple):
    decision_counts: Counter[str]
    error_count: int
    notes: list[str]  # Lines for the summary.


def classify_paths(model: Model, paths: Sequence[Path], options: OutputOptions) -> int:
    """Print one prediction for each image on stdout, and errors and a summary on stderr.

    Args:
        model: The classifier.
        paths: Image files, and directories to search recursively.
        options: The requested outputs.

    Returns:
        The number of unreadable images plus the number of directories without images.

    Raises:
        ScenelabError: There is no image to classify, or the sort directory can't be used.
    """
    with closing(InputImages(paths, options.sort_directory, None)) as inputs:
        for directory in inputs.empty_directories:
            print_error(f"{directory} holds no images")
        if not inputs.paths:
            _print_summary(inputs.format_skipped_summary())
            raise ScenelabError(
                "nothing to classify; pass an image, or a directory that holds images"
            )
        outcome = _classify_images(model, inputs.paths, inputs, options)
    counts_line = f"{format_decision_counts(outcome.decision_counts)} {model.decision_policy.note}"
    _print_summary(counts_line.strip(), inputs.format_skipped_summary(), *outcome.notes)
    return outcome.error_count + len(inputs.empty_directories)


def update_table(
    model: Model, paths: Sequence[Path], table_path: Path, options: OutputOptions
) -> int:
    """Make the table list the images in `paths`, classifying only the new and changed ones.

    Args:
        model: The classifier.
        paths: Image files, and directories to search recursively.
        table_path: The value of `--output`.
        options: Further outputs, which get only the images that this run classifies.

    Returns:
        The number of new or changed images that are unreadable.

    Raises:
        ScenelabError: One of `paths` doesn't exist, or the table can't be used.
    """
    for path in paths:
        if not path.exists():
            raise ScenelabError(f"{path} doesn't exist, so --output {table_path} was not changed")
    with (
        open_table(table_path) as table,
        closing(InputImages(paths, options.sort_directory, table_path)) as inputs,
    ):
        if table.apply_settings(_list_settings(model, options)):
            _print_summary("The model, --sort or --explain changed, so the table starts again.")
        table.state.set_inputs(inputs.paths)
        with closing(table.state.find_changed_inputs()) as changed_paths:
            outcome = _classify_images(model, changed_paths, inputs, options, table)
        table.write_rows(format_csv_header(model, inputs.paths))
        # An empty directory may be an unmounted drive, whose results are needed again later.
        removed_count = 0 if inputs.empty_directories else table.state.delete_other_results()
    expected_shares = get_expected_shares(model.stored)
    _print_summary(
        *format_table_summary(table, outcome.decision_counts, removed_count, expected_shares),
        model.decision_policy.note,
        *(f"{directory} holds no images." for directory in inputs.empty_directories),
        inputs.format_skipped_summary(),
        *outcome.notes,
    )
    return outcome.error_count


def _list_settings(model: Model, options: OutputOptions) -> list[str]:
    """Return everything that decides what a run writes for an image, except the image."""
    directories = (options.evidence_directory, options.sort_directory)
    return [
        model.stored.compute_digest(),
        *list_columns(model),
        *(os.path.abspath(directory) if directory else "" for directory in directories),
    ]


def _classify_images(
    model: Model,
    image_paths: PathList,
    inputs: InputImages,
    options: OutputOptions,
    table: PredictionTable | None = None,
) -> _Outcome:
    """Classify `image_paths`, which are some or all of `inputs`, and write every output."""
    sorter = evidence_writer = None
    if options.sort_directory:
        sorter = ImageSorter(options.sort_directory, model.classes, model.task)
    if options.evidence_directory and image_paths:
        evidence_writer = EvidenceWriter(
            options.evidence_directory, inputs.paths, model.white_level
        )
    if options.output_format == "csv":
        print_csv_header(model, image_paths)
    decision_counts: Counter[str] = Counter()
    if not image_paths:
        return _Outcome(decision_counts, 0, [])

    predictions = model.stream(image_paths, options.top, explain=evidence_writer is not None)
    if sys.stderr.isatty():
        predictions = track_progress(predictions, len(image_paths), "predicting")
    for image_path, prediction in zip(image_paths, predictions, strict=True):
        if prediction.error is not None:
            print_error(f"{image_path}: {prediction.error}")
        else:
            decision_counts[str(prediction.decision)] += 1
            if options.output_format:
                tqdm.write(format_prediction(image_path, prediction, options.output_format))
                sys.stdout.flush()
            if evidence_writer:
                evidence_writer.write_images(Path(image_path), prediction)
            if sorter:
                sorter.copy_image(Path(image_path), prediction)
        if table:  # Last, so that a kill leaves no stored image without its other outputs.
            table.state.store_prediction(image_path, prediction)
    error_count = len(image_paths) - decision_counts.total()
    return _Outcome(decision_counts, error_count, [sorter.format_summary()] if sorter else [])


def _print_summary(*lines: str) -> None:
    for line in filter(None, lines):
        print(line, file=sys.stderr)
