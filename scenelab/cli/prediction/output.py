"""Format predictions as plain text, JSON Lines or CSV."""

import json
import sys
from collections.abc import Iterable
from io import TextIOWrapper
from itertools import chain
from typing import Literal

from tqdm import tqdm

from scenelab.errors import escape_control_characters
from scenelab.export.json_record import build_prediction_record
from scenelab.export.table_row import build_prediction_cells, list_columns
from scenelab.files import format_csv_row, get_byte_order_mark
from scenelab.model import Model, Prediction

type OutputFormat = Literal["plain", "json", "csv"]

PLAIN_COLUMN_COUNT = 4


def format_csv_header(model: Model, image_paths: Iterable[str]) -> str:
    """Return the header row, after a byte order mark if a path or a class name is not ASCII."""
    byte_order_mark = get_byte_order_mark(chain(model.classes, image_paths))
    return byte_order_mark + format_csv_row(list_columns(model))


def print_csv_header(model: Model, image_paths: Iterable[str]) -> None:
    """Switch stdout to UTF-8 with LF line endings, and print the header row."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    print(format_csv_header(model, image_paths), end="")


def format_prediction(image_path: str, prediction: Prediction, output_format: OutputFormat) -> str:
    """Return the output line for a successful prediction, without a line ending."""
    if output_format == "json":
        return json.dumps(build_prediction_record(image_path, prediction))
    cells = [image_path, *build_prediction_cells(prediction)]
    if output_format == "plain":
        return "\t".join(map(escape_control_characters, cells[:PLAIN_COLUMN_COUNT]))
    line = format_csv_row(cells).removesuffix("\n")
    return escape_control_characters(line) if sys.stdout.isatty() else line


def print_error(message: str) -> None:
    """Print one line on stderr, above any progress bar."""
    tqdm.write(escape_control_characters(f"error: {message}"), sys.stderr)
