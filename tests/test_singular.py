"""Radial terms: singular repulsion, Keller and Segel, and kernels on a sphere."""

import math
import warnings

import numpy as np
import pytest
import scipy.stats as st
from cases import unchecked as solve
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from benchmarks.outside.plane import keller_segel, repulsion, variance_error
from wgf import (
    JKO,
    Atoms,
    Box,
    Cells,
    FiniteVolume,
    Grid,
    Interval,
    Particles,
    Problem,
    Sphere,
)
from wgf.terms import DotProduct, Power, Radial

SQUARE = Box((0, 1), (0, 1))


def on(space, *terms, initial=None, **options):
    return Problem(space=space, initial=initial or st.uniform(0.2, 0.6), terms=terms, **options)


@pytest.mark.parametrize(
    "dim, solver, error",
    [
        (1, FiniteVolume(), 1e-4),
        (1, JKO(order=2), 5e-4),
        (1, JKO(cells=300), 2e-3),
        (1, Particles(), 3e-3),
        (2, FiniteVolume(), 5e-4),
        (2, JKO(), 3e-3),
        (2, Particles(), 2e-3),
    ],
)
def test_logarithmic_repulsion_follows_its_law(dim, solver, error):
    problem, law = repulsion(dim)
    run = solve(problem, solver, [0.2, 0.6])
    assert variance_error(run, law) < error and run.balance.ok


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize(
    "solver, error", [(FiniteVolume(), 1e-3), (JKO(order=2), 2e-3), (Particles(), 6e-2)]
)
def test_keller_segel_follows_its_law(dim, solver, error):
    problem, law = keller_segel(dim, dim)
    assert variance_error(solve(problem, solver, [0.05, 0.15]), law) < error


@pytest.mark.parametrize("dim, cells, energy", [(1, 400, 3 / 8 + np.log(2) / 4), (2, 128, 3 / 8)])
def test_the_semicircle_and_the_disc_have_their_energies(dim, cells, energy):
    problem = repulsion(dim)[0]
    state = wgf.stationary(problem, n=cells)
    assert problem.energy(state) == pytest.approx(energy, abs=2e-5)
    middle = state.density[tuple(n // 2 for n in state.masses.shape)]
    assert middle == pytest.approx((2**0.5 if dim == 1 else 1) / np.pi, rel=1e-3)
    assert dim == 1 or wgf.certify(problem, state).is_fixed_point


def test_repelling_atoms_rest_at_the_zeros_of_hermites_polynomial():
    start = Atoms(np.linspace(-1, 1, 9) ** 3)
    problem = Problem(
        lambda x: x * x / 2, space=wgf.Euclidean(1), initial=start, terms=[Power(0, -1)]
    )
    zeros = np.polynomial.hermite.hermgauss(9)[0] / 3
    for solver in (Particles(), JKO(order=2)):
        assert solve(problem, solver, [20]).measures[0].points == pytest.approx(zeros, abs=1e-6)


@pytest.mark.parametrize(
    "dim, solver",
    [
        (1, FiniteVolume()),
        (1, JKO(order=2)),
        (1, Particles()),
        (2, FiniteVolume(128)),
        (2, JKO(cells=128)),
        (2, Particles(1000)),
    ],
)
def test_a_blow_up_stops_the_run_before_the_virial_bound_and_keeps_its_frames(dim, solver):
    problem, law = keller_segel(dim, 4 * dim)
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(wgf.SolverError, match=r"At t = 0\.0.*blows up") as caught,
    ):
        solve(problem, solver, np.linspace(0, 0.3, 61))
    run = caught.value.trajectory
    assert 0.02 < run.times[-1] < 0.125 and not run.complete
    assert variance_error(run, law) < {"particles": 0.05, "jko": 0.02}.get(solver.name, 5e-3)


@pytest.mark.parametrize(
    "solver", [FiniteVolume(128), JKO(cells=96), Particles(600), JKO(300, order=2)]
)
def test_a_cold_disc_collapses_at_its_exact_time(solver):
    disc = lambda x: 1.0 * (x[0] ** 2 + x[1] ** 2 < 1)
    problem = on(Box((-1.5, 1.5), (-1.5, 1.5)), Power(0, 1), initial=disc)
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(wgf.SolverError, match="blows up") as caught,
    ):
        solve(problem, solver, np.linspace(0, 1, 201))
    assert 0.45 < caught.value.trajectory.times[-1] <= 0.51  # The square of the radius is 1 - 2t.


@pytest.mark.parametrize("solver", [FiniteVolume(96), JKO(cells=80)], ids=lambda s: s.name)
def test_a_grid_does_not_prop_up_a_collapse_that_is_barely_supercritical(solver):
    with warnings.catch_warnings(action="ignore"), pytest.raises(wgf.SolverError, match="blows up"):
        solve(keller_segel(2, 4.2)[0], solver, [2.5])


def test_a_narrow_state_below_the_critical_strength_is_no_blow_up():
    problem = on(
        Interval(-2, 2),
        Power(0, 1.8),
        V=lambda x: 40 * x * x,
        temperature=1,
        initial=st.norm(0, 0.2),
    )
    with pytest.warns(wgf.AccuracyWarning):
        assert solve(problem, FiniteVolume(), [1]).complete


