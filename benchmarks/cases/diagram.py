"""The bifurcation diagram of the tilted double well."""

import numpy as np
import scipy.stats as st
from scipy.optimize import fsolve

import wgf
from benchmarks.report import Report, Table, duration, gap, require
from benchmarks.timing import race
from benchmarks.worker import Job

TILT, ERROR = 0.02, 1e-5


def tilted(temperature: float) -> wgf.Problem:
    V, U = lambda x: x**4 / 4 - x**2 / 2 + TILT * x, lambda x, y: (x - y) ** 2 / 2
    space, start = wgf.Interval(-4, 4), st.norm(0, 0.5)
    return wgf.Problem(V, U, space=space, initial=start, temperature=temperature)


def ours() -> Job:
    return lambda: wgf.branches(tilted, (0.1, 0.8)).critical


def _fold() -> float:
    x = np.linspace(-4, 4, 4001)

    def conditions(unknowns: tuple[float, float]) -> tuple[float, float]:
        mean, temperature = unknowns
        weights = np.exp(((mean - TILT) * x - x**4 / 4) / temperature)
        first, second = (np.average(x**k, weights=weights) for k in (1, 2))
        return first - mean, second - first**2 - temperature

    return float(fsolve(conditions, [0.3, 0.37])[1])


def measure() -> Report:
    timed = race({"wgf": ours}, 2)["wgf"]
    error = require(gap(timed.value, _fold()), ERROR, "The fold")
    method = """`branches` on the tilted double well from T = 0.1 to 0.8, at default settings, with
        the building of its problems. The fold is checked against quadrature."""
    table = Table(("time", "error of the fold"), [(duration(timed.seconds), f"{error:.1g}")])
    return Report("A bifurcation diagram", method, tables=[table])
