"""Save the page's decisions in a directory's labels.csv.

A hidden state file beside it holds what the table can't: the classes and their order, the skipped
images, and which cells the page wrote. Only those cells and blank ones are ever changed. The state
file is written first, and lists a changed cell's old and new value until the table is written, so a
kill between the two writes leaves the cell editable.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from scenelab.datasets.label_sets import MULTILABEL, SEPARATOR, format_label_set, parse_label_set
from scenelab.datasets.labels import get_class_key
from scenelab.datasets.readers.formats.table.reader import MAIN_TABLE
from scenelab.datasets.readers.label_lists import split_label_lists
from scenelab.datasets.readers.table_files import build_file_error
from scenelab.errors import ScenelabError
from scenelab.files import write_atomically
from scenelab.params import SplitParams, TaskName
from scenelab.retrieval.labels import ImageLabels, read_labels
from scenelab.server.labelling.messages import Annotation, Change, Edit, Setup, validate_change
from scenelab.server.labelling.table_editing import EditableTable

STATE_NAME = ".scenelab-labelling.json"
LOCK_NAME = ".scenelab-labelling.lock"
LOCK_TIMEOUT_SECONDS = 10


class WrittenRow(NamedTuple):
    """The part of an image's row that the page wrote."""

    labels: tuple[str, ...]  # The label cell is the page's while it has one of these values.
    owns_row: bool
    owns_split: bool


class StoredState(BaseModel):
    """The content of the state file."""

    task: TaskName = "multiclass"
    classes: list[str] = []
    requested_classes: list[str] = []  # Every `--class` so far, even if it was renamed since.
    skipped: dict[str, str] = {}  # The split that each skipped image was drawn for.
    written: dict[str, WrittenRow] = {}


