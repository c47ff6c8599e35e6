"""The library's own errors and warning."""

import os
import sys
import warnings
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
