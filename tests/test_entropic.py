"""JKO on a fixed grid: its steps against POT's, caps, and obstacles."""

import json
import warnings
from pathlib import Path

import numpy as np
import ot
import pytest
import scipy.stats as st
from cases import unchecked as solve
from scipy.optimize import brentq

import wgf
from benchmarks.outside.plane import bowl
from wgf import JKO, Box, FiniteVolume, Grid, Interval, Particles, Problem
from wgf.terms import Cap

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "reference.json").read_text())


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=wgf.AccuracyWarning):
        return solve(*arguments, **options)


def test_pot_makes_each_step_on_a_line_and_the_error_falls_with_the_squared_width(monkeypatch):
    settings = {"dim": 20, "link": "tanh", "activation": "tanh", "temperature": 0.005}
    row = next(row for row in REFERENCE["single_index"] if row["problem"] == settings)
    calls, own = [], ot.unbalanced.sinkhorn_unbalanced
    monkeypatch.setattr(
        ot.unbalanced, "sinkhorn_unbalanced", lambda *a, **k: calls.append(1) or own(*a, **k)
    )
    runs = [
        quietly(wgf.problems.single_index(**settings), JKO(cells=n), row["times"])
        for n in (100, 200)
    ]
    coarse, fine = (np.abs(run.risk - row["risk"]).max() for run in runs)
    assert len(calls) == runs[0].steps + runs[1].steps and runs[1].balance.ok
    assert fine < 1.5e-4 and coarse / fine == pytest.approx(4, rel=0.1)


def test_the_separable_step_in_the_plane_is_pots():
    """On a torus the kernel is a sum over images, which is what POT gets as its cost."""
    rng, edges, T, tau = np.random.default_rng(0), np.linspace(0, 3, 13), 0.5, 0.1
    masses = rng.dirichlet(np.full(144, 5))
    V = lambda x: np.cos(2 * np.pi * x[0] / 3) * np.sin(2 * np.pi * x[1] / 3) / 4
    start = Grid([edges, edges], masses.reshape(12, 12))
    problem = Problem(V, space=wgf.Torus(3, 3), initial=start, temperature=T)
    run = quietly(problem, JKO(cells=12, step=tau, rtol=1e-9), [tau])
    D, centres = 0.75 * T, np.stack(np.meshgrid(*start.centers, indexing="ij"), -1).reshape(-1, 2)
    epsilon, gaps = 4 * tau * D, centres[:, None, :, None] - centres[:, :, None] + [-3, 0, 3]
    kernel = np.exp(-(gaps**2) / epsilon).sum(-1).prod(-1)
    psi = V(centres.T) * np.sinc(1 / 12) ** 2  # Its mean over a cell.
    cost, relaxation = -epsilon * np.log(kernel) + 2 * tau * psi, (np.inf, 2 * tau * (T - D))
    plan = ot.unbalanced.sinkhorn_unbalanced(
        masses, np.ones(144), cost, epsilon, relaxation, c=np.ones((144, 144)), stopThr=1e-13
    )
    assert np.abs(run.measures[0].masses.ravel() - plan.sum(0)).sum() < 1e-8
    assert np.abs(masses - plan.sum(0)).sum() > 0.1


@pytest.mark.parametrize("order, error", [(1, 2e-3), (2, 3e-4)])
def test_the_entropy_of_the_plan_adds_no_diffusion(order, error):
    problem = Problem(lambda x: x * x / 2, space=Interval(-4, 4), initial=st.norm(1, 0.6))
    run = solve(problem, JKO(cells=300, order=order), [0.5])
    assert run.observables["variance"] == pytest.approx(0.36 / np.e, abs=error)


@pytest.mark.parametrize("solver, error", [(JKO(100, order=2), 1e-4), (JKO(cells=200), 6e-4)])
def test_a_capped_gaussian_grows_a_plateau_and_rests_as_a_block(solver, error):
    """Until the cap, the flow is the Gaussian's; and the plateau holds what would be above it."""
    problem = Problem(
        lambda x: x * x / 2, space=Interval(-3, 3), initial=st.norm(0, 0.6), terms=[Cap(1)]
    )
    run = quietly(problem, solver, [0.3, 0.8, 5])
    law = st.norm(0, 0.6 * np.exp(-0.8))
    edge = brentq(lambda b: 2 * law.cdf(b) - 1 - 2 * b, 0.01, 0.6)
    middle = 2 * edge**3 / 3 + 2 * law.expect(np.square, lb=edge)
    assert run.observables["variance"] == pytest.approx(
        [0.36 * np.exp(-0.6), middle, 1 / 12], abs=3 * error
    )
    assert abs(run.observables["variance"][-1] - 1 / 12) < error
    assert max(m.density.max() for m in run.measures) < 1 + 1e-9
    assert run.balance.ok or solver.cells


