"""Where a model's input lay in the source image, from the `meta` that `image_to_tensor` writes."""

from typing import Any

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import Meta, unwrapped


def opened(tensor: Any) -> tuple[sl.Array, Meta]:
    """An array of numbers and its `meta`, from a message or a bare array."""
    value, meta = unwrapped(tensor)
    array = np.asarray(value)
    if not np.can_cast(array.dtype, np.float64):
        raise sl.InputError(f"expected a model's numbers, not an array of {array.dtype}")
    return array, meta


def placements(meta: Meta, rows: int) -> sl.Array:
    """float64 [rows, 2, 3], from tensor pixels to source pixels; the identity where `meta` has none."""
    if "to_source" not in meta:
        return np.tile(np.eye(2, 3), (rows, 1, 1))
    matrices = np.asarray(meta["to_source"], np.float64)
    if matrices.shape != (rows, 2, 3):
        raise sl.InputError(
            f"the tensor has {rows} batch rows, but meta['to_source'] has shape {list(matrices.shape)}. "
            "Keep the batch as the first axis of the model's output."
        )
    return matrices


def grid_placements(meta: Meta, rows: int, grid: tuple[int, int], size: tuple[int, int]) -> sl.Array:
    """The same from the cells of a (width, height) `grid` that spans the tensor, or else an image of `size`."""
    span = meta.get("tensor_size", grid) if "to_source" in meta else size
    cell: sl.Array = np.array([span[0] / grid[0], span[1] / grid[1], 1.0])
    return placements(meta, rows) * cell


def footprint(matrix: sl.Array, grid: tuple[int, int], size: tuple[int, int]) -> tuple[sl.Array, sl.Array]:
    """The inverse of a grid's placement, and the int64 xyxy pixels of an image of `size` that it can cover."""
    (across, shear_x, x), (shear_y, down, y) = matrix.tolist()
    if not np.isfinite(matrix).all() or min(abs(across) + abs(shear_x), abs(down) + abs(shear_y)) < 1e-9:
        return np.eye(2, 3), np.zeros(4, np.int64)
    if shear_x or shear_y:
        raise sl.InputError("a mask or heat map cannot be placed by a meta['to_source'] that rotates or shears")
    (left, right), (top, bottom) = sorted((x, x + across * grid[0])), sorted((y, y + down * grid[1]))
    inverse = np.array([[1 / across, 0, -x / across], [0, 1 / down, -y / down]])
    return inverse, covered(np.array([left, top, right, bottom]), size)


def covered(box: sl.Array, size: tuple[int, int]) -> sl.Array:
    """The pixels whose centres lie in an xyxy box (or each of several), as int64 bounds within an image of `size`."""
    bounds: sl.Array = np.fmin(np.fmax(np.ceil(box - 0.5), 0), (*size, *size)).astype(np.int64)
    return bounds
