"""Balls and spheres, and their reductions to the radius and the angle."""

from functools import partial

import numpy as np
import pytest
import scipy.stats as st
from hypothesis import given
from hypothesis import strategies as some
from scipy.special import ive

import wgf
from wgf import JKO, Ball, FiniteVolume, Particles, Problem, Sphere, solve
from wgf.terms import Cross, DotProduct, Power, Radial

TIMES = np.linspace(0, 0.5, 6)


def test_real_atoms_agree_with_the_radius_and_with_the_gaussian():
    problem = Problem(
        space=Ball(3, 5), initial=st.norm(0, 0.5), temperature=0.4, terms=[Power(2, 3)]
    )
    solvers = {"atoms": Particles(600), "cells": FiniteVolume(), "jko": "jko", "series": "spectral"}
    report = wgf.compare(problem, solvers, TIMES)
    assert report.ok and report.runs["atoms"].measures[-1].coordinates == 3
    variance = 0.4 + 0.35 * np.exp(-6 * TIMES)
    for name, most in ("cells", 1e-3), ("jko", 1e-3), ("series", 1e-7):
        assert report.runs[name].observables["variance"] == pytest.approx(variance, abs=most)


def test_atoms_fill_a_ball_evenly():
    problem = Problem(space=Ball(4, 2), initial=st.norm(0, 0.2), temperature=4)
    last = solve(problem, Particles(4000), [2], accuracy=False).measures[0]
    assert np.linalg.norm(last.points, axis=1).max() <= 2
    assert last.expect(lambda x: np.sum(x * x, axis=1)) == pytest.approx(8 / 3, abs=0.08)


@pytest.mark.parametrize("dim, p", [(3, 2), (5, 3)])
def test_the_porous_medium_follows_barenblatt(dim, p):
    a = dim / (dim * (p - 1) + 2)
    profile = lambda x: (a * (p - 1) / (2 * dim * p) * max(4 - x @ x, 0)) ** (1 / (p - 1))
    problem = Problem(
        space=Ball(dim, 3), initial=profile, mass="initial", temperature=1, exponent=p
    )
    exact = 4 * dim / (dim + 2 * p / (p - 1)) * 2 ** (2 * a / dim)
    for kind in FiniteVolume, partial(JKO, order=2):
        runs = [solve(problem.reduced(), kind(n, rtol=3e-7), [1]) for n in (50, 200)]
        coarse, fine = (abs(run.observables["variance"][0] - exact) for run in runs)
        order = 1.5 if p == 2 else 1  # At p = 3 the front is a square root.
        assert fine < min(1e-3, coarse / 4**order) and runs[1].balance.ok
        assert runs[1].measures[0].masses.sum() == pytest.approx(problem.mass, rel=1e-14)


@pytest.mark.parametrize(
    "solver, terms",
    [
        (FiniteVolume(), [Power(2), Power(-1, -1)]),
        (JKO(100, order=2), [Power(2), Power(-1, -1)]),
        (Particles(60), [Radial(lambda r: r * r / 2 + 1 / r)]),
    ],
)
def test_a_spring_and_coulombs_law_fill_the_unit_ball(solver, terms):
    problem = Problem(space=Ball(3, 2), initial=st.norm(0, 0.35), terms=terms).reduced()
    run = solve(problem, solver, [5], accuracy=False)
    found = [run.observables[name][0] for name in ("radius", "variance")] + [run.risk[0]]
    assert found == pytest.approx([0.75, 0.6, 0.9], abs=2e-3) and run.balance.ok


@pytest.mark.parametrize("chi, time", [(8, 0.0810), (6, 0.1712), (5, 0.360)])
def test_keller_segel_blows_up_on_time(chi, time):
    problem = Problem(
        space=Ball(2, 4), initial=st.norm(0, 0.5), temperature=1, terms=[Power(0)], mass=chi
    )
    with pytest.raises(wgf.BlowUp) as caught:
        solve(problem, FiniteVolume(), [1])
    assert abs(caught.value.time - time) < caught.value.error < 0.01 * time


