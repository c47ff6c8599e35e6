"""Turn a result into JSON and NumPy arrays, and back, with its types and without pickle."""

from pathlib import Path
from typing import Any

import numpy as np

from wgf._base.checks import Array


class Unstorable(TypeError):
    """A result holds something that only pickle could store."""


def encode(value: Any, arrays: dict[str, Array]) -> Any:
    """The JSON form of `value`. Its arrays are added to `arrays`, and referred to by name."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [encode(item, arrays) for item in value]
    if kind is tuple:
        return {"tuple": encode(list(value), arrays)}
    if kind is dict:
        return {"dict": [encode(list(pair), arrays) for pair in value.items()]}
    if kind is complex:
        return {"complex": [value.real, value.imag]}
    if isinstance(value, Path):
        return {"path": str(value)}
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array" if kind is np.ndarray else "scalar": name}
    what = "array of objects" if kind is np.ndarray else kind.__name__
    raise Unstorable(
        f"Its result holds a value of type {what}, so a rerun will compute it again. Return "
        "numbers, strings, None and NumPy arrays, or lists, tuples and dicts of those."
    )


def decode(form: Any, arrays: Any) -> Any:
    """The inverse of `encode`."""
    match form:
        case list():
            return [decode(item, arrays) for item in form]
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": pairs}:
            return dict(decode(pairs, arrays))
        case {"complex": parts}:
            return complex(*parts)
        case {"path": text}:
            return Path(text)
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
    return form
