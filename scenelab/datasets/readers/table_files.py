"""Read the cells of a table file: delimited text, JSON or a workbook."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from scenelab.datasets.readers.names import SPLIT_ALIASES
from scenelab.errors import (
    ParameterRequiredError,
    ScenelabError,
    escape_control_characters,
)
from scenelab.files import unescape_formula
from scenelab.images import is_image_name

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list", ".names")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
MAX_BYTES = 250_000_000
MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000
DELIMITERS = "\t;|,"  # Ties go to the earlier one, which is less likely to occur in a name.
SEPARATORS_TO_NEWLINES = bytes.maketrans(b",; \t\0\x1a", b"\n" * 6)
ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "koi8-r", "cp866", "euc-jp"),
    *(f"cp{code_page}" for code_page in (874, 932, 936, 949, 950, *range(1250, 1259))),
]
# Fractions of the best candidate's confidence. chardet's scores for a few words are close, so
# Windows-1252, the most common code page, is accepted or reported as a candidate with less.
AMBIGUITY_RATIO = 0.8
WESTERN_ACCEPTANCE_RATIO = 0.7
WESTERN_AMBIGUITY_RATIO = 0.4


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get_cell(self, column: int | None) -> str:
        """Return the cell in `column`, or "" if the row has no such column."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Table(NamedTuple):
    name: str  # The file's path, followed by ` [sheet]` if the workbook has several.
    rows: list[Row]  # The non-empty rows, including any title and header.
    encoding: str = "utf-8"


def read_tables(directory: Path, name: str, encoding: str | None = None) -> list[Table]:
    """Read a table file.

    Args:
        directory: The directory that `name` is relative to.
        name: The file's path. Its suffix selects the parser, and error messages quote it.
        encoding: The encoding of delimited text, or None to detect it.

    Returns:
        One table, or one for each visible, non-empty sheet of a workbook.

    Raises:
        ParameterRequiredError: `encoding` is None, and several code pages fit about equally well.
        ScenelabError: The file is unreadable, malformed or above a size limit.
    """
    if name.lower().endswith(WORKBOOK_SUFFIXES):
        return _parse_workbook(read_bytes(directory, name), name)
    if name.lower().endswith(JSON_SUFFIXES):
        return [Table(name, _build_rows(_tabulate_json(read_json_values(directory, name), name)))]
    text, encoding = read_text(directory, name, encoding)
    # Most cells of a wide table are 0 or 1, so formatting each text once is several times faster.
    rows = _build_rows(_parse_delimited_text(text, name), lru_cache(1024)(_format_cell))
    return [Table(name, rows, encoding)]


def read_bytes(directory: Path, name: str) -> bytes:
    """Read the file `directory / name`. Raises ScenelabError if it is unreadable or too large."""
    try:
        _check_limit(name, (directory / name).stat().st_size, MAX_BYTES, "bytes")
        return (directory / name).read_bytes()
    except OSError as error:
        raise build_file_error(name, f"can't be read: {error.strerror}") from None


def read_head(directory: Path, name: str, size: int = 4096) -> str:
    """Return about the first `size` bytes of a file as text, for recognising its ASCII syntax."""
    try:
        with (directory / name).open("rb") as file:
            return file.read(size).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    except OSError:
        return ""  # A reader that needs the file reports the error.


def read_text(directory: Path, name: str, encoding: str | None = None) -> tuple[str, str]:
    """Return a file's text and its encoding. The arguments and errors are `read_tables`'s."""
    data = read_bytes(directory, name)
    encoding = encoding or _detect_encoding(data, name)
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        problem = f"can't be decoded: split.encoding={encoding!r} is no codec; use one like cp1251"
        raise build_file_error(name, problem) from None
    except UnicodeError:
        problem = f'is not {encoding} text; save it as "CSV UTF-8", or set split.encoding'
        raise build_file_error(name, problem) from None
    _check_limit(name, max(text.count("\n"), text.count("\r")), MAX_ROWS, "rows")
    _check_limit(name, max(map(text.count, DELIMITERS)), MAX_CELLS, "cells")
    return text, encoding


def read_json_values(directory: Path, name: str) -> list[tuple[int, Any]]:
    """Return each top-level value of a JSON or JSON Lines file, after its line number."""
    text, _ = read_text(directory, name)
    decoder = json.JSONDecoder(strict=False)
    gap_pattern = re.compile(r"(?:[\s,]+|(?:#|//|```).*)*")  # Space, commas, comments, fences.
    values = []
    line, start, end = 1, 0, 0
    while (gap := gap_pattern.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "a value is too long or too deeply nested")
            raise build_file_error(f"{name}, line {line}", f"is not JSON: {cause}") from None
        values.append((line, value))
    return values


def build_file_error(name: str, problem: str) -> ScenelabError:
    """Build the error `{name} {problem}`, with control characters escaped in both."""
    return ScenelabError(escape_control_characters(f"{name} {problem}"))


