"""An array on any device."""

from typing import Any

import numpy as np

from sensorline.data.memory import Array, address_of


class Tensor:
    """An array on the host or on a device."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.device = "cpu"

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    @property
    def data_ptr(self) -> int:
        return address_of(self._array)

    def numpy(self) -> Array:
        return self._array

    def to(self, device: str) -> "Tensor":
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype=dtype, copy=copy)
