"""A detector's raw output as boxes in the source image."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np

import sensorline as sl
from sensorline.kernel import kernel
from sensorline.nodes.arguments import needed_once_wired, one_of
from sensorline.nodes.vision.box_formats import FAMILIES, Candidates, Shapes, layout_of
from sensorline.nodes.vision.labels import Labels, check_named, class_names, label_files
from sensorline.nodes.vision.placing import opened, placements
from sensorline.nodes.vision.selection import select

Fraction: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1)]

_USUAL_IOU = 0.45


@kernel("const f8[:, ::1], const f8[:, ::1], f4[:, ::1]")
def _place(boxes: sl.Array, matrix: sl.Array, out: sl.Array) -> None:
    """The bounds of each box after an affine map. One that is inside out or not finite becomes NaN."""
    for i in range(len(boxes)):
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        for axis in range(2):
            a, b, shift = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2]
            out[i, axis] = min(a * x0, a * x1) + min(b * y0, b * y1) + shift
            out[i, axis + 2] = max(a * x0, a * x1) + max(b * y0, b * y1) + shift
        if not (x0 <= x1 and y0 <= y1 and np.isfinite(out[i, 0] + out[i, 1] + out[i, 2] + out[i, 3])):
            out[i, 0] = np.nan


@kernel("const f4[:, ::1], const i8[::1], const i8[::1], f8, f8, f8, i8[::1]")
def _suppress(
    boxes: sl.Array, groups: sl.Array, order: sl.Array, iou: float, width: float, height: float, kept: sl.Array
) -> int:
    """Greedy non-maximum suppression within each group, taking boxes in `order` until `kept` is full.

    With a `width`, boxes that lie wholly outside the image are passed over. Returns how many were kept.
    """
    count = 0
    for i in order:
        if count == len(kept):
            break
        x0, y0, x1, y1 = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        if np.isnan(x0) or (width > 0 and (x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height)):
            continue
        area = float(x1 - x0) * float(y1 - y0)
        for j in kept[:count]:
            across = min(x1, boxes[j, 2]) - max(x0, boxes[j, 0])
            down = min(y1, boxes[j, 3]) - max(y0, boxes[j, 1])
            if across > 0 and down > 0 and groups[i] == groups[j]:
                shared = float(across) * float(down)
                other = float(boxes[j, 2] - boxes[j, 0]) * float(boxes[j, 3] - boxes[j, 1])
                if shared > iou * (area + other - shared):
                    break
        else:
            kept[count] = i
            count += 1
    return count


def _wanted(only: Sequence[int | str], names: sl.Array | None, count: int | None) -> list[int]:
    numbers: list[int] = []
    for entry in only:
        if not isinstance(entry, str):
            if entry < 0 or (count is not None and entry >= count):
                raise sl.SettingError("only", f"the model has no class {entry}", "Classes are numbered from 0.")
            numbers.append(entry)
        elif names is None:
            raise sl.SettingError(
                "only", f"{entry!r} is a name, and there are no labels", "Set labels, or use numbers."
            )
        elif found := np.flatnonzero(names == entry).tolist():
            numbers += found
        else:
            raise sl.SettingError("only", f"no class is called {entry!r}", sl.suggest(entry, names.tolist()))
    return numbers


def _contradictions(format: str, facts: Mapping[str, Any]) -> list[str]:
    """Where image_to_tensor's settings plainly differ from what the family is trained on."""
    family, warnings = FAMILIES[format], []
    channels = facts.get("channels")
    if family.channels and channels in ("rgb", "bgr") and channels != family.channels:
        warnings.append(
            f"{format} models are trained on {family.channels.upper()}, but this one is given {channels.upper()}. "
            f"On image_to_tensor, set channels: {family.channels}."
        )
    if family.span and facts.get("scale"):
        scale, mean, std = facts["scale"], np.mean(facts.get("mean", 0)), np.mean(facts.get("std", 1))
        white = 65535 if scale < 1 / 256 else 255  # so small a scale is meant for 16 bits
        (low, high), given = family.span, (np.array([0, white * scale]) - mean) / std
        if np.abs(given - family.span).max() > (high - low) / 4:
            warnings.append(
                f"{format} models are trained on values from {low:g} to {high:g}, but this one is given "
                f"{given[0]:.3g} to {given[1]:.3g}. On image_to_tensor, {family.cure}."
            )
    return warnings


