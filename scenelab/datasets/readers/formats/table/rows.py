"""Convert the rows of one table to annotations."""

import re
from collections.abc import Callable
from operator import itemgetter

from scenelab.datasets.label_sets import NO_LABELS, UNLABELLED_PREFIX, LabelSet
from scenelab.datasets.labels import find_missing_values, normalize_case
from scenelab.datasets.readers.annotations import (
    AnnotationFile,
    combine_flags,
    get_file_split,
    resolve_annotations,
)
from scenelab.datasets.readers.formats.table.columns import Column, Schema, parse_split_flag
from scenelab.datasets.readers.formats.table.indicators import (
    FALSE_VALUES,
    TRUE_VALUES,
    IndicatorParser,
)
from scenelab.datasets.readers.formats.table.label_cells import LabelCellParser
from scenelab.datasets.readers.interface import Annotation, DatasetFiles
from scenelab.datasets.readers.names import parse_split
from scenelab.datasets.readers.table_files import Row, build_file_error
from scenelab.errors import ScenelabError

UNKNOWN_REASON = "predicted as unknown; clear its `decision` cell to keep it"
PREDICTED_DECISIONS = ("accept", "review")

type LabelParser = Callable[[Row], LabelSet]


def read_annotations(
    name: str, schema: Schema, dataset: DatasetFiles, directory_classes: set[str]
) -> AnnotationFile:
    """Read the table `name`. A value such as `NA` is a label if it is in `directory_classes`."""
    file_split = get_file_split(name)
    if schema.is_one_hot:
        parse_labels = _create_indicator_parser(schema, dataset.is_multilabel)
    elif schema.presence:
        parse_labels = _create_presence_parser(schema, schema.presence)
    else:
        parse_labels = _create_name_parser(schema, directory_classes, dataset.is_multilabel)
    missing_groups = find_missing_values(set(schema.group.cells)) if schema.group else set()
    decisions = next((column for column in schema.columns if column.key == "decision"), None)
    decision_index = decisions.index if decisions else None
    # A column with another value, such as `reject`, is the user's own.
    is_prediction_table = decisions and decisions.values <= {*PREDICTED_DECISIONS, "unknown", ""}
    entries, hints, errors = [], [], []
    for row in schema.rows:
        origin = f"{name}, line {row.line}"
        try:
            _check_row(row, schema, dataset)
            labels, unlabelled = parse_labels(row)
            split = _parse_split(row, schema.split, file_split, is_required=bool(labels))
        except ScenelabError as error:
            errors.append(build_file_error(f"{origin}:", str(error)))
            labels, unlabelled, split = (), (), ""
        group = row.get_cell(schema.group.index) if schema.group else ""
        group = "" if group in missing_groups else normalize_case(group)
        skip_reason = ""
        decision = row.get_cell(decision_index).lower()  # From `predict --csv`.
        if labels and decision == "unknown":
            labels, skip_reason = (), UNKNOWN_REASON
        path = row.get_cell(schema.path_index)
        is_predicted = bool(is_prediction_table) and decision in PREDICTED_DECISIONS
        entries.append(
            Annotation(path, labels, split, group, skip_reason, origin, unlabelled, is_predicted)
        )
        hints.append((file_split, *row.cells[:10]))
    file = resolve_annotations(dataset, name, entries, hints=hints)
    return file._replace(errors=[*schema.errors, *errors, *file.errors])


def _check_row(row: Row, schema: Schema, dataset: DatasetFiles) -> None:
    if schema.header and any(row.cells[len(schema.header) :]):
        raise ScenelabError("it has more cells than the header; quote any that has a delimiter")
    text = "".join(row.cells)
    if "\n" not in text and "\r" not in text:
        return
    for index, cell in enumerate(row.cells):
        if "\n" not in cell and "\r" not in cell:
            continue
        # A note may span lines, unless an open quote has made the following rows part of it.
        used_columns = filter(None, (*schema.labels, schema.split, schema.group))
        is_used = index in (schema.path_index, *(column.index for column in used_columns))
        continuation = re.split(r"[\r\n]", cell, maxsplit=1)[1]
        fields = re.findall(r'[^,;|\t\r\n"]+', continuation)
        if is_used or any(dataset.images.matches_image(field.strip()) for field in fields):
            raise ScenelabError("a cell spans several lines; is a quote left open?")


