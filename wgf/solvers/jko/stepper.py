"""The sequence of proximal steps: their size, their order, and the balance along them."""

from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf.geometry import transport
from wgf.geometry.measures import spread
from wgf.problems.diffusion import mean_rate
from wgf.problems.problem import Problem
from wgf.solvers.jko.descent import Body, Point, Unconverged
from wgf.solvers.protocol import ROUND_OFF, Frame, Stepper, on_grid, toward


class Movement(Stepper):
    """`past` holds the last three positions, newest first, and `sizes` the steps between them."""

    saved = (
        "past",
        "sizes",
        "known",
        "size",
        "energy",
        "rate",
        "path",
        "totals",
        "gains",
        "defect",
    )

    def __init__(self, problem: Problem, end: float, chosen: dict[str, Any], body: Body) -> None:
        super().__init__(problem, end, chosen)
        self.body, point = body, body.evaluate(body.origin)
        if not np.isfinite(point.energy + np.sum(point.gradient)):
            raise self.failure("V or U is not finite at the start", "Check them there.")
        self.past, self.sizes, self.known = np.array([body.origin] * 3), np.ones(2), 0
        self.first_energy = self.energy = float(point.energy)
        self.length = spread(body.measure(body.origin)) or np.inf
        pace = np.sqrt(body.slope(point, 1e-4 * min(end, 1.0)))
        self.size = float(min(1e-4 * end, 1e-3 * min(self.length, 1e3) / (pace + 1e-300)))
        self.rate, self.path = 0.0, 0.0  # The latest slope, and the length travelled.
        self.totals, self.gains, self.defect = np.zeros(2), np.zeros(2), 0.0
        # POT measures steps in batches: positions and sizes wait here until the next frame.
        self.waiting: list[tuple[Array, float]] = []
        self.measured, self.point = body.origin, point
        self.batch = int(np.clip(2**16 // body.origin.size, 1, 64))

    def restore(self, state: Array) -> None:
        super().restore(state)
        self.measured, self.point = self.past[0], self.body.evaluate(self.past[0])

    def _forecast(self, h: float, degree: int) -> Array:
        """The step that the polynomial through the last `degree` + 1 positions would take."""
        x, (h1, h2) = self.past[0], self.sizes
        if degree == 0:
            return np.zeros(x.shape)
        pace = self.body.between(x, self.past[1]) / -h1
        if degree == 1:
            return h * pace
        older = (-h1 * pace - self.body.between(x, self.past[2])) / h2
        return h * pace + h * (h + h1) / (h1 + h2) * (pace - older)

    def _attempt(self, h: float, order: int, degree: int) -> tuple[Point, bool]:
        x, body, tau = self.past[0], self.body, h
        anchor, guess = x, body.move(x, self._forecast(h, degree))
        if order == 2:  # BDF2 is a plain step, a little shorter, from an extrapolated measure.
            ratio = h / self.sizes[0]
            tau = h * (1 + ratio) / (1 + 2 * ratio)
            anchor = body.extrapolate(x, self._forecast(h, 1) * ratio / (1 + 2 * ratio))
        tolerance = 1e-8 if self.chosen["de_giorgi"] else self.chosen["rtol"]
        tolerance *= 1 if self.chosen["step"] or self.chosen["de_giorgi"] else 10
        with np.errstate(all="ignore"):
            return body.proximal(anchor, tau, guess, tolerance)

    def _step(self, h: float) -> tuple[Point, bool, int]:
        """The new point, whether labels were kept, and the order used."""
        order = 2 if self.chosen["order"] == 2 and self.known else 1
        scale = abs(self.energy) + abs(self.first_energy) + self.problem._drive.magnitude
        try:
            point, labelled = self._attempt(h, order, self.known)
            if point.energy <= self.energy + ROUND_OFF * scale:
                return point, labelled, order
        except Unconverged:
            pass
        return *self._attempt(h, 1, 0), 1

    def _error(self, x: Array, h: float, order: int, travelled: float) -> float:
        """The step's error over what is allowed: rtol times the length that the flow covers."""
        body, degree = self.body, min(order, self.known)
        miss = np.sqrt(body.square(body.between(self.past[0], x) - self._forecast(h, degree)))
        ahead = min(self.length, travelled / h * (self.end - self.time))
        length = max(self.path, ahead) + 1e-6 * np.sqrt(body.square(np.abs(x))) + 1e-300
        error = (miss / length) ** 2 if degree == 0 else miss / length / (2.0, 4.0)[degree - 1]
        return float(error / self.chosen["rtol"])

    def advance(self, target: float) -> None:
        fixed, body = self.chosen["step"], self.body
        if not fixed:
            self.require_headway(self.size)
        later = (
            on_grid(self.steps + 1, fixed, self.end)
            if fixed
            else toward(self.time, target, self.size)
        )
        h = later - self.time
        try:
            point, labelled, order = self._step(h)
            defect = self._de_giorgi(point, h) if self.chosen["de_giorgi"] else 0.0
        except Unconverged:
            if fixed:
                raise self.failure(
                    f"the minimiser of a step of {fixed:g} was not found",
                    "The energy may have no minimum. Use a smaller step, or let it adapt.",
                ) from None
            self.size = h / 4
            return
        travelled = float(np.sqrt(body.square(body.between(self.past[0], point.x))))
        if not fixed:
            error = self._error(point.x, h, order, travelled) if labelled else 16.0
            self.size = h * min(max(0.9 * (error + 1e-12) ** (-1 / (order + 1)), 0.1), 2.0)
            if error > 1.5:
                return
        rate = body.slope(point, h)
        # The slope at the start may be infinite, so the first step goes by its end.
        self.gains[1] = h * mean_rate(self.rate if self.steps else rate, rate)
        self.totals[1] += self.gains[1]
        self.waiting.append((point.x, h))
        if len(self.waiting) >= self.batch or not labelled:
            self._measure(labelled)
        self.point, self.past = point, np.array([point.x, self.past[0], self.past[1]])
        self.sizes, self.known = (
            np.array([h, self.sizes[0]]),
            min(self.known + 1, 2) if labelled else 0,
        )
        self.energy, self.rate, self.path = float(point.energy), rate, self.path + travelled
        self.time, self.steps, self.defect = later, self.steps + 1, self.defect + defect

    def _measure(self, labelled: bool = True) -> None:
        if not self.waiting:
            return
        positions, sizes = zip(*self.waiting)
        costs = self.body.costs([self.measured, *positions])
        if not labelled:
            costs[-1] = self._distance(positions[-1]) ** 2
        self.gains[0] = costs[-1] / sizes[-1]
        self.totals[0] += np.sum(costs / sizes)
        self.waiting, self.measured = [], positions[-1]

    def _distance(self, x: Array) -> float:
        return transport.w2(self.body.measure(self.past[0]), self.body.measure(x))

    def _de_giorgi(self, point: Point, h: float) -> float:
        """|drop - W2^2 / 2h - the integral over r < h of W2^2(minimiser for r) / 2r^2|."""
        body, x = self.body, self.past[0]
        total, whole = self._distance(point.x) ** 2 / (2 * h), body.between(x, point.x)
        # With r = h u^3 the nodes crowd toward 0, where stiff modes relax.
        for node, weight in zip(*leggauss(12)):
            u = (1 + node) / 2
            with np.errstate(all="ignore"):
                inner = body.proximal(x, h * u**3, body.move(x, u**3 * whole), 1e-8)[0]
            total += 1.5 * weight * h * u * u * self._distance(inner.x) ** 2 / (2 * (h * u**3) ** 2)
        return abs(self.energy - point.energy - total)

    def inspect(self, frame: Frame) -> str | None:
        if self.moving == "edges" and len(self.body.masses) < 8:
            return f"{len(self.body.masses)} cells are too few to resolve any density. Raise n."
        return None

    def frame(self, time: float) -> Frame:
        self._measure()
        body, point = self.body, self.point
        back = (self.time - time) / self.sizes[0]
        if back > 1e-9 and not self.known:  # The step re-coupled the atoms, so this does too.
            raise self.failure(
                "a step split its atoms, so no frame of the same atoms lies within it",
                "Put the frames on multiples of the step, or use a smaller step.",
            )
        if back > 1e-9:
            point = body.evaluate(body.move(point.x, back * body.between(point.x, self.past[1])))
        measure, constant = body.measure(point.x), self.problem._drive.constant
        risk = point.risk + constant - self.problem._penalty(*measure._nodes())
        speed, slope = self.totals - back * self.gains
        frame = Frame(measure, risk, point.energy + constant, speed, slope)
        if self.chosen["de_giorgi"]:
            drop = max(self.first_energy - self.energy, ROUND_OFF * abs(self.energy), 1e-300)
            frame.diagnostics["de_giorgi"] = self.defect / drop
        return frame
