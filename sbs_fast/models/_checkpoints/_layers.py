"""What the reader of a family returns."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._blueprint import Attention, AttentionShape, FeedForward, Stack

Blocks: TypeAlias = list[Attention | FeedForward]


@dataclass
class Layers:
    """A blueprint without its tokens. `limits` are further fields of its manifest."""

    attentions: dict[str, AttentionShape]
    decoder: Stack
    encoder: Stack | None = None
    limits: dict[str, Any] = field(default_factory=dict)


def full_attention(heads: int, head_size: int, scales: list[float]) -> AttentionShape:
    """With a key head for each query head, and no window."""
    return AttentionShape(heads, heads, head_size, scales, [0] * len(scales))
