"""The compiled parts of a grid, against dense algebra and the general formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wgf
from wgf.flow.problem import as_flow
from wgf.numerics import multigrid

SHAPES = st.tuples(*[st.integers(1, 13)] * 2) | st.tuples(*[st.integers(1, 6)] * 3)
RINGS = st.tuples(*[st.booleans()] * 3)
SEEDS = st.integers(0, 10**6)


def couplings(rng, shape, rings):
    values = np.array([rng.uniform(0.5, 2, shape) * 10 ** rng.uniform(-1, 2) for _ in shape])
    for k, ring in enumerate(rings[: len(shape)]):
        if not ring or shape[k] == 1:
            values[k].swapaxes(0, k)[-1] = 0
    return values


def dense(diagonal, forward, back):
    matrix, cells = np.diag(diagonal.ravel()), np.arange(diagonal.size).reshape(diagonal.shape)
    for k in range(diagonal.ndim):
        ends = cells.flat, np.roll(cells, -1, k).flat
        for here, there, out, home in zip(*ends, forward[k].flat, back[k].flat):
            matrix[[here, there], here] += out, -out
            matrix[[there, here], there] += home, -home
    return matrix


@given(SHAPES, RINGS, SEEDS)
def test_multigrid_solves_a_system_with_drift(shape, rings, seed):
    rng = np.random.default_rng(seed)
    forward, (diagonal, load) = couplings(rng, shape, rings), rng.uniform(0.1, 1, (2, *shape))
    back = forward * rng.uniform(0.7, 1.4, forward.shape)
    found, converged = multigrid.solve(diagonal, forward, back, load, diagonal, 1e-9, 40)
    exact = np.linalg.solve(dense(diagonal, forward, back), load.ravel())
    assert converged and found.ravel() == pytest.approx(exact, rel=1e-7)


@given(SHAPES, RINGS, SEEDS)
def test_a_cycle_is_symmetric_and_gives_the_inverse_norm(shape, rings, seed):
    rng = np.random.default_rng(seed)
    links, diagonal = couplings(rng, shape, rings), rng.uniform(0.01, 0.1, shape)
    a, b = rng.standard_normal((2, *shape))
    cycled = [multigrid.cycle(diagonal, links, links, load) for load in (a, b)]
    assert np.vdot(b, cycled[0]) == pytest.approx(np.vdot(a, cycled[1]), rel=1e-9, abs=1e-12)
    exact = a.ravel() @ np.linalg.solve(dense(diagonal, links, links), a.ravel())
    assert multigrid.inverse_norm(diagonal, links, a, 4e-4, 60) == pytest.approx(exact, rel=5e-3)


@given(SHAPES, SEEDS, st.integers(0, 3))
def test_the_occupied_box_is_the_least_that_holds_the_mass(shape, seed, margin):
    masses = np.random.default_rng(seed).random(shape)
    grid = wgf.Grid([np.arange(count + 1) for count in shape], masses / masses.sum())
    box = grid.mesh.occupied(masses, 0.95, margin)
    for part, used, count in zip(box, np.nonzero(masses > 0.95), shape):
        low, high = (used.min(), used.max()) if len(used) else (0, count)
        assert part == slice(max(low - margin, 0), min(high + 1 + margin, count))


@pytest.mark.parametrize("exponent", [2, 2.5])
@pytest.mark.parametrize("space", [wgf.Box((0, 4), (0, 3)), wgf.Torus(4, 3)], ids=repr)
def test_fronts_have_the_energy_and_the_slope_of_the_general_formulas(space, exponent):
    edges = np.linspace(0, 4, 31), np.linspace(0, 3, 20)
    masses = np.maximum(np.random.default_rng(0).standard_normal((30, 19)), 0)
    start = wgf.Grid(edges, masses / masses.sum(), space)
    terms = [wgf.terms.Radial(lambda r: -np.exp(-4 * r * r))]
    problem = wgf.Problem(
        terms=terms, space=space, initial=start, temperature=0.3, exponent=exponent
    )
    flow = as_flow(problem)
    reading = wgf.FiniteVolume((30, 19)).start(flow, 1.0).reading
    assert reading.energy == pytest.approx(flow.energy.value(start), rel=1e-10)
    assert reading.slope == pytest.approx(flow.slope(start, 0.0), rel=1e-10)


def test_heat_outruns_the_box_that_it_starts_in_within_one_step():
    edges, masses = (np.linspace(-2, 2, 101),) * 2, np.pad(np.full((20, 20), 1 / 400), 40)
    space, start = wgf.Box((-2, 2), (-2, 2)), wgf.Grid(edges, masses)
    problem = wgf.Problem(space=space, initial=start, temperature=1)
    with pytest.warns(wgf.AccuracyWarning):  # One long step cannot follow the jump.
        run = wgf.solve(problem, wgf.FiniteVolume(100, step=0.32), [0, 0.02])
    assert np.diff(run.observables["variance"]) == pytest.approx([4 * 0.02], rel=1e-2)
