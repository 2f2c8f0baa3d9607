"""A dora-rs node. `produce` writes in place; `produce_bytes` has it copied, which can be faster for a tiny one."""

import sys

import numpy as np
import pyarrow
from dora import Node
from ends import HEADER, Tally, orders, write


def produce(node: Node) -> None:
    for size, index, count in orders():
        with node.send_output_raw("out", size) as buffer:
            write(np.frombuffer(buffer, np.uint8), index, count)


def produce_bytes(node: Node) -> None:
    payload = np.empty(0, np.uint8)
    for size, index, count in orders():
        if size != len(payload):
            payload = np.empty(size, np.uint8)
        write(payload, index, count)
        node.send_output("out", payload.tobytes() if size == HEADER.size else pyarrow.array(payload))


def consume(node: Node) -> None:
    tally = Tally()
    for event in node:
        if event["type"] == "INPUT":
            tally(event["value"].to_numpy())


if __name__ == "__main__":
    globals()[sys.argv[1]](Node())
