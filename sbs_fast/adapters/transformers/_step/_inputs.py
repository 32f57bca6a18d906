"""Checks a transformers model's inputs, and lays them out for the rows of each step."""

from typing import Any

import torch
from torch import Tensor

from ._model import accepts, refusal, within_positions
from ._sharing import StandIn

# Models that take no position ids and yet are blind to padding on the left.
_PADS_WITHOUT_POSITIONS = frozenset(
    {"bloom", "falcon_mamba", "longt5", "mamba", "mamba2", "mpt", "mt5", "t5", "umt5"}
)

# Models that take position ids but do not count them from 0 at the first token. They are left to
# number their own positions.
_NUMBER_THEIR_OWN_POSITIONS = frozenset(
    {
        "camembert",
        "data2vec-text",
        "git",
        "roberta",
        "roberta-prelayernorm",
        "xlm-roberta",
        "xlm-roberta-xl",
        "xmod",
    }
)


def default_positions(mask: Tensor) -> Tensor:
    return (mask.long().cumsum(-1) - 1).masked_fill(mask == 0, 0)


def _as_tensor(name: str, value: Any, device: torch.device) -> Tensor:
    try:
        return torch.as_tensor(value, device=device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor, padded to one length: {error}") from None


def _put_first(start: Tensor, given: dict[str, Tensor], mask: Tensor) -> Tensor:
    """Add a column, which is padding where a prompt has its start, and return the new mask.

    transformers decides for a whole batch, by its first column, padding and all. Here each prompt
    gets what transformers gives it alone.
    """
    first = mask.byte().argmax(-1, keepdim=True)
    tokens = given["input_ids"].long()
    lacks_start = tokens.gather(1, first) != start
    given["input_ids"] = torch.cat([start.expand(len(tokens), 1), tokens], dim=1)
    if (positions := given.get("position_ids")) is not None:
        given["position_ids"] = torch.cat([positions.gather(1, first), positions + lacks_start], 1)
    return torch.cat([lacks_start, mask], dim=1)


class Prompts:
    """The tokens that the decoder starts from, with any padding moved to the left.

    Attributes:
        lengths: Each prompt's length without padding.
    """

    def __init__(
        self, model: Any, inputs: dict[str, Any], prefix: str = "", start: Tensor | None = None
    ) -> None:
        """Take what belongs to the decoder out of `inputs`, where its names have `prefix`.

        A prompt that does not begin with its token in the column `start` gets it.
        """
        self._prefix = prefix
        names = ["input_ids", "attention_mask", "position_ids"]
        names += [] if prefix else ["token_type_ids", "inputs_embeds"]
        given = {
            name: _as_tensor(prefix + name, inputs.pop(prefix + name), model.device).clone()
            for name in names
            if prefix + name in inputs
        }
        if "inputs_embeds" in given:  # they take the place of the tokens
            embeds = given["inputs_embeds"]
            given["input_ids"] = embeds.new_zeros(embeds.shape[:-1], dtype=torch.long)
        mask = self._checked_mask(given)
        if start is not None:
            mask = _put_first(start, given, mask)
        self.lengths = mask.sum(-1)

        order = mask.byte().argsort(dim=-1, stable=True)[:, -int(self.lengths.max()) :]
        lines = torch.arange(len(mask), device=mask.device)[:, None]
        given["attention_mask"] = mask.long()
        self._given = {name: tensor[lines, order] for name, tensor in given.items()}
        self._given["input_ids"] = self._given["input_ids"].long()
        self._settle_positions(model)

    def _checked_mask(self, given: dict[str, Tensor]) -> Tensor:
        if "input_ids" not in given:
            raise TypeError("model_step needs input_ids or inputs_embeds")
        tokens = given["input_ids"]
        if tokens.ndim != 2 or 0 in tokens.shape:
            raise ValueError(
                f"{self._prefix}input_ids must have shape (inputs, length), with at least one "
                f"token, not {tuple(tokens.shape)}"
            )
        if tokens.is_floating_point():
            raise TypeError(f"{self._prefix}input_ids must be integers, not {tokens.dtype}")
        for name, tensor in given.items():
            if name != "inputs_embeds" and tensor.shape != tokens.shape:
                raise ValueError(
                    f"{self._prefix}{name} must have the prompts' shape {tuple(tokens.shape)}, "
                    f"not {tuple(tensor.shape)}"
                )
        mask = given.get("attention_mask", torch.ones_like(tokens)) != 0
        if not mask.any(-1).all():
            raise ValueError(f"{self._prefix}attention_mask leaves an input without a token")
        return mask

    def _settle_positions(self, model: Any) -> None:
        mask = self._given["attention_mask"]
        is_padded = not mask.all()
        if not is_padded:
            del self._given["attention_mask"]  # attention is faster without one
        takes_positions = accepts(model, self._prefix + "position_ids")
        kind = model.config.model_type
        if "position_ids" in self._given:
            if not takes_positions:
                raise ValueError(f"{type(model).__name__} takes no {self._prefix}position_ids")
        elif takes_positions and kind not in _NUMBER_THEIR_OWN_POSITIONS:
            self._given["position_ids"] = default_positions(mask)
        elif is_padded and kind not in _PADS_WITHOUT_POSITIONS:
            raise refusal(
                model, "padding would shift its positions; batch only prompts of equal length"
            )

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def width(self) -> int:
        return self._given["input_ids"].shape[1]

    def at_start(self) -> dict[str, Any]:
        """Return the prompts as arguments of `prepare_inputs_for_generation`."""
        return self._named(self._given)

    def continued(self, input_indices: Tensor, tokens: Tensor) -> dict[str, Any]:
        """Return the same for rows that continue the prompts with `tokens`."""
        arguments = {}
        for name, prompts in self._given.items():
            if name == "inputs_embeds":
                continue
            rows = prompts[input_indices]
            if name == "input_ids":
                tail = tokens.to(rows.device)
            elif name == "position_ids":
                tail = rows[:, -1:] + torch.arange(1, tokens.shape[1] + 1, device=rows.device)
            else:
                tail = rows[:, -1:].expand(tokens.shape)
            arguments[name] = torch.cat([rows, tail], dim=1)
        return self._named(arguments)

    def _named(self, arguments: dict[str, Tensor]) -> dict[str, Any]:
        return {
            name if name == "input_ids" else self._prefix + name: tensor
            for name, tensor in arguments.items()
        }


class Encoded:
    """The encoder's output for each input, computed once."""

    def __init__(self, model: Any, inputs: dict[str, Any]) -> None:
        self._outputs = inputs.pop("encoder_outputs", None)
        encoder = model.get_encoder()
        for name in inputs:
            if name != "attention_mask" and (
                self._outputs is not None or not accepts(encoder, name)
            ):
                raise TypeError(f"{type(model).__name__}'s encoder has no use for {name}")
        tensors = {name: _as_tensor(name, value, model.device) for name, value in inputs.items()}
        self._mask = tensors.get("attention_mask")
        if self._mask is not None and self._mask.ndim == 2 and not self._mask.any(1).all():
            raise ValueError("attention_mask leaves an input without a token")
        if self._outputs is None:
            sources = {name: value for name, value in tensors.items() if name != "attention_mask"}
            if not sources:
                raise TypeError(f"model_step needs {model.main_input_name} or encoder_outputs")
            for name, value in sources.items():
                if value.ndim < 2 or 0 in value.shape:
                    raise ValueError(
                        f"{name} must have shape (inputs, length, ...), not {tuple(value.shape)}"
                    )
            with within_positions(model, max(value.shape[1] for value in sources.values())):
                self._outputs = encoder(**tensors, return_dict=True)
        if getattr(self._outputs, "last_hidden_state", None) is None:
            raise TypeError("encoder_outputs must be a ModelOutput with last_hidden_state")

    def __len__(self) -> int:
        return len(self._outputs.last_hidden_state)

    def at_start(self) -> dict[str, Any]:
        return {"encoder_outputs": self._outputs, "attention_mask": self._mask}

    def for_rows(self, input_indices: Tensor, lazily: bool) -> dict[str, Any]:
        def select(tensor: Tensor) -> Tensor:
            if not (lazily and tensor.is_floating_point()):
                return tensor[input_indices]
            # Once cross-attention is cached, most decoders read only the shape.
            shape = (len(input_indices), *tensor.shape[1:])
            return StandIn.of(shape, tensor, lambda: tensor[input_indices])

        fields = {
            name: select(value) for name, value in self._outputs.items() if torch.is_tensor(value)
        }
        mask = None if self._mask is None else self._mask[input_indices]
        return {"encoder_outputs": type(self._outputs)(**fields), "attention_mask": mask}
