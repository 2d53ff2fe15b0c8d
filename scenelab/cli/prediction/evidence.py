"""`predict --explain`: write evidence images for each prediction."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from scenelab.cli.prediction.class_directories import make_portable_name
from scenelab.datasets.walk import EVIDENCE_SUFFIX
from scenelab.export.evidence import select_evidence
from scenelab.files import iter_numbered_paths, write_atomically
from scenelab.images import read_image
from scenelab.model import Prediction

# The PNG text field that identifies the files which a later run may overwrite.
MARKER_KEY, MARKER_VALUE = "Software", "scenelab"


class EvidenceWriter:
    """Writes evidence images into a directory tree that mirrors the input images' tree.

    Args:
        output_directory: The root of the output tree.
        image_paths: All input images. Their common parent maps to `output_directory`.
        white_level: The model's white level for 16-bit images, if it has one.
    """

    def __init__(
        self, output_directory: Path, image_paths: Iterable[str], white_level: int | None
    ) -> None:
        self.output_directory = output_directory
        self.white_level = white_level
        parents = (os.path.dirname(os.path.abspath(path)) for path in image_paths)
        self.input_directory = reduce(lambda *pair: os.path.commonpath(pair), parents)

    def write_images(self, image_path: Path, prediction: Prediction) -> None:
        """Draw the evidence for each predicted label. Only earlier evidence is overwritten.

        A multi-label prediction's files have the label in their names. If it has no label, the
        most probable one is drawn.
        """
        from scenelab.report.evidence import draw_evidence

        mirrored_path = self.output_directory / os.path.relpath(image_path, self.input_directory)
        image = read_image(image_path, long=320, white_level=self.white_level)
        png_info = PngInfo()
        png_info.add_text(MARKER_KEY, MARKER_VALUE)
        used_names: set[str] = set()  # Two labels may have the same portable name.
        for label, evidence in select_evidence(prediction).items():
            stem = mirrored_path.name
            if prediction.labels is not None:
                stem += f".{make_portable_name(label)}"
            output_path = next(
                path
                for path in iter_numbered_paths(mirrored_path.parent, stem, EVIDENCE_SUFFIX)
                if path.name.casefold() not in used_names and _can_overwrite(path)
            )
            used_names.add(output_path.name.casefold())
            with write_atomically(output_path, shared=True) as temporary_path:
                draw_evidence(image, evidence).save(temporary_path, "png", pnginfo=png_info)


def _can_overwrite(path: Path) -> bool:
    with suppress(OSError), Image.open(path) as existing_image:
        return existing_image.info.get(MARKER_KEY) == MARKER_VALUE
    return not os.path.lexists(path)
