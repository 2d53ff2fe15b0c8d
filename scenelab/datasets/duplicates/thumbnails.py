"""Make the small greyscale thumbnail from which near-duplicates are detected."""

import numpy as np
from PIL import Image

from scenelab.images import ImageSource, read_image

THUMBNAIL_SIZE = 32
BORDER_TOLERANCE = 12  # Grey levels by which compression noise may vary a uniform border.
MIN_BORDER_FRACTION = 0.95  # Of a row's or column's pixels, for it to count as border.


def make_thumbnail(source: ImageSource) -> bytes:
    """Decode an image to THUMBNAIL_SIZE × THUMBNAIL_SIZE grey levels, in row-major order.

    A uniform border is removed, since it would make all bordered images similar.

    Raises:
        UnreadableImageError: If `source` can't be decoded.
    """
    image = read_image(source, "L", short=2 * THUMBNAIL_SIZE, preview=True)
    x_factor, y_factor = (max(1, length // (3 * THUMBNAIL_SIZE)) for length in image.size)
    if (x_factor, y_factor) != (1, 1):
        image = image.reduce((x_factor, y_factor))
    if _may_have_border(image):
        pixels = np.asarray(image).astype(np.int16)
        has_border_colour = np.abs(pixels - pixels[0, 0]) <= BORDER_TOLERANCE
        left, right = _find_content_range(has_border_colour.mean(axis=0) > MIN_BORDER_FRACTION)
        top, bottom = _find_content_range(has_border_colour.mean(axis=1) > MIN_BORDER_FRACTION)
        image = image.crop((left, top, right, bottom))
    return image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.LANCZOS).tobytes()


def _may_have_border(image: Image.Image) -> bool:
    """Return whether the last row or column has the first pixel's colour, as a border would.

    Most images fail this test, which costs a fraction of the search for the border's width.
    """
    pixels = image.tobytes()
    lowest, highest = max(0, pixels[0] - BORDER_TOLERANCE), min(255, pixels[0] + BORDER_TOLERANCE)
    border_levels = bytes(range(lowest, highest + 1))
    for line in (pixels[-image.width :], pixels[image.width - 1 :: image.width]):
        other_count = len(line.translate(None, delete=border_levels))
        if len(line) - other_count >= MIN_BORDER_FRACTION * len(line):
            return True
    return False


def _find_content_range(is_border: np.ndarray) -> tuple[int, int]:
    """Return the start and stop of the rows or columns inside the border.

    A border must have the same width on both sides, since a one-sided one may be a plain sky.
    """
    length = len(is_border)
    leading, trailing = int(is_border.argmin()), int(is_border[::-1].argmin())
    is_symmetric = leading > 0 and trailing > 0 and abs(leading - trailing) <= 1
    if not is_symmetric or length - leading - trailing < THUMBNAIL_SIZE // 2:
        return 0, length
    # The first line inside the border blends the border with the content.
    return leading + 1, length - trailing - 1
