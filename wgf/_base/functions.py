"""Call users' functions on arrays, carry them to other processes, and recognise arrays."""

import hashlib
import io
import operator
import pickle
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.freezing import ORIGINALS
from wgf._base.tracing import Elementwise, succeeds, uses_jax


def elementwise(function: Callable[..., Any], *probes: Array) -> Callable[..., Array]:
    """Make a function of scalars take arrays of one shape.

    The function gets whole arrays if, on `probes`, that gives what one call per element gives.
    One that is written with JAX becomes an `Elementwise`, which has its derivative too.
    """
    if uses_jax(function) and succeeds(partial(traced := Elementwise(function), *probes)):
        return traced

    def whole(*arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(function(*arrays), dtype=np.float64)
        return values if values.shape == arrays[0].shape else np.full(arrays[0].shape, values)

    def one_by_one(*arrays: Array) -> Array:
        with np.errstate(all="ignore"):
            values = [function(*row) for row in zip(*(a.ravel() for a in arrays))]
        return np.array(values, dtype=np.float64).reshape(arrays[0].shape)

    try:
        together = whole(*probes)
    except Exception:  # Any failure on arrays means that it wants scalars.
        one_by_one(*probes)
        return one_by_one
    try:
        apart = one_by_one(*probes)
    except Exception:  # It wants arrays.
        return whole
    return whole if np.allclose(together, apart, rtol=1e-6, equal_nan=True) else one_by_one


class ByValue:
    """Pickles as its `value`, by cloudpickle."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        class WithOriginals(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, FunctionType) and value in ORIGINALS:
                    return operator.getitem, ([ORIGINALS[value]], 0)
                return super().reducer_override(value)

        try:
            return cloudpickle.loads, (cloudpickle.dumps(self.value),)
        except (TypeError, pickle.PicklingError):
            # A frozen function holds what cannot be pickled. Its original may go by its name.
            WithOriginals(stream := io.BytesIO()).dump(self.value)
            return cloudpickle.loads, (stream.getvalue(),)


def digest(*arrays: Any) -> str:
    """A short hash of the shapes and exact values of arrays."""
    state = hashlib.sha256()
    for value in arrays:
        value = np.ascontiguousarray(value, dtype=np.float64)
        state.update(str(value.shape).encode())
        state.update(value.data)
    return state.hexdigest()[:16]


def signature(values: Array) -> tuple[float, ...]:
    """A few rounded sums that tell samples of one function from those of another."""
    waves = np.cos(np.arange(4)[:, None] * np.linspace(0, 5, len(values)) + 1)
    return tuple(float(f"{v:.8g}") for v in waves @ values / len(values))