@pytest.mark.parametrize("cells", [1, 7])
@pytest.mark.parametrize(
    "term, line, square",
    [
        (Power(0), -3 / 2, np.log(2) / 3 + np.pi / 3 - 25 / 12),
        (Radial(np.log), -3 / 2, np.log(2) / 3 + np.pi / 3 - 25 / 12),
        (Radial(lambda r: r), None, (2 + 2**0.5 + 5 * np.arcsinh(1)) / 15),
        (Power(-0.5), -16 / 3, None),
        (Radial(lambda r: 1 / r), None, 4 * np.arcsinh(1) - 4 * (2**0.5 - 1) / 3),
    ],
)
def test_cells_take_the_exact_mean_of_a_singular_kernel(term, line, square, cells):
    edges, masses = np.linspace(0, 1, cells + 1), np.full(cells, 1 / cells)
    if line is not None:
        uneven = Cells(edges**2, np.diff(edges**2))
        assert on(Interval(0, 1), term).risk(uneven) == pytest.approx(line / 2, rel=3e-4)
    if square is not None:
        grid = Grid([edges, [0, 0.5, 1]], np.outer(masses, [0.5, 0.5]))
        assert on(SQUARE, term).risk(grid) == pytest.approx(square / 2, rel=1e-6)


KERNELS = {
    "a Gaussian": (lambda r: np.exp(-3 * r * r), lambda r: -6 * r * np.exp(-3 * r * r)),
    "Morse's": (lambda r: np.exp(-2 * r) - np.exp(-r), lambda r: np.exp(-r) - 2 * np.exp(-2 * r)),
    "Yukawa's": (lambda r: math.exp(-r) / r, lambda r: -np.exp(-r) * (1 + r) / r**2),
}


@settings(max_examples=20)
@given(some.sampled_from(list(KERNELS)), some.booleans(), some.integers(2, 400), some.floats(-7, 0))
def test_atoms_feel_the_force_of_a_direct_sum_at_every_scale(name, periodic, count, exponent):
    (W, slope), rng = KERNELS[name], np.random.default_rng(count)
    x, weights = 10**exponent * rng.random((count, 3)), rng.dirichlet(np.ones(count))
    gaps = x[:, None] - x
    gaps -= periodic * np.round(gaps)
    r = np.linalg.norm(gaps, axis=2) + np.eye(count)
    expected = -np.einsum("ij,ijk,j->ik", slope(r) / r, gaps, weights)
    problem = on(wgf.Torus(1, 1, 1) if periodic else wgf.Euclidean(3), Radial(W))
    found = problem.velocity(Atoms(x, weights))
    assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()


def test_an_atom_leaves_out_its_own_pair_only_where_that_is_infinite():
    pair = Atoms([[0.2, 0.2], [0.2, 0.7]])
    assert on(SQUARE, Power(0)).risk(pair) == pytest.approx(np.log(0.5) / 4)
    assert on(SQUARE, Radial(lambda r: np.exp(-r))).risk(pair) == pytest.approx(
        (1 + np.exp(-0.5)) / 4
    )


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=lambda solver: solver.name)
def test_two_atoms_on_a_sphere_close_their_angle_as_the_formulas_say(solver):
    start = Atoms([[1, 0, 0], [np.cos(2), np.sin(2), 0]])
    for term, angle in (
        (DotProduct(lambda c: -c), 2 * np.arctan(np.tan(1) / np.e)),
        (Power(2), 2 / np.e),
        (DotProduct(lambda c: -np.log(1 - c) / 2), 2 * np.arccos(np.cos(1) * np.exp(-1 / 4))),
    ):
        x, y = solve(on(Sphere(3), term, initial=start), solver, [1]).measures[0].points
        assert np.arccos(x @ y) == pytest.approx(angle, abs=2e-4)


@pytest.mark.parametrize("solver", [FiniteVolume(), JKO(order=2)], ids=lambda solver: solver.name)
def test_a_wave_on_the_circle_decays_under_a_logarithmic_repulsion(solver):
    term, start = Radial(lambda r: -np.log(2 * np.sin(r / 2))), lambda x: 1 + 0.02 * np.cos(x)
    run = solve(on(wgf.Circle(), term, initial=start, temperature=0.1), solver, [1])
    assert run.observables["order"] == pytest.approx(0.01 * np.exp(-0.6), rel=3e-3)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: on(Interval(0, 1), U=lambda x, y: -np.log(abs(x - y))), "terms.Power"),
        (lambda: on(Interval(0, 1), U=lambda x, y: -math.log(abs(x - y))), "terms.Power"),
        (lambda: on(SQUARE, U=lambda x, y: 1 / np.linalg.norm(x - y)), "terms.Radial"),
        (lambda: on(Interval(0, 1), Power(-1)), "no finite integral"),
        (lambda: on(SQUARE, Radial(lambda r: r**-2.5)), "no finite integral"),
        (
            lambda: on(SQUARE, Radial(lambda r: 1.0 * (r < 0.3))),
            "jumps.*near the distance 0.(3|29)",
        ),
        (lambda: on(SQUARE, Radial(lambda r: np.sqrt(0.5 - r))), "not finite"),
        (lambda: on(SQUARE, DotProduct(np.exp)), "needs a Sphere"),
    ],
)
def test_a_bad_kernel_is_refused_with_the_way_out(make, message):
    with pytest.raises(ValueError, match=message):
        make()
