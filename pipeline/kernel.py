"""Numba kernels that are lazy, release the GIL and are safely cached. Importing this does not load Numba."""

import functools
import logging
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

import numpy as np

from sensorline._jit.references import reachable
from sensorline.data.errors import InputError

__all__ = ["Kernel", "kernel", "warm_reachable"]

_log = logging.getLogger("sensorline.kernel")
_starting = threading.RLock()


class Kernel:
    """A function that is compiled, or loaded from the cache, when it is first needed. `kernel` makes them.

    Attributes:
        py_func: The plain Python function.
        signatures: The declared signatures.
    """

    def __init__(self, function: Callable[..., Any], signatures: tuple[str, ...], options: dict[str, Any]) -> None:
        if not isinstance(function, FunctionType):
            raise InputError(f"@kernel takes a plain function, not {function!r}")
        if "cache" in options:
            raise InputError(f"kernel {function.__qualname__} is cached already. Leave out cache=")
        functools.update_wrapper(self, function)
        self.py_func = function
        self.signatures = signatures
        # Numba's inliner looks for `py_func` and `targetoptions`. NumPy's error model never raises on a division by
        # zero, and an exception inside a kernel can leak its arrays for good.
        self.targetoptions = {"nogil": True, "error_model": "numpy", **options}
        self._call: Callable[..., Any] = self._first_call
        self._compiled: Any = None
        self._warned = False

    def __call__(self, *args: Any, **named: Any) -> Any:
        for arg in (*args, *named.values()) if named else args:
            if isinstance(arg, np.ndarray) and not arg.flags.aligned:
                return self._call_realigned(args, named)
        return self._call(*args, **named)

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__module__}.{self.py_func.__qualname__}>"

    def warm(self, *signatures: str) -> None:
        """Compiles or loads these signatures, or all the declared ones, so that no later call has to."""
        for signature in signatures or self.signatures:
            self._start().warm(signature)

    @property
    def _numba_type_(self) -> Any:
        """How another kernel sees this one."""
        return self._start().callee._numba_type_

    def _start(self) -> Any:
        with _starting:
            if self._compiled is None:
                from sensorline._jit.compiled import Compiled

                self._compiled = Compiled(self.py_func, self.signatures, self.targetoptions)
                self._call = self._compiled.call
        return self._compiled

    def _first_call(self, *args: Any, **named: Any) -> Any:
        return self._start().call(*args, **named)

    def _call_realigned(self, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Numba would run code that assumes alignment, so the kernel gets copies, and its writes are copied back."""
        if not self._warned:
            self._warned = True
            _log.warning("%r copies a misaligned array in each call. Align it: np.require(a, requirements='A')", self)
        copies = {}
        for arg in (*args, *named.values()):
            if isinstance(arg, np.ndarray) and not arg.flags.aligned:
                copy = arg.copy(order="K")
                copy.flags.writeable = arg.flags.writeable
                copies[id(arg)] = arg, copy

        def aligned(arg: Any) -> Any:
            return copies[id(arg)][1] if id(arg) in copies else arg

        result = self._call(*map(aligned, args), **{name: aligned(arg) for name, arg in named.items()})
        for original, copy in copies.values():
            if original.flags.writeable:
                original[...] = copy
        return result


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*signatures: str, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(*signatures: Any, **options: Any) -> Any:
    """Makes a function a kernel.

    Args:
        signatures: Each lists Numba's argument types, such as `"const f4[:, ::1], f8, f4[:, ::1]"`. `const` marks an
            array that is only read, so that it may be read-only. A call that fits none raises `sl.InputError`. With no
            signature, the kernel is compiled for whatever it is called with.
        options: Passed to `numba.njit`, such as `fastmath=True` or `inline="always"`.
    """
    if len(signatures) == 1 and callable(signatures[0]):
        return Kernel(signatures[0], (), options)
    if not all(isinstance(signature, str) for signature in signatures):
        raise InputError('a kernel\'s signature is a string of argument types, such as "const f4[::1], f4[::1]"')
    return lambda function: Kernel(function, signatures, options)


def warm_reachable(node: object) -> None:
    """Warms every kernel that a function, class or instance refers to. With none, Numba is not even imported.

    It follows globals, closures, containers, base classes and helpers within the node's own package or file.
    """
    for found in reachable(node, Kernel):
        found.warm()
