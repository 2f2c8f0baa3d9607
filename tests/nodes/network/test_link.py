"""The two nodes over real sockets on loopback, without a graph."""

import subprocess
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import zmq

import sensorline as sl
from sensorline.nodes.network import publish, subscribe


@dataclass(frozen=True)
class Reading:
    name: str
    levels: tuple


def send(node, stamps, value=1):
    for stamp in stamps:
        node(sl.Message(value, stamp))


def finish(node, ctx):
    node.flush()
    node.close()
    lost = sum(count for name, count in ctx.counts.items() if name.startswith("dropped_"))
    assert ctx.counts["published"] == ctx.counts["delivered"] + lost


def test_every_payload_crosses_with_its_stamp_and_meta(serve, listen):
    random = np.random.default_rng(0)
    camera = sl.CameraInfo((320, 240), K=np.eye(3))
    values = [
        sl.Image(random.integers(0, 256, (240, 640, 3), np.uint8)[:, ::2], encoding="rgb8", camera=camera),
        sl.PointCloud(random.random((999, 3)), fields={"ring": np.arange(999, dtype=np.uint16)}),
        sl.Detections([[1, 2, 3, 4]], scores=[0.5], classes=[7], fields={"label": np.array(["Straße"])}),
        sl.Imu([0, 0, 9.8], angular_velocity=[1, 2, 3]),
        sl.Pose([1, 2, 3], parent="map", child="base"),
        sl.Audio(random.random((160, 2)), sample_rate=16000),
        sl.LaserScan([1.0, np.inf], angle_min=-1.0, angle_increment=0.1),
        camera,
        Reading("own", (1, 2.5)),
        {"text": "é", "items": [1, None]},
    ]
    sent = [sl.Message(value, 1_700_000_000_000_000_001 + i, {"frame": f"f{i}"}) for i, value in enumerate(values)]
    listener = listen()
    node, ctx = serve(queue=2)
    for message in sent:
        node(message)
    finish(node, ctx)
    listener.stamps()
    assert listener.messages == sent
    assert ctx.counts["delivered"] == listener.ctx.counts["received"] == len(sent)


def test_progress_arrives_after_the_messages_before_it(serve, listen, until):
    node, ctx = serve()
    send(node, [1, 2])
    node.progress(50)
    listener = listen()
    until(lambda: sl.Progress(50) in listener.items)
    send(node, [50])
    finish(node, ctx)
    listener.stamps()
    assert listener.items == [sl.Message(1, 1), sl.Message(1, 2), sl.Progress(50), sl.Message(1, 50)]


def test_an_empty_stream_ends_a_subscriber_that_comes_late(serve, listen):
    node, ctx = serve()
    ending = threading.Thread(target=finish, args=(node, ctx))
    ending.start()
    assert listen().stamps() == []
    ending.join()


def test_a_subscriber_that_does_not_read_holds_back_exactly_queue_messages(serve, address, counting, until):
    node, ctx = serve(queue=3)
    sending = threading.Thread(target=lambda: (send(node, range(50)), finish(node, ctx)))
    sending.start()
    source = subscribe(address=address)(counting())
    assert [next(source).stamp for _ in range(5)] == [0, 1, 2, 3, 4]  # the fifth is not yet acknowledged
    until(lambda: ctx.counts["published"] >= 7)
    sending.join(0.2)
    assert ctx.counts["published"] == 7
    assert [message.stamp for message in source] == list(range(5, 50))
    sending.join()


def test_a_restarted_subscriber_carries_on_where_the_last_one_stopped(serve, listen, address, counting, until):
    node, ctx = serve()
    send(node, range(3))
    source = subscribe(address=address)(counting())
    assert [next(source).stamp for _ in range(3)] == [0, 1, 2]
    source.close()
    until(lambda: node.progress(3) or ctx.counts["delivered"] == 3)
    send(node, range(3, 6))
    second = listen()
    finish(node, ctx)
    assert second.stamps() == [3, 4, 5]
    assert second.ctx.counts["earlier"] == 3


def test_each_of_two_awaited_subscribers_gets_everything(serve, listen, until):
    node, ctx = serve(subscribers=2)
    early = listen()
    send(node, range(8))
    until(lambda: len(early.messages) == 8)
    late = listen()
    send(node, range(8, 30))
    finish(node, ctx)
    assert early.stamps() == late.stamps() == list(range(30))


def test_newest_only_gives_a_busy_subscriber_the_newest_and_counts_the_gap(serve, address, counting):
    node, ctx = serve(overflow="drop_oldest")
    send(node, range(10))
    source = subscribe(address=address)(far := counting())
    assert next(source).stamp == 9
    send(node, range(10, 100))
    assert next(source).stamp == 99
    ending = threading.Thread(target=finish, args=(node, ctx))
    ending.start()
    assert list(source) == []
    ending.join()
    assert (far.counts["earlier"], far.counts["received"], far.counts["missed"]) == (9, 2, 89)
    assert (ctx.counts["delivered"], ctx.counts["dropped_overflow"]) == (2, 98)


