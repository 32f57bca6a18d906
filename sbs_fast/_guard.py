"""A lock that refuses a second user."""

import threading


class Guard:
    """Use it as `with guard.free():`."""

    __slots__ = ("_refusal", "lock")

    def __init__(self, refusal: str) -> None:
        self.lock = threading.Lock()
        self._refusal = refusal

    def free(self) -> threading.Lock:
        # Only `with` on the lock itself is sure to release it after Ctrl-C, and that cannot
        # decline to wait.
        if self.lock.locked():
            raise RuntimeError(self._refusal)
        return self.lock
