"""Change rows of corrections.csv in place, as the labelling page does."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from scenelab.datasets.correction_history import guard_against_stale_save, record_current_table
from scenelab.datasets.corrections import CorrectionRow, CorrectionTable, read_correction_table
from scenelab.files import write_csv


class LabelCorrection(NamedTuple):
    """The content of one image's row."""

    label: str  # Empty to exclude the image. Its present label records that a person checked it.
    sha256: str = ""  # If set, the row applies only while the file has this digest.


def update_corrections(
    file: Path, corrections: Mapping[str, LabelCorrection | None]
) -> dict[str, LabelCorrection | None]:
    """Set or delete the rows of some images, and keep all other rows, comments and columns.

    Concurrent calls, from any process of this user, are serialised, and the file is replaced
    atomically. A later save from an older report that would undo the change is then refused.

    Args:
        file: The project's corrections file, which need not exist.
        corrections: The new row of each path, as the manifest spells it. None deletes the row,
            which restores the dataset's label or an excluded image.

    Returns:
        The previous value for each of `corrections`. Passing it back undoes the change.

    Raises:
        ScenelabError: The file is malformed, a stale save from the report, or can't be written.
            It is then unchanged.
    """
    with FileLock(_get_lock_path(file)):
        with guard_against_stale_save(file):
            table = read_correction_table(file, corrections.keys())
        previous: dict[str, LabelCorrection | None] = dict.fromkeys(corrections)
        rows = []
        for row in table.rows:
            if row.path not in corrections:
                rows.append(row)
            elif previous[row.path] is None:  # Any further row of the path is dropped.
                previous[row.path] = LabelCorrection(row.label, row.sha256)
                if correction := corrections[row.path]:
                    rows.append(CorrectionRow(row.path, *correction, "", row.extra_cells))
        blank_cells = ("",) * len(table.extra_columns)
        for path, correction in corrections.items():
            if correction and previous[path] is None:
                rows.append(CorrectionRow(path, *correction, "", blank_cells))
        if rows != list(table.rows):
            # A symlink's target is replaced, not the link.
            write_csv(file.resolve(), table.header, [r.cells for r in rows], byte_order_mark=True)
            record_current_table(file, CorrectionTable(rows, table.extra_columns))
    return previous


def _get_lock_path(file: Path) -> Path:
    """The lock file outlives the lock, so it is kept out of the project's git working tree."""
    digest = hashlib.sha256(os.fsencode(f"{Path.home()} {file.resolve()}")).hexdigest()
    return Path(tempfile.gettempdir(), f"scenelab-{digest[:16]}.lock")
