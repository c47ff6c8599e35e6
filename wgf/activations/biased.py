"""The Hermite coefficients of z -> sigma(r z + b), by quadrature for each neuron.

All neurons share the Gauss nodes of even panels in z, so their coefficients are one matrix product.
On a panel where a neuron has a kink or is steep, its function is first projected on polynomials,
by a rule that is cut there. The Hermite functions are such polynomials, to round-off.
"""

from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.activations.activation import Activation
from wgf.activations.radial import LARGEST, USUAL_TERMS, Expansion, RadialSeries, Series
from wgf.numerics.cubature import hermite_rows
from wgf.numerics.hermite import hermite_sums, panel_rule

_REACH, _ORDER, _FEWEST = 12, 16, 64
_NODES, _WEIGHTS = leggauss(_ORDER)
#: From a function's moments against Legendre's polynomials, its projection at the nodes.
_AT_NODES = (legvander(_NODES, _ORDER - 1) * (np.arange(_ORDER) + 0.5)).T


def expansion(activation: Activation, terms: int, bias: bool = False) -> Expansion:
    """The quickest way to this many terms."""
    tabulated = terms <= USUAL_TERMS and not bias
    return RadialSeries(activation, terms) if tabulated else BiasedSeries(activation, terms)


@cache
def _grid(degree: int) -> tuple[Array, Array, Array]:
    """Edges, nodes and Gaussian weights of panels that resolve h_k up to this degree."""
    edges = np.linspace(-_REACH, _REACH, 2 * round(_REACH * np.sqrt(degree / _FEWEST)) + 1)
    z, weights = panel_rule(edges)
    return edges, z, weights * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


@cache
def _transform(degree: int) -> Array:
    return hermite_rows(*_grid(degree)[1:], degree + 1)


