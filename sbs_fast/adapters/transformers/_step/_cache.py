"""A transformers cache that follows a search's rows."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from ...._base._arrays import Ints
from ...._search._cached_step import Moves, parents_of
from ..._rows import NO_MOVES, RowBuffer, grouped
from ._sharing import Layout, SplitStates

# Exact types, since a subclass may hold state that we would not move.
_KEY_VALUE_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer)
_RECURRENT_LAYERS = (
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)


def obstacle(cache: Any, length: int | None) -> str | None:
    """Say why a cache that has read `length` tokens cannot follow a search, if it cannot."""
    if type(cache) is not DynamicCache:
        return f"its cache is a {type(cache).__name__}"
    layers: list[Any] = cache.layers
    for index, layer in enumerate(layers):
        if type(layer) in _KEY_VALUE_LAYERS:
            if layer.keys is None or layer.values is None:
                return f"its layer {index} keeps nothing in the cache"
            if layer.keys.ndim != 4 or length not in (None, layer.get_seq_length()):
                return f"its layer {index} does not cache one key for each token and head"
        elif type(layer) not in (*_RECURRENT_LAYERS, cache_utils.DummyLayer):
            return f"its cache has a {type(layer).__name__}"
    return None


class _Stack:
    """The keys and values of one shape, from any number of layers.

    While the prompts are shared, the buffer holds only what each row has generated. Otherwise
    each row has its own copy of the prompt before that.
    """

    def __init__(self, tensors: list[Tensor]) -> None:
        self._like = tensors[0].new_empty(0)
        # Shared attention is computed in float32 or wider, as the fused kernels accumulate.
        wide = torch.promote_types(self._like.dtype, torch.float32)
        self._prompts = torch.stack(tensors).to(wide)  # (tensors, inputs, heads, length, size)
        self._can_share = self._like.is_cpu
        self._use_new_buffer(shared=False)
        self.restart()

    def restart(self) -> None:
        self._rows = 0
        self._has_forked = False
        self._held_inputs = np.arange(self._prompts.shape[1])
        self._held_prompts = self._prompts

    def follow(self, input_indices: Ints, moves: Moves, generated: int, room: int) -> None:
        self._rows = len(input_indices)
        live = np.unique(input_indices)
        # With one row for each input there is nothing to share, and fused attention is faster.
        self._has_forked |= self._rows > len(live)
        shared = self._can_share and self._has_forked
        if shared == self._shared:
            self._buffer.follow(input_indices, moves, generated, room)
        else:
            old, old_start = self._buffer.array, self._start
            self._use_new_buffer(shared)
            self._buffer.follow(input_indices, NO_MOVES, 0, room)
            if generated:
                own = old[:, parents_of(moves, self._rows), :, old_start : old_start + generated]
                self._buffer.array[:, :, :, self._start : self._start + generated] = own
        if shared:
            if 2 * len(live) <= len(self._held_inputs):  # so that these copies add up to one
                self._held_inputs, self._held_prompts = live, self._prompts[:, live]
            owners = np.searchsorted(self._held_inputs, input_indices)
            self._layout = Layout(owners, len(self._held_inputs))

    def write(self, index: int, position: int, states: Tensor) -> None:
        """Store the states of the generated token at `position`."""
        position += self._start
        self._buffer.array[index, : self._rows, :, position : position + 1] = states

    def read(self, index: int, generated: int, visible: int) -> Tensor:
        """Return the last `visible` positions of the prompt and the generated tokens."""
        length = self._prompts.shape[3]
        first = length + generated - visible
        rows: Tensor = self._buffer.array[index, : self._rows]
        if not self._shared:
            return rows[:, :, first : length + generated]
        own = rows[:, :, max(first - length, 0) : generated]
        if first >= length:
            return own
        prompt = self._held_prompts[index, :, :, first:]
        return SplitStates.join(prompt, own, self._layout, self._stop_sharing)

    def _stop_sharing(self) -> None:
        """The model reads whole rows, which are cheaper to keep than to build at each step."""
        self._can_share = False

    def _use_new_buffer(self, shared: bool) -> None:
        start = 0 if shared else self._prompts.shape[3]
        buffer = RowBuffer(list(self._prompts[:, :, :, :start].unbind(1)), self._like.new_empty)
        self._buffer, self._shared, self._start = buffer, shared, start


class _Layer(DynamicLayer):  # type: ignore[no-untyped-call]
    """One attention layer's view of the stacks."""

    def __init__(self, original: Any, keys: tuple[_Stack, int], values: tuple[_Stack, int]) -> None:
        self.is_initialized = True
        self.device = original.device
        self.is_sliding = original.is_sliding
        self.sliding_window: int = original.sliding_window if self.is_sliding else -1
        self.generated = 0
        self._prompt_length: int = original.get_seq_length()
        self._keys, self._values = keys, values

    @property
    def keys(self) -> Tensor:  # type: ignore[override]
        return self._read(*self._keys, upcoming=1)

    @property
    def values(self) -> Tensor:  # type: ignore[override]
        return self._read(*self._values, upcoming=1)

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        for (stack, index), states in (self._keys, key_states), (self._values, value_states):
            stack.write(index, self.generated, states)
        self.generated += 1
        return self._read(*self._keys), self._read(*self._values)

    def get_seq_length(self) -> int:
        return self._prompt_length + self.generated

    def get_max_length(self) -> int:
        return self.sliding_window

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        total = self.get_seq_length() + query_length
        visible = self._visible(total)
        return visible, total - visible

    def _visible(self, total: int) -> int:
        return min(total, self.sliding_window) if self.is_sliding else total

    def _read(self, stack: _Stack, index: int, upcoming: int = 0) -> Tensor:
        """Return the states that are still in view once `upcoming` more tokens have come."""
        visible = self._visible(self.get_seq_length() + upcoming) - upcoming
        return stack.read(index, self.generated, visible)


