"""ezmsg between two processes, through its low-level API. It has no way to write in place, so it copies once."""

import asyncio
import os
import select
import sys

import ezmsg.core as ez
import numpy as np
from ends import Tally, orders, write

SERVER = ("127.0.0.1", 25978)  # in a network namespace of its own


async def settle(publisher: ez.Publisher) -> None:
    await publisher.sync()
    publisher.resume()


async def produce(queue: int, largest: int, ready: int, is_ready: int) -> None:
    spare = np.empty(largest, np.uint8)
    async with ez.GraphContext(SERVER, auto_start=True) as graph:
        publisher = await graph.publisher("out", num_buffers=queue, buf_size=largest + 4096)
        os.write(ready, b".")
        while not select.select([is_ready], [], [], 0)[0]:  # what is sent before the link is up is lost
            await publisher.broadcast("hello")
            await asyncio.sleep(0.05)
        for size, index, count in orders():
            if index % queue == 0:
                await settle(publisher)  # takes in the acknowledgements before the clock starts
            payload = spare[:size]
            write(payload, index, count)
            await publisher.broadcast(payload)
            if index + 1 == count:
                await settle(publisher)  # nothing may be left to send while the event loop waits for an order
        await publisher.broadcast(None)
        await asyncio.to_thread(os.wait)


async def consume(ready: int, is_ready: int) -> None:
    os.read(is_ready, 1)
    tally = Tally()
    async with ez.GraphContext(SERVER, auto_start=False) as graph:
        subscriber = await graph.subscriber("in")
        await graph.connect("out", "in")
        while True:
            async with subscriber.recv_zero_copy() as payload:
                if payload is None:
                    return
                if type(payload) is str:
                    os.write(ready, b".")
                else:
                    tally(payload)


def main(queue: int, largest: int) -> None:
    (producer_is_ready, producer_ready), (consumer_is_ready, consumer_ready) = os.pipe(), os.pipe()
    if os.fork():
        asyncio.run(produce(queue, largest, producer_ready, consumer_is_ready))
    else:
        asyncio.run(consume(consumer_ready, producer_is_ready))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
