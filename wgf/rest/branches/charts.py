"""The equation of rest for species, or under a mobility or a `Dirichlet`, which have no Gibbs map.

The unknowns c chart the densities that are strictly within their bounds: the log of each, or below
a ceiling its logit, is minus a series with those coefficients. At rest, the same series of each
species' potential vanishes. So states with a front are beyond it.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from wgf._base.checks import Array
from wgf.flow.cell_model import CellModel
from wgf.flow.flow import Flow
from wgf.geometry.measures import Measure
from wgf.rest.branches.equations import Point
from wgf.rest.branches.family import Family, Flows


def _basis(flow: Flow, count: int, modes: int) -> Array:
    """Orthogonal columns with mean 0 and mean square 1. Cosines have no slope at a wall."""
    x, k = (np.arange(count) + 0.5) / count, np.arange(1, modes + 1)
    if flow.space.period:
        waves = np.cos(2 * np.pi * np.outer(x, (k + 1) // 2) - np.pi / 2 * (k % 2 == 0))
    elif flow.energy.internal.stiffness:
        waves = np.cos(np.pi * np.outer(x, k))
    else:
        waves = np.linalg.qr(legvander(2 * x - 1, modes))[0][:, 1:]
    return waves / np.sqrt(np.mean(waves**2, axis=0))


class Chart:
    """One problem's masses at the unknowns c, and their `capacities`: their derivatives in u."""

    def __init__(self, member: "Charted", c: Array) -> None:
        from scipy.special import expit

        self.member, model = member, member.model
        u = -(member.bases @ c.reshape(len(member.bases), -1, 1))[..., 0]
        self.masses, self.capacities = np.empty((2, *u.shape))
        for k, (low, room) in enumerate(zip(model.low, model.high - model.low)):
            free, weights = 1 - low.sum(), np.exp(u[k] - u[k].max()) * model.volumes
            held = capacities = weights * (free / weights.sum())
            level = np.log(free / room.sum() + 1e-300) - np.log(np.mean(np.exp(u[k])))
            for _ in range(100 if np.isfinite(room).all() else 0):  # Newton's method, from below.
                held = room * expit(u[k] + level)
                capacities = held * (1 - held / room)
                level += (step := np.clip((free - held.sum()) / capacities.sum(), -2, 2))
                if not abs(step) > 1e-14:
                    break
            self.masses[k], self.capacities[k] = low + held, capacities

    @cached_property
    def potential(self) -> Array:
        model = self.member.model
        psi = model.mean_field(self.masses, 0.0)[1]
        return model.potential(self.masses / model.volumes + 1e-300, psi, 0.0)

    @cached_property
    def moves(self) -> Array:
        """As columns, the change of all the masses with each unknown."""
        from scipy.linalg import block_diag

        each = zip(self.member.bases, self.capacities)
        return block_diag(*((C @ Q / C.sum() - Q) * C[:, None] for Q, C in each))

    @cached_property
    def pushes(self) -> Array:
        """That of the potential."""
        member = self.member
        if (pairs := member.pairs) is None:
            pairs = member.model.second_variation(self.masses)
        local = member.model.hessian(self.masses, 0.0) @ self.moves
        return local + pairs @ self.moves if pairs.any() else local


class Charted(NamedTuple):
    """One problem on the grid. `pairs` is the Hessian of its risk, if that is constant."""

    value: float
    flow: Flow
    model: CellModel
    bases: Array
    pairs: Array | None


