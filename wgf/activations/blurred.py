"""An activation blurred by a Gaussian: S(m, s) = E sigma(m + s G)."""

from functools import cache

import numpy as np

from wgf._base.checks import Array
from wgf.activations.activation import Activation

#: The orders of the Gauss rules that are tried, and that of the rule that judges them.
_ORDERS = sorted({1, *(factor * 2**k for k in range(11) for factor in (2, 3))})
_JUDGE = 8192


@cache
def _rule(order: int) -> tuple[Array, Array]:
    """Gauss nodes, without those of negligible weight. About 4.3 sqrt(order) remain."""
    from scipy.special import roots_hermitenorm

    nodes, weights = roots_hermitenorm(order)
    kept = weights > 1e-12
    return nodes[kept], weights[kept] / weights[kept].sum()


class Blurred:
    """Each kink is a hinge max(z - corner, 0), in closed form. The rest takes a Gauss rule."""

    def __init__(self, activation: Activation) -> None:
        self.activation, corners = activation, activation.kinks
        self.corners = corners[np.diff(corners, prepend=-np.inf) > 1e-8]
        after, before = (activation.derivative(self.corners + gap) for gap in (1e-9, -1e-9))
        self.turns = after - before
        self._rules: dict[int, tuple[Array, Array]] = {}

    def __call__(self, m: Array, s: Array, rule: tuple[Array, Array]) -> Array:
        """S and its derivatives in m and in s, stacked. m has a row for each entry of s."""
        from scipy.special import ndtr

        total, s = self._smooth_part(m, s, *rule), s[:, None]
        width = np.maximum(np.abs(s), 1e-100)
        for corner, turn in zip(self.corners, self.turns):
            x = (m - corner) / width
            above, density = ndtr(x), np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
            total += turn * np.array([width * (x * above + density), above, np.sign(s) * density])
        return total

    def _smooth_part(self, m: Array, s: Array, nodes: Array, weights: Array) -> Array:
        z = m + np.multiply.outer(nodes, s)[:, :, None]
        value, slope = self.activation.with_derivative(z.reshape(len(nodes), -1))
        for corner, turn in zip(self.corners, self.turns):
            beyond = z.reshape(value.shape) - corner
            value, slope = value - turn * np.maximum(beyond, 0), slope - turn * (beyond > 0)
        parts = weights @ value, weights @ slope, (weights * nodes) @ slope
        return np.array(parts).reshape(3, *m.shape)

    def rule_for(self, s: Array) -> tuple[Array, Array]:
        """The shortest rule that serves these widths. If none does, its weight is NaN."""
        widest = np.nan_to_num(np.abs(s).max(), nan=np.inf)
        level = int(np.ceil(2 * np.log2(np.clip(widest, 2**-5, 2**10)) - 0.5))
        if level not in self._rules:
            self._rules[level] = self._shortest(2 ** ((level + 0.5) / 2))
        return self._rules[level]

    def _shortest(self, width: float) -> tuple[Array, Array]:
        """A longer rule may miss by more, so that a rough activation stays affordable."""
        m, s = np.linspace(-3.1, 3.2, 41)[None] * max(width, 1), np.array([width])
        exact = self._smooth_part(m, s, *_rule(_JUDGE))[0]
        size = np.abs(self.activation(m)).max()
        for order in _ORDERS:
            if (
                np.abs(self._smooth_part(m, s, *_rule(order))[0] - exact).max()
                <= 1e-9 * order * size
            ):
                return _rule(order)
        return np.zeros(1), np.full(1, np.nan)
