"""Runs of the library at a given size, for the cases that compare it with itself."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.stats as st

import wgf
from benchmarks.inputs import Array
from benchmarks.worker import Job


def _run(problem: wgf.Problem, solver: object, end: float) -> Job:
    """A job that returns every number in the last frame."""

    def job() -> Array:
        run = wgf.solve(problem, solver, [end], accuracy=False)
        last, balance = run.measures[-1], run.balance
        state = [last.points] if isinstance(last, wgf.Atoms) else [last.edges, last.masses]
        return np.concatenate([*map(np.ravel, state), run.risk, balance.speed, balance.slope])

    return job


def _reduced(temperature: float) -> wgf.Problem:
    return wgf.problems.single_index(20, "tanh", "tanh", temperature=temperature).reduced()


# Steps are fixed and short, so that every size takes the same number of them.


def particles(n: int) -> Job:
    return _run(_reduced(0.0), wgf.Particles(n, step=0.1), 1.0)


def langevin(n: int) -> Job:
    return _run(_reduced(0.005), wgf.Particles(n, step=0.05), 0.5)


def finite_volume(cells: int) -> Job:
    return _run(_reduced(0.005), wgf.FiniteVolume(cells, step=1e-4), 0.03)


def jko(n: int) -> Job:
    return _run(_reduced(0.005), wgf.JKO(n, step=0.02, order=2), 0.5)


def jko_plane(cells: int) -> Job:
    """About so many cells in all. The steps are those that the cells call for."""
    space, start = wgf.Box((-4, 4), (-4, 4)), st.norm(0.5, 0.6)
    problem = wgf.Problem(lambda x: x @ x / 2, space=space, initial=start, temperature=0.5)
    solver = wgf.JKO(cells=round(cells**0.5), order=2)
    return lambda: wgf.solve(problem, solver, [0.2], accuracy=False).risk


def network(n: int, dim: int = 100) -> Job:
    return _run(wgf.problems.single_index(dim, "relu", "relu"), wgf.Particles(n, step=0.1), 0.1)


def sgd(n: int) -> Job:
    return _run(wgf.problems.single_index(20, "tanh", "tanh"), wgf.SGD(n, step=1e-3), 1.0)


def streamed(frames: int) -> Job:
    """Frames of 0.8 MB, written to a file."""
    problem, solver = _reduced(0.0), wgf.Particles(100_000, step=0.1)

    def job() -> None:
        with TemporaryDirectory() as folder:
            wgf.solve(
                problem,
                solver,
                np.linspace(0, 1, frames),
                out=Path(folder, "run.h5"),
                accuracy=False,
            )

    return job
