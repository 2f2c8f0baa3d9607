"""Orders and cycles in a directed graph, without recursion, since a chain may be thousands of nodes long."""

import heapq
from collections.abc import Collection, Iterable

Arc = tuple[str, str]


def _successors(names: Iterable[str], arcs: Iterable[Arc]) -> dict[str, list[str]]:
    following: dict[str, list[str]] = {name: [] for name in names}
    for source, target in arcs:
        following[source].append(target)
    return following


def components(names: Collection[str], arcs: Collection[Arc]) -> dict[str, str]:
    """A label for each node, equal for two exactly when each can reach the other (Kosaraju's method)."""
    forward, backward = _successors(names, arcs), _successors(names, ((b, a) for a, b in arcs))
    finished, seen = [], set()
    for start in names:
        stack = [] if start in seen else [(start, iter(forward[start]))]
        seen.add(start)
        while stack:
            name, rest = stack[-1]
            if (child := next((other for other in rest if other not in seen), None)) is None:
                finished.append(name)
                stack.pop()
            else:
                seen.add(child)
                stack.append((child, iter(forward[child])))
    labels: dict[str, str] = {}
    for start in reversed(finished):
        waiting = [start]
        while waiting:
            if (name := waiting.pop()) not in labels:
                labels[name] = start
                waiting += backward[name]
    return labels


def producers_first(names: Collection[str], arcs: Collection[Arc]) -> list[str]:
    """The order of an acyclic graph, with ties broken by name."""
    following, waits = _successors(names, arcs), dict.fromkeys(names, 0)
    for _, target in arcs:
        waits[target] += 1
    ready, order = sorted(name for name in names if not waits[name]), []
    while ready:
        order.append(heapq.heappop(ready))
        for target in following[order[-1]]:
            waits[target] -= 1
            if not waits[target]:
                heapq.heappush(ready, target)
    return order
