"""The inputs and outputs of an exported decoder, and the two ways to run it."""

import math
import re
import weakref
from collections import deque
from typing import Any, TypeAlias

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ..._base._arrays import Ints
from .._refusals import cannot_decode

Array: TypeAlias = NDArray[Any]

_TOKEN_INPUTS = ("input_ids", "attention_mask", "position_ids")
_PAST = re.compile(r"past_key_values\.\d+\.(key|value)")
_INTEGERS = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}

# The onnxruntime-genai builder leaves the head size symbolic, yet its graphs accept only one.
_HEAD_SIZES = range(8, 513, 8)
_FATAL_ONLY = 4


def refusal(reason: str) -> ValueError:
    return cannot_decode("this graph", reason)


class Graph:
    """A decoder-only graph that takes past keys and values and returns them extended.

    A cache is a list of arrays of shape (rows, heads, positions, head size), one for each past.

    Attributes:
        empty_cache: The cache of one row before any token.
    """

    def __init__(self, session: Any) -> None:
        self._session = session
        inputs = {node.name: node for node in session.get_inputs()}
        outputs = {node.name: node for node in session.get_outputs()}
        self._pasts = [name for name in inputs if _PAST.fullmatch(name)]
        self._presents = [name.replace("past_key_values", "present") for name in self._pasts]
        if unknown := [name for name in inputs if name not in (*_TOKEN_INPUTS, *self._pasts)]:
            raise refusal(f"it has inputs that we cannot supply: {', '.join(unknown[:4])}")
        if not self._pasts:
            raise refusal("it has no past_key_values inputs; export it with its cache")
        missing = [name for name in _TOKEN_INPUTS[:2] if name not in inputs]
        missing += [name for name in ("logits", *self._presents) if name not in outputs]
        if missing:
            raise refusal(f"it has no {missing[0]}")
        self._token_types = {
            name: _dtype(inputs[name], _INTEGERS) for name in _TOKEN_INPUTS if name in inputs
        }
        self._logits_type = _dtype(outputs["logits"], _FLOATS)
        # Failures reach the caller as exceptions, and some trial runs are expected to fail.
        self._options = onnxruntime.RunOptions()
        self._options.log_severity_level = _FATAL_ONLY
        self._spare: deque[Array] = deque(maxlen=1)  # the memory of the last cache to be dropped
        self.empty_cache: list[Array] = []
        self.vocabulary_size = self._find_shapes([inputs[name] for name in self._pasts])

    def _find_shapes(self, pasts: list[Any]) -> int:
        for past in pasts:
            if len(past.shape) != 4 or not isinstance(past.shape[1], int):
                raise refusal(f"{past.name} is not (batch, heads, length, head size): {past.shape}")
            if isinstance(past.shape[0], int) or isinstance(past.shape[2], int):
                raise refusal(f"{past.name} has a fixed batch size or length: {past.shape}")
        dtypes = [_dtype(past, _FLOATS) for past in pasts]
        known = [past.shape[3] if isinstance(past.shape[3], int) else 0 for past in pasts]
        failures = []
        for guess in [0] if all(known) else _HEAD_SIZES:
            self.empty_cache = [
                np.zeros((1, past.shape[1], 0, size or guess), dtype)
                for past, size, dtype in zip(pasts, known, dtypes, strict=True)
            ]
            try:
                logits, cache = self.read_prompt(np.zeros(1, np.int64))
            except Exception as error:  # ONNX Runtime's errors have no other common base
                if "sliding_window_cache" in str(error):
                    raise refusal(
                        "its cache holds only a sliding window; export it with the builder's "
                        "--extra_options windowed_kv_cache=false"
                    ) from error
                failures.append(error)
            else:
                self.empty_cache = [tensor[:, :, :0].copy() for tensor in cache]
                return len(logits)
        # All guesses but one fail on the head size, which hides the real cause.
        failure = min(failures, key=lambda error: "'past_key' dimension 3" in str(error))
        raise refusal(f"it does not run on one token and an empty cache: {failure}") from failure

    def read_prompt(self, prompt: Ints) -> tuple[Array, list[Array]]:
        """Return the logits after one unpadded prompt, and its cache."""
        mask = np.ones((1, len(prompt)), bool)
        logits, cache = self.run(prompt[None], mask, self.empty_cache)
        return logits[0].copy(), cache  # a view would keep every position's logits alive

    def run(self, tokens: Ints, mask: Array, cache: list[Array]) -> tuple[Array, list[Array]]:
        """Return the logits after each row's last token, and a new cache."""
        feed = self._token_feed(tokens, mask) | dict(zip(self._pasts, cache, strict=True))
        logits, *extended = self._session.run(["logits", *self._presents], feed, self._options)
        return logits[:, -1], extended

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return memory for a cache, to be reused once this very array is dropped.

        Touching new pages for each search took up to a fifth of its time on a virtual machine.
        """
        size = math.prod(shape)
        if size == 0:
            return np.zeros(shape, dtype)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.zeros(0, dtype)
        if memory.size < size or memory.dtype != dtype:
            memory = np.zeros(size, dtype)
        array = memory[:size].reshape(shape)
        weakref.finalize(array, self._spare.append, memory)
        return array

    def bind(self, cache: list[Array]) -> Any:
        """Return a binding that reads and extends this cache in place, while it is kept alive."""
        binding = self._session.io_binding()
        for past, present, array in zip(self._pasts, self._presents, cache, strict=True):
            memory = _memory(array)
            binding.bind_input(past, *memory)
            binding.bind_output(present, *memory)
        return binding

    def run_in_place(self, tokens: Ints, mask: Array, binding: Any) -> Array:
        """Return the logits after one token for each row, which the bound cache has room for."""
        feed = self._token_feed(tokens, mask)
        logits = np.empty((len(tokens), 1, self.vocabulary_size), self._logits_type)
        for name, array in feed.items():
            binding.bind_input(name, *_memory(array))
        binding.bind_output("logits", *_memory(logits))
        self._session.run_with_iobinding(binding, self._options)
        return logits[:, 0]

    def _token_feed(self, tokens: Ints, mask: Array) -> dict[str, Array]:
        positions = mask.sum(axis=1, keepdims=True) + np.arange(-tokens.shape[1], 0)
        values = dict(zip(_TOKEN_INPUTS, (tokens, mask, positions), strict=True))
        return {
            name: np.ascontiguousarray(values[name], dtype)
            for name, dtype in self._token_types.items()
        }


def _dtype(node: Any, allowed: dict[str, Any]) -> Any:
    if node.type not in allowed:
        raise refusal(f"{node.name} is a {node.type}, not a {' or '.join(allowed)}")
    return allowed[node.type]


def _memory(array: Array) -> tuple[Any, ...]:
    """Describe a contiguous array to `IOBinding`, which does not keep it alive."""
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data