@pytest.mark.parametrize("space", [Ball(2, 2), Ball(4, 2), Sphere(3), Sphere(5)], ids=str)
def test_a_kernel_on_rings_is_its_mean_over_real_points(space):
    W = lambda r: np.exp(-r) - np.sqrt(r)
    problem = Problem(space=space, initial=lambda x: 1.0, terms=[Radial(W)])
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 200_000, space.dim - isinstance(space, Sphere)))
    x, y = (z / np.linalg.norm(z, axis=1, keepdims=True) for z in (x, y))
    r = np.linalg.norm(0.7 * x - 1.1 * y, axis=1)
    if isinstance(space, Sphere):
        r = np.arccos(np.cos(0.7) * np.cos(1.1) + np.sin(0.7) * np.sin(1.1) * np.sum(x * y, axis=1))
    assert problem.reduced().U([0.7], [1.1])[0, 0] == pytest.approx(W(r).mean(), abs=3e-3)
    atoms, step = wgf.Atoms([0.3, 0.7, 1.1]), np.array([0, 1e-5, 0])
    above, below = (problem.reduced().risk(wgf.Atoms(atoms.points + s)) for s in (step, -step))
    assert problem.reduced().velocity(atoms)[1] == pytest.approx(
        -3 * (above - below) / 2e-5, abs=1e-4
    )


@pytest.mark.parametrize(
    "start",
    [st.vonmises_fisher([1, 0, 0, 0], 2.0), lambda x: np.exp(2 * x[0])],
    ids=["law", "function"],
)
def test_the_overlap_decays_under_heat_on_a_sphere(start):
    run = solve(Problem(space=Sphere(4), initial=start, temperature=0.5), FiniteVolume(), TIMES)
    exact = ive(2, 2) / ive(1, 2) * np.exp(-1.5 * TIMES)
    assert run.observables["overlap"] == pytest.approx(exact, abs=1e-4)


def test_a_gaussian_that_is_scaled_to_the_sphere_has_the_law_of_its_draws():
    start = st.multivariate_normal([1, 0, 0], np.diag([0.5, 2, 2]))
    problem, draws = Problem(space=Sphere(3), initial=start), start.rvs(200_000, random_state=0)
    found = solve(problem.reduced(), Particles(), [0]).observables["overlap"][0]
    assert found == pytest.approx(np.mean(draws[:, 0] / np.linalg.norm(draws, axis=1)), abs=3e-3)


def test_maier_and_saupes_uniform_state_has_its_rates():
    rods = Problem(
        U=lambda x, y: -9 * (x @ y) ** 2, space=Sphere(3), initial=st.norm(), temperature=1
    )
    uniform = solve(rods, FiniteVolume(), [0]).measures[0]
    assert wgf.stability(rods, uniform, count=2).rates == pytest.approx(
        [6 * (9 / 7.5 - 1), -2], 1e-3
    )


def test_real_rods_agree_with_their_angle():
    terms, start = [DotProduct(lambda c: -3 * c)], lambda x: 1 + x[0] / 2
    rods = Problem(space=Sphere(3), initial=start, temperature=0.5, terms=terms)
    assert wgf.compare(rods, [Particles(500), FiniteVolume()], TIMES).ok


def test_species_in_a_ball_are_reduced_together():
    u, v = (
        Problem(space=Ball(3, 4), initial=st.norm(0, 0.5), temperature=0.3, mass=M) for M in (1, 2)
    )
    system = wgf.System({"u": u, "v": v}, [Cross("u", "v", lambda r: r * r / 2)])
    run = solve(system, FiniteVolume(), TIMES)
    assert run.observables["u.variance"] == pytest.approx(0.45 + 0.3 * np.exp(-4 * TIMES), abs=1e-3)


@given(some.integers(2, 6), some.floats(0.01, 100), some.integers(0, 99))
def test_a_brownian_step_stays_in_the_ball(dim, variance, seed):
    ball, rng = Ball(dim, 1.5), np.random.default_rng(seed)
    x = ball.retract(rng.standard_normal((50, dim)))
    moved = ball.diffuse(x, variance, rng.standard_normal(x.shape))
    assert np.linalg.norm(moved, axis=1).max() <= 1.5


@pytest.mark.parametrize(
    "space, options, message",
    [
        (Ball(3, 4), {"V": lambda x: x[0]}, "V does not depend on the radius"),
        (
            Ball(3, 4),
            {"initial": st.norm(0.1, 0.5)},
            "start has no density that depends on the radius",
        ),
        (Ball(2, 4), {"terms": [Power(-1)]}, "so singular"),
        (Sphere(3), {"V": lambda x: x[1]}, "V does not depend on the angle"),
        (Sphere(3), {"U": lambda x, y: x[1] * y[1]}, "U changes under a rotation"),
    ],
)
def test_a_problem_without_the_symmetry_has_no_reduction(space, options, message):
    with pytest.raises(ValueError, match=message):
        Problem(space=space, **{"initial": st.norm(0, 0.5)} | options).reduced()
