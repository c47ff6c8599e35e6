import numpy as np
import pytest
import scipy.stats as st
from cases import well

import wgf
from wgf import Atoms, certify, problems, stationary

mean = lambda measure: measure.expect(lambda x: x)


def test_the_double_well_orders_at_its_known_mean():
    assert mean(stationary(problems.double_well(0.3))) == pytest.approx(0.7054953, abs=1e-4)


def test_the_double_wells_critical_temperature_is_found_by_bisection():
    low, high = 0.4, 0.5
    while high - low > 2e-4:
        middle = (low + high) / 2
        ordered = mean(stationary(problems.double_well(middle))) > 5e-3
        low, high = (middle, high) if ordered else (low, middle)
    assert low == pytest.approx(0.4569466, abs=3e-4)


@pytest.mark.parametrize("coupling, order", [(2.0, 0.8314620), (0.9, 0.0)])
def test_the_circle_has_its_known_order_parameter(coupling, order):
    state = stationary(problems.kuramoto(coupling, 0.5))
    assert abs(state.expect(lambda x: np.exp(1j * x))) == pytest.approx(order, abs=1e-4)


def test_the_optimal_radius_is_found_and_certified():
    problem = problems.isotropic_gaussians(40, 0.2)
    state = stationary(problem)
    assert mean(state) == pytest.approx(1.46780, abs=1e-5)
    assert problem.risk(state) == pytest.approx(0.197568, abs=1e-6)
    certificate = certify(problem, state)
    assert certificate.is_minimizer and certificate.rigorous
    assert not certify(problem, Atoms([1.46])).is_minimizer


@pytest.mark.parametrize("name", ["he2", "relu", "tanh", lambda z: np.maximum(z, z / 5)])
def test_the_atom_at_the_teacher_is_a_minimiser(name):
    problem = problems.single_index(8, name, name)
    full, reduced = certify(problem, Atoms(np.eye(8)[:1])), certify(problem.reduced(), Atoms([0]))
    assert full.is_minimizer and full.is_fixed_point and not full.rigorous
    assert reduced.is_minimizer and reduced.is_fixed_point and reduced.rigorous


def test_the_atom_on_the_equator_is_a_fixed_point_and_no_minimiser():
    problem = problems.single_index(8, "he2", "he2")
    for atom, gap in ((Atoms(np.eye(8)[1:2]), 2), (Atoms([np.pi / 2]), 1 + 1 / 7)):
        certificate = certify(problem, atom)
        assert certificate.is_fixed_point and not certificate.is_minimizer
        assert certificate.gap == pytest.approx(gap)


def test_the_dead_neuron_is_a_fixed_point_and_no_minimiser():
    problem = problems.network(wgf.data.SingleIndex(4, "tanh"), "tanh")
    certificate = certify(problem, Atoms([[0, 0, 0, 0, 0]]))
    assert certificate.is_fixed_point and not certificate.is_minimizer
    assert certificate.gap == np.inf
    assert certificate.correlation == pytest.approx(st.norm.expect(lambda z: np.tanh(z) ** 2))
    assert certify(problem, Atoms([[1, 1, 0, 0, 0]])).is_minimizer


@pytest.mark.parametrize("reduce", [True, False])
def test_the_gap_bounds_the_excess_risk_along_a_run(reduce):
    problem = problems.single_index(10, "tanh", "tanh", noise=0.3)
    problem = problem.reduced() if reduce else problem
    run = wgf.solve(problem, wgf.Particles(60), [0, 0.5, 2, 10, 40])
    gaps, excess = np.array([certify(problem, m).gap for m in run.measures]), run.risk - 0.3**2 / 2
    assert (excess <= gaps).all() and (gaps < 10 * excess).all()


def test_the_warm_gap_is_the_excess_free_energy_without_interaction():
    problem = problems.gaussian(coupling=0)
    start, rest = problem.exact(0), stationary(problem)
    excess = problem.energy(start) + 0.25 * np.log(np.pi)  # The least energy is -T log Z.
    assert certify(problem, start).gap == pytest.approx(excess, abs=1e-7)
    assert certify(problem, rest).is_minimizer and not certify(problem, start).is_fixed_point


def test_without_convexity_a_search_exposes_the_symmetric_state():
    problem = problems.double_well(0.3, st.norm(0, 0.3))
    certificate = certify(problem, stationary(problem))
    assert certificate.is_fixed_point and not certificate.is_minimizer and not certificate.rigorous
    assert certify(problem, stationary(problems.double_well(0.3))).is_minimizer


def test_a_cold_flow_keeps_its_mass_in_each_basin():
    problem = wgf.Problem(
        lambda x: x**4 / 4 - x**2 / 2, space=wgf.Interval(-4, 4), initial=st.norm(0.2, 0.5)
    )
    state = stationary(problem)
    assert np.abs(state.points) == pytest.approx(1, abs=1e-6)
    assert state.expect(lambda x: x > 0) == pytest.approx(st.norm.cdf(0.4), abs=0.01)


def test_nonlinear_diffusion_settles_at_a_parabola():
    problem = wgf.Problem(
        well, space=wgf.Interval(-4, 4), initial=st.norm(1, 0.3), temperature=0.5, exponent=2
    )
    state = stationary(problem)
    assert state.expect(np.square) == pytest.approx(1.5 ** (2 / 3) / 5, abs=1e-4)
    assert certify(problem, state).is_minimizer


def test_a_flow_that_never_settles_says_so():
    with pytest.raises(wgf.SolverError, match="not settled"):
        stationary(wgf.Problem(lambda x: x, space=wgf.Euclidean(1), initial=st.norm()), n=10)
