"""JKO for atoms: an exact plan and a move of the points, in turn, until the plan stays put."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.flow.energy import Energy
from wgf.geometry import transport
from wgf.geometry.measures import Measure, trusted_atoms
from wgf.geometry.space import Space, dot, per_point, row_dots
from wgf.solvers.jko.descent import Iterate, Lagrangian, Unconverged, Variation, descend
from wgf.solvers.kinks import Traps
from wgf.stepping.stepper import ROUND_OFF

#: For each link of a coupling: the moving atom (None if link i has atom i), its anchor, its mass.
Links = tuple[Array | None, Array, Array]


class MovingAtoms(Lagrangian):
    """The gradient is weighted, and includes the metric's inverse."""

    arrays = "points", "weights"

    def __init__(self, space: Space, energy: Energy, origin: Array, masses: Array) -> None:
        super().__init__(space, energy, origin, masses)
        self.first_psi = 0.0  # The size of Psi at the origin, which `evaluate` notes.
        self.traps, self.closed = Traps.of(space, energy.mean_field), np.empty(0)

    def prepare(self, x: Array) -> None:
        if self.traps is not None:
            self.closed = self.traps.closed(self.energy.mean_field, x, self.masses)

    def counted(self, x: Array, miss: Array) -> Array:
        # A trapped atom is exactly in place. Only the time of its arrival matters, to the balance.
        return (
            miss
            if self.traps is None
            else miss * np.where(self.traps.holds(x, self.closed), 0.03, 1)
        )

    def zigzag(self, point: Iterate, velocity: Array) -> float:
        return self.square(
            self.space.velocity(point.x, point.gradient / self._weights(point.x)) - velocity
        )

    def measure(self, x: Array) -> Measure:
        return trusted_atoms(self.space.wrap(x).copy(), self.masses, self.space)

    def _weights(self, x: Array) -> Array:
        # An atom without mass still has to follow the flow.
        return per_point(np.maximum(self.masses, 1e-12 / len(x)), x)

    def evaluate(self, x: Array) -> Iterate:
        field = self.energy.mean_field.field(x, self.masses, values=True)
        if self.traps is not None:
            self.traps.least_gradient(self.energy.mean_field, x, self.masses, field.gradient)
        if x is self.origin:
            self.first_psi = float(np.abs(field.values).max())
        gradient = self.space.tangent(x, field.gradient) * self._weights(x)
        return Iterate(x, field.energy, field.energy, gradient, field.values)

    def variation(self, x: Array) -> Variation:
        field = self.energy.mean_field.field(x, self.masses, values=True)
        return Variation(field.energy, field.values, np.zeros(len(x)))

    def transport(self, x: Array, anchor: Links) -> tuple[float, Array]:
        rows, targets, masses = anchor
        logs = self.space.log(x if rows is None else x[rows], targets)
        cost = dot(masses, self.space.squared_norms(logs)) / 2
        if rows is None:
            return cost, logs * (self._weights(x) / -self.space.positive_mobility)
        pull = np.zeros(x.shape)
        np.add.at(pull, rows, logs * per_point(masses, logs) / -self.space.positive_mobility)
        return cost, pull

    def reset(self) -> None:
        self.held: Array | None = None

    def direction(self, point: Iterate, tau: float, gradient: Array) -> tuple[Array, bool]:
        free = gradient * (-tau * self.space.mobility / self._weights(point.x))
        step = self.space.within_walls(point.x, free)
        if self.traps is not None:
            step = step * ~self.traps.holds(point.x, self.closed)
        before, self.held = self.held, step != free
        return step, before is not None and not np.array_equal(before, self.held)

    def precondition(self, point: Iterate, tau: float, vector: Array) -> Array:
        step = self.space.tangent(point.x, vector) * (
            tau * self.space.mobility / self._weights(vector)
        )
        return step if self.held is None else step * ~self.held

    def move(self, x: Array, step: Array) -> Array:
        moved = self.space.exp(x, self.space.tangent(x, step))
        return moved if self.traps is None else self.traps.caught(x, moved, self.closed)

    def between(self, x: Array, y: Array) -> Array:
        return self.space.log(x, y)

    def square(self, step: Array) -> float:
        return dot(self.masses, self.space.squared_norms(step))

    def slope(self, point: Iterate, tau: float) -> float:
        return self.square(self.space.velocity(point.x, point.gradient / self._weights(point.x)))

    def costs(self, path: list[Array]) -> Array:
        return np.array([self.square(self.between(x, y)) for x, y in zip(path, path[1:])])

    def _certified(self, point: Iterate, anchor: Array, tau: float) -> bool:
        """Whether 2 tau Psi is a dual potential for the plan that pairs atom i with anchor i.

        It is if no other atom would serve an anchor more cheaply.
        """
        own = self.space.squared_norms(self.between(point.x, anchor))
        dual = 2 * tau * (point.psi - point.psi.mean())
        least, size = self._cheapest(point.x, anchor, dual)
        slack = 1e-8 * dot(self.masses, own) + ROUND_OFF * size
        # A better plan is of no use if the energy that it saves is round-off.
        magnitude = self.first_psi + np.abs(point.psi).max() + self.energy.mean_field.magnitude
        slack += 2 * tau * (ROUND_OFF * magnitude + self.energy.mean_field.jitter)
        return dot(self.masses, np.maximum(own + dual - least, 0)) <= slack

    def _cheapest(self, points: Array, anchor: Array, dual: Array) -> tuple[Array, float]:
        """For each anchor, a lower bound on cost + dual over the atoms; and the terms' size.

        Chords, which never exceed geodesics, make that one matrix product.
        """
        x, y = self.space.embedded(points), self.space.embedded(anchor)
        if x is None or y is None:
            costs = transport.cost_matrix(self.space, anchor, points)
            return (costs + dual).min(1), float(np.abs(dual).max())
        x, y = x - y.mean(0), y - y.mean(0)
        rivals = np.column_stack([-2 * x, dual + row_dots(x, x)])
        probes = np.column_stack([y, np.ones(len(y))])
        with serial_blas():
            least = run_tasks(lambda rows: (probes[rows] @ rivals.T).min(1), spans(len(y), 128))
        return row_dots(y, y) + np.concatenate(least), float(np.abs(rivals[:, -1]).max())

    def _allowed_costs(self, x: Array, anchor: Array) -> Array:
        """Squared distances, which no plan can afford where a frozen coordinate would change."""
        cost = transport.cost_matrix(self.space, x, anchor)
        for k in np.flatnonzero(self.space.mobility == 0):
            cost[x[:, k, None] != anchor[:, k]] += 2 * cost.trace()
        return cost

    def proximal(
        self, anchor: Array, tau: float, guess: Array, tolerance: float
    ) -> tuple[Iterate, bool]:
        links: Links = None, anchor, self.masses
        for _ in range(100):
            point = descend(self, links, tau, guess, tolerance)
            if links[0] is None and self._certified(point, anchor, tau):
                return point, True
            cost = self._allowed_costs(point.x, anchor)
            plan = transport.optimal_plan(cost, self.masses, self.masses)
            if plan.cost >= 2 * self.transport(point.x, links)[0] * (1 - 1e-9):
                return point, links[0] is None
            if np.ptp(self.masses) == 0:  # The plan is a permutation, so relabel the atoms.
                guess = point.x[plan.rows[np.argsort(plan.columns)]]
            else:
                guess, links = point.x, (plan.rows, anchor[plan.columns], plan.masses)
        raise Unconverged
