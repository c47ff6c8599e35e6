"""Turn users' arguments into clean values, or say what is wrong with them."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgf._base.errors import TooLarge
from wgf._base.memory import free_memory

Array = NDArray[Any]


def number(
    value: Any, name: str, *, least: float | None = None, above: float | None = None
) -> float:
    """Return a finite float that is at least `least` and greater than `above`."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but it is {value!r}.")
    result = float(value)
    if not math.isfinite(result):
        raise ValueError(f"{name} must be a finite number, but it is {result}.")
    if least is not None and result < least:
        raise ValueError(f"{name} must be at least {least:g}, but it is {value}.")
    if above is not None and result <= above:
        raise ValueError(f"{name} must be greater than {above:g}, but it is {value}.")
    return result


def integer(value: Any, name: str, *, least: int = 1) -> int:
    """Return an int that is at least `least`. Whole floats such as 1e5 count."""
    if number(value, name, least=least) != math.floor(float(value)):
        raise ValueError(f"{name} must be a whole number, but it is {value}.")
    return int(value)


def flag(value: Any, name: str) -> bool:
    """Return True or False. 0 and 1 count."""
    if not isinstance(value, bool | np.bool_ | int):
        raise TypeError(f"{name} must be True or False, but it is {value!r}.")
    return bool(value)


def choice(value: Any, name: str, options: Iterable[str]) -> str:
    """Return the option that `value` names, whatever its case."""
    options = list(options)
    listed = ", ".join(options)
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {listed}, but it is {value!r}.")
    key = value.strip().lower()
    if key in options:
        return key
    close = difflib.get_close_matches(key, options, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"Unknown {name} {value!r}.{hint} Choose from: {listed}.")


def array(value: Any, name: str) -> Array:
    """Return a finite, contiguous float64 array, which may share memory with `value`."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        if np.ma.is_masked(value):
            value = np.ma.filled(value.astype(float), np.nan)
        result = np.asarray(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}.") from None
    if not np.isfinite(result).all():
        flat = np.atleast_1d(result)
        where = np.argwhere(~np.isfinite(flat))[0]
        kind = "NaN" if np.isnan(flat[tuple(where)]) else "an infinite value"
        place = f"row {where[0]}, column {where[1]}" if len(where) == 2 else f"row {where[0]}"
        raise ValueError(f"{name} has {kind} at {place}. Remove or replace it.")
    return result


def in_bytes(size: float) -> str:
    """A size as text, such as ``'3.2 GB'``."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.3g} MB"


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once when `size` bytes are more than is free."""
    if size < 1e8:
        return
    if size > (free := free_memory()):
        raise TooLarge(
            f"{what} needs about {in_bytes(size)} of memory, but {in_bytes(free)} is free. {remedy}"
        )