def test_a_stopped_publisher_is_waited_for_and_repeated_stamps_are_dropped(serve, listen, until):
    listener = listen()
    node, ctx = serve()
    send(node, range(5))
    until(lambda: len(listener.messages) == 5)
    ctx.stop.set()
    finish(node, ctx)
    node, ctx = serve()
    send(node, range(8))
    finish(node, ctx)
    assert listener.stamps() == list(range(8))
    assert (listener.ctx.counts["stale"], listener.ctx.counts["publisher_restarts"]) == (5, 1)


@pytest.mark.parametrize("end", ["publisher", "subscriber"])
def test_a_message_over_the_limit_is_reported_at_both_ends_and_the_rest_arrive(serve, listen, end, caplog):
    node, ctx = serve(queue=1, **({"max_size": 1000} if end == "publisher" else {}))
    listener = listen(**({"max_size": 1000} if end == "subscriber" else {}))
    for stamp, size in enumerate([10, 100_000, 10, 100_000]):
        node(sl.Message(np.zeros(size, np.uint8), stamp))
    finish(node, ctx)
    assert listener.stamps() == [0, 2]
    assert ctx.counts["dropped_too_large"] == listener.ctx.counts["too_large"] == 2
    assert "max_size" in caplog.text


def test_a_server_that_ignores_the_limit_does_not_wedge_the_subscriber(serve, listen, address, until):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as careless:
        careless.linger = 0
        careless.bind(f"tcp://{address}")
        listener = listen(max_size=1000)
        careless.send_multipart([careless.recv_multipart()[0], bytes(100_000)])
        until(lambda: listener.ctx.counts["disconnections"])
    node, ctx = serve()
    send(node, [1])
    finish(node, ctx)
    assert listener.stamps() == [1]


def test_malformed_requests_are_counted_and_disturb_nobody(serve, listen, address, until):
    node, ctx = serve()
    bad = [[b""], [b"\xff"], [b"{}"], [b"[" * 3000], [b'{"version":2,"id":"a"}'], [b'{"version":1,"id":"a"}', b""]]
    with zmq.Context() as context, context.socket(zmq.DEALER) as confused:
        confused.connect(f"tcp://{address}")
        for frames in bad:
            confused.send_multipart(frames)
        send(node, [1])
        until(lambda: node.progress(2) or ctx.counts["refused_requests"] == len(bad))
    listener = listen()
    finish(node, ctx)
    assert listener.stamps() == [1]


def test_both_ends_give_up_when_the_run_is_stopped(serve, listen, until):
    lonely = listen()
    lonely.ctx.stop.set()
    assert lonely.stamps() == []
    node, ctx = serve(queue=2)
    sending = threading.Thread(target=lambda: (send(node, range(5)), finish(node, ctx)))
    sending.start()
    until(lambda: ctx.counts["published"] == 2)
    ctx.stop.set()
    sending.join()
    assert ctx.counts["published"] == ctx.counts["dropped_closed"] == 5


def test_silence_beyond_the_timeout_fails(address):
    with pytest.raises(sl.SensorlineError, match="nothing was heard"):
        list(subscribe(address=address, timeout=10**9)())


def test_the_wrong_payload_names_both_types(serve, address):
    send(serve()[0], [1], sl.Pose([0, 0, 0]))
    with pytest.raises(sl.InputError, match="sends Pose, not Image"):
        list(subscribe(address=address, payload="Image")())


def test_a_port_in_use_is_a_clear_error(serve, address):
    serve()
    with pytest.raises(sl.SettingError, match="a port of its own"):
        publish(address=address)


def test_only_a_listed_key_gets_in(serve, listen, keys, until, caplog):
    node, ctx = serve(key=keys / "robot.key", clients=[keys / "desk.pub"])
    send(node, range(3))
    stranger = listen(key=keys / "stranger.key", server=keys / "robot.pub")
    stranger.join(60)
    assert "refused this end's key" in str(stranger.error)
    keyless, misled = listen(), listen(key=keys / "desk.key", server=keys / "stranger.pub")
    until(lambda: caplog.text.count("the handshake with") == 2)
    friend = listen(key=keys / "desk.key", server=keys / "robot.pub")
    finish(node, ctx)
    assert friend.stamps() == [0, 1, 2]
    assert stranger.items == keyless.items == misled.items == []
    assert ctx.counts["refused_clients"] >= 1 and ctx.counts["connections"] == 1


def test_the_documented_client_needs_nothing_of_sensorline(serve, address, keys, doc_blocks):
    (code,) = doc_blocks("docs/network.md", "python")
    code = f"import sys; sys.modules['sensorline'] = None\n{code}"
    node, ctx = serve(key=keys / "robot.key", clients=[keys], queue=2)
    with subprocess.Popen([sys.executable, "-c", code, address], cwd=keys, stdout=subprocess.PIPE, text=True) as client:
        for i in range(6):
            node(sl.Message(sl.Image(np.full((4, 5, 3), i, np.uint8), encoding="rgb8"), i, {"frame": "eye"}))
        finish(node, ctx)
        lines = client.communicate(timeout=60)[0].splitlines()
    assert lines == [f"{i} (4, 5, 3) {60 * i} {{'frame': 'eye'}}" for i in range(6)]
    assert client.returncode == 0 and ctx.counts["delivered"] == 6
