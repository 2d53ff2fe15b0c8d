"""A list of paths whose memory use doesn't grow with its length."""

import os
import sqlite3
from collections.abc import Iterable, Iterator


class PathList:
    """Paths in a temporary SQLite database, which spills to disk. Call `close` to delete it."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE paths (path BLOB)")
        self._database.execute("CREATE TABLE unsorted (path BLOB, sort_key BLOB)")
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        for (path,) in self._database.execute("SELECT path FROM paths ORDER BY rowid"):
            yield os.fsdecode(path)

    def append_path(self, path: str) -> None:
        """Add one path at the end."""
        self._database.execute("INSERT INTO paths VALUES (?)", (os.fsencode(path),))
        self._length += 1

    def append_sorted(self, paths: Iterable[str]) -> None:
        """Add `paths` at the end, sorted by their components as `find_images` sorts them."""
        rows = ((os.fsencode(path), os.fsencode(path.replace(os.sep, "\0"))) for path in paths)
        self._database.executemany("INSERT INTO unsorted VALUES (?, ?)", rows)
        cursor = self._database.execute(
            "INSERT INTO paths SELECT path FROM unsorted ORDER BY sort_key"
        )
        self._length += cursor.rowcount
        self._database.execute("DELETE FROM unsorted")

    def close(self) -> None:
        """Delete the database."""
        self._database.close()