class LabelStore:
    """The labels of the images `paths` below `root`. It is not thread-safe.

    `settings` may name the table's columns and encoding.

    Attributes:
        labels: Each labelled image's labels, in row order.
        setup: The task, and the listed classes followed by any other that a row has.
        revision: Increases with each change.
        missing_paths: Those that rows name, and that don't exist.
        unfillable_paths: The images whose label cell has text that doesn't count as a label, as in
            an `unknown` row of `predict --csv`.

    Raises:
        ScenelabError: If labels.csv or the state file is malformed, here or in any method.
    """

    def __init__(self, root: Path, paths: Sequence[str], settings: SplitParams) -> None:
        self.root = root
        self._settings = settings
        self.paths = dict.fromkeys(paths).keys()  # A set that keeps their order.
        self.revision = 0
        self._saved_paths: set[str] = set()  # Those that have had a label in the file.
        self._contents: list[bytes] | None = None  # Of the two files, when they were last read.
        self.reload_if_changed()

    @property
    def skipped_paths(self) -> list[str]:
        return [p for p in self._state.skipped if p in self.paths and p not in self.labels]

    @property
    def removed_paths(self) -> list[str]:
        """The images whose label the page wrote, and another program has since removed.

        A spreadsheet does that when it saves an outdated copy. Removals before the store was
        created don't count.
        """
        return sorted((self._saved_paths - self.labels.keys()) & self._state.written.keys())

    @property
    def requested_classes(self) -> list[str]:
        return self._state.requested_classes

    def reload_if_changed(self) -> None:
        """Read the files again if another program has changed them."""
        contents = self._read_files()
        if contents == self._contents:
            return
        self._contents = None
        table_data, state_data = contents
        self._state = _parse_state(state_data, self.root / STATE_NAME)
        task = MULTILABEL if self._state.task == MULTILABEL else None
        table = read_labels(self.root, list(self.paths), task, self._settings)
        self._table = EditableTable(table_data, table.layout)
        self.labels = dict(table.labels)
        self.missing_paths = [p for p in table.missing_paths if not os.path.exists(self.root / p)]
        label_cells = self._table.read_label_cells()
        _check_label_separator(label_cells, self.labels)
        self.unfillable_paths = label_cells.keys() - self.labels.keys()
        self._update_setup()
        self._contents = contents

    def get_annotation(self, path: str) -> Annotation:
        """Return what is saved about the image `path`."""
        if entry := self.labels.get(path):
            label = format_label_set(entry.labels, entry.unlabelled)
            return Annotation(label=label, split="test" if entry.split == "test" else "train")
        split = self._state.skipped.get(path)
        return Annotation(split="test" if split == "test" else "", is_skipped=split is not None)

    def is_locked(self, path: str) -> bool:
        """Return whether the image has a label that the page didn't write."""
        if path not in self.labels:
            return path in self.unfillable_paths
        written = self._state.written.get(path)
        label_key = _get_label_key(self.get_annotation(path).label)
        return written is None or label_key not in map(_get_label_key, written.labels)

    def count_skipped_test_images(self) -> int:
        """Return the number of skipped images that were drawn for the test split."""
        return sum(self._state.skipped[path] == "test" for path in self.skipped_paths)

    def count_labels(self, split: str | None = None) -> Counter[str]:
        """Return the number of images that have each class, in one split or in both."""
        entries = (entry for entry in self.labels.values() if split in (None, entry.split))
        return Counter(name for entry in entries for name in entry.labels)

    @contextmanager
    def lock_files(self) -> Iterator[None]:
        """Keep other servers from writing, and bring the store up to date."""
        try:
            with FileLock(self.root / LOCK_NAME, timeout=LOCK_TIMEOUT_SECONDS):
                self.reload_if_changed()
                yield
        except Timeout:
            raise ScenelabError(
                f"another `scenelab label` has held {self.root / LOCK_NAME} for "
                f"{LOCK_TIMEOUT_SECONDS} seconds; stop it, and try again"
            ) from None

    def apply_edit(
        self, edit: Edit, requested_classes: Sequence[str] = ()
    ) -> tuple[Edit, list[str]]:
        """Save the parts of `edit` whose `before` is current. Call it inside `lock_files`.

        Args:
            edit: The changes. An image that keeps a label also keeps its split.
            requested_classes: Names to add to the property of that name.

        Returns:
            The applied edit, and the paths whose labels are locked or were changed meanwhile.

        Raises:
            ScenelabError: If a path or class is unknown, or a file can't be written. labels.csv is
                then unchanged.
        """
        setup_change = edit.setup_change
        if setup_change and setup_change.before != self.setup:
            setup_change = None
        setup = setup_change.after if setup_change else self.setup

        changes, conflicts = [], []
        for change in {change.path: change for change in edit.changes}.values():
            validate_change(change, self.paths, setup)
            current = self.get_annotation(change.path)
            if current.has_same_decision(change.after):
                continue
            if self.is_locked(change.path) or not current.has_same_decision(change.before):
                conflicts.append(change.path)
            else:
                changes.append(Change(path=change.path, before=current, after=change.after))
        if changes or setup_change or requested_classes:
            self._state.requested_classes += requested_classes
            self._save_changes(changes, setup)
        return Edit(changes=changes, setup_change=setup_change), conflicts

    def _save_changes(self, changes: Sequence[Change], setup: Setup) -> None:
        contents, self._contents = self._contents, None  # After a failure, the files are reread.
        state = self._state
        state.task, state.classes = setup.task, list(setup.classes)
        for change in changes:
            self._apply_change(change)
        table_data = self._table.encode_text()
        if self._read_files() != contents:
            raise ScenelabError(f"another program is changing {MAIN_TABLE}; try again")

        state_data = self._write_state()
        relabellings = [change for change in changes if change.before.label or change.after.label]
        if relabellings:
            _replace_file(self.root / MAIN_TABLE, table_data)
        else:
            table_data = contents[0]
        if replacements := [change for change in relabellings if change.before.label]:
            for change in replacements:
                written = state.written.pop(change.path)
                if change.after.label:
                    state.written[change.path] = written._replace(labels=(change.after.label,))
            state_data = self._write_state()
        self._update_setup()
        self._contents = [table_data, state_data]

    def _apply_change(self, change: Change) -> None:
        """Make a change in memory."""
        path, before, after = change.path, change.before, change.after
        state, table = self._state, self._table
        state.skipped.pop(path, None)
        if after.is_skipped and not after.label:
            state.skipped[path] = after.split

        if before.label:
            written = state.written[path]
            state.written[path] = written._replace(labels=(before.label, after.label))
        elif after.label:
            written = WrittenRow((after.label,), not table.has_row(path), not table.get_split(path))
            state.written[path] = written
        else:
            return
        table.set_cell(path, "label", after.label)
        if after.label:
            if not before.label and written.owns_split:
                table.set_cell(path, "split", after.split or "train")
            split = "test" if table.get_split(path) == "test" else "train"
            self.labels[path] = _parse_labels(after.label, state.task)._replace(split=split)
            return
        del self.labels[path]
        if written.owns_split:
            table.set_cell(path, "split", "")
        if written.owns_row:
            table.delete_row_if_blank(path)

    def _update_setup(self) -> None:
        label_sets = dict.fromkeys(self.labels.values())
        names = [name for entry in label_sets for name in entry.labels + entry.unlabelled]
        # A listed class keeps its position, and takes the table's spelling.
        classes = {get_class_key(name): name for name in (*self._state.classes, *names)}
        is_multilabel = any(len(entry.labels) != 1 or entry.unlabelled for entry in label_sets)
        task: TaskName = "multilabel" if is_multilabel else self._state.task
        self.setup = Setup(task=task, classes=tuple(classes.values()))
        self._saved_paths.update(self.labels)
        self.revision += 1

    def _read_files(self) -> list[bytes]:
        paths = (self.root / MAIN_TABLE, self.root / STATE_NAME)
        return [path.read_bytes() if path.exists() else b"" for path in paths]

    def _write_state(self) -> bytes:
        data = self._state.model_dump_json().encode()
        _replace_file(self.root / STATE_NAME, data)
        return data


