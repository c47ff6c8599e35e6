"""Finite volumes on the quadratic flow, at equal L1 error."""

import importlib
from collections.abc import Iterator
from functools import cache, partial

from benchmarks import quadratic, search
from benchmarks.quadratic import l1_error
from benchmarks.report import Plot, Report, Table, duration, factor, faster, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

ERRORS, TARGETS = (1e-3, 2e-4, 5e-5, 1e-5), {2e-4: 3, 1e-5: 1.5}
SIDES = "wgf", "LSODA, NumPy", "LSODA, numba", "py-pde", "FiPy"
_FIPY_DOWN_TO = 2e-4

#: Multiples of the cells that reach the error with no error in time. More allow longer steps.
_MARGINS = 1.05, 1.02, 1.1, 1.0, 1.2, 0.97, 1.35
_PILOT = 300


def ours(cells: int, rtol: float) -> Job:
    import wgf

    problem, solver = quadratic.problem(), wgf.FiniteVolume(cells, rtol=rtol)
    return lambda: wgf.solve(problem, solver, [quadratic.END]).measures[-1].masses


@cache
def _error_in_space(flux: str | None) -> float:
    """On the pilot's grid: ours, or that of a peer's flux."""
    if flux is None:
        return l1_error(ours(_PILOT, 1e-9)())
    from benchmarks.peers import lsoda

    return l1_error(lsoda.with_numpy(_PILOT, flux, 1e-9)())


def _ladders(side: str, error: float) -> Iterator[search.Ladder]:
    peer = lambda name: importlib.import_module(f"benchmarks.peers.{name}")
    cells = lambda flux, margin: round(margin * _PILOT * (_error_in_space(flux) / error) ** 0.5)
    tolerances = search.tolerances(2, 8)
    if side == "wgf":
        for margin in _MARGINS:
            yield partial(ours, cells=cells(None, margin)), "rtol", tolerances
    elif side == "py-pde":  # Each grid costs a compilation, so there is one.
        yield partial(peer("py_pde").job, cells=cells("central", 1.05)), "tolerance", tolerances
    elif side == "FiPy":  # Its time goes by steps and hardly by cells.
        steps = search.counts(round(0.5 * error**-0.5), round(2 * error**-0.5))
        for flux in "fitted", "central":
            yield partial(peer("fipy_bdf").job, cells=cells(flux, 1.5), flux=flux), "steps", steps
    else:
        make = peer("lsoda").with_numba if "numba" in side else peer("lsoda").with_numpy
        for margin in _MARGINS:
            for flux in "central", "fitted":
                yield partial(make, cells=cells(flux, margin), flux=flux), "tolerance", tolerances


def tune(side: str, error: float) -> partial[Job]:
    patience = 3.0 if side == "FiPy" else float("inf")
    return search.cheapest(_ladders(side, error), lambda m: l1_error(m) <= error, patience)


def measure() -> Report:
    rows, lines = [], []
    curves: dict[str, list[tuple[float, float]]] = {side: [] for side in SIDES}
    with workers(*SIDES) as pool:
        for error in ERRORS:
            names = [side for side in SIDES if side != "FiPy" or error >= _FIPY_DOWN_TO]
            sides = {side: pool[side].call(tune, side, error) for side in names}
            timed = race(sides, 3, pool)
            mine = timed["wgf"].seconds
            for side, (seconds, masses) in timed.items():
                found = require(l1_error(masses), error, f"{side}'s density")
                curves[side].append((seconds, found))
                if error in TARGETS:
                    times = duration(seconds), factor(seconds / mine)
                    lines.append((side, search.settings(sides[side]), f"{found:.2e}", *times))
            if error in TARGETS:
                best = min(SIDES[1:], key=lambda side: curves[side][-1][0])
                work = f"finite volumes to L1 error {error:.0e}"
                rows.append(faster(work, best, mine, timed[best].seconds, TARGETS[error]))
    method = f"""V = x²/2, U = (x − y)²/2 and T = 0.5, from N(2, 0.04) on [−6, 6] to t = 1. The
        error is the sum over cells of the gap to the exact mass. The target is held against the
        fastest peer. SciPy's LSODA has a banded Jacobian, the better of an exponentially fitted and
        a central flux, and its right-hand side in NumPy or compiled by numba. py-pde has its
        compiled operators under LSODA. FiPy takes graded BDF2 steps, and is not run below
        {_FIPY_DOWN_TO:.0e}."""
    table = Table(("side", "settings", "L1 error", "time", "time over wgf's"), lines)
    plot = Plot("finite_volume", "L1 error", {"Quadratic flow to t = 1": curves})
    return Report("Finite volumes", method, rows, [table], plot)
