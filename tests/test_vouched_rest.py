"""`stability`, `branches`, `stationary` and `certify` are right at their defaults, or refuse."""

import numpy as np
import pytest
import scipy.stats as st
from cases import spring
from scipy.optimize import fsolve
from test_branches import CRITICAL, fold_conditions, tilted

import wgf
from wgf import (
    AccuracyError,
    AccuracyWarning,
    Box,
    Grid,
    Problem,
    branches,
    certify,
    stability,
    stationary,
)
from wgf.flow.problem import as_flow
from wgf.rest.grid_certificate import is_convex
from wgf.terms import Power, Radial


def sampled(density, space, cells=96):
    edges = [np.linspace(axis.low, axis.high, cells + 1) for axis in space.axes]
    masses = density(np.array(np.meshgrid(*[(x[1:] + x[:-1]) / 2 for x in edges], indexing="ij")))
    return Grid(edges, masses / masses.sum(), space)


def two_wells(x):
    return (x[0] ** 2 - 1) ** 2 + 0.4 * x[0] + x[1] ** 2


def escape_rate(temperature):
    """Along the first axis, by inverse iteration with Green's function, which has no cancelling."""
    x = np.linspace(-2, 2, 20_001)
    rho = np.exp(-two_wells([x, 0]) / temperature)
    u, rho = 1.0 * (x > 0.1), rho / rho.sum()
    for _ in range(4):
        beyond = np.cumsum((rho * (u - rho @ u))[::-1])[::-1] * (x > -1)
        u = np.cumsum(beyond / rho) * (x[1] - x[0]) ** 2 / temperature
        u, rate = u / u[15_000], -1 / u[15_000]
    return rate


def assert_hold(found, expected):
    count = len(expected)
    assert (np.abs(found.rates[:count] - expected) <= found.errors[:count]).all()
    assert (found.errors <= 0.01 * np.abs(found.rates)).all()


@pytest.mark.parametrize("temperature", [0.06, 0.03])
def test_the_slow_rate_in_the_plane_is_that_of_escape_from_the_upper_well(temperature):
    box = Box((-2, 2), (-2, 2))
    problem = Problem(two_wells, space=box, initial=st.norm(0, 0.5), temperature=temperature)
    state = sampled(lambda x: np.exp(-two_wells(x) / temperature), box, 128)
    found = stability(problem, state, count=3)
    assert_hold(found, [escape_rate(temperature), -2])
    assert found.stable


def test_a_slow_rate_survives_an_interaction_across_it():
    box, across = Box((-2, 2), (-1.5, 1.5)), lambda x, y: (x[1] - y[1]) ** 2 / 2
    problem = Problem(two_wells, across, space=box, initial=st.norm(0, 0.3), temperature=0.05)
    state = sampled(lambda x: np.exp(-(two_wells(x) + x[1] ** 2 / 2) / 0.05), box)
    assert_hold(stability(problem, state, count=2), [escape_rate(0.05), -2])


def test_a_front_in_the_plane_adds_no_false_rates_and_given_cells_are_kept():
    box = Box((-2, 2), (-2, 2))
    problem = Problem(
        lambda x: x @ x / 2, space=box, initial=st.norm(0, 0.4), temperature=0.5, exponent=2
    )
    state = sampled(lambda x: np.maximum(np.pi**-0.5 - np.sum(x**2, 0) / 2, 0), box)
    with pytest.warns(AccuracyWarning, match="cells=1000.*leave it out"):
        stability(problem, state, count=4, cells=1000)
    assert_hold(stability(problem, state, count=4), [-1, -1, -2, -2])


def test_false_rates_of_a_cold_density_in_the_plane_are_refused_and_atoms_work():
    box = Box((-1.8, 1.8), (-1.8, 1.8))
    problem = Problem(terms=[Power(2), Power(0, -1)], space=box, initial=st.norm(0, 0.35))
    disc = sampled(lambda x: np.clip((1 - np.hypot(*x)) * 32 / 3.6 + 0.5, 0, 1), box, 32)
    with pytest.raises(AccuracyError, match=r"wgf\.Atoms"):
        stability(problem, disc, tolerance=0.05)
    pair = wgf.Atoms([[0.5, 0], [-0.5, 0]])
    assert stability(problem, pair).rates[-1] == pytest.approx(-2, abs=1e-3)


FOLD = fsolve(lambda z: fold_conditions(*z, 0.02), [0.3, 0.37])[1]


def test_an_isola_between_the_first_values_is_found():
    found = branches(lambda p: tilted(0.37 + 2 * (p - 0.56) ** 2), (0, 1))
    assert found.folds == pytest.approx(0.56 + np.sqrt((FOLD - 0.37) / 2) * np.r_[-1, 1], abs=1e-4)
    assert len(found.at(0.56)) == 3


