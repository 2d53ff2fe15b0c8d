"""The argument checks and the output that `scenelab train` and `scenelab evaluate` share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryFile

from scenelab.errors import ParameterRequiredError, ScenelabError
from scenelab.files import expand_user

REPORT_SUFFIXES = (".html", ".htm")


def resolve_output_path(path: Path, option: str) -> Path:
    """Expand `~`, and check that the file can be written, before any costly work.

    Raises:
        ScenelabError: If it can't. The message names `option`.
    """
    path = expand_user(path)
    if path.is_dir():
        raise ScenelabError(f"{option} {path} is a directory; give the name of a file")
    existing_directory = next(filter(os.path.lexists, path.absolute().parents))
    try:
        TemporaryFile(dir=existing_directory).close()
    except OSError as error:
        raise ScenelabError(f"can't write {option} {path}: {error.strerror}") from None
    return path


def resolve_report_path(path: Path | None) -> Path | None:
    """Check the value of `--report`, whose suffix keeps it from replacing an input file."""
    if path is None:
        return None
    if path.suffix.lower() not in REPORT_SUFFIXES:
        raise ScenelabError(f"--report {path} doesn't end in .html; use a name such as report.html")
    return resolve_output_path(path, "--report")


def resolve_corrections_path(path: Path | None) -> Path | None:
    """Check the value of `--corrections`, which the library would ignore if it were missing."""
    if path is None:
        return None
    path = expand_user(path)
    if not path.is_file():
        raise ScenelabError(f"there is no file at --corrections {path}")
    return path


@contextmanager
def redirect_messages(*, to_stderr: bool) -> Iterator[None]:
    """Send the block's printed text to stderr if `to_stderr`, so that stdout holds only JSON."""
    with redirect_stdout(sys.stderr if to_stderr else sys.stdout):
        yield


@contextmanager
def suggest_required_options() -> Iterator[None]:
    """Add the `-S` options that resolve it to a ParameterRequiredError from the block."""
    from scenelab.project.shell import format_command

    try:
        yield
    except ParameterRequiredError as error:
        words = [word for item in error.settings.items() for word in ("-S", "=".join(item))]
        raise ScenelabError(f"{error}\nTo set that, add: {format_command(*words)}") from None
