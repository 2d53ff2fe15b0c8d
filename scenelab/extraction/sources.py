"""Normalise the `images` argument of the Python API to a sequence of image sources."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from io import TextIOBase
from typing import Any

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from scenelab.images import (
    ImageSource,
    Tensor,
    read_16_bit_file,
    read_image,
    read_source_bytes,
    wrap_decoder_errors,
)

type Images = ImageSource | Iterable[ImageSource]


def wrap_single_source(images: Any) -> Iterable[ImageSource]:
    """Return `[images]` if it is one image source, and otherwise `images` itself."""
    # A one-dimensional array holds paths, and a four-dimensional one is a stack of images.
    is_pixel_array = getattr(images, "ndim", 1) not in (1, 4)
    is_path_or_content = isinstance(images, str | bytes | bytearray | memoryview)
    is_open_file = hasattr(images, "read")
    if is_pixel_array or is_path_or_content or is_open_file or not isinstance(images, Iterable):
        return [images]
    return images


def count_sources(sources: Any) -> int | None:
    """Return the length of `sources`, or None if it has none."""
    # A wrapper of an iterator, such as a tqdm progress bar, has a `__len__` that raises TypeError.
    with suppress(TypeError):
        return len(sources)
    return None


def is_encoded_source(source: Any) -> bool:
    """Return whether `source` is a path, a file or its content, as opposed to decoded pixels."""
    return not isinstance(source, Image.Image | np.ndarray | Tensor)


def hash_source(source: Any, white_level: int | None = None) -> str:
    """Return the SHA-256 of an encoded source's content, or of any other source's 8-bit pixels.

    Raises:
        UnreadableImageError: If `source` can't be read.
    """
    if is_encoded_source(source):
        with wrap_decoder_errors():
            return hashlib.sha256(read_source_bytes(source)).hexdigest()
    image = read_image(source, white_level=white_level)
    digest = hashlib.sha256(f"pixels {image.size}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()


def snapshot_source(source: Any, white_level: int | None) -> Any:
    """Copy a mutable source, which the caller may overwrite before a worker thread reads it.

    `read_image` gives the same pixels for the copy as for `source`, at `white_level`.
    """
    # A source that can't be copied is returned as it is, and `read_image` reports its error.
    with suppress(Exception):
        if isinstance(source, os.PathLike | TextIOBase):
            return source
        if isinstance(source, bytearray | memoryview):
            return bytes(source)
        if isinstance(source, ImageFile):
            # `Image.copy` drops the low bytes of 16-bit colour, and the tags that scale samples.
            if data := read_16_bit_file(source):
                return data
            if source.mode.startswith(("I", "F")):
                return read_image(source, "L", white_level=white_level)
        if hasattr(source, "copy"):  # An array or a PIL image.
            return source.copy()
        if hasattr(source, "clone"):  # A tensor.
            return source.clone()
        if hasattr(source, "read"):
            return read_source_bytes(source)
    return source
