"""Tinted images, with a stand-in backbone that embeds them near the names of their colours."""

import re
import zlib

import numpy as np
from PIL import Image

from scenelab.images import read_image
from scenelab.methods.sek import prompts
from scenelab.retrieval import index, search

WIDTH = 768
# Yellow is both red and green, which suits a multi-label task.
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}


class ColourExtractor:
    """Embeds the mean colour in three columns, and a faint 4 x 4 thumbnail in the next 16."""

    device = "cpu"
    batch_size = 1
    white_level = None

    def __init__(self, settings):
        self.identity = {"settings": settings.model_dump(exclude_none=True), "weights": "colours"}

    def read_image(self, source):
        return read_image(source, white_level=self.white_level)

    def extract_features(self, images, *, use_all_cores=False):
        features = np.zeros((len(images), 1, WIDTH), np.float16)
        for row, image in zip(features[:, 0], images, strict=True):
            pixels = np.asarray(image.resize((4, 4))) / 255
            row[:3] = 2 * pixels.mean((0, 1)) - 0.5
            row[3:19] = (pixels.mean(2) - pixels.mean()).ravel()
            row[-1] = 1
        return features


def embed_colour_names(texts, backbone, weights_digest):
    """Embed a text as the colours that it names, or else as a direction that no image has."""
    rows = np.zeros((len(texts), WIDTH), np.float32)
    for row, text in zip(rows, texts, strict=True):
        for name in re.findall("|".join(COLOURS), text.lower()):
            row[:3] += COLOURS[name]
        row[100 + zlib.crc32(text.encode()) % 600] = 3
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def install_colour_backbone(monkeypatch):
    """Replace both encoders in this process, so that `retrieval` needs no weights."""
    monkeypatch.setattr(index, "NetworkExtractor", ColourExtractor)
    monkeypatch.setattr(search, "embed_texts", embed_colour_names)
    monkeypatch.setattr(prompts, "embed_texts", embed_colour_names)


def draw_colour_images(directory, counts):
    """Write `<colour>-<number>.png` for `counts` by colour, and return each name's colour.

    No two are near-duplicates.
    """
    directory.mkdir(parents=True, exist_ok=True)
    colours = {}
    for colour, count in counts.items():
        for number in range(count):
            name = f"{colour}-{number}.png"
            pattern = np.random.default_rng(zlib.crc32(name.encode())).random((12, 12, 1))
            pixels = (127 * (pattern + COLOURS[colour])).astype(np.uint8)
            Image.fromarray(pixels).resize((64, 64)).save(directory / name)
            colours[name] = colour
    return colours
