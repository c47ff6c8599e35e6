"""Error against time for the library's own solvers, on the single-index risk."""

import time
import warnings
from collections.abc import Iterator, Sequence
from functools import cache

import wgf
from benchmarks.report import Plot, Report, Table, duration, gap, require
from benchmarks.worker import Worker, seconds

TIMES = [0, 0.5, 1, 2, 5, 10]

#: The risk for tanh at d = 20, by methods that the library does not use: Gauss nodes along the
#: characteristics at T = 0, and Chebyshev collocation at T > 0. Refining moved it by under 1e-11.
# fmt: off
RISK = {
    0.0: [0.197147245199, 0.142563287157, 0.104856815824,
          0.0602649729, 0.016857805957, 0.004230712031],
    0.005: [0.197147245199, 0.143694247136, 0.108198356625,
            0.068052287685, 0.032149380862, 0.023852833352],
}
# fmt: on

NAMES = "Particles", "FiniteVolume", "JKO, order 1", "JKO, order 2"
_LEVELS = 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8
_LONGEST, _FLOOR, _SEEDS = 0.6, 1e-10, 3

Point = tuple[float, float, str]


def _ladders(name: str, temperature: float) -> Iterator[tuple[type, list[dict[str, float]]]]:
    """For each size, settings from cheap to dear."""
    decades = lambda first, last: [10.0**-k for k in range(first, last + 1)]
    if name == "Particles" and temperature:
        for n in 1000, 10_000, 100_000:
            yield wgf.Particles, [{"n": n, "rtol": rtol} for rtol in decades(2, 3)]
    elif name == "Particles":
        for n in 4, 8, 16, 32, 64, 400:
            yield wgf.Particles, [{"n": n, "rtol": rtol} for rtol in decades(2, 11)]
    elif name == "FiniteVolume":
        for cells in 50, 100, 200, 400, 800, 1600, 3200, 6400:
            yield wgf.FiniteVolume, [{"cells": cells, "rtol": rtol} for rtol in decades(3, 11)]
    else:
        for n in 25, 100, 400, 1600:
            order = int(name[-1])
            yield wgf.JKO, [{"n": n, "order": order, "rtol": rtol} for rtol in decades(3, 11)]


@cache
def _problem(temperature: float) -> wgf.Problem:
    return wgf.problems.single_index(20, "tanh", "tanh", temperature=temperature).reduced()


def _point(kind: type, settings: dict[str, float], temperature: float) -> Point:
    """The time and the error. A random run's error is a root mean square over seeds."""
    problem, random = _problem(temperature), kind is wgf.Particles and temperature > 0
    solvers = [kind(**settings, seed=k) for k in range(_SEEDS)] if random else [kind(**settings)]
    times, squares = [], []
    for solver in solvers:
        start = time.perf_counter()
        squares.append(
            gap(wgf.solve(problem, solver, TIMES, accuracy=False).risk, RISK[temperature]) ** 2
        )
        times.append(time.perf_counter() - start)
    if min(times) < 0.1:
        times.append(seconds(lambda: wgf.solve(problem, solvers[0], TIMES, accuracy=False), 0.03))
    text = ", ".join(f"{key}={value:g}" for key, value in settings.items() if key != "order")
    return min(times), (sum(squares) / len(squares)) ** 0.5, text


def frontier(name: str, temperature: float) -> list[Point]:
    """The settings that no faster ones beat in error, fastest first."""
    warnings.simplefilter("ignore", wgf.AccuracyWarning)  # The coarsest settings earn it.
    points: list[Point] = []
    for kind, ladder in _ladders(name, temperature):
        if not points:
            _point(kind, ladder[0], temperature)  # Compiles.
        errors = [float("inf")] * 2
        for settings in ladder:
            points.append(_point(kind, settings, temperature))
            spent, error, _ = points[-1]
            if spent > _LONGEST or error < _FLOOR or abs(error / errors[-2] - 1) < 0.1:
                break
            errors.append(error)
    best: list[Point] = []
    for point in sorted(points):
        if not best or point[1] < 0.8 * best[-1][1]:
            best.append(point)
    return best


def _first(points: Sequence[Point], level: float) -> str:
    return next((f"{duration(t)} ({text})" for t, error, text in points if error <= level), "–")


def measure() -> Report:
    panels, lines = {}, []
    with Worker() as worker:
        for temperature in RISK:
            curves = {name: worker.call(frontier, name, temperature) for name in NAMES}
            for name, points in curves.items():
                require(points[-1][1], 5e-3, f"The risk of {name} at T = {temperature:g}")
            panels[f"T = {temperature:g}"] = {k: [p[:2] for p in v] for k, v in curves.items()}
            for level in _LEVELS:
                cells = [_first(points, level) for points in curves.values()]
                lines.append((f"{temperature:g}", f"{level:.0e}", *cells))
    method = f"""The reduced `single_index` problem for tanh at d = 20, up to t = 10. The error is
        the largest in the risk over {len(TIMES)} frames. The reference comes from Gauss nodes along
        the characteristics at T = 0, and from Chebyshev collocation at T > 0. Each curve joins the
        best pairs of a size and an `rtol`. Particles at T > 0 are random, so their error is a root
        mean square over {_SEEDS} seeds. The table has the least time to each error. A dash means
        that no setting tried reached it: `rtol` is not tightened once a run takes {_LONGEST} s.
        Coarse settings count by their error alone, whether or not they pass the balance."""
    table = Table(("T", "error", *NAMES), lines)
    plot = Plot("solvers", "largest error in the risk", panels)
    return Report("The three solvers", method, [], [table], plot)
