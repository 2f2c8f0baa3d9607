"""A dora-rs node. `produce` writes in place; `produce_bytes` hands over a buffer, which is faster for a tiny one."""

import sys

import numpy as np
from dora import Node
from ends import HEADER, Tally, orders, write


def produce(node: Node) -> None:
    for size, index, count in orders():
        with node.send_output_raw("out", size) as buffer:
            write(np.frombuffer(buffer, np.uint8), index, count)


def produce_bytes(node: Node) -> None:
    payload = np.empty(HEADER.size, np.uint8)
    for _, index, count in orders():
        write(payload, index, count)
        node.send_output("out", payload.tobytes())


def consume(node: Node) -> None:
    tally = Tally()
    for event in node:
        if event["type"] == "INPUT":
            tally(event["value"].to_numpy())


if __name__ == "__main__":
    globals()[sys.argv[1]](Node())
