"""The vertices of a PLY file, as text or in either byte order."""

from dataclasses import dataclass, field

import numpy as np

import sensorline as sl
from sensorline.nodes.capture import records
from sensorline.nodes.capture.records import Field, Loader

_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
    **{f"{kind}{8 * size}": f"{kind[0]}{size}" for kind in ("int", "uint") for size in (1, 2, 4, 8)},
}
_ORDERS = {"ascii": "<", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass
class _Element:
    name: str
    count: int
    fields: list[Field] = field(default_factory=list)
    lists: bool = False


def _header(raw: bytes) -> tuple[str, list[_Element], int]:
    lines, encoding = records.header_lines(raw), ""
    elements: list[_Element] = []
    if [word.lower() for word in next(lines, ([], 0))[0]] != ["ply"]:
        raise sl.InputError("it does not begin with the line 'ply'. Check that it is a PLY file")
    for words, end in lines:
        match [word.lower() for word in words]:
            case ["comment" | "obj_info", *_]:
                pass
            case ["format", name, *_] if name in _ORDERS and not encoding:
                encoding = name
            case ["element", name, count] if encoding:
                elements.append(_Element(name, records.whole(count, f"number of {name[:40]} elements")))
            case ["property", "list", _, _, _] if elements:
                elements[-1].lists = True
            case ["property", kind, _, *_] if elements and kind in _TYPES:
                elements[-1].fields.append(Field(" ".join(words[2:]), np.dtype(_ORDERS[encoding] + _TYPES[kind])))
            case ["end_header"]:
                return encoding, elements, end
            case _:
                raise sl.InputError(f"its header has the line {' '.join(words)[:60]!r}, which is not PLY. Mend it")
    raise sl.InputError("its header has no end_header line. It is cut short: copy it again")


def parse(raw: bytes) -> Loader:
    """Checks a PLY file's header against the limits and the file's length. Faces and other elements are ignored."""
    encoding, elements, offset = _header(raw)
    place = next((i for i, element in enumerate(elements) if element.name == "vertex"), None)
    if place is None:
        raise sl.InputError("it has no vertex element. Check that it holds a cloud or a mesh")
    vertices, before = elements[place], elements[:place]
    if vertices.lists or (encoding != "ascii" and any(element.lists and element.count for element in before)):
        raise sl.InputError("it has a list property in or before its vertices. Export it again as a point cloud")
    records.check_layout(vertices.fields, vertices.count)
    if encoding != "ascii":
        offset += sum(element.count * field.size for element in before for field in element.fields)
        return records.binary_records(raw, offset, vertices.fields, vertices.count)
    start = sum(element.count for element in before)
    followed = any(element.count for element in elements[place + 1 :])
    rows = slice(start, start + vertices.count if followed else None)
    return lambda: records.text_records(records.text_lines(raw, offset)[rows], vertices.fields, vertices.count)
