"""The time that computing takes, which depends neither on other programs nor on numba's cache."""

import threading
import time

from numba.core import event


class _Compiling(event.Listener):
    """Adds up the time spent under numba's lock, which it holds to compile and to load."""

    def __init__(self) -> None:
        self.seconds, self.own = 0.0, threading.local()

    def on_start(self, happening: event.Event) -> None:
        vars(self.own).setdefault("began", []).append(time.thread_time())

    def on_end(self, happening: event.Event) -> None:
        began = self.own.began.pop()
        if not self.own.began:  # The lock is taken again within itself.
            self.seconds += time.thread_time() - began


_COMPILING = _Compiling()
event.register("numba:compiler_lock", _COMPILING)


def seconds_worked() -> float:
    """The processor's seconds so far, on all threads, without those of compiling."""
    return time.process_time() - _COMPILING.seconds