class RowCache:
    """Takes over a `DynamicCache` that has read the prompts, and serves search after search.

    Attributes:
        cache: What the model is given.
    """

    def __init__(self, cache: DynamicCache, grows: bool) -> None:
        self.cache = cache
        self._grows = grows  # cross-attention's does not
        originals: list[Any] = cache.layers
        self._recurrent = {
            index: layer
            for index, layer in enumerate(originals)
            if type(layer) in _RECURRENT_LAYERS
        }
        indices = [i for i, layer in enumerate(originals) if type(layer) in _KEY_VALUE_LAYERS]
        tensors = [tensor for i in indices for tensor in (originals[i].keys, originals[i].values)]
        self._stacks = []
        places = {}
        for group in grouped((tensor.shape, tensor.dtype, tensor.device) for tensor in tensors):
            stack = _Stack([tensors[member] for member in group])
            self._stacks.append(stack)
            places.update({member: (stack, index) for index, member in enumerate(group)})
        self._layers = []
        for count, index in enumerate(indices):
            originals[index] = _Layer(originals[index], places[2 * count], places[2 * count + 1])
            self._layers.append(originals[index])

    def restart(self) -> None:
        """Go back to the end of the prompts, with one row for each."""
        for stack in self._stacks:
            stack.restart()
        for layer in self._layers:
            layer.generated = 0
        for index, original in self._recurrent.items():
            self.cache.layers[index] = copy.deepcopy(original)

    def follow(self, input_indices: Ints, moves: Moves, depth: int) -> None:
        """Rearrange the rows for the step at `depth`."""
        generated, room = (depth - 1, depth) if self._grows else (0, 0)
        for stack in self._stacks:
            stack.follow(input_indices, moves, generated, room)
        if self._recurrent:  # a step rewrites these states whole in any case
            parents = parents_of(moves, len(input_indices))
            for index in self._recurrent:
                self.cache.layers[index].reorder_cache(torch.from_numpy(parents))  # type: ignore[arg-type]

    def is_at(self, depth: int) -> bool:
        """Whether the model has added one token to each layer at each step."""
        return all(layer.generated == (depth if self._grows else 0) for layer in self._layers)
