"""Mobilities, gradient energies and joint pressures, against their exact answers."""

from functools import cache

import numpy as np
import pytest
import scipy.stats as st
from scipy.optimize import brentq
from scipy.special import expit, xlogy

import wgf
from wgf import JKO, FiniteVolume, Problem, Spectral, System, solve
from wgf.terms import Dirichlet, Internal, Joint

SATURATING = lambda rho: rho * (1 - rho)
WELL = Internal(lambda rho: rho**2 * (1 - rho) ** 2)


def fermi(T):
    return Internal(lambda rho: T * (xlogy(rho, rho) + xlogy(1 - rho, 1 - rho)))


def in_l1(cells, density):
    x, w = np.polynomial.legendre.leggauss(6)
    widths = np.diff(cells.edges)
    exact = density(cells.edges[:-1, None] + widths[:, None] * (1 + x) / 2) @ w * widths / 2
    return np.abs(cells.masses - exact).sum() / exact.sum()


def cole_hopf(x, t=0.0, T=0.1):
    """u = 1 - 2 rho solves Burgers' equation, here from a hump that rides on u = 1."""
    spread = np.sqrt(0.5 + 2 * T * t)
    return T * 30 * st.norm.pdf(x - t, -1, spread) / (1 + 30 * st.norm.cdf(x - t, -1, spread))


@cache
def burgers(factor=1.0):
    mobility, space = lambda rho: factor * rho * (1 - rho), wgf.Interval(-6, 6)
    terms = [fermi(0.1)]
    return Problem(
        lambda x: -x, space=space, initial=cole_hopf, mass="initial", mobility=mobility, terms=terms
    )


def film(x, t=1.0):
    return t**-0.2 * np.maximum(9 - x * x * t**-0.4, 0) ** 2 / 120


def barenblatt(x, t=0.0):
    return (0.5 + t / 2) ** (-1 / 3) * np.maximum(0.4 - x * x * (0.5 + t / 2) ** (-2 / 3) / 12, 0)


def cahn_hilliard(stiffness=0.02, space=None, initial=lambda x: 0.5 + 1e-4 * np.cos(3 * x), **more):
    terms, space = [Dirichlet(stiffness), WELL], space or wgf.Circle()
    return Problem(
        space=space, initial=initial, mass="initial", terms=terms, **{"mobility": SATURATING} | more
    )


@pytest.fixture(scope="module")
def report():
    return wgf.compare(burgers(), times=[0, 0.5, 1])


def test_every_solver_follows_cole_and_hopf(report):
    assert report.ok and list(report.runs) == ["finite_volume", "jko", "spectral"]
    exact = lambda x: cole_hopf(x, 1.0)
    assert in_l1(report.runs["finite_volume"].measures[-1], exact) < 1e-3
    assert in_l1(report.runs["jko"].measures[-1], exact) < 1e-2
    last = report.runs["spectral"].measures[-1]
    assert last.density == pytest.approx(exact(last.centers), abs=1e-5)


def test_a_mobility_that_is_off_by_5_percent_fails(report):
    verdict = wgf.Comparison(
        [report.runs["jko"], solve(burgers(1.05), FiniteVolume(), [0, 0.5, 1])]
    )
    assert verdict.status == "failed" and "differ in" in str(verdict)


@pytest.mark.parametrize("kind", [FiniteVolume, lambda **given: JKO(order=2, **given)])
def test_burgers_converges_at_second_order(kind):
    runs = (solve(burgers(), kind(cells=n, rtol=1e-6), [1]) for n in (150, 300))
    coarse, fine = (in_l1(run.measures[0], lambda x: cole_hopf(x, 1.0)) for run in runs)
    assert np.log2(coarse / fine) == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("kind", [FiniteVolume, lambda **given: JKO(order=2, **given)])
def test_the_thin_film_spreads_as_smyth_and_hill_say(kind):
    problem = Problem(space=wgf.Interval(-5, 5), initial=film, mass="initial", terms=[Dirichlet(1)])
    runs = [solve(problem, kind(cells=n, rtol=1e-6), [2]) for n in (80, 160)]
    coarse, fine = (in_l1(run.measures[0], lambda x: film(x, 3)) for run in runs)
    assert fine < 1e-3 and np.log2(coarse / fine) > 1.5 and runs[1].balance.ok
    assert problem.energy(runs[1].measures[0]) == pytest.approx(runs[1].energy[0], rel=1e-10)


