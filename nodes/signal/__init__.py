"""Nodes for streams of samples: sound and IMUs."""

from sensorline.nodes.signal.attitude import Orientation
from sensorline.nodes.signal.bands import mel
from sensorline.nodes.signal.framing import Frame
from sensorline.nodes.signal.inertial import to_imu
from sensorline.nodes.signal.rates import Resample
from sensorline.nodes.signal.spectra import Istft, Stft

frame = Frame
istft = Istft
orientation = Orientation
resample = Resample
stft = Stft

__all__ = ["frame", "istft", "mel", "orientation", "resample", "stft", "to_imu"]
