"""An edge's options, with the defaults that depend on what feeds it."""

from typing import Any

from sensorline.graph.items import Faults, Item
from sensorline.graph.plan import EdgePlan, Match

MATCHES = ("exact", "latest", "nearest", "window", "previous")
OVERFLOWS = ("block", "drop_oldest")
MAX_QUEUE = 1_000_000
LIVE_TIMEOUT = 100_000_000
FRAME_QUEUE, DEEP_QUEUE = 64, 4096
_FRAMES = {"Image", "PointCloud", "LaserScan"}
_APPLIES = {
    "within": ("latest", "nearest", "previous"),
    "offset": ("window",),
    "timeout": MATCHES,
}


def edge_options(
    item: Item, options: dict[str, Item], match: Match, live: bool, payload: str, owner: str, faults: Faults
) -> dict[str, Any]:
    """Fields of `EdgePlan`. `live` says that the edge leaves a live source or input, whose type is `payload`."""
    fields: dict[str, Any] = {"match": match, "explicit": bool(options.keys() & {"queue", "overflow"})}
    for key, option in options.items():
        what = f"'{key}' of {owner}"
        with faults.guard():
            if key in _APPLIES and match not in _APPLIES[key]:
                cause = "it is the trigger" if match == "trigger" else f"its match is {match}"
                remedy = f"Remove '{key}', or set 'match' to {' or '.join(_APPLIES[key])}."
                raise option.refuse(f"{owner} cannot have '{key}': {cause}", remedy)
            if key in _APPLIES:
                fields[key] = option.duration(what, least=None if key == "offset" else 0)
            elif key == "queue":
                fields[key] = option.whole(what, 1, MAX_QUEUE)
            elif key == "copy":
                fields["forbid_copy"] = option.choice(what, ("allow", "forbid")) == "forbid"
            elif key == "overflow":
                fields[key] = option.choice(what, OVERFLOWS)
                if live and fields[key] == "block":
                    remedy = "Remove 'overflow', and raise 'queue' so as to lose less."
                    raise option.refuse(f"{owner} cannot block, since a live source feeds it", remedy)
    if match == "nearest" and "within" not in options:
        remedy = "Add the greatest distance in time, such as 'within: 20ms'."
        faults.add(options.get("match", item), f"{owner} matches the nearest message, so it needs 'within'", remedy)
    if live:
        frames = not _FRAMES.isdisjoint(payload.split(" | "))
        fields.setdefault("overflow", "drop_oldest")
        fields.setdefault("queue", (1 if match == "trigger" else FRAME_QUEUE) if frames else DEEP_QUEUE)
        if match != "trigger":
            ahead = fields.get("within", 0) if match == "nearest" else max(fields.get("offset", 0), 0)
            fields.setdefault("timeout", 0 if match == "latest" else LIVE_TIMEOUT + ahead)
    return fields


def warn_of_lossy_joins(edges: list[EdgePlan], faults: Faults) -> None:
    """Warns where two branches that each drop their own frames meet in an exact match. Producers must come first."""
    lost: dict[str, frozenset[str]] = {}  # the short dropping queues that a node's stamps have passed
    triggers = {edge.target: edge for edge in edges if edge.match == "trigger"}
    for edge in edges:
        if edge.match in ("trigger", "exact"):
            own = {edge.head} if edge.overflow == "drop_oldest" and edge.queue < FRAME_QUEUE else set()
            lost[edge.target] = lost.get(edge.target, frozenset()) | lost.get(edge.source, frozenset()) | own
    for edge in edges:
        if edge.match == "exact" and (trigger := triggers.get(edge.target)):
            mine, theirs = (lost.get(each.source, frozenset()) for each in (edge, trigger))
            if mine - theirs and theirs - mine:
                faults.warn(
                    edge.where,
                    f"node '{edge.target}' needs equal stamps from '{trigger.source}' and '{edge.source}', but each "
                    f"branch drops its own messages (at {min(theirs - mine)} and {min(mine - theirs)}), so few may "
                    "match. Use 'match: latest' or 'nearest', or feed both branches from one node that drops",
                )
