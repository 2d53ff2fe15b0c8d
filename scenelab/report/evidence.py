"""Compute and draw SEK's evidence: each pyramid cell's contribution to a class's logit."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from scenelab.datasets.label_sets import MULTILABEL, parse_label_set
from scenelab.datasets.manifest import Sample
from scenelab.evaluation.results import EvaluationResults, SamplePrediction
from scenelab.methods.sek.head import SekHead
from scenelab.parallel import map_in_threads
from scenelab.pyramid import compute_cell_boxes, count_levels, list_cell_levels, list_grid_sizes
from scenelab.report.contents import ClassEvidence
from scenelab.storage.features import FeatureFile
from scenelab.storage.models import StoredModel

# The same colour scale as in web/modules/report/evidence.js.
POSITIVE_RGB = (0, 114, 255)
NEGATIVE_RGB = (255, 110, 0)
MAX_ALPHA = 140
LEGEND_FRACTIONS = (-1, -0.25, 0, 0.25, 1)  # Their tints are evenly spaced.

PADDING = 8
LINE_HEIGHT = 24
LABEL_WIDTH = 48  # The width in pixels of a cell or swatch that can hold one number.
MAX_FULLY_EXPLAINED_IMAGES = 1000  # In a larger test split, only the mistakes get evidence.
MAX_EXPLAINED_LABELS = 20  # For each image of a multi-label task.
BATCH_SIZE = 64


def compute_evidence(
    model: StoredModel, features: FeatureFile, samples: Sequence[Sample], results: EvaluationResults
) -> dict[str, list[ClassEvidence]]:
    """Compute the evidence for the test predictions.

    Args:
        model: A SEK model.
        features: One row for each of `samples`.
        samples: The manifest.
        results: The model's evaluation.

    Returns:
        By path, the evidence for the predicted class, and then for the labelled class if it is
        another of the model's. A multi-label image has its wrong labels first, and then, unless
        the test split is large, the others in descending order of probability.
    """
    head = SekHead.for_model(model)
    baselines = head.compute_baseline().tolist()
    row_indices = {sample.path: index for index, sample in enumerate(samples)}
    class_indices = {name: index for index, name in enumerate(model.info["classes"])}
    predictions = results.predictions
    is_large = len(predictions) > MAX_FULLY_EXPLAINED_IMAGES
    if is_large:
        predictions = list(filter(results.task.is_mistake, predictions))
    is_multilabel = results.task.name == MULTILABEL

    def compute_batch(batch: Sequence[SamplePrediction]) -> dict[str, list[ClassEvidence]]:
        indices = np.array([row_indices[row.path] for row in batch])
        contributions = head.compute_evidence(features[indices])  # [batch, cells, classes]
        batch_evidence = {}
        for row, cells in zip(batch, contributions, strict=True):
            names = _select_labels(row, is_large) if is_multilabel else [row.predicted, row.label]
            batch_evidence[row.path] = [
                # A view would keep every class's contributions in memory.
                ClassEvidence(name, baselines[index], cells[:, index].copy())
                for name in dict.fromkeys(names)
                if (index := class_indices.get(name)) is not None
            ]
        return batch_evidence

    evidence: dict[str, list[ClassEvidence]] = {}
    for batch_evidence in map_in_threads(compute_batch, batched(predictions, BATCH_SIZE)):
        evidence.update(batch_evidence)
    return evidence


def _select_labels(prediction: SamplePrediction, only_mistakes: bool) -> list[str]:
    """Return the labels to explain for a multi-label prediction, the wrong ones first."""
    probabilities = prediction.probabilities
    present, unlabelled = parse_label_set(prediction.label)
    predicted = parse_label_set(prediction.predicted).present
    wrong_labels = (set(present) ^ set(predicted)).difference(unlabelled)
    names = [name for name in probabilities if name in wrong_labels or not only_mistakes]
    names.sort(key=lambda name: (name not in wrong_labels, -probabilities[name]))
    return names[:MAX_EXPLAINED_LABELS]


def draw_evidence(image: Image.Image, evidence: np.ndarray, panel_size: int = 320) -> Image.Image:
    """Draw a panel for each pyramid level, above a colour legend.

    Args:
        image: The classified image, decoded with the model's white level.
        evidence: Each cell's contribution to one class's logit, [cells].
        panel_size: The minimum length in pixels of a panel's longer side.
    """
    level_count = count_levels(len(evidence))
    grid_sizes = list_grid_sizes(level_count)
    panel_size = max(panel_size, LABEL_WIDTH * grid_sizes[-1])
    width, height = (
        max(panel_size * 3 // 4, round(panel_size * length / max(image.size)))
        for length in image.size
    )
    # Light greyscale, so that colour encodes only the evidence.
    background = image.resize((width, height)).convert("L").point(lambda value: 76 + 0.7 * value)
    canvas_size = (level_count * (width + PADDING) + PADDING, height + 3 * LINE_HEIGHT + PADDING)
    canvas = Image.new("RGB", canvas_size, "white")
    draw = ImageDraw.Draw(canvas, "RGBA")
    font = ImageFont.load_default(13)
    max_magnitude = max(float(np.abs(evidence).max()), 0.01)
    cell_levels = np.array(list_cell_levels(level_count))

    for level, grid_size in enumerate(grid_sizes):
        x = PADDING + level * (width + PADDING)
        canvas.paste(background, (x, LINE_HEIGHT))
        name = f"{grid_size} x {grid_size} cells" if level else "Whole image"
        total = evidence[cell_levels == level].sum()
        draw.text((x, LINE_HEIGHT / 2), f"{name}: {total:+z.2f}", "black", font, "lm")

    boxes = compute_cell_boxes(width, height, level_count)
    for level, box, contribution in zip(cell_levels.tolist(), boxes, evidence, strict=True):
        left, top, right, bottom = box
        x = PADDING + level * (width + PADDING) + left
        y = LINE_HEIGHT + top
        tint = _compute_tint(contribution / max_magnitude)
        draw.rectangle((x, y, x + right - left - 1, y + bottom - top - 1), tint, "white")
        text = f"{contribution:+z.2f}"
        draw.rectangle((x + 1, y + 1, x + font.getlength(text) + 6, y + 17), (0, 0, 0, 190))
        draw.text((x + 4, y + 9), text, "white", font, "lm")

    _draw_legend(draw, font, LINE_HEIGHT + height + PADDING, max_magnitude)
    return canvas


def _draw_legend(
    draw: ImageDraw.ImageDraw,
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont,
    top: int,
    max_magnitude: float,
) -> None:
    for index, fraction in enumerate(LEGEND_FRACTIONS):
        left = PADDING + index * LABEL_WIDTH
        swatch = (left, top, left + LABEL_WIDTH - 1, top + LINE_HEIGHT)
        draw.rectangle(swatch, _compute_tint(fraction))
        centre = (left + LABEL_WIDTH / 2, top + LINE_HEIGHT / 2)
        draw.text(centre, f"{fraction * max_magnitude:+z.2f}", "black", font, "mm")
    caption_y = top + 1.5 * LINE_HEIGHT
    right = PADDING + len(LEGEND_FRACTIONS) * LABEL_WIDTH
    draw.text((PADDING, caption_y), "against the class", "black", font, "lm")
    draw.text((right, caption_y), "for it", "black", font, "rm")


def _compute_tint(fraction: float) -> tuple[int, ...]:
    """Return RGBA for a value in [-1, 1]. The square root keeps small contributions visible."""
    rgb = POSITIVE_RGB if fraction > 0 else NEGATIVE_RGB
    return (*rgb, round(MAX_ALPHA * abs(fraction) ** 0.5))
