"""The hidden SQLite database beside an `--output` table, from which the table is written."""

import csv
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from scenelab.cli.prediction.path_list import PathList
from scenelab.errors import ScenelabError
from scenelab.export.table_row import build_prediction_cells
from scenelab.files import format_csv_row, hash_file, unescape_formula
from scenelab.model import Prediction
from scenelab.storage.file_digests import MIN_FILE_AGE_NS, format_signature

# The exclusive lock keeps a second run out, and lets WAL mode work without shared memory. In WAL
# mode a commit survives a kill without waiting for the disk.
SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS properties (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS results (
    key BLOB PRIMARY KEY, signature TEXT, sha256 TEXT, decision TEXT, row_path BLOB, line BLOB
);
CREATE TEMPORARY TABLE inputs (key BLOB UNIQUE, path BLOB, signature TEXT, is_recent INTEGER);
COMMIT;
"""


class StoredResult(NamedTuple):
    """One input image's result. `decision` is None and `line` is empty if it is unreadable."""

    path: bytes  # As `os.fsencode` gives it.
    decision: str | None
    line: bytes  # The table's row, in UTF-8.


class TableState:
    """The result of each classified image, with what is needed to detect a change to its file.

    Args:
        database: A connection with SCHEMA applied.
        directory: The table's directory. Images below it are keyed by their relative paths, so
            the directory can be moved.
    """

    def __init__(self, database: sqlite3.Connection, directory: Path) -> None:
        self._database = database
        self._key_prefix = os.path.join(os.path.abspath(directory), "")

    def get_property(self, name: str) -> list[str]:
        """Return the value stored under `name`, or an empty list."""
        query = "SELECT value FROM properties WHERE name = ?"
        row = self._database.execute(query, (name,)).fetchone()
        return json.loads(row[0]) if row else []

    def set_property(self, name: str, value: list[str]) -> None:
        """Store `value` under `name`, and commit."""
        with self._database:
            query = "REPLACE INTO properties VALUES (?, ?)"
            self._database.execute(query, (name, json.dumps(value)))

    def clear_results(self) -> None:
        """Delete every result, and commit."""
        with self._database:
            self._database.execute("DELETE FROM results")

    def set_inputs(self, image_paths: Iterable[str]) -> None:
        """Set this run's images. A path that repeats an earlier one is dropped."""
        rows = ((self._get_key(p), os.fsencode(p), *_read_signature(p)) for p in image_paths)
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?)", rows)

    def find_changed_inputs(self) -> PathList:
        """Return the inputs that have no result, or whose content differs from their result's."""
        changed_paths = PathList()
        query = """
            SELECT key, path, inputs.signature, is_recent, sha256
            FROM inputs LEFT JOIN results USING (key)
            WHERE inputs.signature IS NOT results.signature ORDER BY inputs.rowid
        """
        with self._database:
            for key, path, signature, is_recent, sha256 in self._database.execute(query):
                digest = None if sha256 is None else _try_hash_file(os.fsdecode(path))
                if digest is None or digest != sha256:
                    changed_paths.append_path(os.fsdecode(path))
                elif digest and not is_recent:
                    update = "UPDATE results SET signature = ? WHERE key = ?"
                    self._database.execute(update, (signature, key))
        return changed_paths

    def store_prediction(self, image_path: str, prediction: Prediction) -> None:
        """Store the result of one input, and commit."""
        key = self._get_key(image_path)
        sha256: str | None = _try_hash_file(image_path)
        query = "SELECT signature, is_recent FROM inputs WHERE key = ?"
        signature, is_recent = self._database.execute(query, (key,)).fetchone()
        if signature != _read_signature(image_path)[0]:
            sha256 = None  # The file changed during this run, so the next run classifies it again.
        if is_recent or not sha256:
            signature = None  # The next run compares the file's content, whatever its metadata.
        line = b""
        if prediction.error is None:
            line = _encode_row([image_path, *build_prediction_cells(prediction)])
        with self._database:
            row = (key, signature, sha256, prediction.decision, os.fsencode(image_path), line)
            self._database.execute("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)", row)

    def iter_results(self) -> Iterator[StoredResult]:
        """Yield the result of each input that has one, in the order of the inputs."""
        query = """
            SELECT path, decision, row_path, line
            FROM inputs JOIN results USING (key) ORDER BY inputs.rowid
        """
        for path, decision, row_path, line in self._database.execute(query):
            if line and path != row_path:  # This run's arguments spell the path differently.
                _, *cells = map(unescape_formula, next(csv.reader([line.decode()])))
                yield StoredResult(path, decision, _encode_row([os.fsdecode(path), *cells]))
            else:
                yield StoredResult(path, decision, line)

    def delete_other_results(self) -> int:
        """Delete the results of images that are not inputs, commit, and return their number."""
        with self._database:
            query = "DELETE FROM results WHERE key NOT IN (SELECT key FROM inputs)"
            return self._database.execute(query).rowcount

    def _get_key(self, image_path: str) -> bytes:
        return os.fsencode(os.path.abspath(image_path).removeprefix(self._key_prefix))


def get_state_path(table_path: Path) -> Path:
    """Return the path of a table's database: `.labels.csv.scenelab` for `labels.csv`."""
    return table_path.with_name(f".{table_path.name}.scenelab")


@contextmanager
def open_table_state(table_path: Path) -> Iterator[TableState]:
    """Open or create the database of `table_path`, and lock it until the block ends.

    Raises:
        ScenelabError: Another run holds the lock, or the database is damaged or not writable.
    """
    state_path = get_state_path(table_path)
    state_path.parent.mkdir(parents=True, exist_ok=True)
    database = None
    try:
        database = sqlite3.connect(state_path, timeout=0)
        database.executescript(SCHEMA)
        yield TableState(database, table_path.parent)
    except sqlite3.DatabaseError as error:
        error_name = getattr(error, "sqlite_errorname", "")
        if error_name.startswith("SQLITE_BUSY"):
            message = f"another run is updating --output {table_path}; wait until it ends"
        elif error_name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            message = f"{state_path} is damaged; delete it and {table_path} to start again"
        else:
            message = f"can't write {state_path} for --output {table_path}: {error}"
        raise ScenelabError(message) from None
    finally:
        if database:
            database.close()


def _encode_row(cells: list[str]) -> bytes:
    return format_csv_row(cells).encode(errors="backslashreplace")


def _read_signature(path: str) -> tuple[str, bool]:
    """Return the file's signature, and whether it is so recent that a write might not change it."""
    try:
        stat = os.stat(path)
    except OSError:
        return "", False
    age_ns = time.time_ns() - max(stat.st_mtime_ns, stat.st_ctime_ns)
    return format_signature(stat), age_ns <= MIN_FILE_AGE_NS


def _try_hash_file(path: str) -> str:
    """Return the SHA-256 of a regular file, or "" if `path` can't be read as one."""
    with suppress(OSError):
        return hash_file(path) if os.path.isfile(path) else ""
    return ""
