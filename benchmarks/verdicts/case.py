"""A drawn problem with its outside answer, and what the families share in stating one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import wgf
from benchmarks.outside import methods
from benchmarks.outside.fourier import Periodic, collocation
from benchmarks.outside.methods import Array, Curves, Function, Line
from benchmarks.outside.moments import Trap, moment_equations

MOMENTS = {"mean": lambda x, w: w @ x, "variance": lambda x, w: w @ (x - w @ x) ** 2}
#: The error of an outside method's adaptive steps, where both of its sizes share their tolerance.
STEPS = 2e-9
#: From increasing times, the curves of an outside method, and their uncertainty.
Truth = Callable[[Array], tuple[Curves, Curves]]


class Crossing(NamedTuple):
    """A level for `until`, the time at which it is first crossed, and that time's uncertainty."""

    name: str
    level: float
    time: float
    doubt: float


@dataclass(frozen=True)
class Case:
    """A problem, its end time, and its outside answer.

    Attributes
    ----------
    reduces
        Whether `solve` takes ``problem.reduced()``, as `compare` does by itself.
    drawn
        Whether the risk is a mean over draws, which makes every run a random one.
    """

    problem: wgf.Problem
    end: float
    truth: Truth
    reduces: bool = False
    drawn: bool = False
    crossing: Crossing | None = None


Family = Callable[[Generator], Case]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def twice(method: Callable[[Array, int], Curves], coarse: int, fine: int) -> Truth:
    """A method of the times and a size, whose uncertainty is its change between two sizes."""
    return lambda times: methods.refined(partial(method, times), coarse, fine)


def spectral(line: Line, size: int) -> Truth:
    method = methods.elements if line.temperature else methods.characteristics
    return twice(partial(method, line), size, int(1.4 * size))


def by_fourier(flow: Periodic, count: int) -> Truth:
    return widened(twice(partial(collocation, flow), count, int(1.3 * count) | 1), STEPS)


def by_moments(trap: Trap) -> Truth:
    return twice(partial(moment_equations, trap), 11, 13)


def widened(truth: Truth, effect: float) -> Truth:
    """With an error that both sizes share: that of the time steps, or of leaving out far walls."""

    def answer(times: Array) -> tuple[Curves, Curves]:
        curves, doubts = truth(times)
        return curves, {name: doubt + effect for name, doubt in doubts.items()}

    return answer


def reach(trap: Trap, end: float, deviations: float) -> float:
    """A round half-width that holds so many deviations about the mean, all along the flow."""
    curves = moment_equations(trap, np.linspace(0, end, 201), 6)
    axes = [""] if len(trap.mean) == 1 else ["_0", "_1"]
    far = [abs(curves[f"mean{k}"]) + deviations * np.sqrt(curves[f"variance{k}"]) for k in axes]
    return float(np.ceil(2 * np.max(far)) / 2)


def spring(coupling: float) -> Callable[[Array, Array], Array] | None:
    return (lambda x, y: coupling * (x - y) ** 2 / 2) if coupling else None


def with_spring(V: Function, slope: Function, coupling: float) -> methods.MeanField:
    """V, and U = coupling (x - y)^2 / 2."""

    def mean_field(x: Array, weights: Array) -> tuple[float, Array]:
        offsets = x - weights @ x
        return weights @ (V(x) + coupling * offsets**2 / 2), slope(x) + coupling * offsets

    return mean_field


def on_interval(
    V: Function,
    slope: Function,
    coupling: float,
    start: Any,
    T: float,
    breaks: list[float],
    **options: Any,
) -> tuple[wgf.Problem, Line]:
    """One flow for both sides. `start` is a law or a density, and only wgf gets the `options`."""
    space, density = wgf.Interval(breaks[0], breaks[-1]), getattr(start, "pdf", start)
    problem = wgf.Problem(V, spring(coupling), space=space, initial=start, temperature=T, **options)
    return problem, Line(with_spring(V, slope, coupling), breaks, density, MOMENTS, T)


def rippled_well(rng: Generator) -> tuple[Function, Function]:
    """V and its slope."""
    k, ripple, wave, shift = rng.uniform([0.5, 0, 1, 0], [2, 0.3, 3, 6])
    V = lambda x: k * x**2 / 2 + ripple * np.cos(wave * x + shift)
    return V, lambda x: k * x - ripple * wave * np.sin(wave * x + shift)


def double_well(tilt: float) -> tuple[Function, Function]:
    """V and its slope."""
    return lambda x: x**4 / 4 - x**2 / 2 + tilt * x, lambda x: x**3 - x + tilt


def hills(rng: Generator) -> Function:
    """A potential on the circle, with one or two wells."""
    first, second, shift = rng.uniform([0.1, 0, 0], [0.8, 0.6, 2 * np.pi])
    return lambda x: first * np.cos(x + shift) + second * np.cos(2 * x)


def bump(rng: Generator) -> Function:
    """Von Mises' density, up to a factor."""
    height, place = rng.uniform([0.5, 0], [2.5, 2 * np.pi])
    return lambda x: np.exp(height * np.cos(x - place))
