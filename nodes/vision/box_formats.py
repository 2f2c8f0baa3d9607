"""How each family of detectors lays out its output, and what it expects of its input."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import sensorline as sl
from sensorline.nodes.vision.classification import sigmoid, softmax

Shape = tuple[int, ...]
Size = tuple[int, int]


class Candidates(NamedTuple):
    """The boxes of one batch row that pass the threshold: xyxy in tensor pixels, with any extra columns."""

    boxes: sl.Array
    scores: sl.Array
    classes: sl.Array
    extra: sl.Array


@dataclass(frozen=True)
class Layout:
    """What the shapes of a model's outputs say.

    Attributes:
        read: Takes one batch row of predictions, of scores and of classes (None where unwired), and the threshold.
        classes: How many there are, where the shapes tell.
        overlaps: The model gives several boxes for one object, so that suppression is needed.
    """

    read: Callable[[sl.Array, sl.Array | None, sl.Array | None, float], Candidates]
    classes: int | None
    overlaps: bool


class Shapes(NamedTuple):
    """The shapes of one batch row, the tensor's (width, height), and the number of extra columns."""

    predictions: Shape
    scores: Shape | None
    classes: Shape | None
    size: Size | None
    extra: int


@dataclass(frozen=True)
class Family:
    """A family's usual threshold, and the channel order and range of values that it is trained on."""

    layout: Callable[[Shapes], Layout]
    threshold: float
    channels: str | None = None
    span: tuple[float, float] | None = None
    cure: str = ""


class Misfit(Exception):
    """The shapes are not this family's. The argument says what they should be."""


def _corners(centres: sl.Array, sizes: sl.Array) -> sl.Array:
    half = sizes / 2
    return np.concatenate([centres - half, centres + half], 1)


def _best(table: sl.Array) -> tuple[sl.Array, sl.Array]:
    classes = table.argmax(1)
    return table[np.arange(len(table)), classes], classes


def _size(shapes: Shapes) -> Size:
    if shapes.size is None:
        raise sl.SettingError(
            "size",
            "this format needs the size of the model's input, and no meta['tensor_size'] came with the predictions",
            "Make the input with image_to_tensor, or set size: [width, height].",
        )
    return shapes.size


