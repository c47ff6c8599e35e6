"""A whole run in full space, at equal error in the risk."""

from functools import cache, partial

from benchmarks import search
from benchmarks.inputs import Array, neurons
from benchmarks.report import Report, Row, Table, duration, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

COUNT, DIM, ERROR, TIMES = 2000, 100, 1e-6, [0.0, 0.5, 1.0, 2.0, 5.0, 10.0]
_PILOT, _METHODS = 300, ("Tsit5", "Dopri5", "Dopri8")
_TOLERANCES = search.tolerances(2, 8)


def ours(count: int, rtol: float) -> Job:
    import wgf

    data, start = wgf.data.SingleIndex(DIM, "relu"), wgf.Atoms(neurons(count, DIM))
    problem = wgf.problems.network(data, "relu", outer="fixed", sphere=True, initial=start)
    return lambda: wgf.solve(problem, wgf.Particles(rtol=rtol), TIMES, accuracy=False).risk


@cache
def reference(count: int) -> Array:
    return ours(count, 1e-9)()


def tune(side: str, exact: dict[int, Array]) -> partial[Job]:
    """Search on a narrow network, then walk from there to the loosest rtol at full width."""
    if side == "wgf":
        makers = [partial(ours, _PILOT)]
    else:
        from benchmarks.peers import diffrax_run

        makers = [partial(diffrax_run.job, _PILOT, DIM, TIMES, method=name) for name in _METHODS]
    ladders = [(make, "rtol", _TOLERANCES) for make in makers]
    pilot = search.cheapest(ladders, lambda risk: gap(risk, exact[_PILOT]) <= ERROR)
    wide = partial(pilot.func, COUNT, *pilot.args[1:], **pilot.keywords)
    good = cache(lambda k: gap(wide(rtol=_TOLERANCES[k])(), exact[COUNT]) <= ERROR)
    rung = _TOLERANCES.index(pilot.keywords["rtol"])
    while not good(rung):
        rung += 1
    while rung and good(rung - 1):
        rung -= 1
    return partial(wide, rtol=_TOLERANCES[rung])


def measure() -> Report:
    with workers("wgf", "diffrax") as pool:
        exact = {count: pool["wgf"].call(reference, count) for count in (_PILOT, COUNT)}
        sides = {side: worker.call(tune, side, exact) for side, worker in pool.items()}
        timed = race(sides, 3, pool)
    lines = []
    for side, (seconds, risk) in timed.items():
        error = require(gap(risk, exact[COUNT]), ERROR, f"{side}'s risk")
        lines.append((side, search.settings(sides[side]), f"{error:.1e}", duration(seconds)))
    work = f"a whole run, {COUNT:,} neurons, d = {DIM}, risk to {ERROR:g}"
    row = Row(work, "diffrax", timed["wgf"].seconds, timed["diffrax"].seconds)
    method = f"""Unit ReLU neurons learn one ReLU teacher up to t = {TIMES[-1]:g}. The error is the
        largest in the risk over {len(TIMES)} frames, against `Particles(rtol=1e-9)`. diffrax has
        the velocity derived by hand, and the fastest of {", ".join(_METHODS)}."""
    table = Table(("side", "settings", "error", "time"), lines)
    return Report("A whole run in full space", method, [row], [table])
