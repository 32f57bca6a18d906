"""The options that all searches share."""

import math
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

from . import _checks, _core, _seeds, _state, _trie
from ._seeds import Seeds
from ._trie import Trie

PerInput: TypeAlias = int | Iterable[int]


class Common(TypedDict, total=False):
    """The optional keywords of every search but `batch`; docs/api.md describes them."""

    eos: int | Iterable[int] | None
    bos: PerInput | None
    min_length: int
    temperature: float
    mask_below: float | None
    state: Any
    state_axis: int
    constraint: Trie | None
    threads: int | None
    record_tree: bool


class Sampling(NamedTuple):
    """The keywords that stochastic search adds, unchecked."""

    seed: Seeds = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None


class Options:
    """Checked options: those for the core in `inputs`, and those that Python acts on."""

    def __init__(
        self,
        k: int,
        sampling: Sampling,
        /,
        *,
        max_length: PerInput,
        batch: int | None = None,
        eos: int | Iterable[int] | None = None,
        bos: PerInput | None = None,
        min_length: int = 0,
        temperature: float = 1.0,
        mask_below: float | None = None,
        state: Any = None,
        state_axis: int = 0,
        constraint: Trie | None = None,
        threads: int | None = None,
        record_tree: bool = False,
        **unknown: object,
    ) -> None:
        if unknown:
            raise TypeError(f"this search takes no keyword {', '.join(map(repr, unknown))}")
        if batch is not None:
            batch = _checks.integer("batch", batch, 0, _checks.MOST_INPUTS)
        self.batch = batch
        self.count = 1 if batch is None else batch
        self.largest_k = _checks.draw_count(k)
        self.has_bos = bos is not None
        self.records_tree = _checks.flag("record_tree", record_tree)
        self.state = state
        self.state_axis = _checks.integer("state_axis", state_axis, -64, 63)
        if state is not None:
            _state.check_rows(state, self.count, self.state_axis)
        seed, top_k, top_p, min_p = sampling
        self.seeds = _seeds.per_input(seed, batch)
        self.inputs = _core.Inputs(
            count=self.count,
            k=self.largest_k,
            max_length=np.array(
                _checks.per_input("max_length", max_length, batch, 0, _checks.MOST_LENGTH)
            ),
            min_length=_checks.integer("min_length", min_length, 0, _checks.MOST_LENGTH),
            start_token=-1
            if bos is None
            else np.array(_checks.per_input("bos", bos, batch, -(2**31), _checks.HIGHEST_TOKEN)),
            seed=self.seeds,
            temperature=_checks.temperature(temperature),
            top_k=0 if top_k is None else _checks.integer("top_k", top_k, 0, 2**63),
            top_p=1.0
            if top_p is None
            else _checks.real("top_p", top_p, math.ulp(0), 1, "in (0, 1]"),
            min_p=0.0 if min_p is None else _checks.real("min_p", min_p, 0, 1, "in [0, 1]"),
            constraint=_trie.index_of(constraint),
            end_tokens=_end_tokens(eos),
            mask_below=_mask_bound(mask_below),
            record_tree=self.records_tree,
            threads=_checks.thread_limit(threads),
        )

    def keep_own_state(self) -> None:
        """Copy the state, for a sampler that goes back to it after the caller has changed it."""
        self.state = _state.gather(self.state, np.arange(self.count), self.state_axis)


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
