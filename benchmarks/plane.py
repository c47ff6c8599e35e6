"""The error and the time of each solver at default settings, on flows with exact answers."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import wgf
from benchmarks.outside import plane
from benchmarks.report import Table, markdown

Error = Callable[[wgf.Trajectory], float]


def flows() -> Iterator[tuple[str, wgf.Problem, float, Error]]:
    """Each has a name, a problem, an end, and the error of a run."""
    yield "slanted Gaussian", plane.slanted(), 2.0, plane.slanted_error
    laws = {
        "Barenblatt, p = 2": (plane.barenblatt(2), 1.0),
        "Barenblatt, p = 3": (plane.barenblatt(3), 1.0),
        "logarithmic repulsion, line": (plane.repulsion(1), 3.0),
        "logarithmic repulsion, plane": (plane.repulsion(2), 3.0),
        "Keller–Segel, χ = 1, line": (plane.keller_segel(1, 1), 0.3),
        "Keller–Segel, χ = 2, plane": (plane.keller_segel(2, 2), 0.3),
    }
    for name, ((problem, law), end) in laws.items():
        yield name, problem, end, partial(plane.variance_error, law=law)


def main() -> None:
    solvers, rows = (wgf.FiniteVolume(), wgf.JKO(), wgf.Particles()), []
    for name, problem, end, error in flows():
        rows.append([name, f"{end:g}"])
        for solver in solvers:
            with warnings.catch_warnings(action="ignore"):
                wgf.solve(
                    problem, solver, [end / 100], accuracy=False
                )  # So that compiling is not timed.
            started = time.perf_counter()
            run = wgf.solve(problem, solver, np.linspace(0, end, 21), accuracy=False)
            seconds = time.perf_counter() - started
            rows[-1].append(f"{error(run):.0e} in {seconds:.1f} s")
    print(markdown(Table(["flow", "end", "`FiniteVolume()`", "`JKO()`", "`Particles()`"], rows)))


if __name__ == "__main__":
    main()