class ChartedFamily(Family):
    """Its `members` are `Charted`, with so many `modes` for each species."""

    def __init__(self, flows: Flows, low: float, high: float, edges: Array, modes: int) -> None:
        self.bases = np.array([_basis(m, len(edges) - 1, modes) for m in flows(low).members])
        super().__init__(flows, low, high, edges)

    def _open(self, even: Any) -> Array:
        if self.flows(self.low).energy.mean_field.obstacles:
            raise ValueError("For this problem branches takes no obstacle. End the interval there.")
        return np.ones(len(even.masses), bool)

    def _prepare(self) -> None:
        """It has no Gibbs map to prepare."""

    def _member(self, value: float) -> tuple[Any, list[Array]]:
        if value not in self._marks:
            model = CellModel(flow := self.flows(value), self.cells, thinnest=1e-300)
            size = len(self.bases) * self.bases.shape[2]
            even = np.array([self.cells.masses] * len(self.bases))
            pairs = model.second_variation(even) if flow.energy.mean_field.quadratic else None
            member = Charted(value, flow, model, self.bases, pairs)
            waves = np.cos(np.arange(size) ** 2) * 0.5 ** (np.arange(size) % self.bases.shape[2])
            charts = [Chart(member, share * waves) for share in (0.0, 0.3, -1.0)]
            observed = (
                read(self.state_of(member, charts[1])) for read in flow.observables.values()
            )
            marks = [*(chart.potential.ravel() for chart in charts), charts[2].masses.ravel()]
            marks += [model.totals.ravel(), np.array([model.energy(charts[1].masses, 0.0), 1.0])]
            self._marks[value] = member, [*marks, np.array([1.0, *observed])]  # type: ignore[assignment]
        return self._marks[value]

    def state_of(self, member: Any, point: Any) -> Measure:
        chart = point if isinstance(point, Chart) else Chart(member, point.y[:-1])
        return member.flow.assembled([self.cells.with_masses(x) for x in chart.masses])

    def energies(self, member: Any, state: Measure) -> tuple[float, float]:
        masses = np.array([law.masses for law in member.flow.laws_of(state)])
        return member.model.mean_field(masses, 0.0)[0], member.model.energy(masses, 0.0)


