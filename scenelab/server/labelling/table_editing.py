"""Edit single cells of a label table, and keep all of its other text as it is.

The csv module can't do this: writing parsed rows back would change their quoting and white space.
"""

import codecs
import re

from scenelab.datasets.labels import find_missing_values
from scenelab.datasets.readers.formats.table.columns import parse_split_flag
from scenelab.datasets.readers.formats.table.header import get_column_key
from scenelab.datasets.readers.formats.table.reader import MAIN_TABLE
from scenelab.datasets.readers.names import parse_split
from scenelab.datasets.readers.table_files import DELIMITERS, build_file_error
from scenelab.files import BYTE_ORDER_MARK, escape_formula, get_byte_order_mark
from scenelab.retrieval.labels import TableLayout

NEW_HEADER = "path,label,split\n"
LINE_BREAK = re.compile(r"\r\n|\r|\n")


class EditableTable:
    """The text of labels.csv, as a list of records.

    Args:
        data: The file's content, which is empty for a missing file.
        layout: Where `read_labels` found its columns and rows, or None if it has no text.

    Raises:
        ScenelabError: If rows can't be added to a table of this form.
    """

    def __init__(self, data: bytes, layout: TableLayout | None) -> None:
        if layout is None:
            data = NEW_HEADER.encode()
            layout = TableLayout("utf-8", ["path", "label", "split"], 1, 0, 1, 2, False, {})
        _check_layout(layout)
        self._encoding = _get_exact_encoding(data, layout.encoding)
        self._may_need_mark = self._encoding == "utf-8" and data.isascii()
        text = data.decode(self._encoding)
        self._byte_order_mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
        text = text.removeprefix(BYTE_ORDER_MARK)

        line_break = LINE_BREAK.search(text)
        self._line_break = line_break[0] if line_break else "\n"
        self._delimiter = _find_delimiter(LINE_BREAK.split(text)[layout.header_line - 1], layout)
        plain_text = rf"[^{self._delimiter}\r\n]*+"
        cell_pattern = rf' *+"(?:[^"]++|"")*+"{plain_text}|(?! *"){plain_text}'
        self._cell_pattern = re.compile(rf"[{self._delimiter}]({cell_pattern})")
        record_pattern = rf"(?:{cell_pattern})(?:[{self._delimiter}](?:{cell_pattern}))*+"
        records_by_line = _split_records(text, re.compile(rf"{record_pattern}(?:\r\n|\r|\n|\Z)"))

        self._records = list(records_by_line.values())  # A deleted record is "".
        indices = {line: index for index, line in enumerate(records_by_line)}
        self._header_index = indices[layout.header_line]
        self._record_indices = {path: indices[lines[0]] for path, lines in layout.lines.items()}
        self._column_count = len(layout.header)
        self._columns = {"path": layout.path_column}
        for title, column in (("label", layout.label_column), ("split", layout.split_column)):
            if column is not None:
                self._columns[title] = column

    def has_row(self, path: str) -> bool:
        """Return whether a row names the image `path`, with or without a label."""
        return path in self._record_indices

    def get_split(self, path: str) -> str:
        """Return `train`, `val` or `test`, or "" if the image has no row or no split."""
        if not self.has_row(path) or "split" not in self._columns:
            return ""
        return parse_split(self._get_cell(path, "split"))

    def read_label_cells(self) -> dict[str, str]:
        """Return by image the label cells that are neither blank nor missing values like `NaN`."""
        if "label" not in self._columns:
            return {}
        cells = {path: self._get_cell(path, "label") for path in self._record_indices}
        missing_values = find_missing_values(set(cells.values()))
        return {path: cell for path, cell in cells.items() if cell not in missing_values}

    def set_cell(self, path: str, title: str, value: str) -> None:
        """Set the image's `label` or `split`. A missing row or column is appended."""
        if title not in self._columns:
            self._append_column(title)
        if not self.has_row(path):
            self._append_row(path)
        self._replace_cell(self._record_indices[path], self._columns[title], value)

    def delete_row_if_blank(self, path: str) -> None:
        """Delete the image's row if it holds nothing but the path."""
        cells = self._split_cells(self._record_indices[path])
        del cells[self._columns["path"]]
        if not any(cell.strip('" ') for cell in cells):
            self._records[self._record_indices.pop(path)] = ""

    def encode_text(self) -> bytes:
        """Return the file's new content, which is empty if only the page's own header is left.

        Raises:
            ScenelabError: If the file's encoding lacks a character.
        """
        text = "".join(self._records)
        if text == NEW_HEADER:
            return b""
        mark = get_byte_order_mark([text]) if self._may_need_mark else self._byte_order_mark
        try:
            return (mark + text).encode(self._encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            problem = f'is {self._encoding} text, which lacks {character!r}; save it as "CSV UTF-8"'
            raise build_file_error(MAIN_TABLE, problem) from None

    def _get_cell(self, path: str, title: str) -> str:
        return self._split_cells(self._record_indices[path])[self._columns[title]].strip('" ')

    def _split_cells(self, index: int) -> list[str]:
        """Return a record's cells with their quotes, padded to the header's length."""
        record = self._records[index].rstrip("\r\n")
        cells = self._cell_pattern.findall(self._delimiter + record)
        return cells + [""] * (self._column_count - len(cells))

    def _replace_cell(self, index: int, column: int, value: str) -> None:
        record = self._records[index]
        cells = self._split_cells(index)
        cells[column] = _quote_cell(value)
        self._records[index] = self._delimiter.join(cells) + record[len(record.rstrip("\r\n")) :]

    def _append_row(self, path: str) -> None:
        if self._records[-1] and not self._records[-1].endswith(("\r", "\n")):
            self._records[-1] += self._line_break
        self._record_indices[path] = len(self._records)
        self._records.append(self._line_break)
        cell = f"./{path}" if path[0].isspace() else path  # Reading strips a cell's white space.
        self._replace_cell(len(self._records) - 1, self._columns["path"], cell)

    def _append_column(self, title: str) -> None:
        column = self._columns[title] = self._column_count
        self._column_count += 1
        self._replace_cell(self._header_index, column, title)
        for index in self._record_indices.values():
            self._replace_cell(index, column, "")


def _check_layout(layout: TableLayout) -> None:
    remedy = "give it a header with the columns path, label and split, or move it away"
    if not layout.header or layout.is_one_hot:
        raise build_file_error(MAIN_TABLE, f"has no label column that the page can fill; {remedy}")
    if layout.split_column is not None:
        title = layout.header[layout.split_column]
        if parse_split_flag(get_column_key(title)):
            problem = f"has the split as a flag in {title!r}, which the page can't fill; {remedy}"
            raise build_file_error(MAIN_TABLE, problem)


def _get_exact_encoding(data: bytes, encoding: str) -> str:
    """Return a codec that neither strips nor adds a byte order mark."""
    if data.startswith(codecs.BOM_UTF16_LE):
        return "utf-16-le"
    if data.startswith(codecs.BOM_UTF16_BE):
        return "utf-16-be"
    return "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding


def _find_delimiter(header_line: str, layout: TableLayout) -> str:
    if len(layout.header) == 1:
        return ","
    unquoted_line = re.sub(r'"[^"]*"', "", header_line)
    for delimiter in DELIMITERS:
        if unquoted_line.count(delimiter) == len(layout.header) - 1:
            return delimiter
    raise build_file_error(MAIN_TABLE, "must have commas, semicolons or tabs between its cells")


def _split_records(text: str, record_pattern: re.Pattern[str]) -> dict[int, str]:
    """Return each record with its line break, by the number of its first line."""
    records = {}
    line, offset = 1, 0
    while offset < len(text):
        match = record_pattern.match(text, offset)
        if match is None:
            raise build_file_error(f"{MAIN_TABLE}, line {line}:", "a quote is left open; close it")
        records[line] = match[0]
        line += len(LINE_BREAK.findall(match[0]))
        offset = match.end()
    return records


def _quote_cell(value: str) -> str:
    cell = escape_formula(value)
    if re.search(f'["{DELIMITERS}]', cell):
        return '"' + cell.replace('"', '""') + '"'
    return cell
