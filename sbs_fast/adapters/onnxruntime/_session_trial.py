"""Finds the kind of cache that fits a graph by trying a few tokens.

A session does not show its operators, and they decide where padding may go.
"""

from dataclasses import dataclass

import numpy as np

from ..._base._arrays import Ints
from .._rows import NO_MOVES
from ._session_caches import ConcatenatedCache, InPlaceCache
from ._session_graph import Array, Graph, refusal

# Errors relative to the spread of the values. Between a cached and an uncached pass, the logits
# measured 2e-6 apart in float32, 0.05 with 4-bit weights and 0.3 with dynamic 8-bit quantisation.
_NEGLIGIBLE = 0.005
_MAX_ROUNDING_IN_FIRST_LAYER = 0.05
_MAX_ROUNDING_IN_LOGITS = 0.5

_FIRST_ROTARY_CHANGE = 1024  # tokens; Phi-3's is at 4096


@dataclass(frozen=True)
class CacheKind:
    """The kind of cache to use for a graph, and whether it serves prompts of unequal length."""

    cache_class: type[InPlaceCache] | type[ConcatenatedCache]
    serves_unequal_prompts: bool


def find_cache_kind(graph: Graph) -> CacheKind:
    tokens = np.arange(3, 9) % graph.vocabulary_size
    texts = [tokens, tokens[:2:-1]]
    prompts = [graph.read_prompt(text[:-1])[1] for text in texts]
    expected, rounding = zip(*map(_plain_step, [graph] * 2, texts, prompts), strict=True)
    tolerance = np.clip(4 * max(rounding), _NEGLIGIBLE, _MAX_ROUNDING_IN_LOGITS)
    last = np.array([text[-1] for text in texts])
    for kind in InPlaceCache, ConcatenatedCache:
        try:
            logits = kind(graph, prompts).extend(np.arange(2), NO_MOVES, 1, last)
        except Exception:  # the graph refuses the shapes of this kind
            continue
        if all(error <= tolerance for error in map(_error, logits, expected)):
            return CacheKind(kind, serves_unequal_prompts=True)
    return CacheKind(ConcatenatedCache, serves_unequal_prompts=False)  # which is the plain step


class RotaryWatch:
    """Refuses to cross a length at which a graph changes its rotary frequencies.

    Models do so at a power of two, so each is tried once, when a search first gets there.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._changes_past: dict[int, bool] = {}

    def check(self, shortest_prompt: int, longest_row: int) -> None:
        length = _FIRST_ROTARY_CHANGE
        while length < longest_row:
            if length >= shortest_prompt and self._changes(length):
                raise refusal(
                    f"its rotary frequencies change past {length} tokens, which would leave the "
                    "cached keys stale"
                )
            length *= 2

    def _changes(self, length: int) -> bool:
        if length not in self._changes_past:
            try:
                error = _error(self._key(length, followers=1), self._key(length, followers=0))
            except Exception:  # the graph ends here, and the search's own step will say so
                return False
            self._changes_past[length] = error > _MAX_ROUNDING_IN_FIRST_LAYER
        return self._changes_past[length]

    def _key(self, length: int, followers: int) -> Array:
        """Return the first layer's key for the token that brings a row to this length."""
        graph = self._graph
        cache = [
            np.zeros((*empty.shape[:2], length - 1, empty.shape[3]), empty.dtype)
            for empty in graph.empty_cache
        ]
        tokens = np.full((1, 1 + followers), graph.vocabulary_size // 2)
        _, extended = graph.run(tokens, np.ones((1, length + followers), bool), cache)
        return extended[0][0, :, length - 1].copy()


def _plain_step(graph: Graph, text: Ints, cache: list[Array]) -> tuple[Array, float]:
    """Return the logits for the last token on an unpadded cache, and their rounding error."""
    try:
        logits, extended = graph.run(text[None, -1:], np.ones((1, len(text)), bool), cache)
    except Exception as error:
        raise refusal(f"it does not run with a filled cache: {error}") from error
    fresh_logits, fresh_cache = graph.read_prompt(text)
    rounding = _error(logits[0], fresh_logits)
    # Rounding has not built up in the first keys, so a wrong position shows there.
    key_error = _error(extended[0][0, :, -1], fresh_cache[0][0, :, -1])
    if not (rounding <= _MAX_ROUNDING_IN_LOGITS and key_error <= _MAX_ROUNDING_IN_FIRST_LAYER):
        raise refusal("its logits with a cache differ from those without")
    return logits[0], rounding


def _error(values: Array, expected: Array) -> float:
    """A shift of all the values does not count, since it leaves a softmax as it was."""
    wide = expected.astype(np.float64)
    return float((values - wide).std() / max(wide.std(), 1e-30))
