"""Descriptors and a similarity score for greyscale thumbnails.

A pair of images passes three tests, each costlier and stricter than the previous one:

1. The cosine of their coarse descriptors exceeds MIN_COARSE_COSINE.
2. The cosine of one's descriptor with that of a view (a crop or a mirrored crop) of the other
   exceeds MIN_VIEW_COSINE.
3. `compute_aligned_similarity` reaches MIN_SIMILARITY.

In a large dataset, the cosine of their fine descriptors must exceed MIN_FINE_COSINE before test 3.
"""

from contextlib import suppress
from functools import cache
from itertools import product

import cv2
import numpy as np

from scenelab.datasets.duplicates.thumbnails import THUMBNAIL_SIZE

DCT_SIZE = 8  # A descriptor holds DCT_SIZE × DCT_SIZE low-frequency DCT coefficients.
DESCRIPTOR_SIZE = DCT_SIZE**2
FINE_DCT_SIZE = 12
# Descriptors are rounded to integers, so float32 dot products are exact in any batch.
DESCRIPTOR_NORM = 256
NOISE_FLOOR = 1.5  # Grey levels. Fainter detail isn't amplified, so blank images match nothing.
COARSE_SIGMA = 5

# Lower cosine thresholds find few more near-duplicates, and admit many more pairs to test.
MIN_COARSE_COSINE = 0.42
MIN_VIEW_COSINE = 0.72
MIN_FINE_COSINE = 0.5
MIN_SIMILARITY = 0.79
MAX_OCCLUDED_FRACTION = 0.25  # Of a near-duplicate's area, which a caption or a logo may cover.

# Fractions removed from the top, bottom, left and right. The last two remove an added caption bar.
NO_CROP = (0, 0, 0, 0)
CROPS = np.array([*product((0.02, 0.08), repeat=4), NO_CROP, (0, 0.14, 0, 0), (0.14, 0, 0, 0)])
# Of each descriptor coefficient: its vertical frequency squared plus its horizontal one squared.
SQUARED_FREQUENCIES = np.square(np.mgrid[:DCT_SIZE, 1 : DCT_SIZE + 1]).sum(0, np.float32).ravel()

