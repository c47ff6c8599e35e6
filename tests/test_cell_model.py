"""The quick parts of a step under a mobility or a `Joint`, against their plain formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as some
from numpy.polynomial import Polynomial

import wgf
from wgf.flow.links import outflow, upwind_links
from wgf.geometry import dual_norm
from wgf.kernels.convolution import Convolution, convolved
from wgf.stepping.chebyshev import chebyshev_move, stiffness_for
from wgf.terms.internal import DensityTable
from wgf.terms.local import JointDensity

DENSITIES = np.geomspace(1e-3, 30, 40)


@given(some.lists(some.integers(1, 6), min_size=1, max_size=3), some.integers(0, 99))
def test_links_and_outflows_on_any_mesh(shape, seed):
    rng = np.random.default_rng(seed)
    rising, falling, phi = rng.random((3, *shape))
    free = rng.random((len(shape), *shape)) * (rng.random((len(shape), *shape)) > 0.2)
    exact, out = free.copy(), np.zeros(shape)
    for k in range(len(shape)):
        fall = phi - np.roll(phi, -1, k)
        for values, forward in ((rising, fall > 0), (falling, fall < 0)):
            rise = (np.roll(values, -1, k) - values) * (free[k] > 0)
            a, b = np.roll(rise, 1, k), rise
            slope = np.min(np.abs([a, b, (a + b) / 4]), axis=0) * np.sign(b) * (a * b > 0)
            exact[k] *= np.where(forward, values + slope, np.roll(values - slope, -1, k))
        out += exact[k] * fall - np.roll(exact[k] * fall, 1, k)
    factors, rows = (rising.ravel(), np.empty(0), falling.ravel(), np.empty(0)), (len(shape), -1)
    links = upwind_links(factors, phi.ravel(), free.reshape(rows), np.array(shape))
    assert links == pytest.approx(exact.reshape(rows), abs=1e-14)
    found, total = outflow(links, phi.ravel(), np.array(shape))
    assert found == pytest.approx(out.ravel(), abs=1e-14)
    assert total == pytest.approx(np.vdot(out, phi), abs=1e-13)


@pytest.mark.parametrize("coefficients", [(0, 0, 1), (2.25, -6, 5.5, -2, 0.25), (1, 0, 0, 0, 0, 3)])
def test_a_polynomial_energy_has_exact_derivatives(coefficients):
    f = Polynomial(coefficients)
    table, rho = DensityTable(f).of_the_law(2.0), 2 * DENSITIES
    slope, per_mass = f.deriv()(rho), (f - f(0))(rho) / rho
    exact = per_mass, slope, slope - per_mass, rho * f.deriv(2)(rho)
    assert np.array(table(DENSITIES)) == pytest.approx(np.array(exact), rel=1e-11, abs=1e-11)
    assert table.chemical_potential(DENSITIES) == pytest.approx(slope, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("level", [1e-3, 0.7, 25.0, 1e5])
def test_what_is_a_polynomial_only_in_places_is_not_taken_for_one(level):
    extra = lambda rho: np.maximum(rho - level, 0) ** 3 / level
    rho = np.array([level / 2, 2 * level])
    slopes = 2 * rho + [0, 3 * level]
    table = DensityTable(lambda rho: rho * rho + extra(rho))
    assert table.chemical_potential(rho) == pytest.approx(slopes, rel=1e-5)
    joint = JointDensity(lambda u, v: u * u + extra(u) + v * v, 2)
    assert joint.derivatives(np.array([rho, rho]))[0][0] == pytest.approx(slopes, rel=1e-5)


@pytest.mark.parametrize("cubic, tolerance", [(0, 1e-12), (1, 1e-4)])
def test_a_joint_has_its_gradient_and_its_hessian(cubic, tolerance):
    joint = JointDensity(lambda u, v, w: 1 + 2 * v + u * u + 3 * u * w + cubic * u * v * w, 3)
    u, v, w = densities = np.random.default_rng(0).uniform(0.5, 2, (3, 4, 5))
    gradient, hessian = joint.derivatives(densities, second=True)
    exact = [2 * u + 3 * w + cubic * v * w, 2 + cubic * u * w, 3 * u + cubic * u * v]
    assert gradient == pytest.approx(np.array(exact), abs=tolerance)
    exact = [2 + 0 * u, cubic * w, 3 + cubic * v]
    assert hessian[0] == pytest.approx(np.array(exact), abs=tolerance)


@pytest.mark.parametrize("space", [wgf.Box((0, 1), (0, 2)), wgf.Torus(1, 2, 3)], ids=str)
def test_waves_give_the_distance_that_multigrid_does(space):
    shape = (12, 9, 7)[: space.size]
    change = np.random.default_rng(0).standard_normal(shape) * 1e-5
    change, even = change - change.mean(), np.full(shape, 1 / change.size)
    edges = list(map(np.linspace, *space.corners, np.add(shape, 1)))
    a, b = (wgf.Grid(edges, even + x, space) for x in (-change / 2, change / 2))
    found = dual_norm.flat_norm(a.mesh, change) * change.size
    assert found == pytest.approx(dual_norm.squared_distance(a, b), rel=2e-3)


def test_thin_factors_of_a_wide_kernel_give_what_the_fft_does():
    masses = np.random.default_rng(0).random((130, 150))
    masses[:20] = masses[:, 140:] = 0
    edges = np.linspace(-2, 2, 131), np.linspace(-2, 3, 151)
    U = lambda x: np.exp(-np.add.outer(x[0] ** 2, x[1] ** 2 / 2))
    sums = Convolution(U, wgf.Grid(edges, masses / masses.sum()), 0)
    assert [len(factors) for factors in sums.factors] == [4]
    assert sums(masses) == pytest.approx(convolved(masses, sums.spectrum, sums.padded), rel=1e-10)


@pytest.mark.parametrize("stages", [10, 800, 4321, 5000])
def test_a_step_of_many_stages_is_stable_and_of_second_order(stages):
    decay = np.append([0.01, 0.1], np.geomspace(1, stiffness_for(stages), 50))
    after = 1 + chebyshev_move(lambda move, _: -decay * (1 + move), -decay, 1.0, stages)
    assert np.all(np.abs(after) < 1)
    assert np.all(np.abs(after - np.exp(-decay))[:2] < 0.1 * decay[:2] ** 3)
