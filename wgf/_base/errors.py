"""The library's own errors and warning."""

import math
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MUTED = ContextVar("muted", default=False)


class SolverError(RuntimeError):
    """A computation cannot go on.

    Attributes
    ----------
    trajectory
        The frames finished before the failure, when it happened during a run.
    """

    trajectory: Any = None


class AccuracyError(SolverError):
    """The library chose the resolution, and cannot reach the default accuracy with any.

    The message names the cause and a way that works.

    Attributes
    ----------
    trajectory
        The best run that was made, if the result would have been a run.
    """


class BlowUp(SolverError):
    """An attraction collapses part of the mass to a point, so the flow ends.

    Attributes
    ----------
    time, error
        The estimate of when that happens, and its error bar. For a run that is not checked, they
        are the time at which the solver stopped, and infinity.
    """

    #: The history of the density's peak, for the library's own use.
    peaks: Sequence[tuple[float, float]] = ()

    def __init__(self, message: str, time: float = math.nan, error: float = math.inf) -> None:
        super().__init__(message)
        self.time, self.error = time, error

    @classmethod
    def at(cls, time: float, error: float = math.inf, more: str = "") -> Self:
        """With the usual message, and any `more`."""
        when = f"{time:.6g}" if math.isinf(error) else f"{time:.5g} +- {error:.2g}"
        return cls(
            f"At t = {when}, the flow blows up: the attraction collapses part of the mass to a "
            "point. The frames so far are in the error's trajectory. Stop earlier, or weaken the "
            f"attraction.{more and ' '}{more}",
            time,
            error,
        )


class VagueBlowUp(BlowUp, AccuracyError):
    """A blow-up whose time cannot be found to the default accuracy."""


class FileFormatError(ValueError, OSError):
    """A file is truncated, foreign, or written by a newer version of the library."""


class AccuracyWarning(UserWarning):
    """A result is less accurate than it looks."""


class Unsuitable(ValueError):
    """A solver cannot handle a problem. The message names one that can."""


class TooLarge(ValueError, MemoryError):
    """A request cannot fit in memory."""


def warn(message: str, category: type[Warning] = AccuracyWarning) -> None:
    """Issue a warning at the first caller outside the library."""
    if _MUTED.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def muted() -> Iterator[None]:
    """Within it `warn` does nothing, for a run that would only repeat the warnings of another."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)
