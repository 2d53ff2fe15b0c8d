"""Draw confusion.png with Pillow, which takes less time than importing a plotting library."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.errors import escape_control_characters
from scenelab.evaluation.results import EvaluationResults
from scenelab.files import write_atomically
from scenelab.report.terms import format_score

# Pillow's built-in font has no accented, Greek or Cyrillic letters.
FONT_FILE = files("fontpkg_noto_sans") / "files" / "NotoSans[wdth,wght].ttf"
MAX_MATRIX_SIZE = 3600  # All sizes are in pixels.
FONT_SIZE = 14
MIN_CELL_SIZE_WITH_COUNTS = 16
MAX_NAME_LENGTH = 30
MARGIN = 16
HEADER_HEIGHT = 116
LEGEND_SIZE = (256, 14)
MAJOR_GRID_INTERVAL = 5
OUTCOME_CELL_SIZE = 36
OUTCOME_NAMES = ("found", "missed", "false positives")

# The image has one channel, which indexes a palette from white to dark blue.
PALETTE = np.linspace((255, 255, 255), (8, 48, 107), 256).astype(np.uint8).tobytes()
WHITE, MINOR_GRID_SHADE, MAJOR_GRID_SHADE, DARKEST = 0, 28, 90, 255
MAX_SHADE_UNDER_DARK_TEXT = 140


class _CountTable(NamedTuple):
    counts: np.ndarray  # [rows, columns]
    row_names: Sequence[str]
    column_names: Sequence[str]
    column_title: str
    cell_size: int


def draw_confusion(path: Path, results: EvaluationResults, title: str) -> None:
    """Write a PNG of the confusion matrix, with labels as rows and predictions as columns.

    A cell's shade is the square root of its fraction of the row, so that rare errors are visible.
    A multi-label task has no such matrix, so its columns are each label's true positives, misses
    and false positives.

    Args:
        path: The output file.
        results: The evaluation. With no test split, the image says so and has no matrix.
        title: The method's name.
    """
    if results.score is None:
        image = _create_canvas(f"{title}: no test split, so no confusion matrix", 0, 3 * MARGIN)
    else:
        is_multilabel = results.task.name == MULTILABEL
        table = _count_outcomes(results) if is_multilabel else _count_predictions(results)
        image = _draw_figure(table, f"{title}: {format_score(results)}")
    image.putpalette(PALETTE)
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "png", compress_level=1)


def _count_predictions(results: EvaluationResults) -> _CountTable:
    classes = [entry["class"] for entry in results.metrics["per_class"]]
    class_count = len(classes)
    class_indices = {name: index for index, name in enumerate(classes)}
    counts = np.zeros((class_count, class_count), int)
    for prediction in results.predictions:
        if prediction.label in class_indices:
            counts[class_indices[prediction.label], class_indices[prediction.predicted]] += 1

    preferred_cell_size = max(36, 360 // class_count) if class_count <= 30 else 22
    cell_size = max(1, min(preferred_cell_size, MAX_MATRIX_SIZE // class_count))
    return _CountTable(counts, classes, classes, "prediction", cell_size)


def _count_outcomes(results: EvaluationResults) -> _CountTable:
    entries = results.metrics["per_class"]
    counts = [
        (entry["test_images"] - entry["misses"], entry["misses"], entry["false_positives"])
        for entry in entries
    ]
    labels = [entry["class"] for entry in entries]
    return _CountTable(np.array(counts), labels, OUTCOME_NAMES, "outcome", OUTCOME_CELL_SIZE)


def _draw_figure(table: _CountTable, heading: str) -> Image.Image:
    matrix = _draw_matrix(table.counts, table.cell_size)
    row_names = _draw_class_names(table.row_names, table.cell_size)
    column_names = row_names
    if table.column_names is not table.row_names:
        column_names = _draw_class_names(table.column_names, table.cell_size)

    left = MARGIN + row_names.width
    width = max(left + matrix.width + MARGIN, 360)
    bottom = HEADER_HEIGHT + matrix.height
    canvas = _create_canvas(heading, width, bottom + column_names.width + MARGIN)
    canvas.paste(matrix, (left, HEADER_HEIGHT))
    canvas.paste(row_names, (MARGIN, HEADER_HEIGHT))
    canvas.paste(column_names.transpose(Image.Transpose.ROTATE_90), (left, bottom))
    _draw_legend(canvas, table.column_title)
    return canvas


def _create_canvas(heading: str, min_width: int, height: int) -> Image.Image:
    font = _load_font(FONT_SIZE)
    width = max(min_width, round(font.getlength(heading)) + 2 * MARGIN)
    canvas = Image.new("L", (width, height), WHITE)
    ImageDraw.Draw(canvas).text((MARGIN, 1.25 * MARGIN), heading, DARKEST, font, "lm")
    return canvas


def _draw_matrix(counts: np.ndarray, cell_size: int) -> Image.Image:
    row_fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    shades = (DARKEST * np.sqrt(row_fractions)).astype(np.uint8)
    pixels = shades.repeat(cell_size, axis=1).repeat(cell_size, axis=0)
    pixels = np.pad(pixels, (0, 1))
    if cell_size > 3:
        pixels[::cell_size] = pixels[:, ::cell_size] = MINOR_GRID_SHADE
        major_step = MAJOR_GRID_INTERVAL * cell_size
        if len(counts) > 2 * MAJOR_GRID_INTERVAL:
            pixels[::major_step] = pixels[:, ::major_step] = MAJOR_GRID_SHADE
    pixels[[0, -1]] = pixels[:, [0, -1]] = MAJOR_GRID_SHADE
    matrix = Image.fromarray(pixels)

    if cell_size >= MIN_CELL_SIZE_WITH_COUNTS:
        masks = {count: _render_count(count, cell_size) for count in np.unique(counts).tolist()}
        for row, column in np.argwhere(counts).tolist():
            text_shade = WHITE if shades[row, column] > MAX_SHADE_UNDER_DARK_TEXT else DARKEST
            corner = (column * cell_size + 1, row * cell_size + 1)
            matrix.paste(text_shade, corner, masks[counts[row, column]])
    return matrix


def _render_count(count: int, cell_size: int) -> Image.Image:
    """Return a mask of the number, centred in a cell and scaled to fit it."""
    text = str(count)
    inner_size = cell_size - 1
    # A digit is under 0.6 of the font size wide.
    font_size = min(FONT_SIZE, cell_size * 2 // 3, int(inner_size / (0.6 * len(text))))
    mask = Image.new("L", (inner_size, inner_size))
    centre = (inner_size / 2, inner_size / 2)
    ImageDraw.Draw(mask).text(centre, text, 255, _load_font(max(1, font_size)), "mm")
    return mask


def _draw_class_names(classes: Sequence[str], cell_size: int) -> Image.Image:
    """Return a right-aligned column of names, one for each matrix row."""
    font_size = min(FONT_SIZE, max(1, cell_size - 1))
    masks = []
    for name in map(escape_control_characters, classes):
        if len(name) > MAX_NAME_LENGTH:
            name = f"{name[: MAX_NAME_LENGTH - 1]}…"
        masks.append(_render_name(name, font_size))
    width = max(mask.width for mask in masks) + 8
    column = Image.new("L", (width, len(masks) * cell_size), WHITE)
    for row, mask in enumerate(masks):
        top = row * cell_size + (cell_size - mask.height + 1) // 2
        column.paste(DARKEST, (width - 6 - mask.width, top), mask)
    return column


def _render_name(name: str, font_size: int) -> Image.Image:
    """Return a mask of the name. ASCII needs no shaping, so it is joined from cached glyphs."""
    if name and name.isascii():
        return Image.fromarray(np.hstack([_render_text(glyph, font_size) for glyph in name]))
    return Image.fromarray(_render_text(name, font_size))


@lru_cache(maxsize=256)
def _render_text(text: str, font_size: int) -> np.ndarray:
    font = _load_font(font_size)
    mask = Image.new("L", (math.ceil(font.getlength(text)) or 1, 2 * font_size))
    ImageDraw.Draw(mask).text((0, font_size), text, 255, font, "lm")
    return np.asarray(mask)


def _draw_legend(canvas: Image.Image, column_title: str) -> None:
    draw = ImageDraw.Draw(canvas)
    font = _load_font(FONT_SIZE)
    draw.text((MARGIN, 42), f"Rows: label. Columns: {column_title}.", DARKEST, font, "lm")
    draw.text((MARGIN, 60), "Colour: share of the row's test images.", DARKEST, font, "lm")
    width, height = LEGEND_SIZE
    left, top = MARGIN + 8, 74
    gradient = np.tile(np.linspace(WHITE, DARKEST, width).astype(np.uint8), (height, 1))
    canvas.paste(Image.fromarray(gradient), (left, top))
    draw.rectangle((left - 1, top - 1, left + width, top + height), outline=MAJOR_GRID_SHADE)
    for fraction in (0, 0.05, 0.25, 0.5, 1):
        x = left + round((width - 1) * fraction**0.5)
        draw.line((x, top + height, x, top + height + 3), DARKEST)
        draw.text((x, top + height + 12), f"{fraction:.0%}", DARKEST, font, "mm")


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(FONT_FILE), size)
