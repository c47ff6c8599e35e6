"""What a run returns."""

import html
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.schedule import SCHEDULE
from wgf._base.threads import serial_blas
from wgf.checks.balance import Balance
from wgf.files import storage, writing
from wgf.files.record import Columns, OnDemand, Record
from wgf.flow.description import describe
from wgf.flow.ensemble import UnitPredictor
from wgf.flow.predictor import Predictor
from wgf.flow.problem import Problem
from wgf.flow.tangent import TangentKernel
from wgf.geometry import fisher_rao
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Measure
from wgf.geometry.mixture import between_species
from wgf.geometry.transport import interpolate
from wgf.plots import flows
from wgf.runs.resume import for_a_file
from wgf.stepping.job import Job
from wgf.stepping.solver import Solver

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
    error_bars
        From each quantity to its bar at each frame, and from ``"crossing"`` to the bar of that
        time. None for a run that was not checked, until `wgf.error_bars` computes them.
    steps, seconds
        The steps taken and the wall time, up to the last frame.
    complete
        Whether every frame that was asked for is here, or ``until`` ended the run.
    crossing
        The time at which ``until`` ended it, or None.
    problem
        The problem that was solved, or None for a run from a file.
    settings
        The problem's and the solver's settings, as plain values.
    """

    def __init__(
        self, record: Record, job: Job | None = None, solver: Solver | None = None
    ) -> None:
        self._record, self._job, self._solver = record, job, solver
        self.problem: Problem | None = None if job is None else job.problem
        header, own = record.header, record.columns
        others = iter(np.ascontiguousarray(record.table.T[len(own) :]))
        self.observables: dict[str, Array] = dict(zip(header.observables, others))
        self.diagnostics: dict[str, Array] = dict(zip(header.diagnostics, others))
        self.times: Array = own.time
        self.risk: Array = own.risk
        self.energy: Array = own.energy
        last = Columns(*(float(values[-1]) if len(values) else 0.0 for values in own))
        self.balance = Balance(
            own.drop, own.speed, own.slope, last.floor, header.estimated, last.error, own.work
        )
        self.steps, self.seconds, self.complete = int(last.steps), last.seconds, record.complete
        self.crossing: float | None = last.time if last.crossed else None
        self.settings = {"problem": header.problem, "solver": header.solver}

    @cached_property
    def measures(self) -> Sequence[Measure]:
        """The measure at each frame. Those of a large file are read when they are asked for."""
        measures = OnDemand(len(self.times), self._record.in_full)
        return measures if isinstance(self._record.frames, OnDemand) else list(measures)

    @property
    def error_bars(self) -> dict[str, Array] | None:
        """From the risk, the energy and each observable to its estimated error at each frame."""
        if (errors := self._record.errors) is None:
            return None
        bars: dict[str, Any] = dict(zip(self._record.header.quantities, errors.total.T))
        if errors.crossing is not None:
            bars["crossing"] = np.float64(errors.crossing)
        return bars

    @property
    def solver(self) -> Solver:
        """The solver, with every setting that was chosen for it filled in."""
        if self._solver is not None:
            return self._solver
        settings = {
            k: _not_stored if v == SCHEDULE else v for k, v in self._record.header.solver.items()
        }
        if (name := settings.pop("name")) not in Solver.subclasses:
            raise ValueError(
                f"This run is from the solver {name}, which is not defined here. Import its class, "
                "or read its settings in run.settings."
            )
        return Solver.subclasses[name](**settings)

    def at(self, time: float) -> Measure:
        """The measure at a time between frames, on the geodesic that joins the nearest two.

        With birth and death, atoms and the cells of a grid change their masses on the way. So do
        those of a `Grid` in any case.
        """
        time, times = checks.number(time, "time"), self.times
        if not (len(times) and times[0] <= time <= times[-1]):
            raise ValueError(f"time is {time:g}, which is outside this run's frames: {span(self)}.")
        k = int(times.searchsorted(time))
        if times[k] == time:
            return self.measures[k]
        fraction = (time - times[k - 1]) / (times[k] - times[k - 1])
        before, after = self.measures[k - 1], self.measures[k]
        problem = self._record.header.problem
        each = problem.get("species", {None: problem}).values()
        reacts = any("birth_death" in own or "mobility" in own for own in each)

        def between(a: Measure, b: Measure) -> Measure:
            blended = fisher_rao.blend(a, b, fraction) if reacts or isinstance(a, Grid) else None
            return blended or interpolate(a, b, fraction)

        return between_species(between, before, after)

    def predict(self, X: ArrayLike, frame: int = -1, *, unit: Any = None) -> Array:
        """A network's outputs on the rows of X, with the neurons of a frame.

        The shape is (n,), or (n, K) for K outputs or classes. A file holds all that this needs,
        but for the `unit` of an ensemble.
        """
        return self._predictor(unit)(X, *self._neurons(frame))

    def features(self, X: ArrayLike, frame: int = -1, *, unit: Any = None) -> Array:
        """activation(<w, x> + b), or unit(theta, x), by the rows of X and a frame's neurons."""
        model, points = self._predictor(unit).real("features"), self._neurons(frame)[0]
        rows = model.checked(X)
        what = f"The features of {rows.shape[0]:,} inputs"
        checks.require_memory(24.0 * rows.shape[0] * len(points), what, "Take fewer at a time.")
        with serial_blas():
            return model.features(rows, points)

    def kernel(
        self, X: ArrayLike, Z: ArrayLike | None = None, frame: int = -1, *, unit: Any = None
    ) -> Array:
        """The tangent kernel of a frame's neurons, between the rows of X and of Z, by default X.

        The shape is (n, n'), or (n, K, n', K) for K outputs. `unit` is as in `predict`.
        """
        header = self._record.header
        rate = header.problem.get("birth_death", 0.0)
        return TangentKernel(self._predictor(unit), header.space, rate, *self._neurons(frame))(X, Z)

    def _neurons(self, frame: int) -> tuple[Array, Array]:
        index = checks.integer(frame, "frame", least=-(2**62))
        if not -len(self.times) <= index < len(self.times):
            raise IndexError(f"frame is {index}, but it is an index, and the run has {span(self)}.")
        return self.measures[index].nodes()

    def _predictor(self, unit: Any) -> Predictor | UnitPredictor:
        flow, values = self._job and self._job.flow, self._record.header.predictor or {}
        if unit is None and flow and flow.predictor:
            return flow.predictor
        if "unit" in values:
            return UnitPredictor.from_plain(values, unit)
        if unit is not None:
            raise ValueError("unit is for a run of wgf.problems.ensemble. Leave it out.")
        return self._stored_predictor

    @cached_property
    def _stored_predictor(self) -> Predictor:
        if (values := self._record.header.predictor) is None:
            raise ValueError(
                "predict, features and kernel need a run of a network's real neurons, as from "
                "wgf.problems.network without reduced(). A file of format 1 does not hold an "
                "activation of your own; for that, use problem.predict(X, run.measures[-1])."
            )
        return Predictor.from_plain(values)

    @property
    def classes(self) -> Any:
        """The classes of a network's labels as a sorted array, or None if its loss has none."""
        classes = (self._record.header.predictor or {}).get("classes")
        return classes and np.array(classes)

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write an HDF5 file that `load` reads back bit for bit."""
        writing.save(storage.as_path(path), for_a_file(self._record, self._job), overwrite)

    def plot(self) -> "Figure":
        """Draw the risk and the balance, and the density if it lies on a line or in the plane."""
        return overview({self._record.header.solver_name: self})

    def __getstate__(self) -> dict[str, Any]:
        """A problem holds users' code and compiled tables, so a pickle goes without it."""
        state = {k: v for k, v in vars(self).items() if k not in ("measures", "_stored_predictor")}
        return state | {"problem": None, "_job": None, "_solver": None}

    def __repr__(self) -> str:
        chosen = dict(self._record.header.solver)
        solver = f"{chosen.pop('name')}({', '.join(f'{k}={v}' for k, v in chosen.items())})"
        missing = "" if self.complete else f" (unfinished: {len(self._record.requested)} asked for)"
        rows = [("problem", describe(self._record.header.problem)), ("solver", solver)]
        rows += [("frames", f"{span(self)}{missing}, {self.steps:,} steps, {self.seconds:.3g} s")]
        if len(self.times):
            curves, bars = {"risk": self.risk, "energy": self.energy}, self.error_bars or {}
            for name, values in (*curves.items(), *self.observables.items()):
                bar = bars.pop(name, [np.nan])[-1]
                change = f"{values[0]:.6g} -> {values[-1]:.6g}"
                rows.append((name, change if np.isnan(bar) else f"{change} +- {bar:.1e}"))
        if self.crossing is not None and (until := self._record.header.until):
            bar = (errors := self._record.errors) and errors.crossing
            when = f"{self.crossing:.6g}" + ("" if bar is None else f" +- {bar:.1e}")
            rows += [("crossing", f"{until[0]} = {until[1]:g} at t = {when}")]
        rows += [("balance", repr(self.balance))]
        rows += [("in doubt", cause) for cause in self._record.causes]
        return "\n".join(f"{name:<9} {value}" for name, value in rows)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _not_stored(time: float) -> float:
    raise ValueError("a file does not store a function of time, so give the solver yours again")


