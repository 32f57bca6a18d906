"""A forked child has none of its parent's other threads, so it must not wait for their locks."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

Owner = TypeVar("Owner")

_renewals: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def now_and_after_forks(renew: Callable[[Owner], None], owner: Owner) -> None:
    """Call `renew(owner)` now, and in each child that is forked while the owner lives."""
    renew(owner)
    _renewals[owner] = renew


def _renew_all() -> None:
    for owner, renew in list(_renewals.items()):
        renew(owner)


os.register_at_fork(after_in_child=_renew_all)
