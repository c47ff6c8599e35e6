"""JKO on a line: the unknown is the quantile function, as the edges of cells of given mass.

In the quantile function W2 is a flat L2 norm, so a step is an ordinary minimisation over ordered
edges (Blanchet, Calvez and Carrillo, 2008). Here that function is piecewise linear.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.energy import Energy
from wgf.geometry import transport
from wgf.geometry.measures import Cells, trusted_cells
from wgf.geometry.mesh import cell_rule
from wgf.geometry.space import Space, dot
from wgf.solvers.jko import chain
from wgf.solvers.jko.descent import Iterate, Lagrangian, Variation
from wgf.solvers.jko.remesh import remeshed


class MovingCells(Lagrangian):
    """On the circle the chain is open, and its two ends may not overlap."""

    arrays = "edges", "masses"

    def __init__(self, space: Space, energy: Energy, origin: Array, masses: Array) -> None:
        super().__init__(space, energy, origin, masses)
        self.places, self.shares = cell_rule(len(masses))
        self.period, diffusive = (
            space.period or 0.0,
            energy.internal.present or energy.mean_field.steep,
        )
        # Pressure or a steep U keeps cells open, so a move need only not overshoot.
        # A kink in U needs a gap, and so does a cap.
        least = 0.0 if energy.mean_field.smooth or diffusive else 1e-9 * np.ptp(origin)
        widths = np.maximum(masses / energy.internal.cap, least)
        self.limits = *map(float, space.walls), 0.05 if diffusive else 0.0, widths
        if energy.internal.capped and (extra := np.maximum(widths - np.diff(origin), 0)).any():
            # Cutting the start into cells may have left some a little above the cap.
            wider = origin + np.append(0, np.cumsum(extra)) - extra.sum() / 2
            self.origin = chain.moved(wider, np.zeros(len(wider)), *self.limits)
        self.no_bounds = np.zeros(len(masses) + 2)
        self.reset()

    def reset(self) -> None:
        self.active, self.closed = np.zeros(len(self.masses) + 2, bool), False

    def measure(self, x: Array) -> Cells:
        return trusted_cells(x.copy(), self.masses, self.space)

    def evaluate(self, x: Array) -> Iterate:
        internal, T = self.energy.internal, self.energy.internal.temperature
        nodes = x[:-1] + self.places[:, None] * (x[1:] - x[:-1])
        weights = (self.shares[:, None] * self.masses).ravel()
        field = self.energy.mean_field.field(nodes.ravel(), weights)
        forces = slopes = field.gradient.reshape(nodes.shape)
        value = field.energy
        if weighted := internal.is_weighted:
            T = 0.0
        if T and internal.volume is not None:
            logs, log_slopes, relative = internal.volume.on_cells(x)
            forces, slopes = forces - T * log_slopes * relative, forces - T * log_slopes
            value -= T * dot(self.masses, logs)
        entropy, gradient, stiffness, curvature = chain.assemble(
            x, self.masses, (forces, slopes), self.places, self.shares, T, internal.exponent
        )
        if weighted and internal.volume is not None:  # A pressure acts on the area of a shell.
            volumes = np.diff(x) * np.exp(internal.log_volumes(x))
            areas, local = np.exp(internal.volume.log(x)), internal.local(self.masses / volumes)
            value += dot(self.masses, local.per_mass)
            pressures = self.masses / volumes * local.pressure_per_mass
            gradient += areas * np.diff(pressures, prepend=0, append=0)
            stiffness += self.masses * local.diffusivity / np.diff(x) ** 2
        for table in () if weighted else internal.tables:
            density = self.masses / (widths := np.diff(x))
            local = table(density)
            value += dot(self.masses, local.per_mass) + table.constant(self.space)
            gradient += np.diff(density * local.pressure_per_mass, prepend=0, append=0)
            stiffness += density * local.diffusivity / widths
        missed = (
            self._across_kinks(x, gradient) if len(self.energy.mean_field.features.kinks) else 0.0
        )
        if self.energy.mean_field.steep:
            near = self.energy.mean_field.correction(trusted_cells(x, self.masses, self.space))
            missed, gradient, stiffness = (
                missed + near.energy,
                gradient + near.gradient,
                stiffness + near.stiffness,
            )
        risk, value = field.energy + missed, value + entropy + missed
        return Iterate(x, risk, value, gradient, None, stiffness, curvature)

    def _across_kinks(self, x: Array, gradient: Array) -> float:
        """What Gauss nodes miss of V in the cells that hold a kink; its gradient is added in place.

        A kink at c is turn * max(x - c, 0) plus a smooth part. With its exact mean over a cell,
        the force does not jump as nodes pass it.
        """
        features = self.energy.mean_field.features
        kinks = x[0] + (features.kinks - x[0]) % self.period if self.period else features.kinks
        inside = (x[0] < kinks) & (kinks < x[-1])
        cell = x.searchsorted(kinks[inside]) - 1
        width, load = x[cell + 1] - x[cell], features.turns[inside] * self.masses[cell]
        past = (x[cell + 1] - kinks[inside]) / width  # The share of the cell beyond the kink.
        beyond = np.maximum(self.places[:, None] - (1 - past), 0)
        on_right = (self.shares * self.places) @ (beyond > 0)
        np.add.at(gradient, cell, load * (past**2 / 2 - self.shares @ (beyond > 0) + on_right))
        np.add.at(gradient, cell + 1, load * (past - past**2 / 2 - on_right))
        return dot(load * width, past**2 / 2 - self.shares @ beyond)

    def variation(self, x: Array) -> Variation:
        cells, internal = self.measure(x), self.energy.internal
        field = self.energy.mean_field.field(*cells.nodes(), values=True)
        psi = self.shares @ field.values.reshape(len(self.shares), -1)
        near = self.energy.mean_field.correction(cells)
        field, psi = field._replace(energy=field.energy + near.energy), psi + near.psi
        if not internal.present:
            return Variation(field.energy, psi, np.zeros(len(psi)))
        value, diffusivity = (
            internal.value(cells),
            internal.local(internal.density(cells)).diffusivity,
        )
        return Variation(field.energy + value, psi + internal.variation(cells), diffusivity)

    def remeshed(self, positions: Array, log_masses: Array) -> tuple[Array, Array] | None:
        return remeshed(positions, log_masses)

    def transport(self, x: Array, anchor: Array) -> tuple[float, Array]:
        square, pull = chain.mass_times(self.masses, x - anchor)
        return square / 2, pull

    def _close(self, rows: Array, d: Array, room: float) -> tuple[Array, Array]:
        """Push the two ends apart, or together, until their distance grows by exactly `room`.

        Returns the step, and the load that does so.
        """
        load = np.zeros(len(d))
        load[0], load[-1] = 1.0, -1.0
        response = chain.solve_on_face(rows, load, self.active, self.no_bounds)
        push = (d[-1] - d[0] - room) / (response[0] - response[-1])
        d = d + response * push
        d[-1] = d[0] + room  # Exactly, since any overlap is multiplied by the whole pressure.
        return d, load * push

    def _within(self, rows: Array, load: Array, x: Array) -> tuple[Array, bool]:
        """The step from x under all the constraints, and whether those in force changed."""
        bound, room = chain.bounds(x, *self.limits), self.period - (x[-1] - x[0])
        # Closing a gap of round-off against the pressure would swamp the last of the descent.
        room *= abs(room) > 1e-14 * self.period
        d, changed = chain.solve_within(rows, load, self.active, bound)
        closed = bool(self.period) and bool(d[-1] - d[0] > room)
        changed, self.closed = changed or closed != self.closed, closed
        for _ in range(20 if closed else 0):  # The push may press more cells to a cap.
            load = load + self._close(rows, d, room)[1]
            d, again = chain.solve_within(rows, load, self.active, bound)
            if not again:
                d[-1] = d[0] + room
                break
        return d, changed

    def direction(self, point: Iterate, tau: float, gradient: Array) -> tuple[Array, bool]:
        self.rows = chain.hessian(self.masses, point.stiffness, point.curvature, 1 / tau, True)
        return self._within(self.rows, -gradient, point.x)

    def precondition(self, point: Iterate, tau: float, vector: Array) -> Array:
        d = chain.solve_on_face(self.rows, vector, self.active, self.no_bounds)
        return self._close(self.rows, d, 0.0)[0] if self.closed else d

    def move(self, x: Array, step: Array) -> Array:
        low, high, keep, least = self.limits
        if self.period:
            middle = (x[0] + step[0] + x[-1] + step[-1]) / 2
            low, high = middle - self.period / 2, middle + self.period / 2
        return chain.moved(x, step, low, high, keep, least)

    def extrapolate(self, x: Array, step: Array) -> Array:
        return x + step

    def between(self, x: Array, y: Array) -> Array:
        return y - x

    def square(self, step: Array) -> float:
        return chain.mass_times(self.masses, step)[0]

    def noise(self, point: Iterate, tau: float) -> float:
        reach = max(abs(point.x[0]), abs(point.x[-1]))
        return (1e-28 / tau + 1e-31 * float(point.stiffness.sum())) * reach**2

    def slope(self, point: Iterate, tau: float) -> float:
        # A trace of stiffness keeps round-off in the narrowest cells out of the norm.
        x, instant = point.x, 1e-3 * tau
        rows = chain.hessian(self.masses, point.stiffness, point.curvature, 1 / instant, False)
        self.reset()
        return self.square(self._within(rows, -point.gradient, x)[0]) / instant**2

    def costs(self, path: list[Array]) -> Array:
        """Edges keep their order, so that is their own coupling's cost. POT measures the last."""
        own = [self.square(after - before) for before, after in zip(path, path[1:-1])]
        return np.append(own, transport.step_costs(path[-2][None], path[-1][None], self.masses))