def test_a_window_of_a_thousandth_of_the_span_is_found():
    family = lambda p: tilted(CRITICAL + 100 * ((p - 0.31) ** 2 - 0.0005**2), 0.0)
    found = branches(family, (0, 1), starts=2)
    assert found.critical == pytest.approx([0.3095, 0.3105], abs=1e-4)


def test_an_isola_is_found_where_nothing_in_the_family_turns_back():
    heats = np.linspace(0.3, 0.4, 8)
    tilts = [fsolve(lambda z, T=T: fold_conditions(z[0], T, z[1]), [0.4, 0.03])[1] for T in heats]
    edge = np.polynomial.Polynomial.fit(np.linspace(0, 1, 8), tilts, 5)
    family = lambda p: tilted(0.3 + 0.1 * p, edge(p) + 0.035 * ((p - 0.44) ** 2 - 0.02**2))
    assert branches(family, (0, 1), starts=4).folds == pytest.approx([0.42, 0.46], abs=1e-3)


def narrow_well(x):
    return -20 * np.exp(-((x[0] - 0.31) ** 2 + (x[1] - 0.17) ** 2) / (2 * 0.003**2))


def test_a_well_far_narrower_than_the_cells_holds_its_mass():
    box = Box((-3, 3), (-3, 3))
    problem = Problem(narrow_well, space=box, initial=st.norm(0, 0.5), temperature=1)
    state = stationary(problem)
    assert problem.energy(state) == pytest.approx(-7.303, abs=5e-3)
    assert certify(problem, state).is_minimizer
    flat = certify(problem, sampled(lambda x: 1 + 0 * x[0], box))
    assert not flat.is_minimizer and flat.gap == pytest.approx(7.303 - np.log(36), abs=1e-2)
    with pytest.raises(AccuracyError, match="smaller space"):
        stability(problem, state)


def test_with_an_interaction_that_well_is_named():
    box, terms = Box((-3, 3), (-3, 3)), [Power(2, 1e-9)]
    problem = Problem(narrow_well, terms=terms, space=box, initial=st.norm(0, 0.5), temperature=1)
    with pytest.raises(AccuracyError, match=r"smaller space.*Give n"):
        stationary(problem)
    with pytest.warns(AccuracyWarning, match="narrower than the cells"):
        state = stationary(problem, n=32)
    with pytest.warns(AccuracyWarning, match="narrower than the measure's cells"):
        assert not certify(problem, state).rigorous


def test_a_smaller_space_resolves_that_well():
    box = Box((0.306, 0.314), (0.166, 0.174))
    start = sampled(lambda x: np.exp(-narrow_well(x)), box, 130)
    problem = Problem(narrow_well, terms=[Power(2, 1e-9)], space=box, initial=start, temperature=1)
    state = stationary(problem)
    assert state.spread() == pytest.approx(start.spread(), rel=0.02)
    assert stability(problem, state, count=1).stable


def test_a_diagram_of_narrow_states_gets_more_cells_and_given_ones_are_kept():
    def family(T, side=4.0):
        line = wgf.Interval(-side, side)
        return Problem(
            lambda x: 1e9 * x**2 / 2, space=line, initial=st.norm(0, side / 9), temperature=T
        )

    with pytest.warns(AccuracyWarning, match="cells=64"):
        branches(family, (1, 2), cells=64, starts=2)
    (state,) = branches(lambda T: family(T, 0.02), (1, 2), starts=2).at(1)
    assert state.spread() == pytest.approx(1e9**-0.5, rel=0.01)


def test_a_short_repulsion_is_seen_not_to_be_convex():
    torus, soft_disc = wgf.Torus(1, 1), Radial(lambda r: np.exp(-((r / 0.03) ** 4)))
    flat = sampled(lambda x: 1 + 0 * x[0], torus, 128)
    problem = Problem(terms=[soft_disc], space=torus, initial=flat, temperature=1e-5)
    assert not is_convex(as_flow(problem), flat)


def test_a_narrow_state_gets_more_cells_by_default_and_a_warning_on_given_ones():
    problem = Problem(
        lambda x: 1e4 * x**2 / 2,
        spring,
        space=wgf.Interval(-4, 4),
        initial=st.norm(),
        temperature=0.1,
    )
    assert stationary(problem).spread() == pytest.approx(np.sqrt(0.1 / 10_001), rel=0.02)
    with pytest.warns(AccuracyWarning, match="narrower than the grid"):
        stationary(problem, n=400)


def test_a_state_that_atoms_cannot_hold_is_refused_and_n_takes_it_unchecked():
    line = wgf.Interval(-3, 3)
    spreading = lambda start: Problem(
        lambda x: x * x / 2, lambda x, y: -abs(x - y), space=line, initial=start
    )
    with pytest.raises(AccuracyError, match=r"cannot split.*Give n") as caught:
        stationary(spreading(wgf.Atoms([0.0])))
    assert caught.value.measure.spread() == 0
    with pytest.warns(AccuracyWarning, match="cannot split"):
        stationary(spreading(wgf.Atoms([0.0])), n=1)
