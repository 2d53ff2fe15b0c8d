"""Refuse a corrections.csv that was saved from an outdated report and would undo later changes.

The report can't read the project's file, so it saves the rows that it was generated with, plus the
user's edits. It gives each edited row the `edit_id` `<revision>-<edit>-<save count>`: the revision
of the table that it started from, a random name for the edit, and how often the edit has been
saved. `prepare` records the project's recent tables and every `edit_id` that it has seen. A file
with no new `edit_id` was edited by hand, and is always accepted.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scenelab.datasets.correction_merging import list_differing_paths, merge_tables
from scenelab.datasets.corrections import CorrectionRow, CorrectionTable, read_correction_table
from scenelab.errors import ScenelabError, format_list
from scenelab.files import write_csv, write_file

HISTORY_PATH = "data/correction_history.json"  # Relative to the project directory; git ignores it.
MAX_RECORDED_TABLES = 20
EDIT_ID_PATTERN = re.compile(r"(?P<revision>[0-9a-f]{8})-(?P<name>[0-9a-z]+)-(?P<save_count>\d+)")
EMPTY_TABLE = CorrectionTable()


class Edit(NamedTuple):
    """The parts of an `edit_id`."""

    edit_id: str
    revision: str
    name: str
    save_count: int


@dataclass
class History:
    """The project's tables and git state, as of the last successful `prepare`."""

    tables: dict[str, CorrectionTable] = field(default_factory=dict)  # By revision, oldest first.
    seen_edit_ids: set[str] = field(default_factory=set)
    committed_revision: str = EMPTY_TABLE.revision
    branch: str = ""

    @property
    def current_table(self) -> CorrectionTable:
        return next(reversed(self.tables.values()), EMPTY_TABLE)

    def add_table(self, table: CorrectionTable) -> None:
        """Make `table` the current one."""
        revision = table.revision
        self.tables.pop(revision, None)
        self.tables[revision] = table
        self.seen_edit_ids.update(row.edit_id for row in table.rows)


@contextmanager
def guard_against_stale_save(file: Path) -> Iterator[None]:
    """Check a corrections file on entry, and record it as applied if the block succeeds.

    Args:
        file: The project's corrections file, which need not exist.

    Raises:
        ScenelabError: If the file is a stale save. A file that combines the project's rows with
            the save's changes is then written beside it.
    """
    history_path = file.parent / HISTORY_PATH
    if not file.exists() and not history_path.exists():
        yield
        return
    table = read_correction_table(file)
    history = _read_history(history_path)
    committed_table = _read_committed_table(file)
    branch = _run_git(file.parent, "branch", "--show-current").decode(errors="replace").strip()

    is_committed = table.revision == committed_table.revision
    if not is_committed and committed_table.revision != history.committed_revision:
        history.add_table(committed_table)  # A commit or a pull since the last run.
    # A checkout of another branch legitimately lacks the rows that were applied before it.
    if not is_committed or (branch and branch == history.branch):
        # A base that was never applied here is expected in a commit that came from another clone.
        is_base_required = history_path.exists() and not is_committed
        _refuse_stale_save(file, table, history, is_base_required=is_base_required)
    yield
    history.add_table(table)
    history.committed_revision = committed_table.revision
    history.branch = branch or history.branch  # `dvc exp run` detaches HEAD.
    _write_history(history_path, history)


def record_current_table(file: Path, table: CorrectionTable) -> None:
    """Record that scenelab itself has written `table` to `file`, so no stale save undoes it."""
    history_path = file.parent / HISTORY_PATH
    history = _read_history(history_path)
    history.add_table(table)
    _write_history(history_path, history)