class BiasedSeries(Expansion):
    """At any bias, and to any degree."""

    def __init__(self, activation: Activation, terms: int) -> None:
        super().__init__(activation, terms)
        self._last: tuple[bytes, dict[int, Array]] = b"", {}

    def __call__(self, r: Array, most: int | None = None, b: Array | None = None) -> Series:
        most, top = min(most or self.terms, self.terms), _FEWEST
        while top < most:
            top *= 4
        shifts = np.zeros(len(r)) if b is None else b
        # The pairs and the teacher ask for the same neurons in turn.
        key, found = self._last
        if key != (asked := r.tobytes() + shifts.tobytes()):
            self._last = asked, (found := {})
        if top not in found:
            found[top] = self._integrals(r, shifts, top)
        count = min(-(-most // 4) * 4, len(found[top]) - 5)
        mean, square, along_r, along_b = found[top][:4]
        halves = [along_r] if b is None else [along_r, along_b]
        return self._assembled(r, mean, square, np.array(halves), found[top][4 : count + 5])

    def _integrals(self, r: Array, b: Array, top: int) -> Array:
        """Rows of E of: sigma, sigma^2, sigma sigma' z, sigma sigma', and each sigma' h_k.

        A neuron takes more degrees, up to `top`, until they add up to the mean of sigma'^2.
        """
        valid = (r < LARGEST) & (np.abs(b) < LARGEST)
        rows, left = np.where(valid, np.zeros((_FEWEST + 5, 1)), np.nan), np.flatnonzero(valid)
        breaks = self._breaks(float((_REACH * r + np.abs(b))[left].max(initial=0)))
        hinged = len(self.activation.hinges) > 1
        degree = min(top, USUAL_TERMS) if len(self.activation.kinks) and not hinged else _FEWEST
        while len(left) and degree <= top:
            parts = [left[part] for part in spans(len(left), 2**16 // len(_grid(degree)[1]) + 1)]
            task = lambda part, degree=degree: self._block(r[part], b[part], degree, *breaks)
            with serial_blas():
                found = np.hstack(run_tasks(task, parts))
            rows = np.pad(rows, ((0, degree + 5 - len(rows)), (0, 0)))
            rows[:, left] = found[1:]
            if hinged:
                return np.vstack([rows[:5], self._from_hinges(r, b, top)])
            rest = found[0] - np.einsum("ki,ki->i", found[5:], found[5:])
            left, degree = left[rest > 1e-13 * found[0] + 1e-20 * found[2]], 4 * degree
        return rows

    def _from_hinges(self, r: Array, b: Array, count: int) -> Array:
        """e_1 to e_count where sigma' only steps, since h_k times the density is a derivative."""
        kinks, turns = self.activation.hinges[1:].T
        z = np.clip((kinks - b[:, None]) / r[:, None], -40, 40)
        heights = turns * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        sums = np.transpose([hermite_sums(*one, count) for one in zip(z, heights)])
        return sums / np.sqrt(np.arange(1.0, count + 1))[:, None]

    def _breaks(self, reach: float) -> tuple[Array, Array]:
        """Where to cut a panel, and above what width of the panel in sigma's own variable.

        Gauss's rule is exact over 16 pieces of the activation's table. A user's function may have
        a jump in a higher derivative at a power of two, where the table does not close in on it.
        """
        if len(hinges := self.activation.hinges):
            return hinges[1:, 0], np.zeros(len(hinges) - 1)
        edges = self.activation.table(reach).edges
        first = edges[np.isin(np.abs(np.frexp(edges)[0]), (0, 0.5)) & (np.abs(edges) % 0.25 == 0)]
        exact = np.union1d(self.activation.kinks, [] if self.activation.known else first)
        places = np.union1d(np.union1d(edges[::8], first), exact)
        index = edges.searchsorted(places)
        before, after = (edges[np.clip(index + k, 0, len(edges) - 1)] for k in (-8, 8))
        widths = 2 * np.minimum(places - before, after - places)
        return places, np.where(np.isin(places, exact), 0.0, widths)

    def _block(self, r: Array, b: Array, degree: int, places: Array, widths: Array) -> Array:
        """The mean of sigma'^2, and then the rows of `_integrals`."""
        edges, z, weights = _grid(degree)
        width = edges[1] - edges[0]
        with np.errstate(all="ignore"):
            values = self._integrands(r[:, None] * z + b[:, None])
            cuts = ((places - b[:, None]) / r[:, None] + _REACH) / width
            wanted = (cuts > 0) & (cuts < len(edges) - 1) & (widths < r[:, None] * width)
            if wanted.any():
                neurons, panels, low, high, starts = _pieces(np.nonzero(wanted)[0], cuts[wanted])
                half = (high - low)[:, None] / 2
                u = low[:, None] + half * (1 + _NODES)
                inside = edges[panels, None] + width * (1 + u) / 2
                sampled = self._integrands(r[neurons, None] * inside + b[neurons, None])
                moments = (sampled * half * _WEIGHTS).swapaxes(0, 1) @ legvander(u, _ORDER - 1)
                projected = (np.add.reduceat(moments, starts) @ _AT_NODES).swapaxes(0, 1)
                by_panel = values.reshape(len(values), len(r), -1, _ORDER)
                by_panel[:, neurons[starts], panels[starts]] = projected
            steep, mean, square, along_b = values[:4] @ weights
            head = [steep, mean, square, values[3] @ (weights * z), along_b]
            if degree <= USUAL_TERMS:
                return np.vstack([*head, _transform(degree) @ values[4].T])
        sums = [hermite_sums(z[row != 0], row[row != 0], degree + 1) for row in values[4] * weights]
        return np.vstack([*head, np.transpose(sums)])

    def _integrands(self, x: Array) -> Array:
        value, slope = self.activation.with_derivative(x)
        return np.array([slope * slope, value, value * value, value * slope, slope])


def _pieces(neurons: Array, cuts: Array) -> tuple[Array, ...]:
    """Cut panels into pieces. `cuts` count in panels, and rise for each of the sorted `neurons`.

    For each piece: its neuron, its panel, and its ends within [-1, 1]. Then each panel's first.
    """
    panels = cuts.astype(int)
    new = np.append(True, (np.diff(neurons) != 0) | (np.diff(panels) != 0))
    firsts = np.flatnonzero(new)
    ends, inner = np.append(firsts[1:], len(cuts)), 2 * (cuts - panels) - 1
    return (
        np.insert(neurons, firsts, neurons[firsts]),
        np.insert(panels, firsts, panels[firsts]),
        np.insert(inner, firsts, -1.0),
        np.insert(inner, ends, 1.0),
        firsts + np.arange(len(firsts)),
    )
