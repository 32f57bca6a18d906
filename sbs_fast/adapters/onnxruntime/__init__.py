"""Decoding with ONNX Runtime, without torch; docs/models.md is the manual."""

from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np
from numpy.typing import ArrayLike

from ..._arrays import Ints, as_numpy
from ..._beams import StepFunction
from .._cached_step import CachedStep, Extension
from .._versions import require

require("onnxruntime")

from ._session_graph import Array, Graph, refusal  # noqa: E402
from ._session_trial import Fit, RotaryWatch, find_fit  # noqa: E402

__all__ = ["model_step"]

_examined: WeakKeyDictionary[Any, tuple[Graph, Fit, RotaryWatch]] = WeakKeyDictionary()


def model_step(
    session: Any, input_ids: ArrayLike, attention_mask: ArrayLike | None = None
) -> StepFunction:
    """Make a step callback, for any search or `Sampler`, that continues the given prompts.

    The prompts run here, once. The callback returns the graph's logits, and serves any number of
    searches, one at a time. With several prompts, pass their number to the search as `batch`.
    The first call for a session also runs a few tokens to learn how the graph treats its cache.

    Args:
        session: An `onnxruntime.InferenceSession` of a decoder-only model with a key-value
            cache, as the onnxruntime-genai builder or optimum exports it.
        input_ids: One prompt, an array of shape (inputs, length), or a list of prompts of any
            lengths.
        attention_mask: 0 where `input_ids` has padding, which may be on either side.

    Raises:
        ValueError: The graph cannot be decoded exactly. The message gives the reason.
    """
    if not hasattr(session, "run_with_iobinding"):
        raise TypeError(f"session must be an InferenceSession, not {type(session).__name__}")
    return _SessionStep(session, _unpadded(input_ids, attention_mask))


class _SessionStep(CachedStep[Array]):
    def __init__(self, session: Any, prompts: list[Ints]) -> None:
        super().__init__(len(prompts))
        self._session = session  # the graph holds it only weakly
        graph, fit, self._rotary = _examine(session)
        if not fit.serves_unequal_prompts and len(set(map(len, prompts))) > 1:
            raise refusal("padding changes its logits; batch only prompts of equal length")
        for prompt in prompts:
            if prompt.min() < 0 or prompt.max() >= graph.vocabulary_size:
                raise ValueError(f"input_ids must be from 0 to {graph.vocabulary_size - 1}")
        self._shortest, self._longest = min(map(len, prompts)), max(map(len, prompts))
        # One at a time: no work goes into padding, and a graph returns every position's logits.
        logits, caches = zip(*map(graph.read_prompt, prompts), strict=True)
        self._first_logits = np.stack(logits)
        self._cache = fit.kind(graph, list(caches))

    def _start(self) -> Array:
        return self._first_logits.copy()

    def _extend(self, extension: Extension) -> Array:
        self._rotary.check(self._shortest, self._longest + extension.depth)
        return self._cache.extend(*extension)


def _examine(session: Any) -> tuple[Graph, Fit, RotaryWatch]:
    if session not in _examined:
        graph = Graph(proxy(session))  # or the entry would keep its own key alive
        _examined[session] = graph, find_fit(graph), RotaryWatch(graph)
    return _examined[session]


def _unpadded(input_ids: Any, attention_mask: Any) -> list[Ints]:
    prompts = _lines("input_ids", input_ids)
    if attention_mask is not None:
        masks = _lines("attention_mask", attention_mask)
        if list(map(len, masks)) != list(map(len, prompts)):
            raise ValueError("attention_mask must have the shape of input_ids")
        prompts = [prompt[mask != 0] for prompt, mask in zip(prompts, masks, strict=True)]
    for index, prompt in enumerate(prompts):
        if len(prompt) == 0:
            raise ValueError(f"each prompt needs a token, and prompt {index} has none")
        if prompt.dtype.kind not in "iu":
            raise TypeError(f"input_ids must be integers, not {prompt.dtype}")
    return prompts


def _lines(name: str, value: Any) -> list[Array]:
    if isinstance(value, list | tuple) and value and np.ndim(value[0]) > 0:
        lines = [as_numpy(name, line) for line in value]
    else:
        lines = list(np.atleast_2d(as_numpy(name, value)))
    if not lines or any(line.ndim != 1 for line in lines):
        raise ValueError(f"{name} must be one sequence, or one sequence for each input")
    return lines
