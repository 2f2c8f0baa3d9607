"""Nodes that pace, hold back and batch messages of any kind."""

from sensorline.nodes.flow.batches import stack, unstack
from sensorline.nodes.flow.pacing import Throttle, clock
from sensorline.nodes.flow.switch import gate

throttle = Throttle

__all__ = ["clock", "gate", "stack", "throttle", "unstack"]
