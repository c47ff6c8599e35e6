"""Rates of the linearised flow, against closed forms and against runs."""

import numpy as np
import pytest
import scipy.stats as st
from cases import spring, well
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.integrate import quad
from scipy.optimize import brentq
from threadpoolctl import threadpool_limits

import wgf
from wgf import Atoms, Cells, certify, problems, stability, stationary
from wgf.terms import Cap, Interaction

UNIFORM = Cells(np.linspace(0, 2 * np.pi, 201), np.full(200, 1 / 200))
KERNELS = {
    "cosine": lambda r: -2 * np.cos(r),
    "kinked": lambda r: np.abs(np.sin(r)),
    "von Mises": lambda r: -np.exp(2 * np.cos(r)) / 3,
}


def on_the_circle(W, temperature, **more):
    return wgf.Problem(
        U=lambda x, y: W(x - y),
        space=wgf.Circle(),
        initial=st.vonmises(1),
        temperature=temperature,
        **more,
    )


def fourier_rates(W, temperature, count):
    mean = lambda k: quad(lambda r: W(r) * np.cos(k * r), 0, np.pi)[0] / np.pi
    rates = [-k * k * (temperature + mean(k)) for k in range(1, 12)]
    return np.sort(np.repeat(rates, 2))[::-1][:count]


def assert_rates(found, expected, tolerance=1e-3):
    """They are right, and their errors say so."""
    gaps = np.abs(found.rates[: len(expected)] - expected)
    assert gaps.max() < tolerance
    assert (gaps <= found.errors[: len(expected)] + 1e-9).all()
    assert found.errors[: len(expected)].max() < 20 * tolerance


@pytest.mark.parametrize("k, c", [(1, 1), (2, -1.5), (0.5, 3)])
def test_the_gaussian_has_its_known_rates(k, c):
    problem = wgf.Problem(
        lambda x: k * well(x),
        lambda x, y: c * spring(x, y),
        space=wgf.Interval(-8, 8),
        initial=st.norm(1, 0.5),
        temperature=0.4,
    )
    found = stability(problem, stationary(problem))
    assert_rates(found, sorted([-k, *(-j * (k + c) for j in (2, 3, 4))], reverse=True)[:3])
    assert found.stable and found.status == "stable"


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_uniform_state_has_the_rates_of_its_fourier_modes(kernel):
    found = stability(on_the_circle(KERNELS[kernel], 0.15), UNIFORM)
    assert_rates(found, fourier_rates(KERNELS[kernel], 0.15, 6))
    assert found.status == "unstable" and not found.stable


@settings(max_examples=4, deadline=None, derandomize=True)
@given(some.lists(some.floats(-2, 2), min_size=3, max_size=3), some.floats(0.1, 2))
def test_any_three_harmonics_give_their_rates_and_modes_that_keep_mass(sizes, temperature):
    W = lambda r: sizes[0] * np.cos(r) + sizes[1] * np.cos(2 * r) + sizes[2] * np.cos(3 * r)
    found = stability(on_the_circle(W, temperature), UNIFORM, cells=400, count=4)
    assert_rates(found, fourier_rates(W, temperature, 4))
    assert found.modes.sum(1) == pytest.approx(0, abs=1e-12)
    assert np.abs(found.modes).sum(1) == pytest.approx(1)


def test_birth_and_death_add_to_each_rate():
    found = stability(on_the_circle(KERNELS["cosine"], 0.4, birth_death=3.0), UNIFORM)
    assert_rates(found, [(1 + 3) * 0.6] * 2 + [-(4 + 3) * 0.4] * 2)


def test_a_run_from_a_small_perturbation_grows_at_the_leading_rate():
    problem = problems.double_well(0.3, st.norm(0, 0.3))
    found = stability(problem, stationary(problem))
    run = wgf.solve(problem, wgf.FiniteVolume(rtol=1e-8), [0, 4], start=found.perturbed(0, 1e-3))
    first, last = run.observables["mean"]
    assert found.rates[0] > 0.1 and found.rates[1] < 0
    assert np.log(last / first) / 4 == pytest.approx(found.rates[0], abs=1e-3)


def test_the_critical_state_is_marginal():
    assert stability(problems.kuramoto(1.0, 0.5), UNIFORM).status == "marginal"


def test_a_rotation_is_not_counted_as_a_rate():
    problem = problems.kuramoto(2.0, 0.5)
    found = stability(problem, stationary(problem))
    assert found.stable and found.rates[0] < -0.5


def test_a_parabola_under_nonlinear_diffusion_has_its_known_rates():
    problem = wgf.Problem(
        well, space=wgf.Interval(-4, 4), initial=st.norm(1, 0.3), temperature=0.5, exponent=2
    )
    assert_rates(stability(problem, stationary(problem)), [-1, -3, -6], 3e-3)


