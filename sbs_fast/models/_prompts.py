"""Reads the token prompts that users pass, for engines that take them as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base._arrays import Ints, as_numpy


def unpadded(tokens: Any, mask: Any, prefix: str = "") -> list[Ints]:
    """Take one prompt, several of any lengths, or a padded array with its mask.

    Errors name them `input_ids` and `attention_mask`, after `prefix`.
    """
    name, mask_name = f"{prefix}input_ids", f"{prefix}attention_mask"
    prompts = _lines(name, tokens)
    if mask is not None:
        masks = _lines(mask_name, mask)
        if list(map(len, masks)) != list(map(len, prompts)):
            raise ValueError(f"{mask_name} must have the shape of {name}")
        prompts = [prompt[kept != 0] for prompt, kept in zip(prompts, masks, strict=True)]
    for index, prompt in enumerate(prompts):
        if len(prompt) == 0:
            raise ValueError(f"each prompt needs a token, and prompt {index} has none")
        if prompt.dtype.kind not in "iu":
            raise TypeError(f"{name} must be integers, not {prompt.dtype}")
    return [prompt.astype(np.int64) for prompt in prompts]  # copies, which the caller cannot change


def with_start(prompt: Ints, start: int) -> Ints:
    """Put the decoder's start token before a prompt that lacks it, as transformers does."""
    return prompt if prompt[0] == start else np.insert(prompt, 0, start)


def check_vocabulary(name: str, prompts: list[Ints], size: int) -> None:
    for prompt in prompts:
        if prompt.min() < 0 or prompt.max() >= size:
            raise ValueError(f"{name} must be from 0 to {size - 1}")


def refuse_wrapped(name: str, value: Any) -> None:
    """Say what to pass in place of the things that tokenizers take and return."""
    if isinstance(value, Mapping):
        raise TypeError(f"{name} is a {type(value).__name__}; pass its entries with **")
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, str | Mapping):
        raise TypeError(f"{name} must not be text; encode it with the model's tokenizer")
    if hasattr(first, "ids"):
        raise TypeError(f"{name} holds an {type(first).__name__}; pass its .ids")


def _lines(name: str, value: Any) -> list[NDArray[Any]]:
    refuse_wrapped(name, value)
    if isinstance(value, list | tuple) and value and np.ndim(value[0]) > 0:
        lines = [as_numpy(name, line) for line in value]
    else:
        lines = list(np.atleast_2d(as_numpy(name, value)))
    if not lines or any(line.ndim != 1 for line in lines):
        raise ValueError(f"{name} must be one sequence, or one sequence for each input")
    return lines