def _detect_encoding(data: bytes, name: str) -> str:
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    # Numbered paths would dominate chardet's bigram statistics, so it gets only the other words.
    # A space marks the end of a word in Latin script, but makes Chinese score as Korean.
    tokens = dict.fromkeys(data.translate(SEPARATORS_TO_NEWLINES).splitlines())
    words = [token for token in tokens if not (token.isascii() and re.search(rb"\d", token))]
    sample = b"".join(word + (b" " if re.search(rb"[a-z]", word) else b"\n") for word in words)
    is_utf16 = b"\0" in data.rstrip(b"\0")
    encodings = _list_likely_encodings(data if is_utf16 else sample)
    if len(encodings) == 1:
        return encodings[0]
    word = max(words, key=lambda word: len({word.decode(e, "replace") for e in encodings}))
    examples = " or ".join(f"{e} ({word.decode(e, 'replace')[:40]})" for e in encodings[:4])
    message = f'{name} may be {examples}; set split.encoding, or save the file as "CSV UTF-8"'
    settings = {"split.encoding": encodings[0]}
    raise ParameterRequiredError(escape_control_characters(message), settings)


def _list_likely_encodings(data: bytes) -> list[str]:
    """Return chardet's best candidates that decode `data` differently, the most likely first."""
    import chardet  # Slow to import, and most datasets have no text to detect.

    results = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=MAX_BYTES, include_encodings=ENCODINGS
    )
    best_confidence = results[0]["confidence"]
    min_confidence = AMBIGUITY_RATIO * best_confidence
    # Turkish and Baltic letters have the bytes of Icelandic ones, whose model often scores higher.
    results.sort(key=lambda result: result["language"] == "is")
    for result in (result for result in results if result["encoding"] == "Windows-1252"):
        confidence = result["confidence"]
        if confidence >= WESTERN_ACCEPTANCE_RATIO * best_confidence and result["language"] != "is":
            return ["windows-1252"]
        if confidence >= WESTERN_AMBIGUITY_RATIO * best_confidence:
            min_confidence = WESTERN_AMBIGUITY_RATIO * best_confidence
    encoding_by_text: dict[str, str] = {}
    for result in results:
        if result["confidence"] >= min_confidence:
            encoding = (result["encoding"] or "utf-8").lower()
            encoding_by_text.setdefault(data.decode(encoding, "replace"), encoding)
    return list(encoding_by_text.values())


