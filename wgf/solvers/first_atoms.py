"""The atoms that a solver starts from, and the room that a discretisation needs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.geometry.laws import Line, Sampler
from wgf.geometry.measures import Atoms, trusted_atoms
from wgf.solvers import tails

#: This many given atoms are a sample already.
_SAMPLE = 400


class FirstAtoms(NamedTuple):
    """Points and weights, and whether they were drawn at random."""

    points: Array
    weights: Array
    sampled: bool


def require_room(count: int, width: int, what: str) -> None:
    """Refuse a discretisation of `count` things, each with `width` numbers of working memory."""
    checks.require_memory(8.0 * count * width, f"A run with {count:,} {what}", "Use fewer.")


def default_atoms(flow: Flow) -> int:
    """How many atoms to move in several dimensions."""
    if isinstance(flow.start, Sampler) and flow.start.enough:
        return flow.start.enough
    return 200 if flow.energy.mean_field.costly else 1000


def first_atoms(
    flow: Flow,
    n: int | None = None,
    *,
    default: int = 400,
    seed: int = 0,
    random: bool = False,
    duration: float = 0.0,
    copies: bool = False,
) -> FirstAtoms:
    """The atoms of a flow's start, if it is made of atoms, or else `n` or `default` for its law.

    Those are quadrature nodes where the law has them, or else draws that cover it evenly
    where it has those, unless `random` asks for independent draws.
    The atoms of an earlier run are resampled if `n` is not their number. Under noise an atom
    spreads, and one path does not show how. So `copies` multiplies given atoms: up to `n`, or if
    they are few, up to `default`. Nodes reach as far into the tails as birth and death can amplify
    in this `duration`.
    """
    start, key = flow.start, flow.noise_key
    rng = np.random.default_rng([seed, *key] if key else seed)
    if isinstance(start, Atoms):
        count, continued = len(start.weights), flow.continued_from is not None
        # Noise on a few weighted nodes would be far larger than on the usual sample.
        nodes = random and flow.start_density is not None and np.ptp(start.weights) > 0
        few = 1 / np.sum(start.weights**2) < min(default, _SAMPLE)
        copied = copies and not continued and (n > count if n else few)
        if copied or (continued and (nodes or n not in (None, count))):
            require_room(n := n or default, 20 * flow.space.size, "atoms")
            levels = rng.permutation((np.arange(n) + rng.random()) / n)
            picks = np.minimum(np.cumsum(start.weights).searchsorted(levels), count - 1)
            return FirstAtoms(start.points[picks], np.full(n, 1 / n), True)
        if n not in (None, count):
            warn(
                f"n is {n}, but the start is {count} atoms, which are used as they are. "
                f"Give n={count}, or leave it out."
            )
        return FirstAtoms(start.points.copy(), start.weights.copy(), False)
    n = n or default
    require_room(n, 20 * flow.space.size + 20 * isinstance(start, Line), "atoms")
    if isinstance(start, Line) and not random:
        return FirstAtoms(*tails.nodes(flow, n, duration), False)
    if start.nodes is not None and not random:
        return FirstAtoms(*start.nodes(n), False)
    even = None if random or isinstance(start, Line) else start.even
    return FirstAtoms((even or start.draw)(n, rng), np.full(n, 1 / n), True)


def for_cold_atoms(flow: Flow, points: Array, weights: Array) -> tuple[Flow, float]:
    """The flow that atoms follow without noise, and the distance that they resolve.

    Under a singular attraction, neighbours would collide long before the density blows up. So for
    atoms that stand for a density, it is rounded off within a few times their spacing.
    Under a singular repulsion they would miss the energy between neighbours, about (log n) / n.
    Nodes on a line are close enough for a mollified W to give that back.
    """
    energy = flow.energy
    if not energy.mean_field.steep:
        return flow, 0.0
    spread = trusted_atoms(points, weights, flow.space).spread() or 1.0
    if isinstance(flow.start, Atoms) and flow.continued_from is None:
        return flow, 1e-4 * spread
    radius = spread * min(
        0.5, (8, 4)[flow.space.size > 1] * len(points) ** (-1 / flow.space.dimension)
    )
    smoothed = lambda terms: replace(
        flow, energy=Energy(terms, energy.internal, energy.decay, energy.time)
    )
    if energy.mean_field.virial(1e-6 * spread) > 0:
        return smoothed(energy.risk_terms.softened(radius)), radius / 2
    if flow.space.size == 1 and energy.mean_field.singular:
        # It falls more slowly than the spacing, so that the sum over the nodes converges too.
        return smoothed(energy.risk_terms.mollified(3 * spread * len(points) ** -0.8)), radius
    return flow, radius