def _parse_state(data: bytes, path: Path) -> StoredState:
    try:
        return StoredState.model_validate_json(data) if data else StoredState()
    except ValidationError:
        raise ScenelabError(
            f"{path} is damaged; delete it. {MAIN_TABLE} keeps its labels, but the page will "
            "treat them as read-only"
        ) from None


def _check_label_separator(cells: Mapping[str, str], labels: Mapping[str, ImageLabels]) -> None:
    """Refuse a cell such as `sea hill` that is a list only while no cell has the page's `;`."""
    lists = split_label_lists({*cells.values(), SEPARATOR})
    for path, entry in labels.items():
        cell = cells.get(path, "")
        if len(entry.labels) < 2 or not cell or cell.startswith(("[", "{", "(")):
            continue
        if lists[cell] == (cell,) and get_class_key(cell) not in map(get_class_key, entry.labels):
            problem = f"has the list {cell!r}, which the page's rows would turn into one label"
            raise build_file_error(MAIN_TABLE, f"{problem}; separate labels with {SEPARATOR!r}")


def _parse_labels(label: str, task: str) -> ImageLabels:
    if task != MULTILABEL:
        return ImageLabels((label,))
    label_set = parse_label_set(label)
    return ImageLabels(label_set.present, unlabelled=label_set.unlabelled)


def _get_label_key(label: str) -> list[list[str]]:
    """Return a value that is equal for the spellings of a label, which reading may unify."""
    return [sorted(map(get_class_key, names)) for names in parse_label_set(label)]


def _replace_file(path: Path, data: bytes) -> None:
    """Replace the file atomically and durably, keeping its permissions. Empty `data` deletes it."""
    if path.is_symlink():  # Renaming onto the link would detach it from its target.
        path = path.resolve()
    if path.exists() and not os.access(path, os.W_OK):
        raise ScenelabError(f"can't write {path}, which is read-only")
    if not data:
        path.unlink(missing_ok=True)
        return
    with write_atomically(path, shared=True) as temporary_path, temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary_path)
