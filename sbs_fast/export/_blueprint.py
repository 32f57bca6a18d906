"""One description of a transformer, which every family is translated into."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..models._folder import Manifest

Array: TypeAlias = NDArray[np.float32]
Activation: TypeAlias = Literal["relu", "silu", "gelu", "gelu_tanh"]


@dataclass
class Linear:
    """`(x * input_scale) @ weight.T + bias`. `module` is one of the model's that has the same x."""

    weight: Array
    bias: Array | None
    module: Any
    input_scale: Array | None = None


@dataclass
class Norm:
    """A layer norm if it has a bias, and otherwise a root-mean-square norm."""

    gain: Array
    bias: Array | None
    epsilon: float


@dataclass
class Attention:
    """A residual block. `first` gives the queries and, unless it reads a source, keys and values.

    Attributes:
        head_norms: For each head of the queries, and of the keys.
    """

    norm: Norm
    first: Linear
    last: Linear
    head_norms: tuple[Norm, Norm] | None = None


@dataclass
class FeedForward:
    """A residual block: `last(activation(first(x)))`, or `last(activation(first(x)) * up(x))`."""

    norm: Norm
    first: Linear
    last: Linear
    activation: Activation
    up: Linear | None = None


@dataclass
class Convolutions:
    """Whisper's way from features to rows: two convolutions, each with a GELU, then positions."""

    kernels: list[Array]
    biases: list[Array]
    strides: list[int]
    positions: Array


@dataclass
class Stack:
    """An encoder or a decoder.

    Attributes:
        output: Gives a decoder's logits, or every layer's keys and values for cross-attention.
        norms_follow: Whether a block's norm comes after its sum, rather than before its branch.
    """

    blocks: list[Attention | FeedForward]
    output: Linear
    first_norm: Norm | None = None
    last_norm: Norm | None = None
    norms_follow: bool = False
    convolutions: Convolutions | None = None


@dataclass
class Blueprint:
    """`tables` holds the embeddings, rotary frequencies and biases, by the folder's names."""

    manifest: Manifest
    decoder: Stack
    encoder: Stack | None = None
    tables: dict[str, Array] = field(default_factory=dict)

    @property
    def stacks(self) -> list[Stack]:
        return [self.decoder] if self.encoder is None else [self.decoder, self.encoder]
