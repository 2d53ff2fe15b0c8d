"""Write datasets whose images are empty files or noise, and read their labels."""

import io

import numpy as np
from PIL import Image

from scenelab.datasets.contents import scan_dataset
from scenelab.datasets.readers.registry import read_layout
from scenelab.params import SplitParams


def write_files(root, image_paths, contents=None):
    """`image_paths` may be a space-separated string. `contents` maps paths to text or bytes."""
    paths = image_paths.split() if isinstance(image_paths, str) else image_paths
    for path, content in (dict.fromkeys(paths, "") | (contents or {})).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def write_noise_images(root, image_paths):
    """Write small, distinct images, which are much quicker to make than drawn scenes."""
    for seed, path in enumerate(image_paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 256, (32, 32), np.uint8)
        Image.fromarray(pixels).save(root / path)
    return root


def load_layout(root, image_paths, contents=None, task="multiclass", **settings):
    write_files(root, image_paths, contents)
    return read_layout(root, scan_dataset(root), SplitParams(**settings), task)


def read_labels(root, image_paths, contents=None, **settings):
    """Return the label and split of each labelled image, by path."""
    samples = load_layout(root, image_paths, contents, **settings).samples
    return {sample.path: (sample.label, sample.split) for sample in samples if sample.label}


def make_table_formatter(header, row_template):
    def format_table(records):
        rows = [row_template.format(**record) for record in records]
        return "\n".join([*header.splitlines(), *rows])

    return format_table


def format_one_hot_table(records):
    classes = sorted({record["label"] for record in records})
    lines = [", ".join(["filename", *classes])]
    for record in records:
        flags = ["1" if record["label"] == label else "0" for label in classes]
        lines.append(", ".join([f"{record['id']}.jpg", *flags]))
    return "\n".join(lines)


def build_workbook(merged_ranges=(), hidden_sheets=(), **rows_by_sheet):
    from openpyxl import Workbook

    workbook = Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden_sheets else "visible"
        for row in rows:
            sheet.append(row)
        for cell_range in merged_ranges:
            sheet.merge_cells(cell_range)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()