class ChartedEquations:
    """As `Equations`. `projection` takes the potentials to the residual, which is of order 1."""

    def __init__(self, family: ChartedFamily) -> None:
        from scipy.linalg import block_diag

        self.family, self.periodic = family, family.cells.mesh.axes[0].periodic
        first: Any = family.members[0]
        rows, count = block_diag(*family.bases).T, family.bases.shape[1]
        self.to_series, self.volumes = rows / count, first.model.volumes
        sizes = np.zeros(len(rows))
        for member in family.members:
            chart = Chart(member, np.zeros(len(rows)))  # type: ignore[arg-type]
            sizes = np.maximum(sizes, np.abs(np.sum(self.to_series * chart.pushes.T, axis=1)))
        # Short waves are stiff, and a long one may be at its transition.
        each = sizes.reshape(len(family.bases), -1)
        self.scale = float(each[:, :4].max()) or 1.0
        self.projection = -self.to_series / np.maximum(sizes, self.scale)[:, None]
        trial = Chart(first, np.cos(np.arange(len(rows))) / (1 + np.arange(len(rows))) ** 2).masses
        shifted, members = np.roll(trial, count // 7, 1), list[Any](family.members)
        pairs = [[member.model.energy(x, 0.0) for x in (trial, shifted)] for member in members]
        before, after = np.transpose(pairs)
        self.invariant = self.periodic and np.allclose(before, after, 1e-10, 1e-12)

    def point(self, y: Array) -> "ChartedPoint":
        return ChartedPoint(self, y)

    def near(self, masses: Array, share: float) -> "ChartedPoint":
        """The point whose masses are about these. One row is softened, and dealt to the species."""
        family = self.family
        low, high = (family.mixed(share, lambda m, k=k: _bounds(m)[k]) for k in (0, 1))  # type: ignore[misc]
        if masses.ndim == 1:
            from scipy.ndimage import gaussian_filter1d

            count, mode = len(masses), "wrap" if self.periodic else "reflect"
            soft = 0.7 * gaussian_filter1d(masses, count / 30, mode=mode) + 0.3 / count
            masses = np.array([np.roll(soft, k * count // len(low)) for k in range(len(low))])
            masses = low + np.minimum(masses, 0.9 * (high - low))
        empty = np.maximum(1 - (masses - low) / (high - low), 1e-300)
        logits = np.log(masses - low + 1e-300) - np.log(empty) - np.log(self.volumes)
        return self.point(np.append(-self.to_series @ logits.ravel(), share))

    def misplaced(self, point: "ChartedPoint") -> float:
        """About the share of the mass that the rest of the potential would move."""
        phi, C = point.mixed(lambda chart: chart.potential), point.capacities
        excess = phi - (C * phi).sum(1, keepdims=True) / C.sum(1, keepdims=True)
        return float(np.abs(C * excess).sum(1).max() / self.scale)


def _bounds(member: Any) -> tuple[Array, Array]:
    return member.model.low, np.minimum(member.model.high, 1e100)


class ChartedPoint(Point):
    """Each member of the family has its own masses at c, and what they give is interpolated."""

    equations: Any

    def __init__(self, equations: ChartedEquations, y: Array) -> None:
        self.equations, self.y, self.share = equations, y, float(y[-1])
        self._charts: dict[float, Chart] = {}
        self.masses = self.mixed(lambda chart: chart.masses)
        self.capacities = self.mixed(lambda chart: chart.capacities)
        self.residual = self._residual(self.share)

    def mixed(self, read: Any, share: float | None = None) -> Array:
        """Something of the members' charts, by default at the point's own share."""

        def of(member: Any) -> Array:
            if member.value not in self._charts:
                self._charts[member.value] = Chart(member, self.y[:-1])
            return read(self._charts[member.value])

        return self.equations.family.mixed(self.share if share is None else share, of)

    def _residual(self, share: float) -> Array:
        return self.equations.projection @ self.mixed(lambda chart: chart.potential, share).ravel()

    @cached_property
    def _scaled_moves(self) -> Array:
        roots = np.sqrt(self.capacities + 1e-300).reshape(-1, 1)
        return self.mixed(lambda chart: chart.moves) / roots

    @cached_property
    def response(self) -> Array:
        return self._scaled_moves.T @ self._scaled_moves

    @cached_property
    def shift(self) -> Array | None:
        if not (self.equations.invariant and np.abs(self.y[:-1]).max() > 1e-6):
            return None
        waves = self.y[:-1].reshape(len(self.masses), -1, 2)
        change = (waves[..., ::-1] * [1, -1] * np.arange(1, waves.shape[1] + 1)[:, None]).ravel()
        return change / np.linalg.norm(change)

    @cached_property
    def jacobian(self) -> Array:
        ahead, behind = (self._residual(self.share + h) for h in (1e-6, -1e-6))
        square = self.equations.projection @ self.mixed(lambda chart: chart.pushes)
        return np.column_stack([square, (ahead - behind) / 2e-6])

    @cached_property
    def curvatures(self) -> tuple[Array, Array]:
        def second(chart: Chart) -> Array:
            weights = np.divide(masses := chart.member.model.weights, np.mean(masses))
            return (chart.moves.T * np.repeat(weights, chart.masses.shape[1])) @ chart.pushes

        sizes, axes = np.linalg.eigh(self.response)
        # Directions that move only thin tails have no digits, and count as stable.
        faint, root = sizes < 1e-9 * sizes[-1], axes / np.sqrt(np.maximum(sizes, 1e-9 * sizes[-1]))
        matrix = root.T @ self.mixed(second) @ root / self.equations.scale
        matrix = (matrix + matrix.T) / 2 * np.outer(~faint, ~faint) + np.diag(1.0 * faint)
        values, vectors = np.linalg.eigh(matrix)
        if self.shift is not None:
            values[np.abs(self.shift @ self.response @ root @ vectors).argmax()] = 1
        order = np.argsort(values)
        return values[order], (root @ vectors).T[order]
