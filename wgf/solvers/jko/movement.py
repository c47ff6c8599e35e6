"""The sequence of proximal steps: their size, their order, and the balance along them.

A step of order 1 is that of Jordan, Kinderlehrer and Otto (1998), with F taken at its end:

    rho_(k+1) minimises F(rho, t_(k+1)) + W2^2(rho, rho_k) / (2 tau).

BDF2 is the same step, a little shorter, from a measure extrapolated along the last one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry import fisher_rao, transport
from wgf.geometry.measures import Atoms, Cells, Measure
from wgf.geometry.space import dot
from wgf.problems.flow import Flow
from wgf.problems.metric import mean_rate
from wgf.solvers.features import unresolved
from wgf.solvers.jko.barriers import drag, leak
from wgf.solvers.jko.descent import Iterate, Lagrangian, Unconverged
from wgf.solvers.jko.reaction import masses_of, react
from wgf.solvers.paths import Move
from wgf.solvers.step_control import SMALL_MOTION, step_factor
from wgf.solvers.stepper import ROUND_OFF, Frame, Stepper

#: A run is in doubt once this much mass may be on the wrong side of a barrier.
_MISPLACED = 0.02


class _Trial(NamedTuple):
    """A step's end, the logs of its masses, its order, and whether each mass kept its label."""

    mesh: Lagrangian
    point: Iterate
    logs: Array
    order: int
    labelled: bool


def _difference(a: Array, b: Array) -> Array:
    return b - a