def _refuse_stale_save(
    file: Path, table: CorrectionTable, history: History, *, is_base_required: bool
) -> None:
    """Raise if merging `table` with the current table gives anything but `table`.

    Args:
        file: The path of `table`.
        table: The table to check.
        history: The record that `table` is checked against.
        is_base_required: Whether to check `table` even if the history lacks its base revision.
    """
    edits = _parse_edits({row.edit_id for row in table.rows} - history.seen_edit_ids)
    if not edits:
        return
    new_edit_ids = _find_new_edit_ids(edits, _parse_edits(history.seen_edit_ids))
    revisions = {edit.revision for edit in edits}
    known_tables = [(EMPTY_TABLE.revision, EMPTY_TABLE), *history.tables.items()]
    bases = [base for revision, base in known_tables if revision in revisions]
    if not bases and not is_base_required:
        return
    base = bases[-1] if bases else EMPTY_TABLE
    repeated_edit_ids = {edit.edit_id for edit in edits} - new_edit_ids
    merged_table = merge_tables(base, history.current_table, table, new_edit_ids, repeated_edit_ids)
    paths = list_differing_paths(merged_table, table)
    if not paths:
        return
    merged_file = file.with_suffix(".merged.csv")
    rows = [row.cells for row in merged_table.rows]
    write_csv(merged_file, merged_table.header, rows, byte_order_mark=True)
    raise ScenelabError(
        f"{file.name} was saved from an outdated report, and would undo later changes to the rows "
        f"of {format_list(paths)}. {merged_file.name} has those changes and your new edits: rename "
        f"it to {file.name}. To use {file.name} as it is, delete its edit_id column."
    )


def _parse_edits(edit_ids: set[str]) -> list[Edit]:
    matches = filter(None, map(EDIT_ID_PATTERN.fullmatch, edit_ids))
    return [
        Edit(match[0], match["revision"], match["name"], int(match["save_count"]))
        for match in matches
    ]


def _find_new_edit_ids(edits: list[Edit], seen_edits: list[Edit]) -> set[str]:
    """Return the IDs of the `edits` that were in no save that `prepare` has applied.

    Each save increments the count of every pending edit. So an edit that was seen gives the number
    of saves since the applied one. An unseen edit with a higher count was in that save too, and its
    row was deleted by hand before `prepare` ran.
    """
    seen_save_counts: dict[str, int] = {}
    for edit in seen_edits:
        seen_save_counts[edit.name] = max(edit.save_count, seen_save_counts.get(edit.name, 0))
    later_save_counts = [
        edit.save_count - seen_save_counts[edit.name]
        for edit in edits
        if edit.save_count > seen_save_counts.get(edit.name, edit.save_count)
    ]
    return {
        edit.edit_id
        for edit in edits
        if edit.name not in seen_save_counts
        and edit.save_count <= min(later_save_counts, default=edit.save_count)
    }


def _read_committed_table(file: Path) -> CorrectionTable:
    """Return the table in git's HEAD, or an empty one if HEAD has no valid file."""
    content = _run_git(file.parent, "show", f"HEAD:./{file.name}")
    with TemporaryDirectory() as directory, suppress(ScenelabError):
        committed_file = Path(directory, file.name)
        committed_file.write_bytes(content)
        return read_correction_table(committed_file)
    return EMPTY_TABLE


def _run_git(directory: Path, *arguments: str) -> bytes:
    """Return git's output, which is empty if git is missing or fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
    return b""


def _read_history(path: Path) -> History:
    """Return the stored history, or an empty one if the file is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        history = History({}, set(record["seen_edit_ids"]), record["committed"], record["branch"])
        for revision, (stored_rows, extra_columns) in record["tables"].items():
            rows = [CorrectionRow._make([*row[:-1], tuple(row[-1])]) for row in stored_rows]
            history.tables[revision] = CorrectionTable(rows, tuple(extra_columns))
        return history
    return History()


def _write_history(path: Path, history: History) -> None:
    record = {
        "tables": dict(list(history.tables.items())[-MAX_RECORDED_TABLES:]),
        "seen_edit_ids": sorted(history.seen_edit_ids),
        "committed": history.committed_revision,
        "branch": history.branch,
    }
    write_file(path, json.dumps(record), shared=True)