ALIGNMENT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)
ALIGNMENT_MASK = np.ones((THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.uint8)


def normalize_contrast(thumbnails: np.ndarray, sigma: float = 2) -> np.ndarray:
    """Apply local contrast normalization, which removes most effects of lighting and filters.

    Args:
        thumbnails: Shape (..., THUMBNAIL_SIZE, THUMBNAIL_SIZE).
        sigma: Of the Gaussian window, in pixels.

    Returns:
        A float32 array of the same shape.
    """
    blur = _build_blur_matrix(sigma)
    thumbnails = thumbnails.astype(np.float32)
    detail = thumbnails - blur @ thumbnails @ blur.T
    return detail / (np.sqrt(blur @ np.square(detail) @ blur.T) + NOISE_FLOOR)


def compute_descriptors(thumbnails: np.ndarray, crops: np.ndarray = CROPS) -> np.ndarray:
    """Compute the DCT descriptor of each crop of each thumbnail.

    Horizontal frequency 0 is omitted, because horizons and caption bars dominate it.

    Args:
        thumbnails: Shape (image_count, THUMBNAIL_SIZE, THUMBNAIL_SIZE).
        crops: Shape (crop_count, 4), in the format of CROPS.

    Returns:
        Integer-valued float32 of shape (image_count, crop_count, DESCRIPTOR_SIZE).
    """
    coefficients = _compute_dct(thumbnails, crops, DCT_SIZE)
    return quantize_descriptors(coefficients.reshape(len(thumbnails), len(crops), -1))


def compute_fine_descriptors(thumbnails: np.ndarray, crops: np.ndarray = CROPS) -> np.ndarray:
    """Like `compute_descriptors`, for the next higher frequencies, with FINE_DCT_SIZE² values.

    Two images whose descriptors match by chance rarely match at these frequencies too.
    """
    coefficients = _compute_dct(thumbnails, crops, FINE_DCT_SIZE)
    coefficients[..., :DCT_SIZE, :DCT_SIZE] = 0
    return quantize_descriptors(coefficients.reshape(len(thumbnails), len(crops), -1))


def append_mirrored(descriptors: np.ndarray) -> np.ndarray:
    """Append the descriptors of the mirror images, which doubles the second-to-last axis."""
    mirrored = descriptors.copy()
    mirrored[..., 0::2] *= -1  # These coefficients have an odd horizontal frequency.
    return np.concatenate([descriptors, mirrored], axis=-2)


def coarsen_descriptors(descriptors: np.ndarray, sigma: float = COARSE_SIGMA) -> np.ndarray:
    """Emphasize the low frequencies, which cropping changes least. The shape is unchanged.

    `sigma` is that of the Gaussian weights, in DCT frequency indices.
    """
    return quantize_descriptors(descriptors * np.exp(-SQUARED_FREQUENCIES / (2 * sigma**2)))


def quantize_descriptors(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis of `vectors` to the norm DESCRIPTOR_NORM, and round to integers."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.rint(DESCRIPTOR_NORM * vectors / (norms + 0.1))


def compute_aligned_similarity(first: np.ndarray, second: np.ndarray, view_index: int) -> float:
    """Align two thumbnails with an affine warp, and return the cosine of their fine detail.

    Args:
        first: Shape (THUMBNAIL_SIZE, THUMBNAIL_SIZE).
        second: The same shape.
        view_index: The view of `first` that initializes the warp: an index into CROPS, plus
            len(CROPS) if it is mirrored.
    """
    is_mirrored, crop_index = divmod(view_index, len(CROPS))
    second = (second[:, ::-1] if is_mirrored else second).astype(np.float32)
    aligned = _align_thumbnail(first.astype(np.float32), second, CROPS[crop_index])
    light_blur = _build_blur_matrix(0.5)  # Resampling alters the highest frequencies.
    details = normalize_contrast(light_blur @ np.stack([aligned, second]) @ light_blur.T, sigma=1)
    blur = _build_blur_matrix(2)
    local_error = (blur @ np.square(details[0] - details[1]) @ blur).ravel()
    inliers = local_error.argsort()[: round(local_error.size * (1 - MAX_OCCLUDED_FRACTION))]
    first_detail, second_detail = details.reshape(2, -1)
    # On a plain background, the excluded pixels may be the only ones with detail.
    return max(
        _compute_cosine(first_detail, second_detail),
        _compute_cosine(first_detail[inliers], second_detail[inliers]),
    )


def _compute_dct(thumbnails: np.ndarray, crops: np.ndarray, size: int) -> np.ndarray:
    """Return coefficients of the shape (image_count, crop_count, size, size)."""
    vertical_basis = _build_dct_basis(crops[:, :2], size)
    horizontal_basis = _build_dct_basis(crops[:, 2:], size + 1)[:, 1:]
    return vertical_basis @ normalize_contrast(thumbnails)[:, None] @ horizontal_basis.mT


def _align_thumbnail(source: np.ndarray, target: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """Warp `source` onto `target` by enhanced correlation coefficient (ECC) maximization."""
    top, bottom, left, right = crop
    extent = THUMBNAIL_SIZE - 1
    warp: np.ndarray = np.array(
        [[1 - left - right, 0, left * extent], [0, 1 - top - bottom, top * extent]], np.float32
    )
    with suppress(cv2.error):  # If ECC doesn't converge, the initial warp is used.
        _, warp = cv2.findTransformECC(
            normalize_contrast(target),
            normalize_contrast(source),
            warp.copy(),
            cv2.MOTION_AFFINE,
            ALIGNMENT_CRITERIA,
            ALIGNMENT_MASK,
            3,
        )
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(source, warp, source.shape, None, flags, cv2.BORDER_REPLICATE)


def _compute_cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Adding 1 to each squared norm makes the result 0 for a blank image."""
    return float(first @ second / np.sqrt((first @ first + 1) * (second @ second + 1)))


@cache
def _build_blur_matrix(sigma: float) -> np.ndarray:
    """Return the matrix that applies a Gaussian blur along one axis of a thumbnail."""
    positions = np.arange(THUMBNAIL_SIZE)
    weights = np.exp(-0.5 * np.square((positions[:, None] - positions) / sigma))
    # These are lost to rounding anyway, and as subnormal floats they slow the products severalfold.
    weights[weights < 1e-12] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _build_dct_basis(margins: np.ndarray, frequency_count: int) -> np.ndarray:
    """Return windowed DCT bases over the part of one axis that each crop keeps.

    `margins` has the shape (crop_count, 2), and the result (crop_count, frequency_count,
    THUMBNAIL_SIZE).
    """
    leading, trailing = margins.T[:, :, None, None]
    centres = (np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE
    angles = np.pi * ((centres - leading) / (1 - leading - trailing)).clip(0, 1)
    window = np.sqrt(np.abs(np.sin(angles)))
    return (np.cos(np.arange(frequency_count)[:, None] * angles) * window).astype(np.float32)
