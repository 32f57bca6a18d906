"""The options that all searches share."""

import math
import sys
from collections.abc import Collection, Iterable
from typing import Any, NoReturn, TypeAlias, TypedDict, TypeVar

import numpy as np

from .. import _core
from .._base import _checks, _seeds
from .._base._seeds import Seeds
from .._constraints import _constraint, _min_length, _penalties, _stops
from .._constraints._constraint import Constraint
from .._constraints._penalties import Penalties
from .._constraints._stops import Stop
from . import _state

Value = TypeVar("Value")
PerInput: TypeAlias = Value | Iterable[Value]

_HINTS = {
    "conditioned": "a Sampler takes conditioned",
    "eos_token_id": "pass eos",
    "max_new_tokens": "pass max_length, which counts new tokens",
    "min_new_tokens": "pass min_length, which counts new tokens",
    "no_repeat_ngram_size": "pass penalties=Penalties(prompts, no_repeat_ngram=...)",
    "repetition_penalty": "pass penalties=Penalties(prompts, repetition=...)",
    "suppress_tokens": "pass penalties=Penalties(bias={token: -inf})",
    "stop_strings": "pass stop, as a function that decodes the tokens",
}


class Common(TypedDict, total=False):
    """The optional keywords of every search but `batch`; docs/api.md describes them."""

    eos: int | Iterable[int] | None
    bos: PerInput[int] | None
    min_length: PerInput[int]
    temperature: PerInput[float]
    mask_below: float | None
    state: Any
    state_axis: int
    constraint: PerInput[Constraint | None]
    stop: Stop | None
    penalties: Penalties | None
    threads: int | None
    record_tree: bool


class SamplingKeywords(Common, total=False):
    seed: Seeds
    top_k: PerInput[int | None]
    top_p: PerInput[float | None]
    min_p: PerInput[float | None]


class Options:
    """Checked options: those for the core in `inputs`, and those that Python acts on."""

    def __init__(
        self,
        k: PerInput[int],
        conditioned: bool = False,
        /,
        *,
        max_length: PerInput[int],
        batch: int | None = None,
        eos: int | Iterable[int] | None = None,
        bos: PerInput[int] | None = None,
        min_length: PerInput[int] = 0,
        temperature: PerInput[float] = 1.0,
        mask_below: float | None = None,
        state: Any = None,
        state_axis: int = 0,
        constraint: PerInput[Constraint | None] = None,
        stop: Stop | None = None,
        penalties: Penalties | None = None,
        threads: int | None = None,
        record_tree: bool = False,
        seed: Seeds = None,
        top_k: PerInput[int | None] = None,
        top_p: PerInput[float | None] = None,
        min_p: PerInput[float | None] = None,
        **unknown: object,
    ) -> None:
        if unknown:
            refuse_keywords(unknown)
        if batch is not None:
            batch = _checks.integer("batch", batch, 0, _checks.MAX_INPUTS)
        self.batch = batch
        self.count = 1 if batch is None else batch
        self.is_conditioned = conditioned
        self.has_bos = bos is not None
        self.records_tree = _checks.flag("record_tree", record_tree)
        self.state = state
        self.state_axis = _checks.integer("state_axis", state_axis, -64, 63)
        if state is not None:
            _state.check_rows(state, self.count, self.state_axis)
        each = _checks.per_input
        self.k = each("k", k, batch, _checks.draw_count, np.uint32)
        self.seeds = _seeds.per_input(seed, batch)
        self.penalties = penalties
        self.checked: dict[str, Any] = {
            "count": self.count,
            "k": self.k,
            "max_length": each("max_length", max_length, batch, _length, np.uint32),
            "min_length": each("min_length", min_length, batch, _length, np.uint32),
            "start_token": -1 if bos is None else each("bos", bos, batch, _start_token, np.int32),
            "seed": self.seeds,
            "temperature": each("temperature", temperature, batch, _checks.temperature, float),
            "top_k": 0 if top_k is None else each("top_k", top_k, batch, _top_k, np.uint64),
            "top_p": 1.0 if top_p is None else each("top_p", top_p, batch, _top_p, float),
            "min_p": 0.0 if min_p is None else each("min_p", min_p, batch, _min_p, float),
            "end_tokens": _end_tokens(eos),
            "mask_below": _mask_bound(mask_below),
            "record_tree": self.records_tree,
            "threads": _checks.thread_limit(threads),
        }
        self.constraints, self.stop_function = _constraint.NONE, None
        if constraint is not None:
            given = _constraint.checked(constraint, batch, self.checked["end_tokens"])
            self.constraints = given
            self.checked.update(
                trie=given.trie, grammar_size=given.grammar_size, conditioned=conditioned
            )
        if callable(stop):
            self.stop_function = _stops.checked_function(stop)
            self.checked["has_stop_function"] = True
        elif stop is not None:
            self.checked["stop_sequences"] = _stops.reversed_trie(stop)
        if penalties is not None:
            self.checked["penalties"] = _penalties.for_core(penalties, self.count)
        self.inputs = _core.Inputs(self.checked)
        if constraint is not None:
            _min_length.check_reachable(self.constraints, self.checked, batch is not None)

    def inputs_for_round(self, n: PerInput[int], top_p: PerInput[float | None]) -> _core.Inputs:
        """Return `inputs` with another k, and with another `top_p` unless that is None."""
        changed: dict[str, Any] = {
            "k": _checks.per_input("n", n, self.batch, _checks.round_size, np.uint32)
        }
        if top_p is not None:
            changed["top_p"] = _checks.per_input("top_p", top_p, self.batch, _top_p, float)
        return _core.Inputs(self.checked | changed)

    def keep_own_state(self) -> None:
        """Copy the state, for a sampler that goes back to it after the caller has changed it."""
        self.state = _state.gather(self.state, np.arange(self.count), self.state_axis)


def refuse_keywords(names: Collection[str]) -> NoReturn:
    hints = "".join(f"; {_HINTS[name]}" for name in names if name in _HINTS)
    raise TypeError(f"this search takes no keyword {', '.join(map(repr, names))}{hints}")


def _length(name: str, value: Any) -> int:
    return _checks.integer(name, value, 0, _checks.MAX_LENGTH)


def _start_token(name: str, value: Any) -> int:
    return _checks.integer(name, value, -(2**31), _checks.HIGHEST_TOKEN)


def _top_k(name: str, value: Any) -> int:
    return 0 if value is None else _checks.integer(name, value, 0, 2**63)


def _top_p(name: str, value: Any) -> float:
    return 1.0 if value is None else _checks.real(name, value, math.ulp(0), 1, "in (0, 1]")


def _min_p(name: str, value: Any) -> float:
    return 0.0 if value is None else _checks.real(name, value, 0, 1, "in [0, 1]")


def _mask_bound(mask_below: Any) -> float | None:
    if mask_below is None:
        return None
    return _checks.real("mask_below", mask_below, -math.inf, sys.float_info.max, "below +inf")


def _end_tokens(eos: Any) -> list[int]:
    if eos is None:
        return []
    if _checks.is_several(eos):
        return sorted(set(_checks.integers("eos", eos, 0, _checks.HIGHEST_TOKEN)))
    return [_checks.integer("eos", eos, 0, _checks.HIGHEST_TOKEN)]