class MinimisingMovement(Stepper):
    """The state of a JKO run.

    Attributes
    ----------
    past, logs, sizes, known
        The last three positions and, with birth and death, the logs of their masses, newest first;
        the two steps between them; and how many of those steps there have been.
    energy, rate, path
        The latest energy and slope, and the length travelled.
    totals, increments
        The integrals of speed and slope, and the last step's share of them.
    defect
        The sum of the defects in De Giorgi's identity.
    radius
        The size of the smallest clump that counts as resolved.
    """

    saved = (
        "past",
        "sizes",
        "known",
        "size",
        "energy",
        "rate",
        "path",
        "totals",
        "increments",
        "defect",
        "logs",
    )
    scans_paths = True

    def __init__(
        self, flow: Flow, duration: float, solver: Any, mesh: Lagrangian, radius: float
    ) -> None:
        super().__init__(flow, duration, solver)
        self.radius = radius
        self.order, self.de_giorgi = solver.order, solver.de_giorgi
        self.constant_arrays = () if flow.birth_death else mesh.arrays[1:]
        self.mesh, self.point = mesh, mesh.evaluate(mesh.origin)
        if not (np.isfinite(self.point.energy) and np.isfinite(self.point.gradient).all()):
            raise self.not_finite()
        self.past, self.sizes, self.known = np.array([mesh.origin] * 3), np.ones(2), 0
        self.alive = np.sign(mesh.masses)
        logs = np.log(mesh.masses + (1 - self.alive)) if flow.birth_death else np.empty(0)
        self.logs = np.array([logs] * 3)
        self.first_energy = self.energy = float(self.point.energy)
        self.length = mesh.measure(mesh.origin).spread() or np.inf
        pace = np.sqrt(self._slope(mesh, self.point, 1e-4 * min(duration, 1.0)))
        self.size = float(min(1e-4 * duration, 1e-3 * min(self.length, 1e3) / (pace + 1e-300)))
        # Uneven cells disturb a start by the square of their width, and the minimiser by less.
        self.precision = 1e-8 if isinstance(flow.start, Atoms) else len(mesh.masses) ** -2.0
        self.rate, self.path, self.defect = 0.0, 0.0, 0.0
        self.totals, self.increments = np.zeros(2), np.zeros(2)
        # POT measures steps in batches: positions and sizes wait here until the next frame.
        self.waiting: list[tuple[Array, float]] = []
        self.reckoned, self.batch = mesh.origin, int(np.clip(2**16 // mesh.origin.size, 1, 64))
        if flow.birth_death:
            self._settle()

    def restore(self, state: Array) -> None:
        super().restore(state)
        self._settle()

    def _settle(self) -> None:
        """Make the mesh and the iterate those of the newest position."""
        self.mesh, self.waiting, self.reckoned = (
            self._mesh(self.time, self.logs[0]),
            [],
            self.past[0],
        )
        self.point = self.mesh.evaluate(self.past[0])

    def _mesh(self, time: float, logs: Array) -> Lagrangian:
        masses = masses_of(logs, self.alive) if len(logs) else self.mesh.masses
        return self.mesh.under(self.flow.energy_at(time), masses)

    def _slope(self, mesh: Lagrangian, point: Iterate, h: float) -> float:
        slope = mesh.slope(point, h)
        if self.flow.birth_death:
            slope += self.flow.metric.reaction_slope(mesh.masses, mesh.variation(point.x).phi)
        return slope

    def _forecast(
        self, past: Array, between: Callable[[Array, Array], Array], h: float, degree: int
    ) -> Array:
        """The step that the polynomial through the last `degree` + 1 of `past` would take."""
        h1, h2 = self.sizes
        if degree == 0:
            return np.zeros(past[0].shape)
        pace = between(past[0], past[1]) / -h1
        if degree == 1:
            return h * pace
        older = (-h1 * pace - between(past[0], past[2])) / h2
        return h * pace + h * (h + h1) / (h1 + h2) * (pace - older)

    def _attempt(self, later: float, order: int, degree: int) -> _Trial:
        x, logs, h = self.past[0], self.logs[0], later - self.time
        mesh = self.mesh.under(self.flow.energy_at(later), self.mesh.masses)
        mesh.prepare(x)
        ahead = lambda degree: self._forecast(self.past, mesh.between, h, degree)
        grown = lambda degree: self._forecast(self.logs, _difference, h, degree)
        anchor, guess, tau = x, mesh.move(x, ahead(degree)), h
        ratio = h / self.sizes[0] if order == 2 else 0.0
        if order == 2:
            tau = h * (1 + ratio) / (1 + 2 * ratio)
            anchor = mesh.extrapolate(x, ahead(1) * ratio / (1 + 2 * ratio))
        # An adaptive step's rtol is of the whole path, which is much longer than the step.
        tolerance = 1e-8 if self.de_giorgi else self.rtol * (1 if self.fixed_step else 10)
        with np.errstate(all="ignore"):
            if alpha := self.flow.birth_death:
                start = logs + grown(order - 1) * ratio / (1 + 2 * ratio)
                logs = react(mesh, guess, start, logs + grown(degree), alpha * tau, tolerance)
                mesh = self._mesh(later, logs)
            point, labelled = mesh.proximal(anchor, tau, guess, tolerance)
        return _Trial(mesh, point, logs, order, labelled)

    def _step(self, later: float, unmoved: float) -> _Trial:
        """A step that ends below the energy `unmoved`, which order 1 from rest always does."""
        scale = abs(self.energy) + abs(self.first_energy) + self.mesh.energy.mean_field.magnitude
        try:
            trial = self._attempt(later, 2 if self.order == 2 and self.known else 1, self.known)
            if (
                trial.point.energy
                <= unmoved + ROUND_OFF * scale + self.mesh.energy.mean_field.jitter
            ):
                return trial
        except Unconverged:
            pass
        return self._attempt(later, 1, 0)

    def _norm(self, step: Array, growth: Array) -> float:
        """The size of a change in positions and log masses. New mass has moved by the spread."""
        square = self.mesh.square(step)
        if len(growth):
            spread = self.length if self.length < np.inf else 1.0
            square += spread**2 * dot(self.mesh.masses, growth * growth)
        return float(np.sqrt(square))

    def _error(self, trial: _Trial, step: Array, h: float, travelled: float) -> float:
        """The step's error over what is allowed: rtol times the length that the flow covers.

        The gap to the forecast is 2 times the local error of implicit Euler, and 4 to 5 times
        that of BDF2.
        """
        mesh, degree = self.mesh, min(trial.order, self.known)
        growth = trial.logs - self.logs[0] - self._forecast(self.logs, _difference, h, degree)
        gap = step - self._forecast(self.past, mesh.between, h, degree)
        miss = self._norm(trial.mesh.counted(trial.point.x, gap), growth)
        ahead = min(self.length, travelled / h * (self.duration - self.time))
        round_off = 1e-6 * np.sqrt(mesh.square(np.abs(trial.point.x))) + 1e-300
        length = max(self.path, ahead)
        last = self._norm(mesh.between(self.past[1], self.past[0]), self.logs[0] - self.logs[1])
        growing = degree and travelled / h > last / self.sizes[0]
        if growing and self.timed and mesh.energy.mean_field.smooth:
            # A force that is switched on starts from nothing, however short the step.
            onset = 1e-3 * self.path + 1e-6 * min(self.length, 1.0) if self.flow.driven else 0.0
            length = min(length, SMALL_MOTION * travelled + 1e3 * round_off) + onset
        length += round_off
        error = (miss / length) ** 2 if degree == 0 else miss / length / (2.0, 4.0)[degree - 1]
        return float(error / self.rtol)

    def advance(self, target: float) -> None:
        if self.flow.birth_death and (new := self.mesh.remeshed(self.past, self.logs)) is not None:
            self.past, self.logs = new
            self._settle()
            self.energy = float(self.point.energy)
        fixed = self.fixed_step
        later = self.next_fixed_time() if fixed else self.next_time(self.size, target)
        if self.jumping:
            return self._jump(later)
        h, unmoved = later - self.time, self.energy
        if self.flow.driven:
            old = self.mesh.measure(self.past[0])
            unmoved += self.flow.work(old, old, self.time, later)
        try:
            trial = self._step(later, unmoved)
            defect = self._de_giorgi(trial, h, unmoved) if self.de_giorgi else 0.0
        except Unconverged:
            if fixed:
                raise self.failure(
                    f"the minimiser of a step of {fixed:g} was not found",
                    "The energy may have no minimum. Use a smaller step, or let it adapt.",
                ) from None
            self.size = h / 4
            return
        step = self.mesh.between(self.past[0], trial.point.x)
        travelled = self._norm(step, trial.logs - self.logs[0])
        if not fixed:
            error = self._error(trial, step, h, travelled) if trial.labelled else 16.0
            if not self.flow.diffusive and error <= 1.5 and self._clears_a_feature(trial, h):
                error = 16.0
            self.size = h * step_factor(error + 1e-12, trial.order, 0.1, 2.0)
            if error > 1.5:
                return
        if trial.mesh.energy.mean_field.steep:
            self.require_no_blow_up(trial.mesh.measure(trial.point.x), later, self.radius)
        if self.measured:
            self._account(trial, later, unmoved)
            self._watch(trial, step / h, later)
        self.mesh, self.point = trial.mesh, trial.point
        self.past = np.array([trial.point.x, self.past[0], self.past[1]])
        self.logs = np.array([trial.logs, self.logs[0], self.logs[1]])
        self.sizes = np.array([h, self.sizes[0]])
        self.known = min(self.known + 1, 2) if trial.labelled else 0
        self.energy, self.path = float(trial.point.energy), self.path + travelled
        self.time, self.steps, self.defect = later, self.steps + 1, self.defect + defect

    def course(self, size: float) -> tuple[Array, Array]:
        return self.past[0], self._forecast(self.past, self.mesh.between, size, min(self.known, 1))

    def _jump(self, later: float) -> None:
        """Nothing moves while the energy jumps, and the next step starts from rest."""
        self._measure_waiting()
        measure, h = self.mesh.measure(self.past[0]), later - self.time
        self.work += self.flow.work(measure, measure, self.time, later)
        self.past, self.logs = np.array([self.past[0]] * 3), np.array([self.logs[0]] * 3)
        self.time, self.steps, self.sizes, self.known = later, self.steps + 1, np.full(2, h), 0
        self._settle()
        self.energy, self.increments = float(self.point.energy), np.zeros(2)
        self.rate = math.nan

    def _clears_a_feature(self, trial: _Trial, h: float) -> bool:
        before, weights = self.past[0], self.mesh.masses
        if len(weights) < len(before):  # The points are the edges of cells.
            weights = np.convolve(weights, [0.5, 0.5])
        scale = (self.length if self.length < np.inf else 1.0) + self.path
        move = Move(before, trial.point.x, weights, h, self.steps, scale)
        return self.steps_over(trial.mesh.energy.mean_field, move)

    def _account(self, trial: _Trial, later: float, unmoved: float) -> None:
        """Add a step's slope, work and speed to the balance. `unmoved` is as in `_step`."""
        h, x, old, new = later - self.time, trial.point.x, self.mesh, trial.mesh
        rate = self._slope(new, trial.point, h)
        # The slope at the start or after a jump may be infinite, so that step goes by its end.
        first = not self.steps or math.isnan(self.rate)
        self.increments[1] = h * mean_rate(rate if first else self.rate, rate)
        self.totals[1], self.rate = self.totals[1] + self.increments[1], rate
        if self.flow.driven:
            end = new.measure(x)
            self.work += (unmoved - self.energy + self.flow.work(end, end, self.time, later)) / 2
        if not (alpha := self.flow.birth_death) and trial.labelled:
            self.waiting.append((x, h))
            if len(self.waiting) >= self.batch:
                self._measure_waiting()
            return
        self._measure_waiting()
        mean = new.under(new.energy, (old.masses + new.masses) / 2)
        cost = mean.costs([self.past[0], x])[0] if trial.labelled else self._cost(mean, x)
        cost += fisher_rao.between_weights(old.masses, new.masses, alpha) if alpha else 0.0
        self.increments[0], self.reckoned = cost / h, x
        self.totals[0] += cost / h

    def _watch(self, trial: _Trial, velocity: Array, later: float) -> None:
        """Barriers are looked at whenever the time has doubled, for the doubling to come."""
        mesh, h = trial.mesh, later - self.time
        rough = not mesh.energy.mean_field.smooth
        self.watch = self.watch.after(
            self.rate, h * mesh.zigzag(trial.point, velocity) if rough else 0
        )
        early, late = (np.floor(np.log2(max(t / self.duration, 2**-7))) for t in (self.time, later))
        if self.flow.diffusive and late > early:
            cells, energy = mesh.measure(trial.point.x), mesh.energy
            assert isinstance(cells, Cells)
            span = (
                2 * later - self.time if early + 1 < late else min(later, self.duration - self.time)
            )
            lost = (leak if energy.internal.linear else drag)(energy, self.space, cells, span)
            self.watch = self.watch._replace(misplaced=min(self.watch.misplaced + lost, 1.0))

    def doubts(self, frame: Frame) -> Doubt:
        doubts = super().doubts(frame) | Doubt.BARRIER * (self.watch.misplaced > _MISPLACED)
        if isinstance(cells := frame.measure, Cells):
            widths, relief = np.diff(cells.edges), self.flow.relief_until(self.time)
            span = np.append(cells.edges[[0, -1]], self.mesh.origin[[0, -1]])
            resolution = np.median(np.diff(self.mesh.origin))
            if len(relief.places):
                # A barrier stretches a cell too, and has its own check. So a cell counts as a few
                # usual ones at most, and as one on a feature that is a twentieth of the span.
                owners = np.clip(cells.edges.searchsorted(relief.places) - 1, 0, len(widths) - 1)
                few = np.where(
                    relief.widths > np.ptp(span) / 20, 1, 6 if self.flow.diffusive else 2
                )
                resolution = np.minimum(widths[owners], few * resolution)
            doubts |= unresolved(self.flow, self.time, span, resolution)
        return doubts

    def _measure_waiting(self) -> None:
        if not self.waiting:
            return
        positions, sizes = zip(*self.waiting)
        speeds = self.mesh.costs([self.reckoned, *positions]) / sizes
        self.increments[0] = speeds[-1]
        self.totals[0] += np.sum(speeds)
        self.waiting, self.reckoned = [], positions[-1]

    def _cost(self, mesh: Lagrangian, x: Array) -> float:
        """W2^2 from the newest position to x, by the optimal plan."""
        return transport.w2(mesh.measure(self.past[0]), mesh.measure(x)) ** 2

    def _de_giorgi(self, trial: _Trial, h: float, unmoved: float) -> float:
        """|drop - W2^2 / 2h - the integral over r < h of W2^2(minimiser for r) / 2r^2|."""
        mesh, x, end = trial.mesh, self.past[0], trial.point
        total, whole = self._cost(mesh, end.x) / (2 * h), mesh.between(x, end.x)
        # With r = h u^3 the nodes crowd toward 0, where stiff modes relax.
        for node, weight in zip(*leggauss(12)):
            u = (1 + node) / 2
            with np.errstate(all="ignore"):
                inner = mesh.proximal(x, h * u**3, mesh.move(x, u**3 * whole), 1e-8)[0]
            total += 1.5 * weight * h * u * u * self._cost(mesh, inner.x) / (2 * (h * u**3) ** 2)
        return abs(unmoved - end.energy - total)

    def inspect(self, frame: Frame) -> str | None:
        return self.mesh.caveat()

    def frame(self, time: float) -> Frame:
        self._measure_waiting()
        mesh, point, work = self.mesh, self.point, self.work
        back = (self.time - time) / self.sizes[0]
        if back > 1e-9 and not (self.known or math.isnan(self.rate)):  # It re-coupled the atoms.
            raise self.failure(
                "a step split its atoms, so no frame of the same atoms lies within it",
                "Put the frames on multiples of the step, or use a smaller step.",
            )
        if back > 1e-9:
            mesh = self._mesh(time, self.logs[0] + back * (self.logs[1] - self.logs[0]))
            point = mesh.evaluate(mesh.move(point.x, back * mesh.between(point.x, self.past[1])))
            work -= self._work_after(mesh.measure(point.x), time)
        measure, constant = mesh.measure(point.x), mesh.energy.mean_field.constant
        risk = point.risk + constant - mesh.energy.penalty(measure)
        speed, slope = self.totals - back * self.increments
        frame = Frame(measure, risk, point.energy + constant, speed, slope, work, self.watch.zigzag)
        if self.de_giorgi:
            lost = self.first_energy + self.work - self.energy
            lost = max(lost, ROUND_OFF * abs(self.energy), 1e-300)
            frame.diagnostics["de_giorgi"] = self.defect / lost
        return frame

    def _work_after(self, measure: Measure, time: float) -> float:
        """The part of the last step's work that came after a frame within it."""
        if not self.flow.driven:
            return 0.0
        early = max(self.time - self.sizes[0], 0.0)
        first = self._mesh(early, self.logs[1]).measure(self.past[1])
        whole = self.flow.work(first, self.mesh.measure(self.past[0]), early, self.time)
        return whole - self.flow.work(first, measure, early, time)
