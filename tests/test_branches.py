"""Bifurcation diagrams, against closed forms and quadrature."""

import numpy as np
import pytest
import scipy.stats as st
from cases import spring
from scipy.optimize import fsolve
from scipy.special import gamma, i0e, i1e

import wgf
from wgf import branches, certify, problems, stability
from wgf.terms import Interaction, Internal

CRITICAL = 4 * (gamma(3 / 4) / gamma(1 / 4)) ** 2
mean = lambda state: state.expect(lambda x: x)
order = lambda state: abs(state.expect(lambda x: np.exp(1j * x)))


def tilted(temperature, tilt=0.02, **more):
    return wgf.Problem(
        lambda x: x**4 / 4 - x**2 / 2 + tilt * x,
        spring,
        space=wgf.Interval(-4, 4),
        initial=st.norm(1, 0.3),
        temperature=temperature,
        **more,
    )


def on_the_circle(W):
    return lambda T: wgf.Problem(
        U=lambda x, y: W(x - y), space=wgf.Circle(), initial=st.vonmises(1), temperature=T
    )


def fold_conditions(m, temperature, tilt):
    """The Gibbs state that the mean m produces has that mean, and responds one to one."""
    x = np.linspace(-4, 4, 4001)
    weights = np.exp(((m - tilt) * x - x**4 / 4) / temperature)
    first, second = (np.average(x**k, weights=weights) for k in (1, 2))
    return first - m, second - first**2 - temperature


@pytest.fixture(scope="module")
def diagram():
    return branches(tilted, (0.8, 0.1))


@pytest.mark.parametrize(
    "family, span, critical",
    [
        (problems.double_well, (0.2, 0.7), CRITICAL),
        (lambda beta: problems.double_well(1 / beta), (1, 10), 1 / CRITICAL),
        (lambda T: problems.kuramoto(2.0, T), (1.5, 0.3), 1.0),
        (lambda K: problems.kuramoto(K, 0.5), [0, 3], 1.0),
        (on_the_circle(lambda r: np.abs(np.sin(r))), (0.15, 0.3), 2 / (3 * np.pi)),
    ],
)
def test_a_continuous_transition_is_at_its_known_value(family, span, critical):
    found = branches(family, span, starts=4)
    assert found.critical == pytest.approx([critical], abs=2e-5)
    assert len(found.folds) == 0
    assert np.ptp(np.concatenate([y for _, y, _ in found.curves()])) > 0.3


def test_the_critical_value_is_of_second_order_in_the_cells():
    found = [branches(problems.double_well, (0.4, 0.5), cells=n, starts=2) for n in (100, 200)]
    coarse, fine = (abs(each.critical[0] - CRITICAL) for each in found)
    assert coarse / fine == pytest.approx(4, rel=0.05) and fine < 3e-4


def test_the_tilted_well_has_three_states_and_the_middle_one_is_unstable(diagram):
    states = diagram.at(0.3)
    assert [mean(s) for s in states] == pytest.approx([-0.743055, 0.107352, 0.657747], abs=1e-4)
    assert [stability(tilted(0.3), s).stable for s in states] == [True, False, True]
    assert [mean(s) for s in diagram.at(0.3, stable=False)] == [mean(states[1])]
    kinds = [certify(tilted(0.3), s).kind for s in states]
    assert kinds == ["global minimiser", "saddle", "local minimiser"]
    assert len(diagram.at(0.5)) == 1


def test_the_fold_agrees_with_quadrature(diagram):
    fold = fsolve(lambda z: fold_conditions(*z, 0.02), [0.3, 0.37])[1]
    assert diagram.critical == pytest.approx([fold], abs=1e-5)
    assert list(diagram.folds) == list(diagram.critical)


def test_hysteresis_has_two_folds_on_one_branch():
    fold = fsolve(lambda z: fold_conditions(z[0], 0.3, z[1]), [0.4, 0.05])[1]
    found = branches(lambda tilt: tilted(0.3, tilt), (-0.2, 0.2), starts=2)
    assert found.folds == pytest.approx([-fold, fold], abs=1e-5)


def test_rotated_states_count_as_one():
    flat, ordered = branches(lambda T: problems.kuramoto(2.0, T), (0.3, 1.5), starts=4).at(0.5)
    r = order(ordered)
    assert order(flat) < 1e-9 and r == pytest.approx(i1e(4 * r) / i0e(4 * r), abs=1e-5) and r > 0.8


def test_a_discontinuous_transition_has_two_stable_states_above_the_branch_point():
    found = branches(on_the_circle(lambda r: -np.cos(r) - 0.9 * np.cos(2 * r)), (0.47, 0.7))
    assert found.branch_points == pytest.approx([0.5], abs=1e-5)
    assert len(found.folds) == 1 and found.folds[0] > 0.55
    assert (len(found.at(0.53, stable=True)), len(found.at(0.53, stable=False))) == (2, 1)


def test_nonlinear_diffusion_has_its_known_transitions():
    found = branches(lambda T: tilted(T, 0.0, exponent=2), (0.5, 1), starts=2)
    assert found.critical == pytest.approx([(5 / 3) ** 1.5 / 3], abs=1e-4)
    terms = [Interaction(lambda x, y: -np.cos(x - y)), Internal(np.square)]
    family = lambda T: wgf.Problem(
        terms=terms, space=wgf.Circle(), initial=st.vonmises(1), temperature=T
    )
    found = branches(family, (0.1, 0.3), starts=2, cells=200)
    assert found.critical == pytest.approx([1 / 2 - 1 / np.pi], abs=1e-4)


def test_the_plot_dashes_what_is_unstable_and_marks_the_fold(diagram):
    ax = diagram.plot("Mean")
    dashed = np.concatenate([c.get_ydata() for c in ax.lines if c.get_linestyle() == "--"])
    solid = np.concatenate([c.get_ydata() for c in ax.lines if c.get_linestyle() == "-"])
    assert 0 < dashed.min() < dashed.max() < 0.35 and not ((solid > 0) & (solid < 0.3)).any()
    assert [c.get_xdata()[0] for c in ax.lines if c.get_marker() == "o"] == list(diagram.folds)
    assert "may miss" in repr(diagram)


def test_an_observable_is_a_name_or_a_function_of_points_or_of_a_state(diagram):
    heights = lambda observable: np.concatenate([y for _, y, _ in diagram.curves(observable)])
    assert heights(lambda x: x) == pytest.approx(heights("mean"))
    assert heights(mean) == pytest.approx(heights("mean"))
    values, energies, _ = diagram.curves("energy")[0]
    lowest = tilted(values[0]).energy(diagram.at(values[0])[0])
    assert energies[0] == pytest.approx(lowest, abs=1e-8)


def test_a_bad_family_is_named(diagram):
    with pytest.raises(TypeError, match=r"must return a wgf\.Problem"):
        branches(lambda T: None, (0.1, 1))
    with pytest.raises(ValueError, match="keep its space"):
        start = st.uniform(-0.5, 1)
        branches(
            lambda a: wgf.Problem(space=wgf.Interval(-a, a), initial=start, temperature=1), (1, 2)
        )
    with pytest.raises(ValueError, match="above 0"):
        branches(tilted, (0, 1))
    with pytest.raises(ValueError, match="two different numbers"):
        branches(tilted, (1, 1))
    with pytest.raises(ValueError, match="jump or a kink"):
        branches(lambda s: problems.kuramoto(1.0, 0.3 + 0.1 * (s > 0.3)), (0, 1), cells=64)
    with pytest.raises(ValueError, match="outside the span"):
        diagram.at(0.9)
