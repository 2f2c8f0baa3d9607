"""iceoryx2 between two processes: a loaned sample, and an event to wake the reader, who may poll for a while first."""

import ctypes
import os
import sys

import iceoryx2 as iox
import numpy as np
from ends import Tally, clock, orders, write


def array_over(sample) -> np.ndarray:
    payload = sample.payload()
    return np.frombuffer((ctypes.c_uint8 * payload.len()).from_address(payload.as_ptr()), np.uint8)


def produce(data, events, largest: int) -> None:
    publisher = data.publisher_builder().initial_max_slice_len(largest).create()
    notifier = events.notifier_builder().create()
    for size, index, count in orders():
        sample = publisher.loan_slice_uninit(size)
        write(array_over(sample), index, count)
        sample.assume_init().send()
        notifier.notify()
    publisher.loan_slice_uninit(1).assume_init().send()
    notifier.notify()
    os.wait()


def consume(data, events, spin: int, ready: int) -> None:
    subscriber, listener, tally = data.subscriber_builder().create(), events.listener_builder().create(), Tally()
    os.write(ready, b".")
    until = 0
    while True:
        sample = subscriber.receive()
        if sample is None:
            if clock() > until:
                listener.blocking_wait_all()
            continue
        payload = array_over(sample)
        if len(payload) == 1:
            return
        tally(payload)
        sample.delete()
        until = spin and clock() + spin


def main(spin: int, queue: int, largest: int) -> None:
    name = f"benchmark/{os.getpid()}"
    is_ready, ready = os.pipe()
    child = os.fork()
    iox.set_log_level(iox.LogLevel.Error)
    config = iox.config.default()
    config.global_cfg.root_path = iox.Path.new(os.getcwd())
    node = iox.NodeBuilder.new().config(config).create(iox.ServiceType.Ipc)
    if child:
        os.read(is_ready, 1)
    service = iox.ServiceName.new(name)
    builder = node.service_builder(service).publish_subscribe(iox.Slice[ctypes.c_uint8])
    builder = builder.max_publishers(1).max_subscribers(1).subscriber_max_buffer_size(queue)
    data = builder.enable_safe_overflow(False).open_or_create()
    events = node.service_builder(service).event().open_or_create()
    if child:
        produce(data, events, largest)
    else:
        consume(data, events, spin, ready)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
