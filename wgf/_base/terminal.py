"""The person who waits for a run: a progress bar, and Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(wanted: bool | None, name: str, end: float) -> Iterator[Callable[[float], Any]]:
    """Gives the function to call with the current time."""
    at_terminal = getattr(sys.stderr, "isatty", bool)() or "ipykernel" in sys.modules
    if not (at_terminal if wanted is None else wanted):
        yield lambda now: None
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| t = {n:.3g} of {total:.3g} [{elapsed}<{remaining}]"
    delay = 0 if wanted else 2
    with tqdm(desc=name, total=end, bar_format=layout, delay=delay, leave=False, miniters=0) as bar:
        yield lambda now: bar.update(min(now, end) - bar.n)


@contextmanager
def interrupts() -> Iterator[Callable[[], None]]:
    """Gives a function that raises again if Ctrl-C was pressed.

    Python drops a KeyboardInterrupt that arrives inside a C callback, as numba's loader has. One
    that arrives while a kernel hands back its result comes out as a SystemError.
    """
    pressed = False

    def press(*_: Any) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    def heed() -> None:
        if pressed:
            raise KeyboardInterrupt

    main = threading.current_thread() is threading.main_thread()
    if not main or (handler := signal.getsignal(signal.SIGINT)) is not signal.default_int_handler:
        yield getattr(handler, "heed", heed) if main else heed  # That of an enclosing block.
        return
    press.heed = heed  # type: ignore[attr-defined]
    signal.signal(signal.SIGINT, press)
    try:
        yield heed
    except Exception as error:
        if not pressed:
            raise
        interrupt = KeyboardInterrupt()
        vars(interrupt).update(vars(error))  # The frames so far.
        raise interrupt from None
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
