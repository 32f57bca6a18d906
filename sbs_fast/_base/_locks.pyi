import threading
from contextlib import AbstractContextManager

def holding(
    lock: threading.Lock | threading.RLock, waits: bool = True
) -> AbstractContextManager[bool, None]: ...

class NonBlockingLock:
    lock: threading.Lock
    def __init__(self, refusal: str) -> None: ...
    def hold(self) -> AbstractContextManager[None, None]: ...
