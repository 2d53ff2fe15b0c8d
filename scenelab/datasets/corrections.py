"""Read the project's corrections.csv, which overrides the dataset's labels."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets.correction_labels import (
    collect_classes,
    collect_label_sets,
    find_similar_class,
    index_classes,
    validate_class,
)
from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL, list_mentioned_names
from scenelab.datasets.labels import normalize_case
from scenelab.datasets.manifest import Sample
from scenelab.datasets.readers.paths import normalize_path
from scenelab.datasets.readers.table_files import Row, read_tables
from scenelab.errors import ScenelabError, format_list
from scenelab.images import is_image_name

CORRECTIONS_PATH = Path("corrections.csv")  # Relative to the project directory.
REQUIRED_COLUMNS = ("path", "label")
COLUMNS = (*REQUIRED_COLUMNS, "sha256", "edit_id")


class CorrectionRow(NamedTuple):
    path: str  # Spelled as in the dataset, if it names a sample.
    label: str  # Empty to exclude the sample.
    sha256: str = ""  # If set, the row applies only while the file has this digest.
    edit_id: str = ""  # Set by the report; see correction_history.py.
    extra_cells: tuple[str, ...] = ()  # The user's own columns.

    @property
    def cells(self) -> tuple[str, ...]:
        return (self.path, self.label, self.sha256, self.edit_id, *self.extra_cells)


class CorrectionTable(NamedTuple):
    rows: Sequence[CorrectionRow] = ()
    extra_columns: tuple[str, ...] = ()

    @property
    def header(self) -> tuple[str, ...]:
        return (*COLUMNS, *self.extra_columns)

    @property
    def paths(self) -> set[str]:
        return {row.path for row in self.rows}

    @property
    def revision(self) -> str:
        """A short digest that ignores the file's encoding, separator and spelling of paths."""
        rows = sorted((get_path_key(row.path), *row.cells[1:]) for row in self.rows)
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:8]


def read_correction_table(file: Path, sample_paths: Collection[str] = ()) -> CorrectionTable:
    """Parse a corrections file. A missing or empty file gives an empty table.

    Args:
        file: The CSV file. Its columns may be in any order and letter case.
        sample_paths: The dataset's paths. A row's path that differs from one only in letter case
            or slashes takes its spelling.

    Raises:
        ScenelabError: If the header is missing or a row is malformed.
    """
    rows = read_tables(file.parent, file.name)[0].rows if file.exists() else []
    if not rows:
        return CorrectionTable()
    header_index = _find_header_index(rows, file)
    header = rows[header_index].cells
    column_names = [normalize_case(cell) for cell in header]
    for name in COLUMNS:
        if column_names.count(name) > 1:
            raise ScenelabError(f"{file.name} has two columns named {name}; remove one")
    indices = [column_names.index(name) if name in column_names else None for name in COLUMNS]
    extra_indices = [index for index in range(len(header)) if index not in indices]

    exact_paths = set(sample_paths)
    path_by_key = {get_path_key(path): path for path in sample_paths}
    corrections = []
    for row in rows[header_index + 1 :]:
        if row.cells == header:  # Concatenated files repeat the header.
            continue
        path, label, sha256, edit_id = (row.get_cell(index) for index in indices)
        if path not in exact_paths:
            path = path_by_key.get(get_path_key(path), path)
        extra_cells = tuple(row.get_cell(index) for index in extra_indices)
        correction = CorrectionRow(path, label, sha256.lower(), edit_id, extra_cells)
        is_comment = path.startswith("#") and path not in exact_paths
        if not is_comment:
            _validate_row(correction, row, len(header), f"{file.name}, line {row.line}")
        corrections.append(correction)
    return CorrectionTable(corrections, tuple(header[index] for index in extra_indices))


def resolve_corrections(
    table: CorrectionTable,
    samples: Sequence[Sample],
    sha256_by_path: Mapping[str, str],
    classes: Iterable[str] = (),
    task: str = MULTICLASS,
) -> tuple[dict[str, str], list[str]]:
    """Determine which labels a corrections table changes.

    A row whose `sha256` differs from its file's is ignored. A row's label also applies to
    byte-identical files that have no row, which would otherwise conflict with it.

    Args:
        table: The result of `read_correction_table` for the paths of `samples`.
        samples: Every sample, labelled or not, with its label from the dataset.
        sha256_by_path: The digest of each readable file.
        classes: The names in the `classes` parameter.
        task: The `task` parameter. `collect_label_sets` describes a multi-label task's cells.

    Returns:
        The new label of each sample whose label changes, by path, with "" for an excluded sample;
        and notes for the summary.

    Raises:
        ScenelabError: If a row names an unknown path or class, or contradicts another row.
    """
    original_labels = {sample.path: sample.label for sample in samples}
    unknown_paths = [
        row.path
        for row in table.rows
        if row.path and row.path not in original_labels and not row.path.startswith("#")
    ]
    if unknown_paths:
        raise ScenelabError(
            f"{CORRECTIONS_PATH} names images that aren't in the dataset: "
            f"{format_list(unknown_paths)}. Write each path as data/manifest.csv does, or remove "
            "the row if its image was deleted."
        )

    current_rows, outdated_paths = [], []
    for row in table.rows:
        if row.path not in original_labels:
            continue
        if row.sha256 and row.sha256 != sha256_by_path.get(row.path):
            outdated_paths.append(row.path)
        else:
            current_rows.append(row)

    known_classes = _index_classes(samples if current_rows else [], classes, task)
    cells = [(row.path, row.label) for row in current_rows]
    if task == MULTILABEL:
        labels = collect_label_sets(cells, known_classes, original_labels)
    else:
        labels = collect_classes(cells, known_classes)
        class_names = {"", *known_classes.values()}
        for path, label in labels.items():
            validate_class(path, label, class_names)
    labels = _extend_to_identical_files(labels, sha256_by_path)
    changes = {path: label for path, label in labels.items() if label != original_labels[path]}

    notes = []
    if outdated_paths:
        notes.append(
            f"Ignored in {CORRECTIONS_PATH}, since the file no longer has the row's sha256: "
            f"{format_list(outdated_paths)}. Delete the row, or clear its sha256 to apply it."
        )
    return changes, notes


