"""The extractor interface, and the single path from a batch of image sources to features."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image

from scenelab.images import ImageSource, UnreadableImageError

type LoadedImage = Image.Image | np.ndarray  # A result of `read_image`, or its pixels.
type FeatureResult = np.ndarray | UnreadableImageError


class Extractor(Protocol):
    """Converts images to features. Its methods are thread-safe.

    Attributes:
        identity: Everything besides the image that determines the features. It is stored in
            feature files and models.
        device: The torch name of the device that computes the features. Unless it is `cpu`, the
            extractor must be picklable, and `extract_features` must accept arrays too.
        batch_size: The most efficient number of images for one `extract_features` call.
        white_level: The 16-bit sample value that is read as white, or None to estimate it from
            each image.
    """

    identity: dict[str, Any]
    device: str
    batch_size: int
    white_level: int | None

    def read_image(self, source: ImageSource) -> Image.Image:
        """Decode `source` in the mode and at the scale that `extract_features` needs."""

    def extract_features(self, images: Sequence[Any], *, use_all_cores: bool = False) -> np.ndarray:
        """Return features [images, ...] for results of `read_image`.

        They are computed on one core unless `use_all_cores` is set.
        """


def load_batch(
    extractor: Extractor, sources: Sequence[ImageSource]
) -> list[Image.Image | UnreadableImageError]:
    """Decode each source for `extractor`. An unreadable source gives its error in its position."""
    results: list[Image.Image | UnreadableImageError] = []
    for source in sources:
        try:
            results.append(extractor.read_image(source))
        except UnreadableImageError as error:
            results.append(error)
    return results


def extract_batch(
    extractor: Extractor, sources: Sequence[ImageSource], *, use_all_cores: bool = False
) -> list[FeatureResult]:
    """Return each source's features, or the error that explains why it has none."""
    return extract_loaded(extractor, load_batch(extractor, sources), use_all_cores=use_all_cores)


def extract_loaded(
    extractor: Extractor,
    loaded: Sequence[LoadedImage | UnreadableImageError],
    *,
    use_all_cores: bool = False,
) -> list[FeatureResult]:
    """Like `extract_batch`, for the results of `load_batch`."""
    images = [item for item in loaded if not isinstance(item, UnreadableImageError)]
    rows = iter(extractor.extract_features(images, use_all_cores=use_all_cores) if images else ())

    results: list[FeatureResult] = []
    for item in loaded:
        if isinstance(item, UnreadableImageError):
            results.append(item)
            continue
        row = next(rows)
        if np.isfinite(row).all():
            results.append(row)
        else:
            cause = f"its features overflow float16 on {extractor.device}"
            results.append(UnreadableImageError(cause))
    return results
