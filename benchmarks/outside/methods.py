"""Two spectral methods for a flow on a line: characteristics at T = 0, and elements at T > 0."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.special import softmax

Array = NDArray[np.float64]
Function = Callable[[Array], Array]
#: From points and weights, the risk, and the derivative of Psi at each point.
MeanField = Callable[[Array, Array], tuple[float, Array]]
Curves = dict[str, Array]


@dataclass(frozen=True)
class Line:
    """A flow on a line.

    Attributes
    ----------
    breaks
        The two ends, and any kinks or points where mass splits between them.
    density
        The start, of any total.
    log_volume
        The log of the density against which entropy is taken, and its derivative.
    """

    mean_field: MeanField
    breaks: list[float]
    density: Function
    observables: dict[str, Callable[[Array, Array], float]]
    temperature: float = 0.0
    periodic: bool = False
    log_volume: tuple[Function, Function] = field(default=(np.zeros_like, np.zeros_like))


def panel_edges(breaks: list[float], count: int) -> Array:
    """About `count` even panels, with an edge at each break."""
    shares = np.diff(breaks) / np.ptp(breaks)
    parts = zip(breaks, breaks[1:], np.ceil(shares * count).astype(int))
    return np.unique(np.concatenate([np.linspace(a, b, k + 1) for a, b, k in parts]))


def gauss_nodes(line: Line, panels: int, least: float = 1e-17) -> tuple[Array, Array]:
    """Eight Gauss nodes in each panel, with the start's mass, if above `least` of the largest."""
    edges, (unit, shares) = panel_edges(line.breaks, panels), legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    x = (edges[:-1, None] + half * (1 + unit)).ravel()
    weights = (half * shares).ravel() * line.density(x)
    kept = weights > least * weights.max()
    return x[kept], weights[kept] / weights.sum()


def readings(line: Line, states: list[tuple[Array, Array]], entropies: Array | float = 0) -> Curves:
    """The risk, the energy and each observable, for each pair of points and weights."""
    risk = np.array([line.mean_field(*state)[0] for state in states])
    observed = {k: np.array([f(*state) for state in states]) for k, f in line.observables.items()}
    return {"risk": risk, "energy": risk + line.temperature * entropies, **observed}


def characteristics(line: Line, times: Array, panels: int, rtol: float = 1e-13) -> Curves:
    """Gauss nodes of the start, carried along by SciPy's Runge-Kutta method of order 8."""
    x, weights = gauss_nodes(line, panels)
    velocity = lambda _, y: -line.mean_field(y, weights)[1]
    path = solve_ivp(velocity, (0, times[-1]), x, "DOP853", times, rtol=rtol, atol=rtol / 10).y
    return readings(line, [(y, weights) for y in path.T])


def selection(
    V: Function, slope: Function, line: Line, rate: float, times: Array, panels: int
) -> Curves:
    """Characteristics of V alone, with birth and death: a weight falls as exp(-rate int V dt)."""
    x, weights = gauss_nodes(line, panels, least=0)
    change = lambda _, y: -np.append(slope(y[: len(x)]), rate * V(y[: len(x)]))
    start = np.append(x, np.log(weights))
    path = solve_ivp(change, (0, times[-1]), start, "DOP853", times, rtol=1e-12, atol=1e-12).y
    return readings(line, [(y[: len(x)], softmax(y[len(x) :])) for y in path.T])


def _lobatto(degree: int) -> tuple[Array, Array, Array]:
    """Gauss-Lobatto nodes and weights on [-1, 1], and the matrix that differentiates there."""
    top = legendre.Legendre.basis(degree)
    x = np.concatenate([[-1], np.sort(top.deriv().roots().real), [1]])
    values = top(x)
    matrix = values[:, None] / values / (x[:, None] - x + np.eye(degree + 1))
    np.fill_diagonal(matrix, 0)
    return x, 2 / (degree * (degree + 1) * values**2), matrix - np.diag(matrix.sum(1))


def elements(line: Line, times: Array, count: int, degree: int = 10) -> Curves:
    """Galerkin's method on continuous spectral elements, stepped by SciPy's BDF.

    For each test function v, d/dt int v rho = -int v' (T rho' + rho (Psi - T log volume)').
    """
    from scipy import sparse

    (unit, shares, derivative), T = _lobatto(degree), line.temperature
    edges = panel_edges(line.breaks, count)
    half = np.diff(edges)[:, None] / 2
    # Each element has its own copy of its end nodes, a hair inside, so a kink has two slopes.
    x = (edges[:-1, None] + half * (1 + unit * (1 - 1e-13))).ravel()
    weights, size = (half * shares).ravel(), len(half) * degree + (not line.periodic)
    owners = (degree * np.arange(len(half))[:, None] + np.arange(degree + 1)).ravel() % size
    spread = sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), owners)))
    slopes = sparse.block_diag([derivative / h for h in half[:, 0]], "csr") @ spread
    mass, volume_slope = spread.T @ weights, line.log_volume[1](x)
    gather = (-slopes.T.multiply(weights).multiply(1 / mass[:, None])).tocsr()

    def force(rho: Array) -> Array:
        return line.mean_field(x, weights * rho[owners])[1] - T * volume_slope

    def rate(_: float, rho: Array) -> Array:
        return gather @ (T * (slopes @ rho) + force(rho) * rho[owners])

    def jacobian(_: float, rho: Array) -> object:  # Without the change of Psi, which is not stiff.
        return gather @ (T * slopes + spread.multiply(force(rho)[:, None]))

    start = spread.T @ (weights * line.density(x)) / mass
    start /= mass @ start
    solved = solve_ivp(
        rate, (0, times[-1]), start, "BDF", times, jac=jacobian, rtol=1e-11, atol=1e-13
    )
    densities = solved.y[owners].T
    logs = np.log(np.maximum(densities, 1e-300)) - line.log_volume[0](x)
    entropies = (np.maximum(densities, 0) * logs) @ weights
    return readings(line, [(x, weights * rho) for rho in densities], entropies)


def refined(solve: Callable[[int], Curves], coarse: int, fine: int) -> tuple[Curves, Curves]:
    """The finer of two solutions, and how far the other is from it."""
    first, second = solve(coarse), solve(fine)
    return second, {name: np.abs(second[name] - first[name]) for name in second}