@pytest.mark.parametrize("kind", [FiniteVolume, lambda **given: JKO(order=2, **given)])
def test_species_that_start_apart_share_barenblatts_profile_and_never_mix(kind):
    starts = {"u": lambda x: barenblatt(x) * (x < 0.4), "v": lambda x: barenblatt(x) * (x >= 0.4)}
    species = {
        k: Problem(space=wgf.Interval(-4, 4), initial=f, mass="initial") for k, f in starts.items()
    }
    system, mixed = System(species, [Joint(lambda u, v: (u + v) ** 2 / 2)]), []
    for cells in (200, 600):
        run = solve(system, kind(cells=cells, rtol=1e-5), [1])
        u, v = run.measures[0].values()
        mixed.append(np.minimum(u.masses, v.masses).sum())
    assert u.density + v.density == pytest.approx(barenblatt(u.centers, 1), abs=5e-3)
    assert mixed[1] < min(1e-2, mixed[0] / 2) and run.balance.ok


@pytest.mark.parametrize(
    "solver", [FiniteVolume(200, rtol=1e-5), JKO(cells=200, order=2, rtol=1e-6)]
)
def test_a_jam_rests_at_its_block_and_never_passes_the_ceiling(solver):
    start, space = st.norm(0, 1.5), wgf.Interval(-8, 8)
    jam = Problem(
        lambda x: x * x / 2,
        space=space,
        initial=start,
        temperature=1,
        mass=3.32,
        mobility=SATURATING,
    )
    run = solve(jam, solver, [2, 12])
    assert in_l1(run.measures[-1], lambda x: np.exp(-np.maximum(x * x - 1.006579**2, 0) / 2)) < 1e-3
    assert max(frame.density.max() for frame in run.measures) <= 1 + 1e-13 and run.balance.ok


@pytest.mark.filterwarnings("ignore::wgf.AccuracyWarning")  # A step is rough on any grid.
@pytest.mark.parametrize("solver", [FiniteVolume(300), JKO(cells=300, order=2)])
def test_a_full_block_melts_into_a_fan(solver):
    space, start = wgf.Interval(-3, 3), st.uniform(-2, 2)
    block = Problem(lambda x: -x, space=space, initial=start, mass=2, mobility=SATURATING)
    last = solve(block, solver, [1], accuracy=False).measures[0]
    assert in_l1(last, lambda x: np.clip((1 - x) / 2, 0, 1) * (x > -2)) < 1e-2


def test_tails_empty_under_a_root_in_few_steps():
    space, terms = wgf.Interval(-4, 4), [Internal(np.square)]
    bowl = Problem(np.square, space=space, initial=st.norm(0, 0.6), mobility=np.sqrt, terms=terms)
    run, rim = solve(bowl, FiniteVolume(200, rtol=1e-5), [3]), 1.5 ** (1 / 3)
    assert in_l1(run.measures[0], lambda x: np.maximum(rim**2 - x * x, 0) / 2) < 2e-3
    assert run.steps < 1000


def test_a_lattice_gas_rests_at_fermi_and_diracs_law():
    space, V = wgf.Interval(-4, 4), lambda x: x * x / 2
    gas = Problem(
        V, space=space, initial=st.norm(0.5, 0.9), mass=2, mobility=SATURATING, terms=[fermi(0.3)]
    )
    state = wgf.stationary(gas)
    law = lambda level: lambda x: expit((level - V(x)) / 0.3)
    level = brentq(lambda mu: law(mu)(state.centers).mean() * 8 - 2, -3, 3)
    assert in_l1(state, law(level)) < 1e-3 and wgf.stability(gas, state, count=2).stable


def test_a_ripple_grows_at_the_rate_of_the_dispersion_relation():
    problem = cahn_hilliard(observables={"ripple": lambda x: np.cos(3 * x)})
    report = wgf.compare(problem, times=[0, 0.5, 1])
    assert report.ok and len(report.runs) == 3
    for run in report.runs.values():
        assert run.observables["ripple"] == pytest.approx(
            1e-4 * np.exp(1.845 * run.times), rel=3e-3
        )


