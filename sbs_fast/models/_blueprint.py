"""One description of a transformer, which every family and every stored format is read into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Activation: TypeAlias = Literal["relu", "silu", "gelu", "gelu_tanh"]


@dataclass(frozen=True, eq=False)
class LazyTensor:
    """It is read each time that NumPy converts it, so that a model is never in memory twice."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.read()


Tensor: TypeAlias = Array | LazyTensor


@dataclass(frozen=True)
class AttentionShape:
    """One kind of attention. `scales` and `windows` have an entry for each layer."""

    query_heads: int
    key_heads: int
    head_size: int
    scales: list[float]
    windows: list[int]


@dataclass(frozen=True)
class Manifest:
    """What there is to know about a model besides its numbers.

    Attributes:
        start_tokens: What an encoder-decoder model's decoder reads first.
        max_positions: The most tokens that the decoder can read, if there is a limit.
        max_source: The most tokens that the encoder can read.
        features: The shape of the encoder's input, if that is not tokens.
        attentions: Of "decoder", and for a model that has them "encoder" and "cross".
    """

    architecture: str
    int8: bool
    vocab_size: int
    eos: list[int]
    start_tokens: list[int]
    attentions: dict[str, AttentionShape]
    max_positions: int | None = None
    max_source: int = 0
    source_vocab_size: int = 0
    features: list[int] | None = None


@dataclass(eq=False)
class Linear:
    """`(x * input_scale) @ (weight * scales[:, None]).T + bias`.

    Attributes:
        weight: Of shape (outputs, inputs), in float32, bfloat16, float16, or int8, which needs
            `scales`.
        is_rotated: Whether each whole block of 64 inputs then goes through a Hadamard rotation.
    """

    weight: Tensor
    bias: Array | None = None
    scales: Array | None = None
    input_scale: Array | None = None
    is_rotated: bool = False


@dataclass
class Norm:
    """A layer norm if it has a bias, and otherwise a root-mean-square norm."""

    gain: Array
    epsilon: float
    bias: Array | None = None


@dataclass
class Attention:
    """A residual block. `first` gives the queries and, unless it `reads_source`, keys and values.

    Attributes:
        query_norm: For each head of the queries, as `key_norm` is for the keys.
        frequencies: Of the rotary embedding, if there is one. It turns the first numbers of a head,
            two for each frequency, and multiplies them by `rotary_scale`.
        output_norm: For what the block adds.
    """

    norm: Norm
    first: Linear
    last: Linear
    reads_source: bool = False
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    frequencies: Array | None = None
    rotary_scale: float = 1.0
    output_norm: Norm | None = None


@dataclass
class FeedForward:
    """A residual block: `last(activation(first(x)))`, or `last(activation(first(x)) * up(x))`."""

    norm: Norm
    first: Linear
    last: Linear
    activation: Activation
    up: Linear | None = None
    output_norm: Norm | None = None


@dataclass
class Convolution:
    """Whisper's convolution over three frames with a GELU. Its inputs are those frames in order."""

    linear: Linear
    stride: int

    @staticmethod
    def of(kernel: Array, bias: Array, stride: int) -> "Convolution":
        """Take a kernel of shape (outputs, channels, frames)."""
        return Convolution(Linear(kernel.transpose(0, 2, 1).reshape(len(kernel), -1), bias), stride)


@dataclass
class Stack:
    """An encoder or a decoder.

    Attributes:
        output: Gives a decoder's logits, or every layer's keys and values for cross-attention.
        norms_follow: Whether a block's norm comes after its sum, rather than before its branch.
        tokens: The embeddings, unless `convolutions` make the rows. `positions` are added to those.
        tied_scales: In place of `tokens`. A token's embedding is then its weights in the decoder's
            `output`, times these.
        position_bias: For each head, what is added to a score at each offset of the key.
    """

    blocks: list[Attention | FeedForward]
    output: Linear
    first_norm: Norm | None = None
    last_norm: Norm | None = None
    norms_follow: bool = False
    tokens: Tensor | None = None
    tied_scales: Array | None = None
    convolutions: list[Convolution] = field(default_factory=list)
    positions: Tensor | None = None
    position_bias: Array | None = None

    def matmuls(self) -> Iterator[list[Linear]]:
        """Yield the linear layers but the convolutions, together where they read one input."""
        for block in self.blocks:
            up = block.up if isinstance(block, FeedForward) else None
            yield [block.first] if up is None else [block.first, up]
            yield [block.last]
        yield [self.output]


@dataclass
class Blueprint:
    manifest: Manifest
    decoder: Stack
    encoder: Stack | None = None

    @property
    def stacks(self) -> list[Stack]:
        return [self.decoder] if self.encoder is None else [self.decoder, self.encoder]