def find_checked_paths(table: CorrectionTable, sha256_by_path: Mapping[str, str]) -> set[str]:
    """Return the images whose label a row sets or confirms, and the files identical to them."""
    digests = {
        sha256_by_path[row.path]
        for row in table.rows
        if row.label and row.path in sha256_by_path and row.sha256 in ("", sha256_by_path[row.path])
    }
    return {path for path, sha256 in sha256_by_path.items() if sha256 in digests}


def list_new_classes(file: Path, samples: Sequence[Sample], classes: Iterable[str]) -> list[str]:
    """List the labels in a corrections file that neither the dataset nor `classes` has.

    A label within typo distance of a class that keeps samples is omitted, so that `prepare`
    still reports it.

    Args:
        file: The corrections file, which need not exist.
        samples: Every sample, with its label from the dataset.
        classes: The names in the `classes` parameter.

    Raises:
        ScenelabError: If the file is malformed.
    """
    sample_paths = {sample.path for sample in samples}
    rows = read_correction_table(file, sample_paths).rows
    known_classes = _index_classes(samples, classes, MULTICLASS)
    cells = [(row.path, row.label) for row in rows if row.path in sample_paths]
    labels = collect_classes(cells, known_classes)
    new_classes = set(labels.values()) - {"", *known_classes.values()}
    classes_in_use = {labels.get(sample.path, sample.label) for sample in samples} - new_classes
    return sorted(name for name in new_classes if not find_similar_class(name, classes_in_use))


def get_path_key(path: str) -> str:
    """Return a key that is equal for paths that differ only in letter case or slashes."""
    return normalize_case(normalize_path(path)) if path else ""


def _find_header_index(rows: Sequence[Row], file: Path) -> int:
    for index, row in enumerate(rows):
        if set(REQUIRED_COLUMNS) <= set(map(normalize_case, row.cells)):
            return index
        is_title = sum(map(bool, row.cells)) == 1 or row.cells[0].startswith("#")
        if not is_title:
            break
    raise ScenelabError(f"{file.name} needs a header with the columns path and label")


def _validate_row(correction: CorrectionRow, row: Row, column_count: int, location: str) -> None:
    if any(row.cells[column_count:]):
        raise ScenelabError(
            f"{location} has more cells than the header; quote any cell that contains a separator"
        )
    if correction.label and not correction.path:
        raise ScenelabError(f"{location} has the label {correction.label!r} but no path")
    if "\n" in correction.label or any(map(_contains_later_row, correction.extra_cells)):
        raise ScenelabError(f"{location}: a cell spans several lines; close its quote")
    if correction.sha256 and not re.fullmatch(r"[0-9a-f]{64}", correction.sha256):
        raise ScenelabError(
            f"{location}: sha256 must be 64 hexadecimal digits or empty, not {correction.sha256!r}"
        )


def _contains_later_row(cell: str) -> bool:
    """Return whether a line after the first names an image, as follows an unclosed quote."""
    later_lines = cell.partition("\n")[2]
    return any(is_image_name(text.strip()) for text in re.split(r'[,;|\t\r\n"]+', later_lines))


def _index_classes(samples: Sequence[Sample], classes: Iterable[str], task: str) -> dict[str, str]:
    """The dataset's spelling takes precedence."""
    return index_classes([*classes, *list_mentioned_names((s.label for s in samples), task)])


def _extend_to_identical_files(
    labels: Mapping[str, str], sha256_by_path: Mapping[str, str]
) -> dict[str, str]:
    labels_by_sha256 = defaultdict(set)
    for path, label in labels.items():
        if label and path in sha256_by_path:
            labels_by_sha256[sha256_by_path[path]].add(label)
    extended = dict(labels)
    for path, sha256 in sha256_by_path.items():
        candidates = labels_by_sha256.get(sha256, ())
        if len(candidates) == 1:
            extended.setdefault(path, *candidates)
    return extended
