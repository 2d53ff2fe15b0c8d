"""Pillow's bilinear resize of each pyramid cell, as tensor operations for a GPU and for export.

VGG-16's features are sensitive to pixel rounding, so this reproduces Pillow's fixed-point
arithmetic: 22-bit coefficients, and rounding to 8 bits after each axis. Each coefficient is applied
as two 11-bit halves, whose products with a pixel are exact in float32.
"""

from functools import lru_cache

import torch
from torch import Tensor

from scenelab.pyramid import compute_cell_span, list_grid_sizes

HALF_SCALE = 2**11
COEFFICIENT_SCALE = HALF_SCALE**2
CACHED_COEFFICIENTS_COUNT = 24  # Three levels of eight side lengths.


def resize_cells(image: Tensor, levels: int, size: int) -> Tensor:
    """Crop each pyramid cell from an image and resize it to a square.

    Args:
        image: RGB pixels from 0 to 255, of shape [height, width, 3].
        levels: Number of pyramid levels.
        size: Side of each resized cell, in pixels.

    Returns:
        float32 pixels of shape [cells, 3, size, size].
    """
    pixels = image.permute(2, 0, 1).float()
    height, width = pixels.shape[1:]
    cells = []
    for grid_size in list_grid_sizes(levels):
        grid_shape = (3, grid_size, size, grid_size, size)
        grid = _resize_width_then_height(pixels, grid_size, size).reshape(grid_shape)
        is_height_first = _find_height_first_cells(height, width, grid_size, size)
        if torch.compiler.is_exporting() or is_height_first.any():
            transposed = _resize_width_then_height(pixels.mT, grid_size, size)
            height_first_grid = transposed.mT.reshape(grid_shape)
            mask = is_height_first.to(pixels.device, non_blocking=pixels.is_cuda)
            grid = torch.where(mask, height_first_grid, grid)
        cells.append(grid.permute(1, 3, 0, 2, 4).flatten(0, 1))
    return torch.cat(cells)


def _resize_width_then_height(pixels: Tensor, grid_size: int, size: int) -> Tensor:
    """[3, height, width] -> [3, grid_size * size, grid_size * size]"""
    resized_rows = _resize_last_axis(pixels, grid_size, size)
    return _resize_last_axis(resized_rows.mT, grid_size, size).mT


def _find_height_first_cells(height: int, width: int, grid_size: int, size: int) -> Tensor:
    """Return a mask [grid_size, 1, grid_size, 1] of the cells that Pillow resizes vertically first.

    It does so when a cell loses more than twice as many rows as columns.
    """
    top, bottom = compute_cell_span(height, torch.arange(grid_size), grid_size)
    left, right = compute_cell_span(width, torch.arange(grid_size), grid_size)
    lost_rows = (bottom - top - size).view(grid_size, 1, 1, 1)
    lost_columns = (right - left - size).view(grid_size, 1)
    return (lost_rows > 0) & (lost_rows > 2 * lost_columns)


def _resize_last_axis(pixels: Tensor, grid_size: int, size: int) -> Tensor:
    """[..., length] -> [..., grid_size * size], rounded to whole pixel values."""
    # An export's lengths are symbolic, and can't be cache keys.
    split = (
        _split_coefficients.__wrapped__ if torch.compiler.is_exporting() else _split_coefficients
    )
    high_halves, low_halves = split(pixels.shape[-1], grid_size, size, pixels.device)
    high_sums, low_sums = pixels @ high_halves, pixels @ low_halves
    return ((high_sums + (low_sums / HALF_SCALE).floor()) / HALF_SCALE + 0.5).floor()


@lru_cache(CACHED_COEFFICIENTS_COUNT)
@torch.inference_mode(False)  # The cached tensors may later be used with gradients.
def _split_coefficients(
    length: int, grid_size: int, size: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the coefficients' high and low halves, each float32 [length, grid_size * size]."""
    coefficients = _compute_coefficients(length, grid_size, size, device).T
    return (coefficients // HALF_SCALE).float(), (coefficients % HALF_SCALE).float()


def _compute_coefficients(length: int, grid_size: int, size: int, device: torch.device) -> Tensor:
    """Return the triangle filter's integer coefficients, of shape [grid_size * size, length].

    Row i holds each source pixel's weight in output pixel i, in units of 1 / COEFFICIENT_SCALE.
    """
    cell_indices = torch.arange(grid_size, device=device).view(grid_size, 1, 1)
    start, stop = compute_cell_span(length, cell_indices, grid_size)
    cell_length = stop - start
    source = torch.arange(length, device=device) - start
    target = torch.arange(size, device=device).view(size, 1)
    # Distance between pixel centres, in units of 1 / (2 * size) source pixels.
    distance = ((2 * source + 1) * size - (2 * target + 1) * cell_length).abs()
    is_in_cell = (source >= 0) & (source < cell_length)
    triangle = (2 * cell_length.clamp(min=size) - distance).clamp(min=0) * is_in_cell
    total = triangle.sum(2, keepdim=True)
    return ((triangle * (2 * COEFFICIENT_SCALE) + total) // (2 * total)).flatten(0, 1)