def _grids(size: Size, anchors: float) -> list[tuple[int, int, int]]:
    """The (columns, rows, stride) of the usual pyramid that has this many cells, if there is one."""
    for strides in ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)):
        grids = [(-(-size[0] // stride), -(-size[1] // stride), stride) for stride in strides]
        if sum(columns * rows for columns, rows, _ in grids) == anchors:
            return grids
    return []


def _alone(shapes: Shapes, rank: int, wanted: str) -> None:
    if shapes.scores is not None or shapes.classes is not None:
        raise Misfit(f"{wanted} alone, with no scores or classes input")
    if len(shapes.predictions) != rank:
        raise Misfit(wanted)


def _yolov5(shapes: Shapes, cells: sl.Array | None = None) -> Layout:
    _alone(shapes, 2, wanted := "[N, anchors, 5 + classes]")
    end = shapes.predictions[1] - shapes.extra
    if end < 6 or (shapes.size and _grids(shapes.size, shapes.predictions[1]) and end > shapes.predictions[0]):
        raise Misfit(wanted)

    def read(rows: sl.Array, _scores: object, _classes: object, threshold: float) -> Candidates:
        likely = np.flatnonzero(rows[:, 4] > threshold)  # a class's score is at most 1
        rows = rows[likely]
        best, classes = _best(rows[:, 5:end])
        centres, sizes = rows[:, :2], rows[:, 2:4]
        if cells is not None:
            cell = cells[likely]
            centres, sizes = (centres + cell[:, :2]) * cell[:, 2:], np.exp(sizes) * cell[:, 2:]
        return Candidates(_corners(centres, sizes), rows[:, 4] * best, classes, rows[:, end:])

    return Layout(read, end - 5, overlaps=True)


def _yolox(shapes: Shapes) -> Layout:
    _alone(shapes, 2, wanted := "[N, anchors, 5 + classes]")
    size = _size(shapes)
    grids = _grids(size, shapes.predictions[0])
    if not grids:
        raise Misfit(f"{wanted} with an anchor for each cell of strides 8, 16 and 32 in {size[0]}×{size[1]} pixels")
    cells = [(x, y, stride) for columns, rows, stride in grids for y in range(rows) for x in range(columns)]
    return _yolov5(shapes, np.array(cells, np.float32))


def _yolov8(shapes: Shapes) -> Layout:
    _alone(shapes, 2, wanted := "[N, 4 + classes, anchors], or [N, boxes, 6] from an end-to-end export")
    first, second = shapes.predictions
    # Anchors along the first axis, one or three to a cell, are the mark of YOLOX and YOLOv5.
    if shapes.size and first > second and any(_grids(shapes.size, first / each) for each in (1, 3)):
        raise Misfit(wanted)
    if second == 6 + shapes.extra:
        return _corner_list(shapes)
    end = first - shapes.extra
    if end < 5:
        raise Misfit(wanted)

    def read(table: sl.Array, _scores: object, _classes: object, threshold: float) -> Candidates:
        rows = table[:, np.flatnonzero(table[4:end].max(0) > threshold)].T
        return Candidates(_corners(rows[:, :2], rows[:, 2:4]), *_best(rows[:, 4:end]), rows[:, end:])

    return Layout(read, end - 4, overlaps=True)


def _corner_list(shapes: Shapes) -> Layout:
    misfit = Misfit(
        "[N, boxes, 6] (xyxy, score, class), [N, boxes, 5] (xyxy, score), or [N, boxes, 4] with the input scores "
        "as [N, boxes] or [N, boxes, classes]; the input classes is [N, boxes]"
    )
    if len(shapes.predictions) != 2:
        raise misfit
    count, end = shapes.predictions[0], shapes.predictions[1] - shapes.extra
    table = shapes.scores is not None and len(shapes.scores) == 2
    if end not in ((5, 6) if shapes.scores is None else (4,)):
        raise misfit
    if shapes.scores is not None and (
        shapes.scores[:1] != (count,) or len(shapes.scores) > 2 or 0 in shapes.scores[1:]
    ):
        raise misfit
    if shapes.classes is not None and (shapes.classes != (count,) or table or end == 6):
        raise misfit

    def read(rows: sl.Array, scores: sl.Array | None, classes: sl.Array | None, threshold: float) -> Candidates:
        scores = rows[:, 4] if scores is None else scores
        if table:
            scores, classes = _best(scores)
        elif classes is None:
            classes = rows[:, 5] if end == 6 else np.zeros(count)
        return Candidates(rows[:, :4], scores, classes.astype(np.int64), rows[:, end:])

    return Layout(read, shapes.scores[1] if table and shapes.scores else None, overlaps=table)


def _queries(shapes: Shapes, background: bool) -> Layout:
    misfit = Misfit(
        "[N, queries, 4] with the input scores as [N, queries, classes] of logits"
        + ("" if background else ", or [N, queries, 4 + classes] alone")
    )
    if len(shapes.predictions) != 2 or shapes.classes is not None:
        raise misfit
    count, end = shapes.predictions[0], shapes.predictions[1] - shapes.extra
    if shapes.scores is None:
        classes = 0 if background else end - 4
    else:
        classes = (
            shapes.scores[1] - background if len(shapes.scores) == 2 and (shapes.scores[0], end) == (count, 4) else 0
        )
    if classes < 1:
        raise misfit
    size = np.array(_size(shapes), np.float32)

    def read(rows: sl.Array, logits: sl.Array | None, _classes: object, threshold: float) -> Candidates:
        table = rows[:, 4:end] if logits is None else softmax(logits)[:, :-1] if background else sigmoid(logits)
        return Candidates(_corners(rows[:, :2] * size, rows[:, 2:4] * size), *_best(table), rows[:, end:])

    return Layout(read, classes, overlaps=False)


def _fastestdet(shapes: Shapes) -> Layout:
    _alone(shapes, 3, wanted := "[N, 5 + classes, rows, columns]")
    channels, height, width = shapes.predictions
    end = channels - shapes.extra
    if end < 6 or not height * width:
        raise Misfit(wanted)
    size = np.array(_size(shapes), np.float32)
    cells = np.indices((height, width), np.float32)[::-1].reshape(2, -1).T
    stride = size / np.array([width, height], np.float32)

    def read(grid: sl.Array, _scores: object, _classes: object, threshold: float) -> Candidates:
        table = grid.reshape(channels, -1)
        likely = np.flatnonzero(table[0] ** 0.6 > threshold)
        rows = table[:, likely].T
        best, classes = _best(rows[:, 5:end])
        boxes = _corners((cells[likely] + np.tanh(rows[:, 1:3])) * stride, sigmoid(rows[:, 3:5]) * size)
        return Candidates(boxes, rows[:, 0] ** 0.6 * best**0.4, classes, rows[:, end:])

    return Layout(read, end - 5, overlaps=True)


_UNIT = "leave scale, mean and std at their defaults"
_IMAGENET = "set mean: [0.485, 0.456, 0.406] and std: [0.229, 0.224, 0.225], and leave scale at its default"

FAMILIES = {
    "yolox": Family(_yolox, 0.3, "bgr", (0, 255), "set scale: 1, with no mean or std"),
    "yolov5": Family(_yolov5, 0.25, "rgb", (0, 1), _UNIT),
    "yolov8": Family(_yolov8, 0.25, "rgb", (0, 1), _UNIT),
    "detr": Family(functools.partial(_queries, background=True), 0.7, "rgb", (-2, 2.4), _IMAGENET),
    "rtdetr": Family(functools.partial(_queries, background=False), 0.5, "rgb"),
    "corners": Family(_corner_list, 0.25),
    "fastestdet": Family(_fastestdet, 0.65, "bgr", (0, 1), _UNIT),
}


@functools.lru_cache(maxsize=64)
def layout_of(format: str, shapes: Shapes) -> Layout:
    """Checks a model's shapes against a family's, once for each shape."""
    try:
        return FAMILIES[format].layout(shapes)
    except Misfit as misfit:
        given = ", ".join(
            f"{name} [{', '.join(map(str, ('N', *shape)))}]"
            for name, shape in zip(Shapes._fields, shapes[:3], strict=False)
            if shape is not None
        )
        raise sl.SettingError(
            "format",
            f"{format} takes predictions {misfit}, but got {given}",
            f"Name the model's own family: {', '.join(FAMILIES)}.",
        ) from None
