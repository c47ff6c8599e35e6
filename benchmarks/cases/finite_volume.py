"""Finite volumes on the quadratic flow, at equal L1 error."""

from collections.abc import Iterator
from functools import cache, partial

from benchmarks import quadratic, search
from benchmarks.quadratic import l1_error
from benchmarks.report import Report, Row, Table, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

ERRORS, PEER = (2e-4, 1e-5), "LSODA, compiled"

#: Multiples of the cells that reach the error with no error in time. More allow longer steps.
_MARGINS = 1.05, 1.02, 1.1, 1.0, 1.2, 0.97, 1.35
_PILOT = 300


def ours(cells: int, rtol: float) -> Job:
    import wgf

    problem, solver = quadratic.problem(), wgf.FiniteVolume(cells, rtol=rtol)
    return lambda: wgf.solve(problem, solver, [quadratic.END], accuracy=False).measures[-1].masses


@cache
def _error_in_space(flux: str | None) -> float:
    """On the pilot's grid: ours, or that of a peer's flux."""
    if flux is None:
        return l1_error(ours(_PILOT, 1e-9)())
    from benchmarks.peers import lsoda

    return l1_error(lsoda.job(_PILOT, flux, 1e-9)())


def _ladders(side: str, error: float) -> Iterator[search.Ladder]:
    cells = lambda flux, margin: round(margin * _PILOT * (_error_in_space(flux) / error) ** 0.5)
    tolerances = search.tolerances(2, 8)
    if side == "wgf":
        for margin in _MARGINS:
            yield partial(ours, cells=cells(None, margin)), "rtol", tolerances
    else:
        from benchmarks.peers.lsoda import job as make

        for margin in _MARGINS:
            for flux in "central", "fitted":
                yield partial(make, cells=cells(flux, margin), flux=flux), "tolerance", tolerances


def tune(side: str, error: float) -> partial[Job]:
    return search.cheapest(_ladders(side, error), lambda m: l1_error(m) <= error)


def measure() -> Report:
    rows, lines = [], []
    with workers("wgf", PEER) as pool:
        for error in ERRORS:
            sides = {side: worker.call(tune, side, error) for side, worker in pool.items()}
            timed = race(sides, 5, pool)
            for side, (_, masses) in timed.items():
                found = require(l1_error(masses), error, f"{side}'s density")
                lines.append((side, search.settings(sides[side]), f"{found:.2e}"))
            work = f"finite volumes on a line, to L1 error {error:.0e}"
            rows.append(Row(work, PEER, timed["wgf"].seconds, timed[PEER].seconds))
    method = """V = x²/2, U = (x − y)²/2 and T = 0.5, from N(2, 0.04) on [−6, 6] to t = 1. The
        error is the sum over cells of the gap to the exact mass. SciPy's LSODA has a banded
        Jacobian, the better of an exponentially fitted and a central flux, and a right-hand side
        that numba compiles."""
    table = Table(("side", "settings", "L1 error"), lines)
    return Report("Finite volumes on a line", method, rows, [table])
