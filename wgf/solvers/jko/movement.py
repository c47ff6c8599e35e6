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
from wgf._base.errors import SolverError
from wgf.flow.flow import Flow
from wgf.geometry import fisher_rao, transport
from wgf.geometry.measures import Atoms, Measure
from wgf.geometry.space import dot
from wgf.solvers import tails
from wgf.solvers.jko.descent import Iterate, Lagrangian, Unconverged
from wgf.solvers.jko.reaction import masses_of, react
from wgf.stepping import history
from wgf.stepping.control import SMALL_MOTION, Control
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.paths import Move
from wgf.stepping.stepper import ROUND_OFF, Frame

#: An end cell counts as amplified from this gain on. Its mass is overstated about tenfold.
_GAIN, _OVERSTATED = 1e3, 10


class _Trial(NamedTuple):
    """A step's end, the logs of its masses, its order, and whether each mass kept its label.

    `unmoved` is the energy that the old measure has at the new time, and `defect` is De Giorgi's.
    """

    mesh: Lagrangian
    point: Iterate
    logs: Array
    order: int
    labelled: bool
    unmoved: float = math.nan
    defect: float = 0.0
    travelled: float = 0.0


def _difference(a: Array, b: Array) -> Array:
    return b - a


class MinimisingMovement(Controlled):
    """The state of a JKO run.

    Attributes
    ----------
    past, logs, sizes, known
        The last three positions and, with birth and death, the logs of their masses, newest first;
        the two steps between them; and how many of those steps there have been.
    energy, path
        The latest energy, and the length travelled.
    defect
        The sum of the defects in De Giorgi's identity.
    gains
        What the logs of the first and the last mass have gained. One even cell stands for each
        tail of a density, and cutting it later restores no tail.
    """

    saved = ("past", "logs", "sizes", "known", "energy", "path", "defect", "gains")
    control = Control(0.1, 2.0, 1.5)

    def __init__(
        self, flow: Flow, duration: float, solver: Any, mesh: Lagrangian, grain: float
    ) -> None:
        super().__init__(flow, duration, solver)
        self.grain, self.first_masses, self.gains = grain, mesh.masses, np.zeros(2)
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
        self.path, self.defect = 0.0, 0.0
        # POT measures steps in batches: positions and sizes wait here until the next frame.
        self.waiting: list[tuple[Array, float]] = []
        self.reckoned, self.batch = mesh.origin, int(np.clip(2**16 // mesh.origin.size, 1, 64))
        if flow.birth_death:
            self._settle()

    def restore(self, state: Array) -> None:
        super().restore(state)
        self._settle()

    def reread(self) -> None:
        self.mesh = self._mesh(self.time, self.logs[0])
        self.point = self.mesh.evaluate(self.past[0])
        self.energy = float(self.point.energy)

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

    def _ahead(
        self, past: Array, between: Callable[[Array, Array], Array], weights: Array
    ) -> Array:
        """The sum of the last two steps with these weights, as a step from the newest position."""
        move = np.zeros(past[0].shape)
        for older, weight in zip(past[1:], (weights[1] - weights[0], -weights[1])):
            if weight:
                move += weight * between(past[0], older)
        return move

    def _forecast(
        self, past: Array, between: Callable[[Array, Array], Array], h: float, degree: int
    ) -> Array:
        """The step that the polynomial through the last `degree` + 1 of `past` would take."""
        return self._ahead(past, between, history.weights(self.sizes, h, degree + 1)[0])

    def _proximal(self, later: float, order: int, degree: int) -> _Trial:
        x, logs, h = self.past[0], self.logs[0], later - self.time
        mesh = self.mesh.under(self.flow.energy_at(later), self.mesh.masses)
        mesh.prepare(x)
        guess = mesh.move(x, self._forecast(self.past, mesh.between, h, degree))
        weights, tau = history.weights(self.sizes, h, order, implicit=True)
        anchor = (
            x if order == 1 else mesh.extrapolate(x, self._ahead(self.past, mesh.between, weights))
        )
        # An adaptive step's rtol is of the whole path, which is much longer than the step.
        tolerance = 1e-8 if self.de_giorgi else self.rtol * (1 if self.fixed_step else 10)
        if alpha := self.flow.birth_death:
            start = logs + self._ahead(self.logs, _difference, weights)
            grown = logs + self._forecast(self.logs, _difference, h, degree)
            logs = react(mesh, guess, start, grown, alpha * tau, tolerance)
            mesh = self._mesh(later, logs)
        point, labelled = mesh.proximal(anchor, tau, guess, tolerance)
        return _Trial(mesh, point, logs, order, labelled)

    def _step(self, later: float, unmoved: float) -> _Trial:
        """A step that ends below the energy `unmoved`, which order 1 from rest always does."""
        scale = abs(self.energy) + abs(self.first_energy) + self.mesh.energy.mean_field.magnitude
        try:
            trial = self._proximal(later, 2 if self.order == 2 and self.known else 1, self.known)
            if (
                trial.point.energy
                <= unmoved + ROUND_OFF * scale + self.mesh.energy.mean_field.jitter
            ):
                return trial
        except Unconverged:
            pass
        return self._proximal(later, 1, 0)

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
        super().advance(target)

    def attempt(self, later: float) -> Attempt:
        h, unmoved = later - self.time, self.energy
        if self.flow.driven:
            unmoved += self.flow.work(old := self.current(), old, self.time, later)
        try:
            trial = self._step(later, math.inf if self.flow.coupled else unmoved)
            defect = self._de_giorgi(trial, h, unmoved) if self.de_giorgi else 0.0
        except Unconverged:
            return Attempt(None, retry=0.25)
        step = self.mesh.between(self.past[0], trial.point.x)
        travelled = self._norm(step, trial.logs - self.logs[0])
        trial = trial._replace(unmoved=unmoved, defect=defect, travelled=travelled)
        if self.fixed_step:
            return Attempt(trial)
        error = self._error(trial, step, h, travelled) if trial.labelled else 16.0
        passes = error <= self.control.slack
        if passes and not self.flow.diffusive and self._clears_a_feature(trial, h):
            error = 16.0
        return Attempt(trial, error, trial.order)

    def accept(self, end: _Trial) -> None:
        if self.measured:
            self._account(end)
        if len(end.logs):
            self.gains = self.gains + (end.logs - self.logs[0])[[0, -1]]
        self.mesh, self.point = end.mesh, end.point
        self.past = np.array([end.point.x, self.past[0], self.past[1]])
        self.logs = np.array([end.logs, self.logs[0], self.logs[1]])
        self.sizes = np.array([self.time - self.earlier, self.sizes[0]])
        self.known = min(self.known + 1, 2) if end.labelled else 0
        self.energy, self.path = float(end.point.energy), self.path + end.travelled
        self.defect += end.defect

    def diverged(self) -> SolverError:
        return self.failure(
            f"the minimiser of a step of {self.fixed_step:g} was not found",
            "The energy may have no minimum. Use a smaller step, or let it adapt.",
        )

    def current(self) -> Measure:
        return self.mesh.measure(self.past[0])

    def course(self, size: float) -> tuple[Array, Array]:
        return self.past[0], self._forecast(self.past, self.mesh.between, size, min(self.known, 1))

    def jump(self, later: float) -> None:
        """The next step starts from rest."""
        self._measure_waiting()
        self.work += self.flow.work(measure := self.current(), measure, self.time, later)
        self.past, self.logs = np.array([self.past[0]] * 3), np.array([self.logs[0]] * 3)
        self.sizes, self.known = np.full(2, later - self.time), 0
        self.tick(later)
        self._settle()
        self.energy, self.dissipation = float(self.point.energy), self.dissipation.restarted(later)

    def _clears_a_feature(self, trial: _Trial, h: float) -> bool:
        before, weights = self.past[0], self.mesh.masses
        if len(weights) < len(before):  # The points are the edges of cells.
            weights = np.convolve(weights, [0.5, 0.5])
        scale = (self.length if self.length < np.inf else 1.0) + self.path
        move = Move(before, trial.point.x, weights, h, self.steps, scale)
        return self.steps_over(trial.mesh.energy.mean_field, move)

    def _account(self, trial: _Trial) -> None:
        """Add a step's slope, work and speed to the balance, before the positions change."""
        h, x, old, new = self.time - self.earlier, trial.point.x, self.mesh, trial.mesh
        if self.flow.driven:
            end = new.measure(x)
            later = self.flow.work(end, end, self.earlier, self.time)
            self.work += (trial.unmoved - self.energy + later) / 2
        alpha, cost, zigzag = self.flow.birth_death, 0.0, 0.0
        if not new.energy.mean_field.smooth:
            zigzag = h * new.zigzag(trial.point, old.between(self.past[0], x) / h)
        if alpha or not trial.labelled:
            self._measure_waiting()
            mean, self.reckoned = new.under(new.energy, (old.masses + new.masses) / 2), x
            cost = mean.costs([self.past[0], x])[0] if trial.labelled else self._cost(mean, x)
            cost += fisher_rao.between_weights(old.masses, new.masses, alpha) if alpha else 0.0
        else:
            self.waiting.append((x, h))
        rate = self._slope(new, trial.point, h)
        self.dissipation = self.dissipation.after(self.time, cost / h, rate, excess=zigzag)
        if len(self.waiting) >= self.batch:
            self._measure_waiting()

    def _measure_waiting(self) -> None:
        if not self.waiting:
            return
        positions, sizes = zip(*self.waiting)
        *earlier, last = (self.mesh.costs([self.reckoned, *positions]) / sizes).tolist()
        before = self.dissipation.speed + sum(earlier)
        self.dissipation = self.dissipation._replace(speed=before + last, speed_before=before)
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
            inner = mesh.proximal(x, h * u**3, mesh.move(x, u**3 * whole), 1e-8)[0]
            total += 1.5 * weight * h * u * u * self._cost(mesh, inner.x) / (2 * (h * u**3) ** 2)
        return abs(unmoved - end.energy - total)

    def frame(self, time: float) -> Frame:
        self._measure_waiting()
        mesh, point, work = self.mesh, self.point, self.work
        back = (self.time - time) / self.sizes[0]
        jumped = np.array_equal(self.past[0], self.past[1])
        if back > 1e-9 and not (self.known or jumped):  # It re-coupled the atoms.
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
        speed, slope, _ = self.dissipation.at(time)
        value, excess = point.energy + constant, self.dissipation.excess
        frame = Frame(measure, risk, value, speed, slope, work, excess)
        if self.flow.birth_death and not isinstance(measure, Atoms):
            frame.amplified = self._amplified()
        if self.de_giorgi:
            lost = self.first_energy + self.work - self.energy
            lost = max(lost, ROUND_OFF * abs(self.energy), 1e-300)
            frame.diagnostics["de_giorgi"] = self.defect / lost
        return frame

    def _amplified(self) -> float:
        flow = self.flow
        tailed = tails.cut_ends(flow)
        if flow.brownian and not flow.space.period:  # Diffusion gives any start a tail.
            tailed |= self.mesh.origin[[0, -1]] != flow.space.walls
        masses = np.exp(np.minimum(np.log(self.first_masses[[0, -1]]) + self.gains, 0))
        return (
            float(masses.max(where=tailed & (self.gains > np.log(_GAIN)), initial=0)) / _OVERSTATED
        )

    def _work_after(self, measure: Measure, time: float) -> float:
        """The part of the last step's work that came after a frame within it."""
        if not self.flow.driven:
            return 0.0
        early = max(self.time - self.sizes[0], 0.0)
        first = self._mesh(early, self.logs[1]).measure(self.past[1])
        whole = self.flow.work(first, self.mesh.measure(self.past[0]), early, self.time)
        return whole - self.flow.work(first, measure, early, time)
