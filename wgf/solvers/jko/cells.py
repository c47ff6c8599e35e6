"""JKO on a line: the unknown is the quantile function, as the edges of cells of fixed mass."""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry import transport
from wgf.geometry.measures import Measure, cell_rule, trusted_cells
from wgf.geometry.spaces import TURN, Circle
from wgf.potentials.base import dot
from wgf.problems.problem import Problem
from wgf.solvers.jko import chain
from wgf.solvers.jko.descent import Body, Point


class CellBody(Body):
    """On the circle the chain is open, and its two ends may not overlap."""

    def __init__(self, problem: Problem, origin: Array, masses: Array) -> None:
        super().__init__(problem, origin, masses)
        self.places, self.shares = cell_rule(len(masses))
        self.weights = np.outer(self.shares, masses).ravel()
        self.circular = isinstance(self.space, Circle)
        # Entropy keeps cells open, so a move need only not overshoot. A kink in U needs a gap.
        least = 0.0 if problem._drive.smooth or problem.temperature else 1e-9 * np.ptp(origin)
        self.limits = *self.space._walls, 0.05 if problem.temperature else 0.0, float(least)
        self.no_bounds = np.zeros(len(masses) + 2)
        self.reset()

    def reset(self) -> None:
        self.active, self.closed = np.zeros(len(self.masses) + 2, bool), False

    def measure(self, x: Array) -> Measure:
        return trusted_cells(x.copy(), self.masses, self.space)

    def evaluate(self, x: Array) -> Point:
        diffusion, T = self.problem._diffusion, self.problem.temperature
        nodes = x[:-1] + self.places[:, None] * (x[1:] - x[:-1])
        field = self.problem._drive.field(nodes.ravel(), self.weights)
        forces, energy = field.gradient.reshape(nodes.shape), field.energy
        bends = forces
        if T and diffusion.volume is not None:
            logs, slopes, relative = diffusion.cell_volumes(nodes, self.shares)
            forces, bends = forces - T * slopes * relative, forces - T * slopes
            energy -= T * dot(self.masses, logs)
        entropy, gradient, notes = chain.assemble(
            x, self.masses, (forces, bends), self.places, self.shares, T, diffusion.exponent
        )
        return Point(x, field.energy, energy + entropy, gradient, notes)

    def transport(self, x: Array, anchor: Array) -> tuple[float, Array]:
        square, pull = chain.mass_times(self.masses, x - anchor)
        return square / 2, pull

    def _close(self, rows: Array, d: Array, room: float) -> Array:
        """Push the two ends apart, or together, until their distance grows by exactly `room`."""
        load = np.zeros(len(d))
        load[0], load[-1] = 1.0, -1.0
        response = chain.solve_on_face(rows, load, self.active, self.no_bounds)
        return d + response * (d[-1] - d[0] - room) / (response[0] - response[-1])

    def _within(self, rows: Array, load: Array, bound: Array, room: float) -> tuple[Array, bool]:
        d, changed = chain.solve_within(rows, load, self.active, bound)
        closed = self.circular and bool(d[-1] - d[0] > room)
        changed, self.closed = changed or closed != self.closed, closed
        return (self._close(rows, d, room) if closed else d), changed

    def direction(self, point: Point, tau: float, gradient: Array) -> tuple[Array, bool]:
        x, self.rows = point.x, chain.hessian(self.masses, point.notes, 1 / tau, True)
        return self._within(
            self.rows, -gradient, chain.bounds(x, *self.limits), TURN - (x[-1] - x[0])
        )

    def precondition(self, point: Point, tau: float, vector: Array) -> Array:
        d = chain.solve_on_face(self.rows, vector, self.active, self.no_bounds)
        return self._close(self.rows, d, 0.0) if self.closed else d

    def move(self, x: Array, step: Array) -> Array:
        low, high, keep, least = self.limits
        if self.circular:
            middle = (x[0] + step[0] + x[-1] + step[-1]) / 2
            low, high = middle - np.pi, middle + np.pi
        return chain.moved(x, step, low, high, keep, least)

    def extrapolate(self, x: Array, step: Array) -> Array:
        return x + step

    def between(self, x: Array, y: Array) -> Array:
        return y - x

    def square(self, step: Array) -> float:
        return chain.mass_times(self.masses, step)[0]

    def noise(self, point: Point, tau: float) -> float:
        reach = max(abs(point.x[0]), abs(point.x[-1]))
        return (1e-28 / tau + 1e-31 * float(point.notes[0].sum())) * reach**2

    def slope(self, point: Point, tau: float) -> float:
        # A trace of stiffness keeps round-off in the narrowest cells out of the norm.
        x, instant = point.x, 1e-3 * tau
        rows = chain.hessian(self.masses, point.notes, 1 / instant, False)
        self.reset()
        bound = chain.bounds(x, *self.limits)
        d = self._within(rows, -point.gradient, bound, TURN - (x[-1] - x[0]))[0]
        return self.square(d) / instant**2

    def costs(self, path: list[Array]) -> Array:
        edges = np.array(path)
        return transport.step_costs(edges[:-1], edges[1:], self.masses)
