"""The two nodes of sensorline's link."""

from collections.abc import Iterator

import numpy as np
from ends import Tally, orders, write

import sensorline as sl


def produce(ctx: sl.Context) -> Iterator[sl.Message[np.ndarray]]:
    for stamp, (size, index, count) in enumerate(orders()):
        payload = ctx.empty(size, np.uint8)
        write(payload, index, count)
        yield sl.Message(payload, stamp)


consume = Tally
