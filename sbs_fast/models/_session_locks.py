"""Lets a process fork after it has loaded a model, as a server with worker processes does."""

import ctypes
import os
import threading
from typing import Any
from weakref import WeakKeyDictionary

from .._base._locks import holding

_locks: WeakKeyDictionary[Any, threading.Lock] = WeakKeyDictionary()  # by session
_forking = threading.Lock()
_held: list[tuple[Any, threading.Lock]] = []


def lock_for(session: Any) -> threading.Lock:
    """Return the lock to hold while using a session. A fork waits for it."""
    with holding(_forking):
        return _locks.setdefault(session, threading.Lock())


def _before_fork() -> None:
    _forking.acquire()
    for session, lock in list(_locks.items()):
        lock.acquire()
        _held.append((session, lock))


def _after_fork() -> None:
    while _held:
        _held.pop()[1].release()
    _forking.release()


def _in_child() -> None:
    for session, _ in _held:  # freeing one would wait for ever for threads that the child lacks
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
