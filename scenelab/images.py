"""Decode any image source to upright, opaque, 8-bit sRGB. All image reading goes through here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from scenelab.imaging import depth
from scenelab.imaging.decoding import compute_min_scale, decode_image, scale_size
from scenelab.imaging.formats import (
    UnreadableImageError,
    describe_unsupported_format,
    is_image_name,
)
from scenelab.imaging.headers import is_complete_heif, may_be_16_bit, open_image
from scenelab.imaging.limits import decoding_budget, use_own_pixel_limit
from scenelab.imaging.sources import (
    ImageSource,
    Tensor,
    convert_array,
    read_16_bit_file,
    read_source_bytes,
)

__all__ = [
    "ImageSource",
    "Tensor",
    "UnreadableImageError",
    "choose_white_level",
    "describe_unsupported_format",
    "is_image_name",
    "measure_peak_level",
    "read_image",
    "read_source_bytes",
    "uses_white_level",
    "wrap_decoder_errors",
]

# Quantile of the files' peak levels that a dataset's white level covers. A stray full-range file
# would otherwise darken a whole 12-bit dataset.
DATASET_PEAK_QUANTILE = 0.99


def read_image(
    source: ImageSource,
    mode: str = "RGB",
    *,
    short: int = 0,
    long: int = 0,
    preview: bool = False,
    white_level: int | None = None,
) -> Image.Image:
    """Decode an image to upright, opaque, 8-bit sRGB.

    Args:
        source: A path, bytes, a binary file, a PIL image, an array or a tensor.
        mode: `RGB` or `L`.
        short: If not 0, the image may be downscaled as long as its short side keeps this length.
        long: The same for the long side.
        preview: Allow a HEIC file's embedded thumbnail. Never set it when computing features.
        white_level: The sample value that maps to 255 in a 16-bit source that states no bit depth.
            Higher values are clipped. If None, it is estimated from this image alone.

    Returns:
        A new image. A PIL image passed as `source` is not modified.

    Raises:
        UnreadableImageError: The source is missing, damaged, too large or of an unsupported format.
    """
    with wrap_decoder_errors(), use_own_pixel_limit():
        data: bytes | None = None
        if isinstance(source, np.ndarray | Tensor):
            image = convert_array(source, white_level)
        elif isinstance(source, Image.Image):
            data = read_16_bit_file(source)
            image = source if data is None else open_image(data)
        else:
            data = read_source_bytes(source)
            image = open_image(data)
            if preview and image.format == "HEIF" and is_complete_heif(data):
                scale = compute_min_scale(image, short, long) or 1
                image.draft(None, scale_size(image, scale))
        decoded = decode_image(image, data, mode, short, long, white_level)
        return decoded.copy() if decoded is source else decoded


def uses_white_level(data: bytes) -> bool:
    """Return whether `data` is a 16-bit image file that states no bit depth.

    The pixels of only these files depend on `white_level`. It parses the header alone, and returns
    False for an unreadable file.
    """
    if not may_be_16_bit(data):
        return False
    try:
        with wrap_decoder_errors(), use_own_pixel_limit():
            return depth.needs_white_level(open_image(data))
    except UnreadableImageError:
        return False


def measure_peak_level(data: bytes) -> int | None:
    """Return the highest sample value of an image file, ignoring outliers such as hot pixels.

    Returns:
        None if the file is unreadable or `uses_white_level` is false. It may be rounded up to 65535
        if the file needs all 16 bits.
    """
    if not uses_white_level(data):
        return None
    try:
        with wrap_decoder_errors(), use_own_pixel_limit():
            image = open_image(data)
            with decoding_budget.reserve_pixels(image.width * image.height):
                return depth.measure_file_peak(image, data)
    except UnreadableImageError:
        return None


def choose_white_level(peak_levels: Iterable[int | None]) -> int | None:
    """Return a dataset's white level, given `measure_peak_level` of each training image.

    It is the maximum value of the smallest bit depth that holds 99% of the peak levels, or None
    if no image has one.
    """
    levels = [level for level in peak_levels if level is not None]
    if not levels:
        return None
    return depth.fit_white_level(int(np.quantile(levels, DATASET_PEAK_QUANTILE, method="higher")))


@contextmanager
def wrap_decoder_errors() -> Iterator[None]:
    """Raise any error of reading or decoding in the block as an UnreadableImageError."""
    try:
        yield
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # Each decoder raises its own exception types for damaged data.
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error).strip()) from None
