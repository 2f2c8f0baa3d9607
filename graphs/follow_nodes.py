"""NanoTrack's geometry, for follow.yaml: where to crop, and how to read the head's output."""

from typing import NamedTuple

import numpy as np

import sensorline as sl

Box = tuple[float, float, float, float]

TEMPLATE, SEARCH = 127, 255  # the sides of the two crops, in the model's pixels
STRIDE = 16  # between the head's cells
SMALLEST = 10  # the least side of a box, in the image's pixels


class FirstFrame(NamedTuple):
    image: sl.Image
    window: sl.Detections


def _check_box(*, box: Box) -> sl.Ports:
    if not (np.isfinite(box).all() and box[0] < box[2] and box[1] < box[3]):
        raise sl.SettingError("box", f"{list(box)} encloses nothing", "Give [left, top, right, bottom] in pixels.")
    return sl.Ports()


def _with_context(size: sl.Array) -> sl.Array:
    """The side of the square that shows an object of this (width, height) with its surroundings."""
    padded = size + size.sum(0) / 2
    side: sl.Array = np.sqrt(padded[0] * padded[1])
    return side


def _window(box: Box | sl.Array, zoom: float) -> sl.Detections:
    """The square to crop, which carries the object's own box along."""
    corners = np.array(box, np.float64)
    centre, half = (corners[:2] + corners[2:]) / 2, _with_context(corners[2:] - corners[:2]) * zoom / 2
    square = np.concatenate([centre - half, centre + half])
    return sl.Detections(square[None], scores=np.ones(1), classes=np.zeros(1), fields={"target": corners[None]})


class Template:
    """Passes on the first frame alone, with the square around the object.

    Args:
        image: The frames.
        box: The object in the first frame, as xyxy pixels.
    """

    ports = staticmethod(_check_box)

    def __init__(self, *, box: Box) -> None:
        self._box: Box | None = box

    def __call__(self, image: sl.Image) -> FirstFrame | None:
        box, self._box = self._box, None
        if box is None:
            return None
        width, height = image.size
        if box[0] >= width or box[1] >= height or box[2] <= 0 or box[3] <= 0:
            raise sl.SettingError("box", f"{list(box)} lies outside the {width}×{height} image", "Give it in pixels.")
        return FirstFrame(image, _window(box, 1))


def search_window(image: sl.Image, last: sl.Detections | None, *, box: Box) -> sl.Detections:
    """The square to search in this frame.

    Args:
        image: The frames, which only set the pace.
        last: Where the object was in the frame before.
        box: Where it is in the first frame.
    """
    return _window(box if last is None else last.boxes[0], SEARCH / TEMPLATE)


def locate(
    logits: sl.Message[sl.Array],
    edges: sl.Array,
    window: sl.Detections,
    *,
    centre_bias: float = 0.455,
    change_penalty: float = 0.138,
    resize_rate: float = 0.348,
) -> sl.Detections:
    """The object's box in the image, from the cell of the head's output that best continues its track.

    Args:
        logits: [1, 2, cells, cells], for background and object.
        edges: [1, 4, cells, cells]: the distance from each cell to the left, top, right and bottom of the object.
        window: The square that was searched.
        centre_bias: How much nearness to the last position counts against the score, from 0 to 1.
        change_penalty: How much a change of size or shape counts against a cell.
        resize_rate: How quickly the box takes on a new size, from 0 to 1.
    """
    cells = edges.shape[-1]
    background, target = logits.value.reshape(2, -1).astype(np.float64)
    scores = 0.5 + 0.5 * np.tanh((target - background) / 2)

    zoom = (window.boxes[0, 2] - window.boxes[0, 0]) / SEARCH
    before, after = edges.reshape(2, 2, -1).astype(np.float64)
    points = (np.indices((cells, cells))[::-1].reshape(2, -1) - cells // 2) * STRIDE
    moves, sizes = (points + (after - before) / 2) * zoom, np.maximum(before + after, 1) * zoom

    last = window.fields["target"][0]
    last_size = last[2:] - last[:2]
    growth = _with_context(sizes) / _with_context(last_size)
    stretch = (sizes[0] / sizes[1]) / (last_size[0] / last_size[1])
    change = np.maximum(growth, 1 / growth) * np.maximum(stretch, 1 / stretch)
    plausible = scores * np.exp(-(change - 1) * change_penalty)
    nearness = np.outer(np.hanning(cells), np.hanning(cells)).ravel()
    best = np.argmax(plausible * (1 - centre_bias) + nearness * centre_bias)

    limits = logits.meta["source_size"]
    centre = np.clip((last[:2] + last[2:]) / 2 + moves[:, best], 0, limits)
    size = np.clip(last_size + (sizes[:, best] - last_size) * plausible[best] * resize_rate, SMALLEST, limits)
    box = np.concatenate([centre - size / 2, centre + size / 2])
    return sl.Detections(
        box[None], scores=scores[best, None], classes=np.zeros(1), fields={"label": np.array(["target"])}
    )
