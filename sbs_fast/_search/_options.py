"""The checked options of one search."""

from typing import Any

import numpy as np

from .. import _core
from .._base import _checks, _seeds
from .._constraints import _constraint, _min_length, _penalties, _stops
from .._constraints._penalties import Penalties
from . import _option_checks, _state
from ._declaring import Keywords
from ._keywords import PerInput


class Options:
    """Those for the core are in `inputs`, and those that Python acts on are attributes.

    Attributes:
        values: By name, `max_length` and each option that is declared with a check.
    """

    def __init__(
        self,
        declared: Keywords,
        k: PerInput[int],
        max_length: PerInput[int],
        batch: int | None,
        given: Any,
    ) -> None:
        """`given` holds the caller's keywords."""
        if batch is not None:
            batch = _checks.integer("batch", batch, 0, _checks.MAX_INPUTS)
        self.batch = batch
        self.count = count = 1 if batch is None else batch
        self.values = values = declared.checked(given, batch)
        values["max_length"] = _checks.per_input(
            "max_length", max_length, batch, _option_checks.length, np.uint32
        )
        if (max_rows := values.get("max_rows")) is not None:
            _checks.integer("max_rows", max_rows, count, 2**63)
        self.k = _checks.per_input("k", k, batch, _checks.draw_count, np.uint32)
        self.seeds = _seeds.per_input(given.get("seed") if "seed" in declared.options else 0, batch)
        self.state = given.get("state")
        self.state_axis: int = values["state_axis"]
        if self.state is not None:
            _state.check_rows(self.state, count, self.state_axis)

        threads = _checks.thread_limit(given.get("threads"))
        self._for_core = for_core = dict(
            values, count=count, k=self.k, seed=self.seeds, threads=threads
        )
        self.constraints = _constraint.NONE
        if (constraint := given.get("constraint")) is not None:
            self.constraints = _constraint.checked(constraint, batch, values["eos"])
            for_core.update(trie=self.constraints.trie, grammar_size=self.constraints.grammar_size)
        self.stop_function = self.stop_sequences = None
        if callable(stop := given.get("stop")):
            self.stop_function = _stops.checked_function(stop)
            for_core["has_stop_function"] = True
        elif stop is not None:
            for_core["stop_sequences"] = self.stop_sequences = _stops.reversed_trie(stop)
        self.penalties: Penalties | None = given.get("penalties")
        if self.penalties is not None:
            for_core["penalties"] = _penalties.for_core(self.penalties, count)
        self.inputs = _core.Inputs(for_core)
        # min_length does not delay a stop, so a sequence could still end there.
        if constraint is not None and self.stop_function is None and self.stop_sequences is None:
            _min_length.check_reachable(self.constraints, values, batch)

    def inputs_for_round(self, n: PerInput[int], top_p: PerInput[float | None]) -> _core.Inputs:
        """Return `inputs` with another k, and with another `top_p` unless that is None."""
        changed: dict[str, Any] = {
            "k": _checks.per_input("n", n, self.batch, _checks.round_size, np.uint32)
        }
        if top_p is not None:
            changed["top_p"] = _checks.per_input(
                "top_p", top_p, self.batch, _option_checks.top_p, float
            )
        return _core.Inputs(self._for_core | changed)

    def keep_own_state(self) -> None:
        """Copy the state, for a sampler that goes back to it after the caller has changed it."""
        self.state = _state.gather(self.state, np.arange(self.count), self.state_axis)
