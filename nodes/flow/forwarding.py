"""The ports of a node that passes its input on untouched."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import sensorline as sl


def forwarded(upstream: Mapping[str, sl.Port], fps: float | None) -> sl.Ports:
    """`value` comes out as it went in, on the same device. `fps` is the new rate, if it is known."""
    given = upstream.get("value", sl.Port())
    facts = {key: fact for key, fact in given.facts.items() if key != "fps"} | ({"fps": fps} if fps else {})
    # An adopted array is still outside shared memory. Any other was copied, if need be, when it was first sent.
    memory: Literal["adopted", "shared"] = "adopted" if given.memory == "adopted" else "shared"
    return sl.Ports(
        inputs={"value": sl.Port(given.type if given.type is sl.Tensor else Any, device=given.device)},
        outputs={"out": dataclasses.replace(given, facts=facts, count=None, memory=memory)},
    )
