"""Activations and links: by name, by Hermite coefficients, or as any NumPy function."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf._base.tracing import Elementwise
from wgf.numerics.hermite import gaussian_rule, hermite_series, hermite_sums
from wgf.numerics.piecewise import Piecewise, tabulate

Function = Callable[[Array], Array]
_PROBE = np.array([-3.7, -1.9, -0.83, -0.21, 0.13, 0.61, 0.97, 1.7, 4.3])
#: The terms of a series for unit neurons, unless they are seen to need more.
UNIT_TERMS = 4096


class Activation:
    """A function of one variable, with its derivative, kinks and Hermite coefficients.

    `known` is the library's name for it, or None for a user's function, whatever that is called.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        derivative: Function | None = None,
        known: str | None = None,
    ) -> None:
        self.name, self.known = name, known
        self._function, self._derivative = function, derivative
        self._tables: dict[int, Piecewise] = {}
        #: The tables of its `RadialSeries`, which every problem with this activation shares.
        self.panels: dict[int, Array] = {}

    def __repr__(self) -> str:
        return self.name

    def __call__(self, z: ArrayLike) -> Array:
        return self._function(np.asarray(z, dtype=np.float64))

    def derivative(self, z: ArrayLike) -> Array:
        """The derivative; at a kink, the one from the left."""
        z = np.asarray(z, dtype=np.float64)
        if self._derivative is not None:
            return self._derivative(z)
        return self.table(float(np.abs(z).max(initial=0.0)))(z)[1]

    def with_derivative(self, z: Array) -> tuple[Array, Array]:
        """The value and the derivative, for little more than the cost of one where that can be."""
        if self._derivative is None:
            reach = float(max(z.max(), -z.min()))
            return self.table(reach)(z)
        value = self._function(z)
        shortcut = _FROM_VALUE.get(self.known or "")
        return value, shortcut(value) if shortcut else self._derivative(z)

    def table(self, reach: float = 0.0) -> Piecewise:
        """A piecewise polynomial that is exact to round-off at least on [-reach, reach]."""
        power = 5 if not 32 < reach < np.inf else int(np.ceil(np.log2(reach)))
        if power not in self._tables:
            side = 2.0 ** np.arange(-2, power + 1)
            edges = np.concatenate([-side[::-1], [0.0], side])
            self._tables[power] = tabulate(self._function, edges, f"The function {self.name}")
        return self._tables[power]

    @property
    def kinks(self) -> Array:
        """Where the value or the derivative jumps, within [-32, 32]."""
        return self.table().kinks

    @cached_property
    def hinges(self) -> Array:
        """`Piecewise.hinges`, which is empty unless it is piecewise linear far out as well."""
        near = self.table().hinges
        return self.table(2.0**17).hinges if len(near) else near

    def rule(self, scale: float = 1.0, degree: int = 0) -> tuple[Array, Array]:
        """Nodes z and weights for E[g(scale G) h_k(G)], with g made of this function."""
        return gaussian_rule(self.table(14 * scale).edges / scale, degree)

    @cached_property
    def mean_square(self) -> float:
        """E[f(G)^2] for a standard Gaussian G."""
        z, weights = self.rule()
        return float(weights @ self(z) ** 2)

    @cached_property
    def coefficients(self) -> Array:
        """The usual `series` of a unit neuron."""
        return self._series(UNIT_TERMS, 1.0, 2)

    def series(self, terms: int, scale: float = 1.0, shared: int = 2) -> Array:
        """E[f(scale G) h_k(G)], up to the last that is above round-off, and `terms` at most.

        If more are needed, the last `shared`, 1 or 2, take the weight of the rest, each that of
        its own parity. So the squares still sum to the mean square.
        """
        if scale == 1 and (len(usual := self.coefficients) < min(terms, UNIT_TERMS - 16)):
            return usual
        same = (terms, scale, shared) == (UNIT_TERMS, 1, 2)
        return self.coefficients if same else self._series(terms, scale, shared)

    def _series(self, terms: int, scale: float, shared: int) -> Array:
        for count in sorted({min(512, terms), terms}):
            edges = self.table(14 * scale).edges / scale
            z, weights = gaussian_rule(np.union1d(edges, -edges), count)
            values = self(scale * z)
            square, series = weights @ values**2, hermite_sums(z, weights * values, count)
            series[np.abs(series) < 1e-13 * np.sqrt(square)] = 0.0
            # A fast oscillation has no weight at low degrees either.
            if not series[-16:].any() and square - series @ series <= 1e-10 * square:
                break
        else:
            head, parts = series[:-shared], np.array([square])
            if shared == 2:
                mirrored = weights @ (values * self(-scale * z))
                parts = np.array([square + mirrored, square - mirrored]) / 2
            rest = parts - np.sum(head.reshape(-1, shared) ** 2, axis=0)
            series[-shared:] = np.sqrt(rest * (rest > 1e-10 * square))
        return series[: max(2, len(np.trim_zeros(series, "b")))]

    @property
    def settings(self) -> Any:
        """What a file records: the name, and for a user's function some values too."""
        if self.known is not None:
            return self.name
        z = np.linspace(-30, 30, 6001)
        sums = [self(z) @ (np.cos(k * z + 1) / (1 + z**4)) for k in range(4)]
        return {"name": self.name, "values": [float(f"{v:.10g}") for v in (*self(_PROBE), *sums)]}


