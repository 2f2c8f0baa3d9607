"""A spectrum's energy in bands of the mel scale."""

import functools
import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

import sensorline as sl
from sensorline.nodes.arguments import one_of, unwrapped, whole
from sensorline.nodes.signal.spectra import as_spectrum

_LOGS = {"none": 0.0, "ln": 1.0, "log10": 1 / math.log(10), "db": 10 / math.log(10)}
_KNEE, _STEP = 15.0, math.log(6.4) / 27  # Slaney's scale is linear up to 1 kHz, which is 15, and logarithmic after


def _edges(low: float, high: float, count: int, scale: str) -> sl.Array:
    """Frequencies that are evenly spaced in mels."""
    if scale == "htk":
        return 700 * np.expm1(np.linspace(math.log1p(low / 700), math.log1p(high / 700), count))
    first, last = (hz * _KNEE / 1000 if hz < 1000 else _KNEE + math.log(hz / 1000) / _STEP for hz in (low, high))
    mels = np.linspace(first, last, count)
    return np.where(mels < _KNEE, mels * 1000 / _KNEE, 1000 * np.exp((mels - _KNEE) * _STEP))


@functools.lru_cache(maxsize=16)
def _triangles(rate: int, size: int, bands: int, low: float, high: float | None, scale: str, area: bool) -> sl.Array:
    high = rate / 2 if high is None else high
    if not low < high <= rate / 2:
        raise sl.SettingError("max_frequency", f"{low} to {high} Hz is not within the {rate / 2} Hz that the sound has")
    edges = _edges(low, high, bands + 2, scale)[:, None]
    hz = np.fft.rfftfreq(size, 1 / rate)
    below, peak, above = edges[:-2], edges[1:-1], edges[2:]
    weights = np.maximum(0, np.minimum((hz - below) / (peak - below), (above - hz) / (above - peak)))
    return np.asarray(weights * (2 / (above - below) if area else 1))


def _check(bands: int, min_frequency: float, max_frequency: float | None, power: float, floor: float) -> None:
    whole("bands", bands, most=4096)
    if not 0 <= min_frequency < (math.inf if max_frequency is None else max_frequency):
        raise sl.SettingError("min_frequency", f"must be from 0 up to max_frequency, not {min_frequency}")
    for name, value in ("power", power), ("floor", floor):
        if not 0 < value < math.inf:
            raise sl.SettingError(name, f"must be a positive number, not {value}")


def _ports(
    bands: int,
    min_frequency: float,
    max_frequency: float | None,
    power: float,
    floor: float,
    sample_rate: int | None,
    upstream: Mapping[str, sl.Port],
) -> sl.Ports:
    _check(bands, min_frequency, max_frequency, power, floor)
    source = upstream.get("spectrum", sl.Port())
    if rate := sample_rate or source.facts.get("sample_rate"):
        _triangles(whole("sample_rate", rate), 2, 1, min_frequency, max_frequency, "htk", False)
    channels, _, frames, _ = source.shape if source.shape and len(source.shape) == 4 else (None,) * 4
    return sl.Ports(
        inputs={"spectrum": sl.Port(sl.Message[sl.Array], shape=(None, None, None, 2))},
        outputs={"out": sl.Port(np.ndarray, dtype="float32", shape=(channels, bands, frames))},
    )


@sl.declare(ports=_ports)
def mel(
    spectrum: sl.Message[sl.Array] | sl.Array,
    *,
    bands: int = 80,
    min_frequency: float = 0.0,
    max_frequency: float | None = None,
    scale: Literal["slaney", "htk"] = "slaney",
    normalize: bool = True,
    power: float = 2.0,
    log: Literal["none", "ln", "log10", "db"] = "none",
    floor: float = 1e-10,
    sample_rate: int | None = None,
    ctx: sl.Context | None = None,
) -> sl.Array:
    """Sums a spectrum into triangular bands of the mel scale.

    The defaults give librosa's filters. For torchaudio's, set `scale: htk` and `normalize: false`.

    Args:
        spectrum: Floats as [channels, bins, frames, 2], from `stft`.
        bands: How many bands.
        min_frequency: Where the first band begins, in Hz.
        max_frequency: Where the last band ends, in Hz. By default it is half the sample rate.
        scale: The formula of the mel scale.
        normalize: Gives every triangle the same area, rather than the same height.
        power: The exponent of the magnitudes: 2 for energy, 1 for amplitude.
        log: The logarithm taken of the sums. `db` is decibels, whichever the `power`.
        floor: Sums below it are raised to it before the logarithm.
        sample_rate: In Hz. By default it is read from `meta`.

    Returns:
        float32 [channels, bands, frames].
    """
    ctx = ctx or sl.Context()
    _check(bands, min_frequency, max_frequency, power, floor)
    one_of("scale", scale, ("slaney", "htk"))
    one_of("log", log, _LOGS)
    value, meta = unwrapped(spectrum)
    parts = as_spectrum(value)
    rate = sample_rate or meta.get("sample_rate")
    if rate is None:
        raise sl.SettingError("sample_rate", "is needed, because the spectrum carries no `meta` from stft")
    size = meta.get("stft", {}).get("size", 2 * parts.shape[1] - 2)
    if size // 2 + 1 != parts.shape[1]:
        raise sl.InputError(f"the spectrum has {parts.shape[1]} bins, but its stft of size {size} made {size // 2 + 1}")
    weights = _triangles(whole("sample_rate", rate), size, bands, min_frequency, max_frequency, scale, bool(normalize))
    energy = np.square(parts, dtype=np.float64).sum(axis=3)
    sums = np.einsum("mb,cbf->cmf", weights, energy if power == 2 else energy ** (power / 2))
    if log != "none":
        sums = np.log(np.maximum(sums, floor)) * _LOGS[log] * (2 / power if log == "db" else 1)
    out = ctx.empty(sums.shape, np.float32)
    out[...] = sums
    return out