def test_a_capped_state_in_the_plane_is_a_disc():
    problem = Problem(bowl, space=Box((-2, 2), (-2, 2)), initial=st.norm(0, 0.45), terms=[Cap(1)])
    run = quietly(problem, JKO(cells=100), [0.1, 2])
    assert run.observables["variance"][-1] == pytest.approx(0.5 / np.pi, abs=1e-3)
    assert run.measures[-1].density.max() < 1 + 1e-9
    with pytest.warns(wgf.AccuracyWarning, match="narrower than the grid"):
        state = wgf.stationary(problem, n=80)
    assert state.spread() ** 2 == pytest.approx(0.5 / np.pi, abs=5e-4)
    assert wgf.certify(problem, state).is_minimizer
    assert not wgf.certify(problem, run.measures[0]).is_fixed_point


def wall_with_a_door(x):
    return np.inf if abs(x[0] - 1.01) < 0.004 and x[1] < 0.7 else 0.0


def closed_wall(x):
    return np.inf if abs(x[0] - 1.01) < 0.004 else 0.0


@pytest.mark.parametrize(
    "solver", [FiniteVolume((40, 20)), JKO(cells=(40, 20))], ids=lambda s: s.name
)
def test_mass_goes_round_a_thin_wall_and_never_through_it(solver):
    room = {"space": Box((0, 2), (0, 1)), "initial": st.beta(3, 3), "temperature": 1}
    sealed = quietly(Problem(closed_wall, **room), solver, [1]).measures[0]
    assert sealed.masses[20:].sum() < 1e-20 and np.ptp(sealed.density[:20]) < 1e-4
    early, late = quietly(Problem(wall_with_a_door, **room), solver, [0.02, 8]).measures
    assert early.masses[21, 0] < 1e-2 * early.masses[21, -1] and not late.masses[20, :13].any()
    assert np.ptp(late.density[late.masses > 0]) < 1e-3


def test_an_obstacle_on_a_line_is_a_wall():
    V = lambda x: np.where(x > 1, np.inf, -x)
    run = quietly(
        Problem(V, space=Interval(-3, 2), initial=st.norm(0, 0.2), temperature=0.3),
        JKO(cells=150),
        [2],
    )
    walled = Problem(lambda x: -x, space=Interval(-3, 1), initial=st.norm(0, 0.2), temperature=0.3)
    assert run.observables["mean"] == pytest.approx(
        solve(walled, FiniteVolume(), [2]).observables["mean"], abs=4e-3
    )


def capped(height=1, **options):
    return Problem(space=Interval(-4, 4), initial=st.norm(0, 0.6), terms=[Cap(height)], **options)


def obstructed(start):
    return Problem(lambda x: np.inf if x < 0 else x, space=Interval(-4, 4), initial=start)


@pytest.mark.parametrize(
    "run, message",
    [
        (lambda: solve(capped(), FiniteVolume(), 1), "Cap.*use JKO"),
        (lambda: solve(capped(), Particles(), 1), "Cap.*use JKO"),
        (lambda: solve(capped(0.5), JKO(), 1), "above the cap"),
        (lambda: solve(capped(0.5), JKO(cells=50), 1), "above the cap"),
        (lambda: solve(capped(birth_death=1), JKO(), 1), "birth and death"),
        (lambda: capped(0.1), "holds a mass of only 0.8"),
        (lambda: solve(obstructed(st.norm(2, 0.3)), Particles(), 1), "V is infinite.*use JKO"),
        (lambda: solve(obstructed(st.norm(2, 0.3)), JKO(50), 1), "only on a grid"),
        (
            lambda: solve(obstructed(st.norm(-1, 0.5)), JKO(), 1),
            "97.7% of its mass where V is infinite",
        ),
    ],
)
def test_what_cannot_be_held_is_refused_with_the_way_out(run, message):
    with pytest.raises(ValueError, match=message):
        run()