def _create_indicator_parser(schema: Schema, is_multilabel: bool) -> LabelParser:
    """For a 0/1 column for each label."""
    names = [column.title if schema.header else str(column.index) for column in schema.labels]
    distinct_cells = set().union(*(column.cells for column in schema.labels))
    parser = IndicatorParser(names, distinct_cells, is_multilabel)
    indices = [column.index for column in schema.labels]
    select_cells = itemgetter(*indices, indices[0])  # With one index, it wouldn't return a tuple.
    padding = [""] * (max(indices) + 1)
    return lambda row: parser.parse_row(select_cells(row.cells + padding[len(row.cells) :])[:-1])


def _create_presence_parser(schema: Schema, presence: Column) -> LabelParser:
    """For a row for each image and label, with a 0/1 column that says whether the label applies."""
    flag_by_value = dict.fromkeys(TRUE_VALUES, True) | dict.fromkeys(FALSE_VALUES, False)
    flags_by_path: dict[str, dict[str, bool | None]] = {}
    for row, name, cell in zip(schema.rows, schema.labels[0].cells, presence.cells, strict=True):
        flags = flags_by_path.setdefault(row.get_cell(schema.path_index), {})
        if name:
            flags[name] = flag_by_value.get(normalize_case(cell))
    label_sets = combine_flags(flags_by_path)
    # Only an image's first row carries its labels, so that merging its rows stays cheap.
    return lambda row: label_sets.pop(row.get_cell(schema.path_index), LabelSet())


def _create_name_parser(
    schema: Schema, directory_classes: set[str], is_multilabel: bool
) -> LabelParser:
    """For columns whose cells have names."""
    paths = [row.get_cell(schema.path_index) for row in schema.rows]
    has_repeated_paths = len(set(paths)) < len(paths)
    parsers = {
        column.index: LabelCellParser(
            column,
            directory_classes,
            is_multilabel=is_multilabel,
            allow_spaces=len(schema.labels) == 1 and not has_repeated_paths,
        )
        for column in schema.labels
    }

    def parse_labels(row: Row) -> LabelSet:
        names: tuple[str, ...] = ()
        for index, parser in parsers.items():
            names += parser.parse_cell(row.get_cell(index))
        if not is_multilabel:
            return LabelSet(names)
        present = tuple(name for name in names if not name.startswith(UNLABELLED_PREFIX))
        if len(parsers) > 1:  # `none` may fill the columns that an image doesn't need.
            present = tuple(name for name in present if name.lower() != NO_LABELS) or present
        unlabelled = tuple(name[1:] for name in names if name.startswith(UNLABELLED_PREFIX))
        return LabelSet(present, unlabelled)

    return parse_labels


def _parse_split(row: Row, column: Column | None, file_split: str, is_required: bool) -> str:
    if column is None:
        return file_split
    cell = row.get_cell(column.index)
    if column.is_boolean and (flagged_split := parse_split_flag(column.key)):
        if normalize_case(cell) in TRUE_VALUES:
            split = flagged_split
        else:
            split = "test" if flagged_split == "train" else "train"
        # `is_valid = false` in test.csv doesn't make a training image.
        return "test" if split == "train" and file_split == "test" else split
    if cell.lower() == "unassigned":
        return file_split
    if not cell:  # A column may mark only the held-out images.
        return file_split or "train"
    split = parse_split(cell)
    if is_required and not split:
        raise ScenelabError(f"split is {cell!r}, not train, val or test")
    return split
