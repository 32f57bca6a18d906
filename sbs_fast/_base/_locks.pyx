# cython: language_level=3, freethreading_compatible=True
"""Locks that Ctrl-C cannot leave held.

In Python 3.14 a signal can raise between `__enter__` and the body of a `with`, and `__exit__` is
then never called. So a hold also ends when it is dropped, as the exception unwinds.
"""

cimport cython

from threading import Lock


@cython.final
@cython.no_gc
cdef class Hold:
    cdef object lock  # None unless it is held

    def __enter__(self):
        return self.lock is not None

    def __exit__(self, kind, error, trace):
        self.end()

    def __dealloc__(self):
        self.end()

    cdef end(self):
        lock, self.lock = self.lock, None
        if lock is not None:
            lock.release()


def holding(lock, waits=True):
    """Take a lock. Use it as `with holding(lock):`, which gives whether the lock is held."""
    cdef Hold hold = Hold.__new__(Hold)
    if lock.acquire(waits):
        hold.lock = lock
    return hold


cdef class NonBlockingLock:
    """A lock that refuses a second user. Use it as `with lock.hold():`."""

    cdef readonly object lock
    cdef str refusal

    def __init__(self, refusal):
        self.lock = Lock()
        self.refusal = refusal

    def hold(self):
        cdef Hold hold = Hold.__new__(Hold)
        if not self.lock.acquire(False):
            raise RuntimeError(self.refusal)
        hold.lock = self.lock
        return hold