def test_the_gaussian_in_the_plane_has_repeated_rates():
    problem = wgf.Problem(
        lambda x: x @ x / 2, space=wgf.Box((-5, 5), (-5, 5)), initial=st.norm(), temperature=0.5
    )
    found = stability(problem, stationary(problem, n=64))
    assert_rates(found, [-1, -1, -2, -2, -2], 3e-3)


def test_the_atom_on_the_equator_is_unstable():
    problem = problems.single_index(8, "he2", "he2")
    for atom in Atoms(np.eye(8)[1:2]), Atoms([np.pi / 2]):
        assert stability(problem, atom).status == "unstable"
        assert certify(problem, atom).kind == "saddle"


@pytest.mark.parametrize("name", ["he2", "relu"])
def test_the_ring_at_the_teacher_is_marginal_and_a_minimiser(name):
    problem = problems.single_index(8, name, name).reduced()
    assert stability(problem, Atoms([0])).status == "marginal"
    assert certify(problem, Atoms([0])).kind == "global minimiser"


def test_the_neuron_at_the_teacher_is_marginal_and_a_minimiser():
    problem, atom = problems.single_index(8, "he2", "he2"), Atoms(np.eye(8)[:1])
    assert stability(problem, atom).status == "marginal"
    assert certify(problem, atom).is_minimizer


def test_an_atom_that_cannot_move_may_still_split():
    problem = wgf.Problem(
        well, lambda x, y: 3 * np.exp(-spring(x, y)), space=wgf.Euclidean(1), initial=st.norm()
    )
    found = stability(problem, Atoms([0.0, 0.0, 0.0]))
    assert_rates(found, [2, -1], 1e-5)
    run = wgf.solve(problem, wgf.Particles(rtol=1e-9), [0, 1], start=found.perturbed(0, 1e-4))
    first, last = (np.ptp(measure.points) for measure in run.measures)
    assert np.log(last / first) == pytest.approx(2, abs=1e-3)


def test_certify_tells_a_saddle_from_a_local_minimum():
    tilted = lambda x: x**4 / 4 - x**2 / 2 + 0.1 * x
    problem = wgf.Problem(tilted, space=wgf.Interval(-3, 3), initial=st.norm(0, 0.5))
    left, middle, right = (certify(problem, Atoms([x])) for x in np.sort(np.roots([1, 0, -1, 0.1])))
    assert (left.kind, middle.kind, right.kind) == ("global minimiser", "saddle", "local minimiser")
    assert "saddle" in str(middle) and "local minimiser" in str(right)
    assert certify(problem, Atoms([0.5])).kind == "not at rest"


@pytest.mark.parametrize("state", [Atoms([0.5]), Cells([0, 1, 2], [0.5, 0.5])])
def test_a_state_that_moves_is_refused(state):
    temperature = 0.3 * isinstance(state, Cells)
    problem = wgf.Problem(
        well, space=wgf.Interval(-4, 4), initial=st.norm(), temperature=temperature
    )
    with pytest.raises(ValueError, match="not at rest"):
        stability(problem, state)


def test_what_cannot_be_linearised_is_refused():
    with pytest.raises(ValueError, match="needs a density"):
        stability(problems.double_well(0.3), Atoms([0.0]))
    with pytest.raises(ValueError, match="cells must be"):
        stability(problems.kuramoto(), UNIFORM, cells=10**6)
    terms = [Interaction(lambda x, y: -np.cos(x - y)), Cap(1.0)]
    capped = wgf.Problem(terms=terms, space=wgf.Circle(), initial=st.vonmises(1))
    with pytest.raises(ValueError, match="Cap"):
        stability(capped, UNIFORM)
    assert certify(capped, UNIFORM).stability is None


@pytest.mark.parametrize("temperature", [0.4569466, 0.4569])
def test_stationary_answers_at_the_critical_temperature(temperature):
    x = np.linspace(-4, 4, 801)
    gain = lambda m: np.average(x, weights=np.exp((m * x - x**4 / 4) / temperature)) / m - 1
    mean = brentq(gain, 1e-4, 1) if gain(1e-4) > 0 else 0.0
    state = stationary(problems.double_well(temperature))
    assert state.expect(lambda x: x) == pytest.approx(mean, abs=5e-4)


def test_rates_have_the_same_bits_on_any_threads():
    def rates(threads):
        problem = problems.double_well(0.3)
        with threadpool_limits(threads):
            well = stationary(problem, n=400)
            saddle = stationary(problems.double_well(0.3, initial=st.norm(0, 1)), n=400)
            found = stability(problem, well), certify(problem, saddle).stability
        return [result.rates.tobytes() for result in found]

    assert rates(1) == rates(2)