def record_of(run: Trajectory) -> Record:
    """The plain data behind a run."""
    return run._record


def job_of(run: Trajectory) -> Job | None:
    """What was asked of `solve`, unless the run is from a file."""
    return run._job


def job_for(run: Trajectory) -> Job:
    """`job_of` a run that has just been made."""
    assert run._job is not None
    return run._job


def span(run: Trajectory) -> str:
    """A run's frames in a few words."""
    if not len(run.times):
        return "no frames"
    return f"{len(run.times)} frames from t = {run.times[0]:g} to {run.times[-1]:g}"


def overview(runs: dict[str, Trajectory], verdict: str = "") -> "Figure":
    """The standard figure of one run or several."""
    if not all(len(run.times) for run in runs.values()):
        raise ValueError("There is nothing to plot: a run has no finished frame. Resume it first.")
    lines = {name: line for name, run in runs.items() if (line := run._record.on_line) is not None}
    header = next(iter(runs.values()))._record.header
    label, title = header.coordinate or "x", describe(header.problem) + (verdict and f": {verdict}")
    spaces = {name: run._record.header.space for name, run in runs.items()}
    drawn = (name for name, s in spaces.items() if s.size == 2 or (s.size == 3 and s.is_box))
    planes = {name: runs[name].measures for name in drawn}
    return flows.overview(runs, lines or planes, label, title)
