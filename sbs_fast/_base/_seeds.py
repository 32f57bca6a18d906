"""Turns the seeds that users give into the core's 64-bit ones."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from . import _checks


class _TorchGenerator(Protocol):
    def initial_seed(self) -> int: ...


Seed: TypeAlias = int | np.integer[Any] | np.random.Generator | _TorchGenerator | None
Seeds: TypeAlias = Seed | Sequence[int] | NDArray[np.integer[Any]]

_HIGHEST = 2**64 - 1


def one(seed: Any) -> int:
    """Return an int that stands for `seed`, advancing it if it is a generator."""
    if type(seed) is int and 0 <= seed <= _HIGHEST:
        return seed
    if seed is None:
        return int.from_bytes(os.urandom(8)) >> 1
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(seed, torch.Generator):
        return int(torch.randint(2**63 - 1, (), generator=seed, device=seed.device))
    if not hasattr(seed, "__index__"):
        raise TypeError(
            "seed must be None, an int, a numpy.random.Generator or a torch.Generator, "
            f"not {type(seed).__name__}"
        )
    if isinstance(seed, int) and seed > _HIGHEST:  # such as a SeedSequence's entropy
        return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) >> 1
    return _checked("seed", seed)


def per_input(seed: Any, batch: int | None) -> NDArray[np.uint64]:
    if _checks.is_several(seed):
        return np.asarray(_checks.per_input("seed", seed, batch, _checked, np.uint64))
    if batch is None:
        return np.array([one(seed)], np.uint64)
    return _core.spread_seed(one(seed), 0, batch)


def _checked(name: str, seed: Any) -> int:
    return _checks.integer(name, seed, 0, _HIGHEST)