class Hermite(Activation):
    """The polynomial sum of c_k h_k(z), in the orthonormal basis h_k = He_k / sqrt(k!).

    Parameters
    ----------
    coefficients
        c_0, c_1, ... For instance, ``Hermite([0, 1, 1])`` is z + (z^2 - 1) / sqrt(2).
    """

    def __init__(self, coefficients: ArrayLike) -> None:
        series = checks.array(coefficients, "coefficients")
        if series.ndim != 1 or not len(series):
            raise ValueError(
                f"Hermite needs a flat list of coefficients, but got shape {series.shape}. "
                "For instance, Hermite([0, 1, 1])."
            )
        super().__init__(f"Hermite({series.tolist()})", self._value, self._slope, "hermite")
        self.coefficients = np.pad(series, (0, max(0, 2 - len(series))))
        self.mean_square = float(series @ series)

    def _value(self, z: Array) -> Array:
        return hermite_series(self.coefficients, z)

    def _slope(self, z: Array) -> Array:
        series = self.coefficients
        return hermite_series(series[1:] * np.sqrt(np.arange(1, len(series))), z)


def _erf(z: Array) -> Array:
    from scipy.special import erf

    return erf(z)


def _sigmoid(z: Array) -> Array:
    return (1 + np.tanh(z / 2)) / 2


def _gelu(z: Array) -> Array:
    from scipy.special import ndtr

    return z * ndtr(z)


def _gelu_slope(z: Array) -> Array:
    from scipy.special import ndtr

    return ndtr(z) + z * np.exp(-(np.minimum(np.abs(z), 40) ** 2) / 2) / np.sqrt(2 * np.pi)


def _silu_slope(z: Array) -> Array:
    gate = _sigmoid(z)
    return gate * (1 + z * (1 - gate))


_NAMED: dict[str, tuple[Function, Function]] = {
    "relu": (lambda z: np.maximum(z, 0.0), lambda z: (z > 0).astype(np.float64)),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "erf": (_erf, lambda z: 2 / np.sqrt(np.pi) * np.exp(-z * z)),
    "sigmoid": (_sigmoid, lambda z: (1 - np.tanh(z / 2) ** 2) / 4),
    "softplus": (lambda z: np.logaddexp(z, 0.0), _sigmoid),
    "gelu": (_gelu, _gelu_slope),
    "silu": (lambda z: z * _sigmoid(z), _silu_slope),
    "sin": (np.sin, np.cos),
    "cos": (np.cos, lambda z: -np.sin(z)),
    "abs": (np.abs, lambda z: np.where(z > 0, 1.0, -1.0)),
    "linear": (np.positive, np.ones_like),
}
#: Derivatives as functions of the value.
_FROM_VALUE: dict[str, Function] = {"tanh": lambda v: 1 - v * v, "sigmoid": lambda v: v - v * v}


def _ramp(z: Array) -> Array:
    return np.clip(10 * z - 7.5, -2.5, 7.5)


def _ramp_slope(z: Array) -> Array:
    return 10.0 * ((z > 0.5) & (z <= 1.5))


#: The activation of Mei, Montanari and Nguyen's two Gaussians.
RAMP = Activation("ramp", _ramp, _ramp_slope, known="ramp")


class _Named(Activation):
    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


@cache
def _named(name: str) -> Activation:
    if name in _NAMED:
        return _Named(name, *_NAMED[name], known=name)
    polynomial = Hermite(np.arange(int(name[2:]) + 1) == int(name[2:]))
    polynomial.name = name
    return polynomial


def as_activation(spec: Any, role: str = "activation") -> Activation:
    """Resolve a name, a `Hermite` or a function. `role` names the argument in errors."""
    if isinstance(spec, Activation):
        return spec
    if isinstance(spec, str):
        if match := re.fullmatch(r"he(\d\d?)", spec.strip().lower()):
            return _named(f"he{int(match[1])}")
        return _named(checks.choice(spec, role, [*_NAMED, "he2", "he3", "he4"]))
    if not callable(spec):
        raise TypeError(
            f"{role} must be a name such as 'tanh', a wgf.Hermite or a function, "
            f"but it is {spec!r}."
        )
    function = elementwise(adopted(spec, _PROBE), _PROBE)
    derivative = function.derivative if isinstance(function, Elementwise) else None
    return Activation(getattr(spec, "__name__", "function"), function, derivative)


def as_trainable(spec: Any) -> Activation:
    """Resolve an activation that gradients must pass through."""
    activation = as_activation(spec)
    if activation.known is None and len(jumps := activation.table().jumps):
        raise ValueError(
            f"The activation {activation.name} jumps at {jumps[0]:.6g}, so it has no gradient. "
            "Use a continuous one; a link may jump."
        )
    return activation
