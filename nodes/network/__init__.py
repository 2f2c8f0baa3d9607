"""Streams between graphs on different hosts, over ZeroMQ TCP."""

from sensorline.nodes.network.publisher import Publish
from sensorline.nodes.network.subscriber import Subscribe

publish = Publish
subscribe = Subscribe

__all__ = ["publish", "subscribe"]
