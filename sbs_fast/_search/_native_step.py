"""Step callbacks written in C."""

import ctypes
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base import _checks
from . import _native_types
from ._options import Options


def get_include() -> str:
    """Return the folder that holds `sbs_fast.h`."""
    return str(Path(__file__).parents[1] / "include")


class NativeStep:
    """A step callback that is a C function. A search then runs without the GIL.

    The function has the type `sbs_step_function` of `sbs_fast.h`. It is called for one input at
    a time, on several threads at once.

    Args:
        function: A `numba.cfunc` or a ctypes function pointer. Or a capsule named
            "sbs_fast.NativeStep" around an `sbs_native_step`, which sets all the rest.
        vocab_size: The number of logits in a row.
        context: A C-contiguous NumPy array whose data the function gets, or a `ctypes.c_void_p`.
        dtype: That of the logits: float16, "bfloat16", float32 or float64. By default it is that
            of a Numba signature, or else float32.
        needs_tokens: Whether to build the prefixes, `call.tokens`, at every step.
    """

    def __init__(
        self,
        function: Any,
        vocab_size: int | None = None,
        *,
        context: NDArray[Any] | ctypes.c_void_p | None = None,
        dtype: Any = None,
        needs_tokens: bool = False,
    ) -> None:
        self._owners = (function, context)  # the core holds only their addresses
        if type(function).__name__ == "PyCapsule":
            if needs_tokens or any(given is not None for given in (vocab_size, context, dtype)):
                raise TypeError("a capsule holds the whole step; pass no other argument with it")
            self._declared = _native_types.Declared()
            self._step = _core.NativeStep(function)
            return
        addresses = _function_address(function), _context_address(context)
        self._declared = declared = _native_types.declared_by(function)
        if not isinstance(context, ctypes.c_void_p):
            _native_types.check_pointee("context", declared.context, context)
        name = _native_types.dtype_name(declared.logits if dtype is None else dtype)
        if declared.logits is not None and declared.logits.name != name:
            raise TypeError(f"the function writes logits as {declared.logits}, but dtype is {name}")
        self._step = _core.NativeStep(
            *addresses,
            _checks.integer("vocab_size", vocab_size, 1, _checks.HIGHEST_TOKEN + 1),
            _native_types.DTYPES.index(name),
            _checks.flag("needs_tokens", needs_tokens),
        )

    @staticmethod
    def numba_signature(context: Any = None, state: Any = None, dtype: Any = None) -> Any:
        """Return the signature for `numba.cfunc` of a function `(context, calls)`.

        `calls[0]` has the fields of `sbs_call`.

        Args:
            context: The NumPy dtype that the context points to.
            state: That of the state.
            dtype: That of the logits, which is float32 by default.
        """
        return _native_types.numba_signature(context, state, dtype)


def decode(step: NativeStep, search: _core.Search, options: Options) -> None:
    """Run a whole search."""
    if options.stop_function is not None:
        raise TypeError(
            "a NativeStep runs without Python, so stop cannot be a function; pass token lists"
        )
    if options.constraints.grammars:
        raise TypeError(
            "a NativeStep runs without Python, so constraint cannot be a grammar; pass a Trie"
        )
    state = options.state
    if state is not None:
        if not isinstance(state, np.ndarray) or state.dtype.hasobject or options.state_axis:
            raise TypeError(
                "with a NativeStep, state must be one NumPy array of plain data, "
                "with rows along axis 0"
            )
        row_bytes = state.nbytes // max(options.count, 1)
        state = np.frombuffer(state.tobytes(), np.uint8).reshape(options.count, row_bytes)
    _native_types.check_pointee("state", step._declared.state, options.state)
    if not isinstance(sys.unraisablehook, _FailStep):
        sys.unraisablehook = _FailStep()  # and stays, as other threads may be searching
    search.run_natively(step._step, state)


def _function_address(function: Any) -> int:
    pointer = getattr(function, "ctypes", function)  # a numba.cfunc wraps one
    if not isinstance(pointer, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        raise TypeError(
            "function must be a numba.cfunc, a ctypes function pointer or a capsule, "
            f"not {type(function).__name__}"
        )
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def _context_address(context: Any) -> int:
    if context is None:
        return 0
    if isinstance(context, ctypes.c_void_p):
        return context.value or 0
    if not isinstance(context, np.ndarray) or not context.flags.c_contiguous:
        raise TypeError("context must be a C-contiguous NumPy array or a ctypes.c_void_p")
    return int(context.ctypes.data)


class _FailStep:
    """A `sys.unraisablehook` that fails the native step in which an exception was raised.

    ctypes, Numba and Cython cannot raise through C. They report the exception here, and return
    as if the step had succeeded. Any other report goes on to the hook that was there before.
    """

    def __init__(self) -> None:
        self._earlier_hook = sys.unraisablehook

    def __call__(self, report: "sys.UnraisableHookArgs") -> None:
        if report.exc_value is None or not _core.fail_running_step(report.exc_value):
            self._earlier_hook(report)