def _ports(
    *,
    format: str,
    labels: Labels,
    only: Sequence[int | str] | None,
    extra: int,
    size: tuple[int, int] | None,
    upstream: Mapping[str, sl.Port],
) -> sl.Ports:
    facts = upstream.get("predictions", sl.Port()).facts.get("input", {})
    size = size or facts.get("size")
    shapes = {name: upstream[name].shape for name in ("predictions", "scores", "classes") if name in upstream}
    rows: dict[str, Any] = {name: tuple(shape[1:]) for name, shape in shapes.items() if shape}
    count = None
    known = "predictions" in rows and len(rows) == len(shapes) and all(type(n) is int for n in sum(rows.values(), ()))
    if known and size and (format != "corners" or len(rows["predictions"]) > 1):
        wired = Shapes(rows["predictions"], rows.get("scores"), rows.get("classes"), (size[0], size[1]), extra)
        count = layout_of(format, wired).classes
    _wanted(only or (), class_names(labels, count), count)
    inputs = {"predictions": sl.Message[sl.Array], **needed_once_wired(upstream, scores=sl.Array, classes=sl.Array)}
    return sl.Ports(inputs=inputs, warnings=_contradictions(format, facts), files=label_files(labels))


@sl.declare(ports=_ports)
def decode_boxes(
    predictions: sl.Message[sl.Array],
    scores: sl.Array | None = None,
    classes: sl.Array | None = None,
    *,
    format: Literal["yolox", "yolov5", "yolov8", "detr", "rtdetr", "corners", "fastestdet"],
    threshold: Fraction | None = None,
    iou: Fraction | None = None,
    agnostic: bool = False,
    labels: Labels = None,
    only: list[int | str] | None = None,
    max_boxes: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] = 300,
    clip: bool = True,
    extra: Annotated[int, msgspec.Meta(ge=0)] = 0,
    size: tuple[int, int] | None = None,
    ctx: sl.Context | None = None,
) -> sl.Detections:
    """Turns a detector's output into boxes in the source image's pixels, with non-maximum suppression.

    Each format takes its own family's predictions.

    `yolox`: [N, anchors, 5 + classes], offsets within the cells of each stride.

    `yolov5`: [N, anchors, 5 + classes], centre and size in pixels. YOLOv6 and YOLOv7 have the same layout.

    `yolov8`: [N, 4 + classes, anchors], or [N, boxes, 6] from an end-to-end export. Also later YOLO versions.

    `detr`: [N, queries, 4], centre and size as fractions, with `scores` as logits whose last class is "no object".

    `rtdetr`: the same with sigmoid logits and no such class, or [N, queries, 4 + classes] alone.

    `corners`: xyxy pixels as [N, boxes, 6] with score and class, [N, boxes, 5], or [N, boxes, 4] with `scores`.
    The batch axis may be left out.

    `fastestdet`: [N, 5 + classes, rows, columns].

    Each box takes its best class. Batch rows (tiles or crops of one image) are merged before suppression. Boxes that
    are inside out or not finite are left out and counted as `invalid_boxes`.

    Args:
        predictions: The model's output, or its boxes if it has several outputs.
        scores: The model's scores or logits, if they are an output of their own.
        classes: The model's class numbers, if they are an output of their own (`corners` only).
        format: The model's family.
        threshold: A box is kept if its score is above this. By default 0.3 for `yolox`, 0.7 for `detr`, 0.5 for
            `rtdetr`, 0.65 for `fastestdet` and otherwise 0.25.
        iou: A box is suppressed if its intersection over union with a better one is above this. By default 0.45, or
            1 (no suppression) for outputs that hold one box for each object.
        agnostic: Whether boxes of different classes suppress one another too.
        labels: The classes' names, as for `classify`. They go in `fields["label"]`.
        only: The classes to keep, by name or number. By default all.
        max_boxes: The most boxes to return. A frame that had more is counted as `frames_cut`.
        clip: Whether to cut boxes off at the image's edges.
        extra: How many more columns follow each box's own, such as mask coefficients or keypoints. They go
            unchanged in `fields["extra"]`.
        size: The model's input as [width, height], if it was not made by `image_to_tensor`.

    Returns:
        Detections, best first.
    """
    one_of("format", format, FAMILIES)
    if max_boxes < 1 or extra < 0:
        raise sl.InputError(f"max_boxes must be 1 or more and extra 0 or more, not {max_boxes} and {extra}")
    first, meta = opened(predictions)
    parts = [first, *(None if part is None else opened(part)[0] for part in (scores, classes))]
    if format == "corners" and first.ndim == 2:
        parts = [None if part is None else part[None] for part in parts]
    batches = {part.shape[:1] for part in parts if part is not None}
    if len(batches) != 1 or () in batches:
        raise sl.InputError("predictions, scores and classes must have the same number of batch rows")
    (batch,) = batches.pop()
    size = size or meta.get("tensor_size")
    rows: list[Any] = [None if part is None else part.shape[1:] for part in parts]
    layout = layout_of(format, Shapes(rows[0], rows[1], rows[2], (int(size[0]), int(size[1])) if size else None, extra))
    names = class_names(labels, layout.classes)
    wanted = None if only is None else _wanted(only, names, layout.classes)
    threshold = FAMILIES[format].threshold if threshold is None else threshold

    found = [Candidates(np.empty((0, 4), "f4"), np.empty(0, "f4"), np.empty(0, "i8"), np.empty((0, extra), "f4"))]
    for row, matrix in enumerate(placements(meta, batch)):
        with np.errstate(all="ignore"):  # what is not finite is counted below
            tables: list[Any] = [None if part is None else part[row].astype(np.float32, copy=False) for part in parts]
            seen = layout.read(tables[0], tables[1], tables[2], threshold)
        placed = np.empty((len(seen.boxes), 4), np.float32)
        _place(np.ascontiguousarray(seen.boxes, np.float64), np.ascontiguousarray(matrix), placed)
        found.append(seen._replace(boxes=placed))
    boxes, chances, numbers, columns = (np.concatenate(column) for column in zip(*found, strict=True))

    order = np.flatnonzero(chances > threshold if wanted is None else (chances > threshold) & np.isin(numbers, wanted))
    order = order[np.argsort(-chances[order], kind="stable")]
    if iou is None:
        iou = _USUAL_IOU if layout.overlaps or batch > 1 else 1.0
    width, height = meta.get("source_size", (0, 0)) if clip else (0, 0)
    kept = np.empty(min(max_boxes + 1, len(order)), np.int64)
    groups = np.zeros_like(numbers) if agnostic else numbers
    count = _suppress(boxes, groups, order, float(iou), float(width), float(height), kept)
    ctx = ctx or sl.Context()
    if count > max_boxes:
        ctx.count("frames_cut")
    if invalid := np.count_nonzero(np.isnan(boxes[order, 0])):
        ctx.count("invalid_boxes", int(invalid))

    kept = kept[: min(count, max_boxes)]
    boxes, chances, numbers = (select(column, kept, ctx) for column in (boxes, chances, numbers))
    if width:
        np.minimum(np.maximum(boxes, 0), np.array([width, height] * 2, np.float32), out=boxes)
    fields = {"extra": select(columns, kept, ctx)} if extra else {}
    if names is not None:
        check_named(names, numbers)
        fields["label"] = select(names, numbers, ctx)
    return sl.Detections(boxes, scores=chances, classes=numbers, fields=fields)