@pytest.mark.parametrize("solver", [FiniteVolume(64), Spectral(12), JKO(cells=24, order=2)])
def test_it_does_so_in_the_plane(solver):
    start, ripple = (
        lambda x: 0.5 + 1e-3 * np.cos(x[0] + x[1]),
        {"ripple": lambda x: np.cos(x.sum(1))},
    )
    problem = cahn_hilliard(0.1, wgf.Torus(2 * np.pi, 2 * np.pi), start, observables=ripple)
    run = solve(problem, solver, [0, 1], accuracy=False)
    first, last = run.observables["ripple"]
    assert np.log(last / first) == pytest.approx(0.4, rel=1e-2 if isinstance(solver, JKO) else 2e-3)
    assert run.balance.status != "failed"


@pytest.mark.parametrize("solver", [FiniteVolume(48), Spectral(16)])
@pytest.mark.parametrize(
    "space", [wgf.Torus(2 * np.pi, 2 * np.pi), wgf.Box((0, np.pi), (0, np.pi))]
)
def test_so_it_does_under_a_constant_mobility(solver, space):
    wave = lambda x, y: np.cos(x) * np.cos(y)
    start, ripple = lambda x: 0.5 + 1e-3 * wave(*x), {"ripple": lambda x: wave(*x.T)}
    problem = cahn_hilliard(0.1, space, start, observables=ripple, mobility=lambda rho: 0.25)
    run = solve(problem, solver, [0, 1], accuracy=False)
    first, last = run.observables["ripple"]
    assert np.log(last / first) == pytest.approx(0.4, rel=2e-3) and run.balance.residual < 5e-3


def test_stability_gives_the_dispersion_relation():
    uniform = wgf.Cells(np.linspace(0, 2 * np.pi, 101), np.full(100, 0.01))
    found = wgf.stability(cahn_hilliard(), uniform, count=6)
    rates = [k * k * (1 - 0.02 * k * k) / 4 for k in (5, 5, 4, 4, 6, 6)]
    assert found.status == "unstable" and found.rates == pytest.approx(rates, rel=1e-4)


def test_phases_part_where_the_longest_wave_turns_unstable():
    family = lambda stiffness: cahn_hilliard(stiffness, initial=lambda x: 0.5)
    diagram = wgf.branches(family, (0.5, 1.3), cells=200, starts=2)
    assert diagram.critical == pytest.approx([1.0], abs=1e-3)
    (parted,) = diagram.at(0.5, stable=True)
    settled = wgf.stationary(cahn_hilliard(0.5, initial=lambda x: 0.5 + 0.01 * np.cos(x)), n=200)
    assert parted.density == pytest.approx(settled.density, abs=1e-3)
    assert wgf.stability(family(0.5), parted, count=2).stable  # Its shift is left out.


def test_a_driven_mobility_does_its_work():
    pushed = cahn_hilliard(
        1.0, temperature=lambda t: 0.1 * (t > 0.2), initial=lambda x: 0.5 + 0.2 * np.cos(x)
    )
    report = wgf.compare(
        pushed, [FiniteVolume(100), JKO(cells=100, order=2), Spectral()], [0.1, 0.5]
    )
    assert report.ok and report.runs["spectral"].balance.work[-1] < -0.1


def test_a_density_that_would_turn_negative_ends_the_run():
    flat = Problem(np.cos, space=wgf.Circle(), initial=lambda x: 1.0, mobility=np.ones_like)
    with pytest.raises(wgf.SolverError, match="fall below 0"):
        solve(flat, FiniteVolume(50, rtol=1e-4), 1.0)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mobility": SATURATING, "mass": 3}, "ceiling of 1"),
        ({"mobility": np.negative}, "must be positive"),
        ({"mobility": 1.0}, "must be a function"),
        ({"mobility": lambda rho: 1.0 * (rho < 1)}, "jumps"),
        ({"terms": [WELL]}, "Add terms.Dirichlet"),
        ({"mobility": SATURATING, "birth_death": 1}, "birth and death"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Problem(space=wgf.Interval(-6, 6), initial=st.norm(0, 0.5), **options)
