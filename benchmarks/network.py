"""A lossless `publish` to `subscribe` link on loopback, against a bare pyzmq socket that acknowledges each array."""

import socket
import tempfile
from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import zmq
from timing import alternate

import sensorline as sl
from sensorline.cli import keys
from sensorline.nodes.network import publish, subscribe

SHAPES = {"48 B": (4, 4, 3), "640×480 rgb8": (480, 640, 3), "1920×1080 rgb8": (1080, 1920, 3)}


def link(stack, near, far):
    """A function that sends one value across a new link and returns when it has arrived."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
    sender = stack.enter_context(closing(publish(address=address, **near)))
    source = stack.enter_context(closing(subscribe(address=address, **far)()))
    stamps = count()

    def cross(value):
        sender(sl.Message(value, next(stamps)))
        return next(source)

    return cross


def bare(stack):
    context = stack.enter_context(zmq.Context())
    near, far = (stack.enter_context(context.socket(zmq.PAIR)) for _ in range(2))
    near.linger = far.linger = 0
    far.connect(f"tcp://127.0.0.1:{near.bind_to_random_port('tcp://127.0.0.1')}")
    far.send(b"")

    def cross(image):
        near.recv()
        near.send(image.data, copy=False)
        pixels = np.frombuffer(far.recv(copy=False), np.uint8)
        far.send(b"")
        return pixels

    return cross


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in "ab":
            keys.main(Namespace(name=folder / name, quiet=True))
        near = {"key": folder / "a.key", "clients": [folder / "b.pub"]}
        far = {"key": folder / "b.key", "server": folder / "a.pub"}
        links = {"bare pyzmq": bare(stack), "no keys": link(stack, {}, {}), "keys": link(stack, near, far)}
        for label, shape in SHAPES.items():
            image = sl.Image(np.random.default_rng(0).integers(0, 256, shape, np.uint8), encoding="rgb8")
            timings = alternate({name: partial(cross, image) for name, cross in links.items()}, rounds=15)
            for name, timing in timings.items():
                print(
                    f"{label:15} {name:11} median {timing.median * 1e3:7.3f} ms  CPU {timing.cpu * 1e3:7.3f} ms  "
                    f"{timing.median / timings['bare pyzmq'].median:5.1f} × bare"
                )


if __name__ == "__main__":
    main()
