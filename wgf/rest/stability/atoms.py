"""The flow linearised at atoms, which can move and can split.

A displacement of the mass at x_i is its mean plus a part with mean 0. The means obey the Jacobian
of the atoms' velocities. The rest leaves Psi unchanged to first order, so it grows at the
eigenvalues of minus the Hessian of Psi at x_i. Both are taken by differences, in coordinates that
are orthonormal in the flow's metric, where they are symmetric.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.measures import Atoms, normalised_weights, trusted_atoms
from wgf.rest.stability.spectrum import MOST_UNKNOWNS, NotAtRest, Spectrum, leading
from wgf.rest.stability.symmetries import Symmetries

#: The step of the differences, as a share of the state's size.
_STEP = 4e-4
#: Lighter atoms have died.
_DEAD = 1e-9


class _Chart:
    """Coordinates near atoms: one for each atom and direction, then one for each weight.

    `frames` has shape (n, directions, size), and holds unit vectors. They are zero in a direction
    that is `held`, where a wall pushes back. The weights count only with birth and death.
    """

    def __init__(self, flow: Flow, atoms: Atoms, step: float) -> None:
        self.flow, self.space, self.atoms, self.step = flow, flow.space, atoms, step
        (x, weights), space = atoms.nodes(), flow.space
        scales = np.sqrt(space.mobility * np.ones(space.size))
        axes = [space.tangent(x, np.resize(axis, x.shape)) for axis in np.diag(scales)]
        frames = np.stack(axes, 1).reshape(len(x), space.size, space.size)
        if not np.array_equal(frames, np.broadcast_to(np.diag(scales), frames.shape)):
            _, sizes, directions = np.linalg.svd(frames / np.sqrt(space.positive_mobility))
            frames = directions[:, sizes[0] > 0.5] * np.sqrt(space.positive_mobility)
        frames = frames[:, np.abs(frames[0]).max(1) > 0]
        self.frames, self.roots = frames, np.sqrt(weights)
        self.ahead, self.behind = self._room(1), self._room(-1)
        pull = self._pull(x, flow.energy.mean_field.gradient(x, weights))
        firm = np.abs(pull) > 1e-7 * (flow.energy.mean_field.magnitude + np.abs(pull).max())
        self.held = firm & np.where(pull > 0, ~self.ahead, ~self.behind)
        self.frames = frames * ~self.held[..., None]
        self.moves = self.held.size
        self.size = self.moves + len(x) * bool(flow.birth_death)

    def _room(self, sign: int) -> Array:
        """Whether each atom can take a step along each direction."""
        x, space, columns = self.atoms.points, self.space, []
        for frame in self.frames.swapaxes(0, 1):
            v = sign * self.step * frame.reshape(x.shape)
            columns.append(space.squared_norms(space.log(x, space.exp(x, v))) > 0.99 * self.step**2)
        return np.column_stack(columns)

    def along(self, vectors: Array) -> Array:
        """The components of a vector at each atom, with shape (n, directions)."""
        flat = vectors.reshape(len(vectors), -1) / self.space.positive_mobility
        return np.einsum("nkd,nd->nk", self.frames, flat)

    def _pull(self, x: Array, gradient: Array) -> Array:
        return self.along(self.space.tangent(x, gradient * -self.space.mobility))

    def changes(self, z: Array) -> tuple[Array, Array]:
        """The displacement of each atom at these coordinates, and the change of its log weight."""
        steps = z[: self.moves].reshape(self.held.shape) / self.roots[:, None]
        growth = z[self.moves :] * np.sqrt(self.flow.birth_death)
        shifts = np.einsum("nk,nkd->nd", steps, self.frames).reshape(self.atoms.points.shape)
        return shifts, growth / self.roots if len(growth) else 0 * self.roots

    def at(self, z: Array) -> Atoms:
        """The atoms with these coordinates."""
        return _moved(self.atoms, *self.changes(z))

    def velocity(self, z: Array) -> Array:
        """The rate at which the coordinates change."""
        (x, weights), alpha = self.at(z).nodes(), self.flow.birth_death
        field = self.flow.energy.mean_field.field(x, weights, values=bool(alpha))
        moves = (self.roots[:, None] * self._pull(x, field.gradient)).ravel()
        if not alpha:
            return self.flow.energy.finite(moves)
        growth = self.flow.metric.growth(weights, field.values) * self.roots / np.sqrt(alpha)
        return self.flow.energy.finite(np.append(moves, growth))

    def jacobian(self, share: float) -> Array:
        """Of `velocity`, with this share of the step. Differences at a wall are one-sided."""
        each, weights = (
            np.repeat(self.roots, self.held.shape[1]),
            self.roots[: self.size - self.moves],
        )
        relative = weights * _STEP / np.sqrt(self.flow.birth_death or 1.0)
        ahead, behind = (
            share * np.append(each * self.step * room.ravel(), relative)
            for room in (self.ahead, self.behind)
        )
        columns = [
            (self.velocity(a * unit) - self.velocity(-b * unit)) / (a + b + 1e-300)
            for unit, a, b in zip(np.eye(self.size), ahead, behind)
        ]
        return np.column_stack(columns)

    def splitting(self, share: float) -> Array:
        """Minus the Hessian of Psi at each atom, with shape (n, directions, directions)."""
        x, field = self.atoms.points, self.flow.energy.mean_field.field

        def pull(k: int, steps: Array) -> Array:
            moved = self.space.exp(x, (steps[:, None] * self.frames[:, k]).reshape(x.shape))
            return self._pull(moved, field(*self.atoms.nodes(), moved).gradient)

        sides = zip(share * self.step * self.ahead.T, share * self.step * self.behind.T)
        columns = [
            (pull(k, a) - pull(k, -b)) / (a + b + 1e-300)[:, None] for k, (a, b) in enumerate(sides)
        ]
        return np.stack(columns, 2)

    def excluded(self, symmetries: Symmetries) -> Array:
        """Columns for the directions that are held, for the total mass, and for symmetries."""
        from scipy.linalg import svd

        x, columns = self.atoms.points, [np.eye(self.size)[:, np.flatnonzero(self.held)]]
        if self.flow.birth_death:
            columns.append(np.append(np.zeros(self.moves), self.roots)[:, None])
        orbit = [
            (self.roots[:, None] * self.along(symmetries.field(row, x))).ravel()
            for row in symmetries.drawn(self.moves)
        ]
        if orbit:
            directions, sizes, _ = svd(np.column_stack(orbit), full_matrices=False)
            moving = directions[:, sizes > 1e-3 * np.sqrt(len(orbit) / symmetries.count)]
            columns.append(np.pad(moving, ((0, self.size - self.moves), (0, 0))))
        return np.hstack(columns)


def _moved(atoms: Atoms, shifts: Array, growth: Array) -> Atoms:
    assert atoms.space is not None
    points = atoms.space.exp(atoms.points, shifts)
    return trusted_atoms(points, normalised_weights(atoms.weights, growth), atoms.space)


def _merged(atoms: Atoms, reach: float) -> Atoms:
    """Without dead atoms, and with those that have gathered within `reach` as one."""
    assert (space := atoms.space) is not None
    x, weights = (values[atoms.weights > _DEAD] for values in atoms.nodes())
    points, totals = list[Array](), list[float]()
    while len(x) and len(points) <= MOST_UNKNOWNS:
        offsets = space.log(np.resize(x[:1], x.shape), x)
        near = space.squared_norms(offsets) <= reach**2
        totals.append(weights[near].sum())
        points.append(space.exp(x[:1], np.average(offsets[near], 0, weights[near])[None])[0])
        x, weights = x[~near], weights[~near]
    return trusted_atoms(np.array(points), np.array(totals) / np.sum(totals), space)


class _Rates(NamedTuple):
    """Of moves, with their vectors as columns; of splits by atom, with theirs; and the noise."""

    moves: Array
    vectors: Array
    splits: Array
    directions: Array
    noise: float

    @classmethod
    def of(cls, chart: _Chart, share: float, excluded: Array, count: int, split: bool) -> "_Rates":
        matrix = chart.jacobian(share)
        moves, vectors = leading((matrix + matrix.T) / 2, excluded, count)
        blocks = np.zeros((0, 1, 1))
        if split:
            blocks = chart.splitting(share)
            blocks = (blocks + blocks.swapaxes(1, 2)) / 2
        sizes = np.abs(np.append(matrix.diagonal(), blocks))
        # A held direction becomes an eigenvector that is told apart by its very low rate.
        for atom, k in np.argwhere(chart.held[: len(blocks)]):
            blocks[atom, k, k] = -1e100
        splits, directions = np.linalg.eigh(blocks)
        smooth = sizes[
            sizes * share * chart.step < 1e-2 * (chart.flow.energy.mean_field.magnitude + 1)
        ]
        round_off = 4e-12 * chart.flow.energy.mean_field.magnitude * _STEP / chart.step**2
        noise = round_off * np.max(chart.space.mobility) + 1e-8 * smooth.max(initial=0.0)
        return cls(moves, vectors, splits, directions, float(noise))

    @property
    def values(self) -> Array:
        return np.append(self.moves, self.splits)


def _newton_step(chart: _Chart, scale: float) -> Array:
    """Toward the nearest resting state. A direction with no curvature is given a little."""
    matrix = chart.jacobian(1.0)
    rates, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    least = 1e-7 * (np.abs(rates).max() + chart.flow.energy.mean_field.magnitude / scale**2)
    rates = np.where(np.abs(rates) > least, rates, -least - 1e-12)
    return -vectors @ (vectors.T @ chart.velocity(np.zeros(chart.size)) / rates)


def _size(flow: Flow, atoms: Atoms) -> float:
    """The length against which a displacement is small."""
    lengths = [axis.high - axis.low for axis in flow.space.axes or ()]
    features = flow.energy.mean_field.features.widths
    return float(min(max(atoms.spread(), 1.0), *lengths, 30 * features.min(initial=np.inf)))


def linearised(flow: Flow, given: Atoms, count: int, tolerance: float, split: bool) -> Spectrum:
    """The leading rates of atoms at T = 0. Unless they may `split`, each is a whole particle."""
    mean_field, scale = flow.energy.mean_field, _size(flow, given)
    split = split and not mean_field.singular
    atoms = _merged(given, 2.5 * _STEP * scale * split) if split or mean_field.singular else given
    if (unknowns := len(atoms.points) * flow.space.dimension) > MOST_UNKNOWNS:
        raise ValueError(
            f"stability takes atoms with {MOST_UNKNOWNS:,} coordinates in all, but these have "
            f"{unknowns:,} or more. Use fewer atoms, or the reduced problem."
        )
    checks.require_memory(48.0 * unknowns**2, "The atoms' Jacobian", "Use fewer atoms.")
    step = _STEP * scale
    if mean_field.singular and len(atoms.points) > 1:
        gaps = flow.space.squared_distances(atoms.points, atoms.points)
        step = min(step, 1e-3 * np.sqrt(gaps[gaps > 0].min()))
    chart = earlier = _Chart(flow, atoms, step)
    correction = _newton_step(chart, scale)
    if (distance := float(np.linalg.norm(correction))) > tolerance * scale:
        speed = np.linalg.norm(chart.velocity(np.zeros(chart.size)))
        raise NotAtRest(
            f"its atoms move at the speed {speed:.3g}, and no resting state is within "
            f"{min(distance / 2, scale):.2g} of them"
        )
    for again in (True, False) if mean_field.smooth else ():
        if np.linalg.norm(correction) > 1e-9 * scale:
            earlier, chart = chart, _Chart(flow, chart.at(correction), step)
            correction = _newton_step(chart, scale) if again else correction
    return _spectrum(chart, earlier, count, split)


def _spectrum(chart: _Chart, earlier: _Chart, count: int, split: bool) -> Spectrum:
    """The error is what a shorter step does to a rate, and what the last correction did."""
    excluded = chart.excluded(Symmetries(chart.flow, chart.atoms, rigid=False))
    fine, coarse = (_Rates.of(chart, share, excluded, count, split) for share in (0.125, 1.0))
    before = coarse if earlier is chart else _Rates.of(earlier, 1.0, excluded, count, split)
    rates, rough = fine.values, coarse.values
    errors = np.abs(rates - rough) + 2 * np.abs(rough - before.values) + fine.noise
    # A rate that depends so much on the step is below what the energy resolves.
    errors = np.where(errors > 0.1 * np.abs(rates), errors + np.abs(rates), errors)
    # At a kink the difference quotient grows as the step shrinks.
    kinked = (np.abs(rates) > 2.5 * np.abs(rough)) & (np.abs(rates) > 1e4 * fine.noise + 1e-2)
    infinite = kinked | (rates < -1e99)
    rates, errors = np.where(infinite, np.copysign(np.inf, rates), rates), errors * ~infinite
    order = np.argsort(-rates, kind="stable")[:count]
    state, changes = _halves(chart, fine)
    found = [changes(k) for k in order.tolist()]
    modes = np.array([shifts for shifts, _ in found]).reshape(len(found), *state.points.shape)
    perturbed = lambda k, size: _moved(state, size * found[k][0], size * found[k][1])
    return Spectrum(rates[order], errors[order], modes, state, perturbed)


def _halves(chart: _Chart, rates: _Rates) -> tuple[Atoms, Callable[[int], tuple[Array, Array]]]:
    """Each atom as two halves, if it can split; and what the k-th of the rates does to them."""
    parts = 2 if len(rates.splits) else 1
    repeated = lambda values: np.repeat(values, parts, axis=0)
    x, weights = map(repeated, chart.atoms.nodes())

    def changes(k: int) -> tuple[Array, Array]:
        if k < len(rates.moves):
            shifts, growth = chart.changes(rates.vectors[:, k])
            return repeated(shifts), repeated(growth)
        atom, direction = divmod(k - len(rates.moves), rates.splits.shape[1])
        way = rates.directions[atom, :, direction] @ chart.frames[atom] / chart.roots[atom]
        shifts = np.zeros((len(x), len(way)))
        shifts[2 * atom : 2 * atom + 2] = way, -way
        return shifts.reshape(x.shape), np.zeros(len(x))

    return trusted_atoms(x, weights / parts, chart.space), changes
