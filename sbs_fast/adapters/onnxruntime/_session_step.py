"""The step callback for a session of another exporter's graph."""

from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np

from ..._base._arrays import Ints
from ..._search._cached_step import CachedStep, Extension
from ...models._prompts import check_vocabulary
from ._session_graph import Array, Graph, refusal
from ._session_trial import CacheKind, RotaryWatch, find_cache_kind

_examined: WeakKeyDictionary[Any, tuple[Graph, CacheKind, RotaryWatch]] = WeakKeyDictionary()


class SessionStep(CachedStep[Array]):
    def __init__(self, session: Any, prompts: list[Ints]) -> None:
        super().__init__(len(prompts))
        self._session = session  # the graph holds it only weakly
        graph, kind, self._rotary = _examine(session)
        if not kind.serves_unequal_prompts and len(set(map(len, prompts))) > 1:
            raise refusal("padding changes its logits; batch only prompts of equal length")
        check_vocabulary("input_ids", prompts, graph.vocabulary_size)
        self._shortest, self._longest = min(map(len, prompts)), max(map(len, prompts))
        # One at a time: no work goes into padding, and a graph returns every position's logits.
        logits, caches = zip(*map(graph.read_prompt, prompts), strict=True)
        self._first_logits = np.stack(logits)
        self._cache = kind.cache_class(graph, list(caches))

    def _start(self) -> Array:
        return self._first_logits.copy()

    def _extend(self, extension: Extension) -> Array:
        self._rotary.check(self._shortest, self._longest + extension.depth)
        return self._cache.extend(*extension)


def _examine(session: Any) -> tuple[Graph, CacheKind, RotaryWatch]:
    if session not in _examined:
        graph = Graph(proxy(session))  # or the entry would keep its own key alive
        _examined[session] = graph, find_cache_kind(graph), RotaryWatch(graph)
    return _examined[session]
