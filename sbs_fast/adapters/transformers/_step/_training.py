"""Refuses a model that training mode makes random, or that training has changed under a cache."""

import inspect
import re
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

_RATE = re.compile("drop|jitter|noise")
_SAMPLED_VALUES = 16  # of each parameter


class TrainingWatch:
    """Remembers a model as it is when its prompts are read."""

    def __init__(self, model: Module) -> None:
        self._model = model
        self._modules = list(model.named_modules())
        self._parameters = [each for each in model.parameters() if not each.is_inference()]

    def check_mode(self) -> None:
        """Training mode is harmless where it changes nothing, as in a Llama without dropout."""
        for name, module in self._modules:
            if module.training and (effect := _effect_of_training(module)):
                part = f"the model's {name}" if name else "the model"
                raise ValueError(f"{part} is in training mode, with {effect} on; call model.eval()")

    def remember_weights(self) -> None:
        self._versions, self._fingerprint = self._read_versions(), self._read_fingerprint()

    def check_weights(self, closely: bool) -> None:
        """Versions are quick to read, but miss a write through `.data` and a switch of adapters."""
        if self._versions != self._read_versions() or (
            closely and self._fingerprint != self._read_fingerprint()
        ):
            raise RuntimeError(
                "the model's weights have changed since this model_step read its prompts, so its "
                "cache is stale; make a new model_step"
            )

    def _read_versions(self) -> list[int]:
        return [each._version for each in self._parameters]

    def _read_fingerprint(self) -> list[Any]:
        samples: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
        for each in filter(_is_plain, self._model.parameters()):
            values = each.detach().view(-1)
            sample = values[:: len(values) // _SAMPLED_VALUES | 1]
            samples.setdefault((each.device, each.dtype), []).append(sample)
        weights = [
            torch.cat(each).cpu().view(torch.uint8).numpy().tobytes() for each in samples.values()
        ]
        layers: list[Any] = [each for _, each in self._modules if "_active_adapter" in vars(each)]
        return [weights, [(each.disable_adapters, *each.active_adapters) for each in layers]]


def _is_plain(parameter: Tensor) -> bool:
    return (
        type(parameter) is torch.nn.Parameter
        and parameter.layout is torch.strided
        and not parameter.is_meta
        and parameter.is_contiguous()
    )


def _effect_of_training(module: Module) -> str | None:
    """Name what the module, without its children, does only while it trains."""
    if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
        return "batch statistics"
    if isinstance(module, torch.nn.modules.dropout._DropoutNd):
        return "dropout" if module.p > 0 else None
    settings = vars(module)
    if settings.get("gradient_checkpointing"):  # it turns the cache off
        return "gradient checkpointing"
    config = settings.get("config")
    # An attribute, such as a Dropout layer, may share its name with the config's rate.
    rates = {
        name: getattr(config, name, 0)
        for name in _rates_read_by(type(module).forward)
        if not hasattr(module, name)
    }
    rates |= {name: settings[name] for name in _rates_among(tuple(settings))}
    return next((name for name, rate in rates.items() if _is_on(name, rate)), None)


def _is_on(name: str, rate: Any) -> bool:
    # NEFTune's noise is often a whole number. One with "drop" in its name counts or switches.
    return (isinstance(rate, float) or (type(rate) is int and "noise" in name)) and rate > 0


@cache
def _rates_among(names: tuple[str, ...]) -> list[str]:
    return list(filter(_RATE.search, names))


@cache
def _rates_read_by(forward: Any) -> list[str]:
    """A config has rates for heads that the model lacks, so only those that are read count."""
    code = getattr(inspect.unwrap(forward), "__code__", None)
    return _rates_among(code.co_names if code else ())
