"""Read the `labels.csv` of a directory whose images are only partly labelled."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets.label_sets import (
    MULTICLASS,
    MULTILABEL,
    SEPARATOR,
    is_valid_label_name,
    parse_label_set,
)
from scenelab.datasets.labels import canonicalize_labels
from scenelab.datasets.manifest import Sample
from scenelab.datasets.readers.formats.table.columns import Schema, infer_schema
from scenelab.datasets.readers.formats.table.header import find_titled_columns
from scenelab.datasets.readers.formats.table.reader import LAYOUT, MAIN_TABLE
from scenelab.datasets.readers.formats.table.rows import read_annotations
from scenelab.datasets.readers.interface import Annotation, DatasetFiles, ReaderResult
from scenelab.datasets.readers.label_set_samples import format_label_sets
from scenelab.datasets.readers.paths import PathResolver
from scenelab.datasets.readers.table_files import Table, build_file_error, read_tables
from scenelab.errors import ScenelabError, format_list
from scenelab.params import SplitParams


class ImageLabels(NamedTuple):
    """What is known about one labelled image."""

    labels: tuple[str, ...]  # Its class; in a multi-label task, all that apply, possibly none.
    split: str = "train"  # "train" or "test".
    unlabelled: tuple[str, ...] = ()  # In a multi-label task, those not known to be absent either.


class TableLayout(NamedTuple):
    """Where the table keeps its values, for a program that edits it. Columns count from 0."""

    encoding: str
    header: list[str]  # Empty if there is none.
    header_line: int  # Lines count from 1. It is 0 if there is no header.
    path_column: int
    label_column: int | None
    split_column: int | None
    is_one_hot: bool  # Whether the labels are in any form other than one column of names.
    lines: dict[str, list[int]]  # The line on which each row starts, by image path.


class LabelTable(NamedTuple):
    """The contents of `labels.csv`."""

    labels: dict[str, ImageLabels]  # By image path, in the rows' order. Blank cells are omitted.
    classes: list[str]  # Sorted.
    task: str
    layout: TableLayout | None = None  # None if the file is missing or empty.
    missing_paths: Sequence[str] = ()  # As written, in the rows that match no image.


def read_labels(
    root: Path, paths: Sequence[str], task: str | None = None, settings: SplitParams | None = None
) -> LabelTable:
    """Read `root / "labels.csv"` as training does, but allow any number of rows and classes.

    Args:
        root: The directory. It needs no table.
        paths: Its images, relative to it.
        task: The task. By default, it is multi-label if an image has several labels.
        settings: The `split` parameters, which may name the table's columns and encoding.

    Raises:
        ScenelabError: If the table is malformed, or gives an image several labels although `task`
            is multiclass.
    """
    settings = settings or SplitParams()
    table = Table(MAIN_TABLE, [])
    if (root / MAIN_TABLE).exists():
        (table,) = read_tables(root, MAIN_TABLE, settings.encoding)
    if not table.rows:
        return LabelTable({}, [], task or MULTICLASS)

    dataset = DatasetFiles(root, settings, PathResolver(paths), PathResolver([]), [])
    dataset = dataset._replace(is_multilabel=task == MULTILABEL)
    layout, missing_paths = _find_layout(table, _infer_table_schema(table, dataset), dataset)
    table = table._replace(rows=[row for row in table.rows if row.line not in missing_paths])
    annotations = _read_table_annotations(table, dataset) if layout.lines else []
    if task is None and any(SEPARATOR in annotation.label for annotation in annotations):
        return read_labels(root, paths, MULTILABEL, settings)

    parse_annotations = _parse_label_sets if dataset.is_multilabel else _parse_classes
    labels = parse_annotations(annotations)
    classes = sorted({name for item in labels.values() for name in item.labels + item.unlabelled})
    written_paths = list(filter(None, missing_paths.values()))
    return LabelTable(labels, classes, task or MULTICLASS, layout, written_paths)


def validate_class_names(names: Iterable[str], task: str) -> None:
    """Raise ScenelabError if one of `names` can't be a class of `task`."""
    for name in names:
        if not name.strip():
            raise ScenelabError(f"the class name {name!r} is blank; give it at least one word")
        if task == MULTILABEL and not is_valid_label_name(name):
            raise ScenelabError(
                f"{name!r} can't name a label, since `none`, `;` and a leading `?` are reserved"
            )


def _infer_table_schema(table: Table, dataset: DatasetFiles) -> Schema:
    schema = infer_schema(table, dataset, (), has_other_labels=False)
    if schema is None:
        problem = "has no column that names the images; give it the header path,label"
        raise build_file_error(MAIN_TABLE, problem)
    return schema


def _find_layout(
    table: Table, schema: Schema, dataset: DatasetFiles
) -> tuple[TableLayout, dict[int, str]]:
    """Return the layout, and by line the path of each row that names no existing image."""
    written_paths = [row.get_cell(schema.path_index) for row in schema.rows]
    hints = [row.cells for row in schema.rows]
    matches = dataset.images.resolve_paths(written_paths, hints=hints) if hints else []
    lines, missing_paths = defaultdict(list), {}
    for row, written_path, candidates in zip(schema.rows, written_paths, matches, strict=True):
        if candidates:
            lines[candidates[0]].append(row.line)
        else:
            missing_paths[row.line] = written_path

    def find_column(title: str) -> int | None:
        """The schema omits a column whose cells are all blank."""
        return next(iter(find_titled_columns(schema.header, title)), None)

    header_rows = (row for row in table.rows if [c.strip("'") for c in row.cells] == schema.header)
    label_title = dataset.settings.label_column or "label"
    layout = TableLayout(
        encoding=table.encoding,
        header=schema.header,
        header_line=next((row.line for row in header_rows), 0),
        path_column=schema.path_index,
        label_column=schema.labels[0].index if schema.labels else find_column(label_title),
        split_column=schema.split.index if schema.split else find_column("split"),
        is_one_hot=schema.is_one_hot or len(schema.labels) > 1 or schema.presence is not None,
        lines=dict(lines),
    )
    return layout, missing_paths


def _read_table_annotations(table: Table, dataset: DatasetFiles) -> list[Annotation]:
    file = read_annotations(MAIN_TABLE, _infer_table_schema(table, dataset), dataset, set())
    if file.errors:
        raise file.errors[0]
    return file.annotations


def _parse_classes(annotations: Sequence[Annotation]) -> dict[str, ImageLabels]:
    for item in annotations:
        if len(item.labels) > 1:
            problem = f"{item.path} has the labels {format_list(item.labels)}, but task=multiclass"
            raise build_file_error(f"{item.origin}:", f"{problem}; keep one")
    samples = [Sample(item.path, item.label, item.split) for item in annotations]
    samples, _ = canonicalize_labels(samples, clear_missing_values=False)
    return {
        sample.path: ImageLabels((sample.label,), _get_split(sample.split))
        for sample in samples
        if sample.label
    }


def _parse_label_sets(annotations: Sequence[Annotation]) -> dict[str, ImageLabels]:
    texts, _ = format_label_sets(ReaderResult(LAYOUT, MAIN_TABLE, list(annotations)))
    labels = {}
    for annotation, text in zip(annotations, texts, strict=True):
        if text:
            present, unlabelled = parse_label_set(text)
            labels[annotation.path] = ImageLabels(present, _get_split(annotation.split), unlabelled)
    return labels


def _get_split(split: str) -> str:
    return "test" if split == "test" else "train"
