"""Paths, atomic writes, and CSV files that are safe to open in a spreadsheet."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from platformdirs import user_cache_path

from scenelab.errors import ScenelabError

MAX_NAME_BYTES = 255  # The limit on a file name in common file systems.
MAX_TEMPORARY_STEM_BYTES = 200  # Leaves room for a temporary file's random suffix.
BYTE_ORDER_MARK = "\ufeff"
# Matches a cell that a spreadsheet may evaluate as a formula: one that starts with a tab or a line
# break, or with =, +, - or @ after any whitespace. A leading apostrophe escapes it. Cells that are
# already escaped match too, so that escaping is reversible.
FORMULA_PREFIX = re.compile(r"'*(?:[\t\r\n]|[\s\x00-\x1f\x85\ufeff]*[=+\-@])")


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, it accepts a name such as `~draft.png`."""
    return Path(os.path.expanduser(path))


def resolve_project_path(path: Path) -> Path:
    """Return `path`, or its counterpart under `DVC_ROOT` if only that exists.

    A queued DVC experiment runs in a temporary copy of the project that lacks untracked files.
    """
    original = os.environ.get("DVC_ROOT", "") / path
    return original if original.exists() and not path.exists() else path


def get_cache_root() -> Path:
    """Return `SCENELAB_CACHE`, or else the platform's cache directory for scenelab."""
    return expand_user(os.environ.get("SCENELAB_CACHE") or user_cache_path("scenelab"))


def hash_file(path: str | os.PathLike[str], algorithm: str = "sha256") -> str:
    """Return the hexadecimal digest of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def iter_numbered_paths(directory: Path, stem: str, suffix: str = "") -> Iterator[Path]:
    """Yield `a.jpg`, `a (2).jpg`, `a (3).jpg` and so on, in `directory`.

    Where a name would exceed 255 bytes, `stem` is shortened.
    """
    for number in count(1):
        ending = suffix if number == 1 else f" ({number}){suffix}"
        yield directory / (_shorten_name(stem, MAX_NAME_BYTES - len(os.fsencode(ending))) + ending)


def _shorten_name(name: str, max_bytes: int) -> str:
    """Truncate a name of more than `max_bytes`, and append a digest that keeps it unique."""
    encoded = os.fsencode(name)
    if len(encoded) <= max_bytes:
        return name
    digest = f"-{hashlib.sha256(encoded).hexdigest()[:8]}"
    while name and len(os.fsencode(name + digest)) > max_bytes:
        name = name[:-1]
    return name + digest


@contextmanager
def write_atomically(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds, and else deleted.

    Args:
        path: The destination. Its directory is created if it is missing.
        shared: Whether other processes may be writing `path`. If not, temporary files that killed
            writers left are deleted first.

    Raises:
        ScenelabError: The block or the rename raised an OSError.
    """
    directory, name = os.path.split(path)
    stem = _shorten_name(name, MAX_TEMPORARY_STEM_BYTES)
    if not shared:
        _delete_stale_temporary_files(path.parent, stem)
    temporary = Path(directory, f".{stem}.{os.urandom(16).hex()}.part")
    is_renamed = False
    try:
        with translate_write_errors(path):
            if directory and not os.path.isdir(directory):
                os.makedirs(directory, exist_ok=True)
            yield temporary
            os.replace(temporary, path)
        is_renamed = True
    finally:
        if not is_renamed:
            with suppress(OSError):
                temporary.unlink()


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an OSError of the block as a ScenelabError that says `path` can't be written."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        hint = "; SCENELAB_CACHE moves the cache" if path.is_relative_to(get_cache_root()) else ""
        raise ScenelabError(f"can't write {path}: {cause}{hint}") from None


def _delete_stale_temporary_files(directory: Path, stem: str) -> None:
    for candidate in directory.glob(".*.part"):
        if re.fullmatch(rf"\.{re.escape(stem)}\.[0-9a-f]{{32}}\.part", candidate.name):
            candidate.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes, *, shared: bool = False) -> None:
    """Write bytes, or text as UTF-8, through `write_atomically`."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with write_atomically(path, shared=shared) as temporary:
        temporary.write_bytes(data)


def get_byte_order_mark(texts: Iterable[str]) -> str:
    """Return the byte order mark if any of `texts` is not ASCII, and else an empty string.

    Excel reads a UTF-8 file without the mark in the system's legacy code page.
    """
    return "" if all(text.isascii() for text in texts) else BYTE_ORDER_MARK


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet may evaluate as a formula."""
    return f"'{cell}" if FORMULA_PREFIX.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Reverse `escape_formula`."""
    return cell[1:] if cell.startswith("'") and FORMULA_PREFIX.match(cell) else cell


def format_csv_row(row: Sequence[object]) -> str:
    """Return one CSV record, ending in a newline, with formulas escaped in its string cells."""
    cells = [escape_formula(cell) if isinstance(cell, str) else cell for cell in row]
    # A spreadsheet whose list separator is a semicolon or a tab would split an unquoted cell there.
    needs_quotes = re.search(r"[;\t\r]", "".join(map(str, cells)))
    quoting = csv.QUOTE_ALL if needs_quotes else csv.QUOTE_MINIMAL
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=quoting).writerow(cells)  # type: ignore[arg-type]
    return text.getvalue()


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    byte_order_mark: bool = False,
) -> None:
    """Write a UTF-8 CSV file atomically, with formulas escaped.

    Args:
        path: The destination.
        header: The column names.
        rows: The cells of each record.
        byte_order_mark: Start with the mark if the text is not ASCII. Set it for tables that people
            edit, and never under `data/` or `results/`, whose files are read by scripts and hashed.
    """
    text = "".join(map(format_csv_row, (header, *rows)))
    if byte_order_mark:
        text = get_byte_order_mark([text]) + text
    write_file(path, text)


def parse_csv(data: bytes) -> Iterator[dict[str, str]]:
    """Yield each record that `write_csv` wrote, keyed by column name."""
    text = io.StringIO(data.decode("utf-8-sig"), newline="")
    for row in csv.DictReader(text, restval=""):
        yield {column: unescape_formula(cell) for column, cell in row.items() if column is not None}
