"""Bare pyzmq between two processes: `bytes` sends the payload, `descriptor` only its place in a shared ring.

The ring has no leases, so it is safe only because the benchmark never has more than one message under way.
"""

import mmap
import os
import struct
import sys

import numpy as np
import zmq
from ends import Tally, orders, write

PLACE = struct.Struct("qq")
SLOTS = 2


def produce(link: zmq.Socket, ring: np.ndarray | None, largest: int) -> None:
    spare = np.empty(largest, np.uint8)
    for size, index, count in orders():
        if ring is None:
            payload = spare[:size]
            write(payload, index, count)
            link.send(payload, copy=size < zmq.COPY_THRESHOLD)
        else:
            start = index % SLOTS * largest
            write(ring[start : start + size], index, count)
            link.send(PLACE.pack(start, size))
    link.send(b"")


def consume(link: zmq.Socket, ring: np.ndarray | None, largest: int) -> None:
    tally = Tally()
    if ring is not None:
        while frame := link.recv():
            start, size = PLACE.unpack(frame)
            tally(ring[start : start + size])
        return
    # A copy is the quicker way to take a small frame, and a round's frames all have one size.
    small = True
    while len(frame := link.recv(copy=small)):
        tally(np.frombuffer(frame, np.uint8))
        small = len(frame) < zmq.COPY_THRESHOLD


def main(mode: str, queue: int, largest: int) -> None:
    ring = np.frombuffer(mmap.mmap(-1, SLOTS * largest), np.uint8) if mode == "descriptor" else None
    child = os.fork()
    with zmq.Context() as context, context.socket(zmq.PUSH if child else zmq.PULL) as link:
        link.hwm = queue
        link.sndbuf = link.rcvbuf = 4 << 20
        (link.bind if child else link.connect)("ipc://link")
        (produce if child else consume)(link, ring, largest)
    if child:
        os.waitpid(child, 0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
