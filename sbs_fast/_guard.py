"""A lock that refuses a second user."""

import threading


class Guard:
    """Use it as `with guard.free():`."""

    __slots__ = ("_lock", "_refusal", "is_held")

    def __init__(self, refusal: str) -> None:
        self._lock = threading.Lock()
        self._refusal = refusal
        self.is_held = self._lock.locked

    def free(self) -> threading.Lock:
        # Only `with` on the lock itself is sure to release it after Ctrl-C, and that cannot
        # decline to wait.
        if self.is_held():
            raise RuntimeError(self._refusal)
        return self._lock
