"""Objects whose state is one vector of floats, which a file's checkpoint holds."""

from typing import Any

import numpy as np

from wgf._base.checks import Array


class Saved:
    """`saved` names the attributes from which it goes on bit for bit.

    Each is a number, an array of a fixed shape, a named tuple of floats, or another `Saved`.
    """

    saved: tuple[str, ...] = ()

    def _state_names(self) -> tuple[str, ...]:
        return self.saved

    def state(self) -> Array:
        """The saved attributes, as one vector."""
        parts = [_flat(getattr(self, name)) for name in self._state_names()]
        return np.concatenate([[], *parts], dtype=np.float64)

    def restore(self, state: Array) -> None:
        """The inverse of `state`."""
        for name in self._state_names():
            size = len(_flat(old := getattr(self, name)))
            part, state = state[:size], state[size:]
            if isinstance(old, Saved):
                old.restore(part)
            elif isinstance(old, np.ndarray):
                setattr(self, name, part.reshape(old.shape).astype(old.dtype))
            elif isinstance(old, tuple):
                setattr(self, name, type(old)(*part.tolist()))
            else:  # An attribute that began as the integer 0 may hold a float by now.
                whole = isinstance(old, int) and part[0].is_integer()
                setattr(self, name, int(part[0]) if whole else float(part[0]))


def _flat(value: Any) -> Array:
    return value.state() if isinstance(value, Saved) else np.ravel(value)
