"""Lets a process fork after it has loaded a model, as a server with worker processes does."""

import os
import threading
from typing import Any
from weakref import WeakKeyDictionary

from .._base._locks import holding

_locks: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()  # by owner
_forking = threading.Lock()
_held: list[threading.Lock] = []


def lock_for(owner: Any) -> threading.Lock:
    """Return the lock to hold during a pass. A fork waits for it, and so never splits a pass."""
    with holding(_forking):
        return _locks.setdefault(owner, threading.Lock())


def _before_fork() -> None:
    _forking.acquire()
    for lock in list(_locks.values()):
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
