"""`predict --output`: keep a CSV file current, classifying only new and changed images."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scenelab.cli.prediction.table_state import TableState, get_state_path, open_table_state
from scenelab.errors import ScenelabError
from scenelab.files import hash_file, write_atomically

DIGESTS_PROPERTY = "table_digests"  # The SHA-256 values that an unedited table may have.
SETTINGS_PROPERTY = "settings"


class PredictionTable:
    """The CSV file at `path`, and the state that it is written from.

    Attributes:
        decision_counts: After `write_rows`, the number of rows with each decision.
        unreadable_count: After `write_rows`, the number of inputs without a row.
        unreadable_paths: The first few of those inputs.
    """

    MAX_LISTED_PATHS = 3

    def __init__(self, path: Path, state: TableState) -> None:
        self.path = path
        self.state = state
        self.decision_counts: Counter[str] = Counter()
        self.unreadable_count = 0
        self.unreadable_paths: list[str] = []

    def apply_settings(self, settings: list[str]) -> bool:
        """Discard the stored results if they were made with other `settings`, and return if so."""
        previous_settings = self.state.get_property(SETTINGS_PROPERTY)
        if previous_settings == settings:
            return False
        self.state.clear_results()
        self.state.set_property(SETTINGS_PROPERTY, settings)
        return bool(previous_settings)

    def write_rows(self, header: str) -> None:
        """Replace the file atomically with `header` and a row for each readable input.

        Raises:
            ScenelabError: The file can't be written, or was edited during this run.
        """
        with write_atomically(self.path) as temporary_path:
            with temporary_path.open("wb") as file:
                file.write(header.encode())
                file.writelines(self._iter_lines())
                file.flush()
                os.fsync(file.fileno())
            digest = hash_file(temporary_path)
            if previous_digest := self.verify_unedited():
                shutil.copymode(self.path, temporary_path)
            # After a kill around the rename, the file has either digest.
            self.state.set_property(DIGESTS_PROPERTY, [previous_digest, digest])

    def verify_unedited(self) -> str:
        """Return the file's SHA-256, or "" if it doesn't exist.

        Raises:
            ScenelabError: The file's content is not what an earlier run wrote.
        """
        if not self.path.exists():
            return ""
        digest = hash_file(self.path)
        if digest not in self.state.get_property(DIGESTS_PROPERTY):
            raise ScenelabError(
                f"--output {self.path} was edited or replaced since `predict` wrote it; rename or "
                "delete it, and the next run writes it again from the stored predictions"
            )
        return digest

    def _iter_lines(self) -> Iterator[bytes]:
        for image_path, decision, line in self.state.iter_results():
            if decision:
                self.decision_counts[decision] += 1
                yield line
            else:
                self.unreadable_count += 1
                if len(self.unreadable_paths) < self.MAX_LISTED_PATHS:
                    self.unreadable_paths.append(os.fsdecode(image_path))


@contextmanager
def open_table(path: Path) -> Iterator[PredictionTable]:
    """Lock the table at `path`, which need not exist, until the block ends.

    Raises:
        ScenelabError: `path` is not a `.csv` file, holds something that `predict --output` didn't
            write, or is being updated by another run.
    """
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise ScenelabError(f"--output {path} must be a file whose name ends in .csv")
    if path.is_symlink():
        path = path.resolve()  # Renaming a file onto the link would replace the link.
    if path.exists() and not get_state_path(path).exists():
        raise ScenelabError(
            f"--output {path} exists, and there is no {get_state_path(path).name} to show that "
            "`predict --output` wrote it; choose another name, or delete the file"
        )
    with open_table_state(path) as state:
        table = PredictionTable(path, state)
        table.verify_unedited()
        yield table
