"""JKO for atoms: an exact plan and a move of the points, in turn, until the plan stays put."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.geometry import transport
from wgf.geometry.measures import Measure, trusted_atoms
from wgf.geometry.spaces import Circle, per_point, row_dots
from wgf.potentials.base import dot
from wgf.solvers.jko.descent import Body, Point, Unconverged, descend
from wgf.solvers.protocol import ROUND_OFF

#: For each link of a coupling: the moving atom (None if link i has atom i), its anchor, its mass.
Links = tuple[Array | None, Array, Array]


class AtomBody(Body):
    """Atoms keep their weights. The gradient is weighted, and includes the metric's inverse."""

    heights = 0.0  # The size of Psi at the start.

    def measure(self, x: Array) -> Measure:
        return trusted_atoms(self.space._wrap(x).copy(), self.masses, self.space)

    def _weights(self, x: Array) -> Array:
        # An atom without mass still has to follow the flow.
        return per_point(np.maximum(self.masses, 1e-12 / len(x)), x)

    def evaluate(self, x: Array) -> Point:
        field = self.problem._drive.field(x, self.masses, values=True)
        if x is self.origin:
            self.heights = float(np.abs(field.values).max())
        gradient = self.space._tangent(x, field.gradient) * self._weights(x)
        return Point(x, field.energy, field.energy, gradient, field.values)

    def transport(self, x: Array, anchor: Links) -> tuple[float, Array]:
        rows, targets, masses = anchor
        logs = self.space._log(x if rows is None else x[rows], targets)
        cost = dot(masses, self.space._squares(logs)) / 2
        if rows is None:
            return cost, logs * (self._weights(x) / -self.space._mobility)
        pull = np.zeros(x.shape)
        np.add.at(pull, rows, logs * per_point(masses, logs) / -self.space._mobility)
        return cost, pull

    def reset(self) -> None:
        self.held: Array | None = None

    def direction(self, point: Point, tau: float, gradient: Array) -> tuple[Array, bool]:
        free = gradient * (-tau * self.space._mobility / self._weights(point.x))
        step = self.space._allowed(point.x, free)
        before, self.held = self.held, step != free
        return step, before is not None and not np.array_equal(before, self.held)

    def precondition(self, point: Point, tau: float, vector: Array) -> Array:
        step = self.space._tangent(point.x, vector) * (
            tau * self.space._mobility / self._weights(vector)
        )
        return step if self.held is None else step * ~self.held

    def move(self, x: Array, step: Array) -> Array:
        return self.space._exp(x, self.space._tangent(x, step))

    def between(self, x: Array, y: Array) -> Array:
        return self.space._log(x, y)

    def square(self, step: Array) -> float:
        return dot(self.masses, self.space._squares(step))

    def slope(self, point: Point, tau: float) -> float:
        return self.square(self.space._velocity(point.x, point.gradient / self._weights(point.x)))

    def costs(self, path: list[Array]) -> Array:
        return np.array([self.square(self.between(x, y)) for x, y in zip(path, path[1:])])

    def _certified(self, point: Point, anchor: Array, tau: float) -> bool:
        """Whether 2 tau Psi is a dual potential for the plan that pairs atom i with anchor i.

        It is if no other atom would serve an anchor more cheaply. Chords stand in for geodesics,
        which they never exceed, so the test is one matrix product.
        """
        own = self.space._squares(self.between(point.x, anchor))
        x, y = (self._chords(p) for p in (point.x, anchor))
        x, y = x - y.mean(0), y - y.mean(0)
        dual = 2 * tau * (point.notes - point.notes.mean())
        rivals = np.column_stack([-2 * x, dual + row_dots(x, x)])
        probes = np.column_stack([y, np.ones(len(y))])
        with serial_blas():
            least = run_tasks(lambda rows: (probes[rows] @ rivals.T).min(1), spans(len(y), 128))
        gains = own + dual - row_dots(y, y) - np.concatenate(least)
        slack = 1e-8 * dot(self.masses, own) + 1e-14 * np.abs(rivals[:, -1]).max()
        # A better plan is of no use if the energy that it saves is round-off.
        slack += (
            2
            * tau
            * ROUND_OFF
            * (self.heights + np.abs(point.notes).max() + self.problem._drive.magnitude)
        )
        return dot(self.masses, np.maximum(gains, 0)) <= slack

    def _chords(self, x: Array) -> Array:
        if isinstance(self.space, Circle):
            return np.column_stack([np.cos(x), np.sin(x)])
        return x.reshape(len(x), -1) / np.sqrt(self.space._mobility)

    def proximal(
        self, anchor: Array, tau: float, guess: Array, tolerance: float
    ) -> tuple[Point, bool]:
        links: Links = None, anchor, self.masses
        for _ in range(100):
            point = descend(self, links, tau, guess, tolerance)
            if links[0] is None and self._certified(point, anchor, tau):
                return point, True
            cost = transport.cost_matrix(self.space, point.x, anchor)
            plan = transport.optimal_plan(cost, self.masses, self.masses)
            if plan.cost >= 2 * self.transport(point.x, links)[0] * (1 - 1e-9):
                return point, links[0] is None
            if np.ptp(self.masses) == 0:  # The plan is a permutation, so relabel the atoms.
                guess = point.x[plan.rows[np.argsort(plan.columns)]]
            else:
                guess, links = point.x, (plan.rows, anchor[plan.columns], plan.masses)
        raise Unconverged