def _check_limit(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise build_file_error(name, f"is above the limit of {limit:,} {unit} for a table")


def _format_cell(value: Any) -> str:
    if isinstance(value, dict):  # Unwrap objects such as {"path": "1.jpg", "bytes": null}.
        members = [member for member in value.values() if member is not None]
        if len(members) == 1 and isinstance(members[0], str):
            value = members[0]
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else unescape_formula(str(value).strip().strip("\0\ufeff\x1a"))


def _build_rows(
    numbered_values: Iterable[tuple[int, Iterable[Any]]],
    format_cell: Callable[[Any], str] = _format_cell,
) -> list[Row]:
    rows = (Row(line, list(map(format_cell, values))) for line, values in numbered_values)
    return [row for row in rows if any(row.cells)]


def _parse_delimited_text(text: str, name: str) -> Iterator[tuple[int, list[str]]]:
    """Split at the delimiter that occurs in the most lines, or else at whitespace."""
    lines = io.StringIO(text, newline="").readlines()
    unquoted_lines = [re.sub(r'"[^"]*"', "", line) for line in lines[:200] if line.strip()]
    line_counts = {mark: sum(mark in line for line in unquoted_lines) for mark in DELIMITERS}
    delimiter = max(line_counts, key=line_counts.__getitem__)
    if line_counts[delimiter] < min(len(unquoted_lines) / 3, 20):
        split_line = str.split if _is_space_delimited(lines[:200]) else _split_path_and_value
        yield from enumerate(map(split_line, lines), 1)
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise build_file_error(f"{name}, line {line}:", f"{error}; is a quote open?") from None


def _is_space_delimited(lines: list[str]) -> bool:
    """Return whether the lines have three or more columns, none with a space in its values."""
    rows = [line.split() for line in lines if line.strip() and not line.startswith("#")]
    if len(rows) < 2 or len(set(map(len, rows))) > 1 or len(rows[0]) < 3:
        return False
    first_column, *other_columns = zip(*rows[1:], strict=True)
    has_header = not any(map(is_image_name, rows[0])) and all(map(is_image_name, first_column))
    is_numeric = all("".join(column).isdigit() for column in other_columns)
    ends_with_split = all(cell.lower() in SPLIT_ALIASES for cell in other_columns[-1])
    return has_header or is_numeric or ends_with_split


def _split_path_and_value(line: str) -> list[str]:
    """Split a line into a path and an optional value, either of which may contain spaces."""
    line = line.strip()
    for gap in re.finditer(r"\s+", line[:1000]):
        if is_image_name(path := line[: gap.start()].strip('"')):
            return [path, line[gap.end() :].strip('"')]
    if is_image_name(line.strip('"')) and not re.match(r"\d+\s", line):
        return [line.strip('"')]
    directory = line[: line.rfind("/") + 1]
    file_name, *value = line.removeprefix(directory).split(None, 1) or [""]
    return [directory + file_name, *value]


def _tabulate_json(records: list[tuple[int, Any]], name: str) -> Iterator[tuple[int, list[Any]]]:
    """Yield the header and rows of JSON Lines, of a list of records or of a path-to-label map."""
    document = records[0][1] if len(records) == 1 else None
    if isinstance(document, list):
        records = list(enumerate(document, 1))
    elif isinstance(document, dict) and name.lower().endswith(".json"):
        records = list(enumerate(map(list, document.items()), 1))
    header: dict[str, str] = {}
    for _, record in records:
        if isinstance(record, dict):
            header.update((key.strip().lower(), key) for key in record)
    _check_limit(name, len(records), MAX_ROWS, "rows")
    _check_limit(name, len(records) * len(header), MAX_CELLS, "cells")
    yield 0, list(header.values())
    for line, record in records:
        if isinstance(record, dict):
            values = {key.strip().lower(): value for key, value in record.items()}
            yield line, list(map(values.get, header))
        else:
            yield line, record if isinstance(record, list) else [record]


def _parse_workbook(data: bytes, name: str) -> list[Table]:
    from openpyxl import load_workbook
    from openpyxl.reader.excel import ExcelReader

    tables = []
    try:
        reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
        unpacked_size = sum(member.file_size for member in reader.archive.infolist())
        _check_limit(name, unpacked_size, 2 * MAX_BYTES, "unpacked bytes")
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles that it drops.
            reader.read()
            parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
            # XlsxWriter stores 0 for each formula, and sets this flag to have it computed.
            is_stale = b'fullCalcOnLoad="1"' in reader.archive.read(
                reader.parser.workbook_part_name
            )
            for sheet in reader.wb.worksheets:
                if sheet.sheet_state != "visible":
                    continue
                cells = _read_sheet_cells(sheet, name)
                # A read-only sheet of values exposes neither its formulas nor its merged ranges.
                xml = reader.archive.read(parts[sheet.title])
                if re.search(rb"[<:]f[ >]", xml):
                    formulas = load_workbook(io.BytesIO(data), read_only=True)[sheet.title]
                    _check_formulas_have_values(formulas, cells, is_stale, name)
                ranges = re.findall(rb"""mergeCell\s+ref=["']([\w:]+)""", xml)
                if rows := _build_rows(enumerate(_fill_merged_cells(cells, ranges), 1)):
                    tables.append(Table(f"{name} [{sheet.title}]", rows))
    except (ScenelabError, MemoryError):
        raise
    except Exception as error:  # The zip, XML and cell parsers share no narrower base class.
        raise build_file_error(name, f"is a damaged workbook: {error}") from None
    return tables if len(tables) > 1 else [Table(name, tables[0].rows if tables else [])]


def _read_sheet_cells(sheet: Any, name: str) -> list[Any]:
    sheet.reset_dimensions()  # Some programs store wrong dimensions.
    rows, cell_count = [], 0
    for row in islice(sheet.rows, MAX_ROWS):
        cell_count += len(row)
        _check_limit(name, cell_count, MAX_CELLS, "cells")
        rows.append(row)
    return rows


def _check_formulas_have_values(sheet: Any, cells: list[Any], is_stale: bool, name: str) -> None:
    for formula, result in zip(chain(*_read_sheet_cells(sheet, name)), chain(*cells), strict=True):
        is_missing = result.value is None and result.data_type != "str"  # "str" is a computed "".
        if formula.data_type == "f" and (is_missing or (is_stale and result.value == 0)):
            raise build_file_error(
                name,
                f"has a formula with no value in {sheet.title}!{formula.coordinate}; open and "
                "save it in a spreadsheet program, or replace the formulas with values",
            )


def _fill_merged_cells(cells: list[Any], ranges: list[bytes]) -> list[list[Any]]:
    """Fill only each range's first column, so that a title merged across columns stays one cell."""
    from openpyxl.utils import range_boundaries

    grid = [[cell.value for cell in row] for row in cells]
    for cell_range in ranges:
        column, first_line, _, last_line = range_boundaries(cell_range.decode())
        merged_rows = grid[first_line - 1 : last_line]
        if merged_rows and column <= len(merged_rows[0]):
            for row in merged_rows:
                row += [None] * (column - len(row))
                row[column - 1] = merged_rows[0][column - 1]
    return grid
