"""What a run returns."""

import html
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry import symmetry
from wgf.geometry.measures import Measure
from wgf.geometry.transport import interpolate
from wgf.plots import flows
from wgf.problems.problem import Problem
from wgf.runs import hdf5, storage
from wgf.runs.balance import Balance
from wgf.runs.record import COLUMNS, OnDemand, Record
from wgf.solvers.protocol import Solver

if TYPE_CHECKING:
    from wgf.plots.canvas import Figure


class Trajectory:
    """The frames of one run. `solve` and `load` make it.

    Attributes
    ----------
    times, risk, energy
        One value for each frame. A Langevin run's energy is an estimate, or NaN if it has none.
    observables, diagnostics
        Names, and one value for each frame.
    balance
        The energy-dissipation check.
    steps, seconds
        The steps taken and the wall time, up to the last frame.
    complete
        Whether every frame that was asked for is here.
    problem
        The problem that was solved, or None for a run from a file.
    settings
        The problem's and the solver's settings, as plain values.
    """

    def __init__(self, record: Record, problem: Problem | None = None) -> None:
        self._record, self.problem = record, problem
        header, columns = record.header, iter(np.ascontiguousarray(record.table.T))
        own = dict(zip(COLUMNS, columns))
        self.observables: dict[str, Array] = dict(zip(header["observables"], columns))
        self.diagnostics: dict[str, Array] = dict(zip(header["diagnostics"], columns))
        self.times: Array = record.requested[: len(record.table)].copy()
        self.risk, self.energy, self._risk_noise = own["risk"], own["energy"], own["risk_noise"]
        last = {name: float(values[-1]) if len(values) else 0.0 for name, values in own.items()}
        terms = own["drop"], own["speed"], own["slope"]
        self.balance = Balance(*terms, last["floor"], header["estimated"], last["error"])
        self.steps, self.seconds = int(last["steps"]), last["seconds"]
        self.complete = len(self.times) == len(record.requested)
        self.settings = {"problem": header["problem"], "solver": header["solver"]}

    @cached_property
    def measures(self) -> Sequence[Measure]:
        """The measure at each frame. Those of a large file are read when they are asked for."""
        make, frames = self._record.measure_maker(), self._record.frames
        if isinstance(frames, OnDemand):
            return OnDemand(len(frames), lambda k: make(frames[k]))
        return [make(frame) for frame in frames]

    @property
    def solver(self) -> Solver:
        """The solver, with every setting that was chosen for it filled in."""
        settings = dict(self.settings["solver"])
        kinds = {kind._name: kind for kind in Solver.__subclasses__()}
        return kinds[settings.pop("name")](**settings)  # type: ignore[abstract]

    def at(self, time: float) -> Measure:
        """The measure at a time between frames, on the geodesic that joins the nearest two."""
        time, times = checks.number(time, "time"), self.times
        if not (len(times) and times[0] <= time <= times[-1]):
            raise ValueError(
                f"time is {time:g}, which is outside this run's frames: {self._span()}."
            )
        k = int(times.searchsorted(time))
        if times[k] == time:
            return self.measures[k]
        fraction = (time - times[k - 1]) / (times[k] - times[k - 1])
        return interpolate(self.measures[k - 1], self.measures[k], fraction)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `load` reads back bit for bit."""
        hdf5.save(storage.as_path(path), self._record, overwrite)

    def plot(self) -> "Figure":
        """Draw the risk and the balance, and the density if there is a 1D coordinate."""
        return overview({self.settings["solver"]["name"]: self})

    def _on_line(self) -> Sequence[Measure] | None:
        """The measures on the one-dimensional coordinate, if there is one."""
        header = self._record.header
        if len(header["shape"]) == 1:
            return self.measures
        if header["coordinate"] not in ("angle", "radius"):
            return None
        project = lambda k: symmetry.project(self.measures[k], header["coordinate"], None)
        return OnDemand(len(self.times), project)

    def _span(self) -> str:
        if not len(self.times):
            return "no frames"
        return f"{len(self.times)} frames from t = {self.times[0]:g} to {self.times[-1]:g}"

    def __getstate__(self) -> dict[str, Any]:
        """A problem holds users' code and compiled tables, so a pickle goes without it."""
        return {k: v for k, v in self.__dict__.items() if k != "measures"} | {"problem": None}

    def __repr__(self) -> str:
        chosen = dict(self.settings["solver"])
        solver = f"{chosen.pop('name')}({', '.join(f'{k}={v}' for k, v in chosen.items())})"
        missing = "" if self.complete else f" (unfinished: {len(self._record.requested)} asked for)"
        rows = [("problem", describe(self.settings["problem"])), ("solver", solver)]
        rows += [("frames", f"{self._span()}{missing}, {self.steps:,} steps, {self.seconds:.3g} s")]
        if len(self.times):
            curves = {"risk": self.risk, "energy": self.energy}.items(), self.observables.items()
            rows += [(name, f"{v[0]:.6g} -> {v[-1]:.6g}") for part in curves for name, v in part]
        rows += [("balance", repr(self.balance))]
        return "\n".join(f"{name:<9} {value}" for name, value in rows)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def describe(problem: dict[str, Any]) -> str:
    """A problem's settings in one line."""
    flat = {k: v for k, v in problem.get("data", {}).items() if k != "name"} | problem
    name = lambda value: value["name"] if isinstance(value, dict) else value
    shown = ["dim", "samples", "link", "activation", "delta", "noise", "ridge", "temperature"]
    values = [f"{key}={name(flat[key])}" for key in shown if flat.get(key) or key == "temperature"]
    where = f" on {problem['space']['name']}" if problem["name"] == "Problem" else ""
    return f"{problem.get('title', problem['name'])}({', '.join(values)}){where}"


def overview(runs: dict[str, Trajectory], verdict: str = "") -> "Figure":
    """The standard figure of one run or several."""
    if not all(len(run.times) for run in runs.values()):
        raise ValueError("There is nothing to plot: a run has no finished frame. Resume it first.")
    lines = {name: line for name, run in runs.items() if (line := run._on_line()) is not None}
    first = next(iter(runs.values()))
    label = first._record.header["coordinate"] or "x"
    title = describe(first.settings["problem"]) + (verdict and f": {verdict}")
    return flows.overview(runs, lines, label, title)
