"""Lets rows share one copy of their input's tensors, without changing the model.

The model is handed stand-ins that look like one tensor for each row. Attention over them is
computed from the shared copy. Any other use gets the real tensor, so the result is always right.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...._base._arrays import Ints
from ...._base._step_rows import rows_by_input

_DESCRIPTIONS = frozenset(
    [getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim")]
    + [Tensor.size, Tensor.dim, Tensor.numel]
)


class StandIn(Tensor):
    """A tensor that is built only if something reads its values."""

    _build: Callable[[], Tensor]
    _built: Tensor | None

    @classmethod
    def of(cls, shape: tuple[int, ...], like: Tensor, build: Callable[[], Tensor]) -> Self:
        # Code that went around __torch_function__ would read NaN, which the search refuses.
        stand_in = like.new_full((), math.nan).expand(shape).as_subclass(cls)
        stand_in._build, stand_in._built = build, None
        return stand_in

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DESCRIPTIONS:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if func is torch.nn.functional.scaled_dot_product_attention:
            output = _attend_if_split(*args, **kwargs)
            if output is not None:
                return output
        return func(*_real(args), **{name: _real(value) for name, value in kwargs.items()})


def _real(value: Any) -> Any:
    if isinstance(value, StandIn):
        if value._built is None:
            value._built = value._build()
        return value._built
    if type(value) in (tuple, list):
        return type(value)(map(_real, value))
    return value


class Layout:
    """Which shared prompt each row of one step reads.

    Attributes:
        owners: For each row, the index of its prompt.
    """

    def __init__(self, owners: Ints, prompts: int) -> None:
        grid, columns = rows_by_input(owners, prompts)
        self.owners = torch.from_numpy(owners)
        self._grid = torch.from_numpy(grid)
        self._columns = torch.from_numpy(columns)
        self._in_order = np.array_equal(grid.ravel(), np.arange(len(owners)))

    def multiply(self, by_row: Tensor, by_prompt: Tensor) -> Tensor:
        """Return `by_row @ by_prompt[owners]` with one product for each prompt and head."""
        _, heads, queries, inner = by_row.shape
        prompts, width = self._grid.shape
        lines = (
            by_row.reshape(prompts, width, heads, queries, inner)
            if self._in_order
            else by_row[self._grid]
        )
        product = lines.transpose(1, 2).reshape(prompts, heads, width * queries, inner) @ by_prompt
        cells = product.view(prompts, heads, width, queries, -1).transpose(1, 2)
        return cells.flatten(0, 1) if self._in_order else cells[self.owners, self._columns]


class SplitStates(StandIn):
    """Keys or values: each row's shared prompt, followed by positions of its own."""

    prompt: Tensor  # (prompts, heads, length, head size), in float32 or wider
    own: Tensor  # (rows, heads, length, head size)
    shared_layout: Layout

    @classmethod
    def join(cls, prompt: Tensor, own: Tensor, layout: Layout, on_copy: Callable[[], None]) -> Self:
        def build() -> Tensor:
            on_copy()
            return torch.cat([prompt[layout.owners].to(own.dtype), own], dim=2)

        rows, heads, length, head_size = own.shape
        states = cls.of((rows, heads, prompt.shape[2] + length, head_size), own, build)
        states.prompt, states.own, states.shared_layout = prompt, own, layout
        return states


def _attend_if_split(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """`scaled_dot_product_attention` over split states, or None for a call that it can't serve."""
    if not (isinstance(key, SplitStates) and isinstance(value, SplitStates)):
        return None
    if dropout_p or is_causal or query.ndim != 4 or key._built is not None:
        return None
    rows, query_heads, queries, head_size = query.shape
    heads, shared = key.prompt.shape[1:3]
    if value._built is not None or value.prompt.shape[1:3] != (heads, shared):
        return None
    if rows != len(key.own) or (query_heads != heads and not enable_gqa):
        return None

    layout, wide, has_own = key.shared_layout, key.prompt.dtype, key.own.shape[2] > 0
    scaled = query.to(wide) * (head_size**-0.5 if scale is None else scale)
    scaled = scaled.reshape(rows, heads, -1, head_size)  # query heads that share keys side by side
    scores = layout.multiply(scaled, key.prompt.mT)
    if has_own:
        scores = torch.cat([scores, scaled @ key.own.to(wide).mT], dim=-1)
    if attn_mask is not None:
        scores = scores.reshape(rows, query_heads, queries, -1)
        is_boolean = attn_mask.dtype == torch.bool
        scores = scores.where(attn_mask, -math.inf) if is_boolean else scores + attn_mask
    weights = scores.softmax(-1).view(*scaled.shape[:3], -1)
    output = layout.multiply(weights[..., :shared], value.prompt)
    if has_own:
        output = (weights[..., shared:] @ value.own.to(wide)).add_(output)
    return output.reshape(rows, query_heads, queries, -1).to(query.dtype)
