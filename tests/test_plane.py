"""The three solvers in the plane, against closed forms and against each other."""

import warnings
from dataclasses import dataclass, replace
from functools import cache

import numba
import numpy as np
import pytest
import scipy.stats as st
from cases import unchecked as solve
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.special import i0, i1

import wgf
from benchmarks.outside.plane import barenblatt, bowl, slanted, slanted_error, variance_error
from wgf import JKO, Box, FiniteVolume, Grid, Particles, Problem, Torus, extend, terms
from wgf.solvers.finite_volume import general

slanted, barenblatt = cache(slanted), cache(barenblatt)
BOX, START = Box((-4, 4), (-4, 4)), st.norm(0.3, 0.6)
COARSE = [FiniteVolume(96), JKO(cells=112, order=2)]
each_grid = pytest.mark.parametrize("solver", COARSE, ids=lambda solver: solver.name)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=wgf.AccuracyWarning):
        return function(*arguments, **options)


@pytest.mark.parametrize(
    "solver, error", [(FiniteVolume(), 5e-4), (JKO(), 4e-3), (Particles(), 2e-2)]
)
def test_a_slanted_gaussian_keeps_its_moments_at_default_settings(solver, error):
    run = solve(slanted(), solver, [0, 0.3, 1])
    assert slanted_error(run) < error and run.balance.ok
    assert run.balance.drop[-1] == pytest.approx(
        0.7458, abs=0.02 if run.balance.estimated else 2e-3
    )


@pytest.mark.parametrize(
    "kind", [FiniteVolume, lambda n: JKO(cells=n), lambda n: JKO(cells=n, order=2)]
)
def test_grids_are_of_second_order(kind):
    coarse, fine = (slanted_error(quietly(solve, slanted(), kind(n), [0.5])) for n in (60, 120))
    assert coarse / fine == pytest.approx(4, rel=0.2)


@dataclass(frozen=True)
class Stirred(extend.Solver):
    """Finite volumes whose frames are turned about the origin, which a round energy cannot see."""

    cells: int = 64
    rtol: float = 1e-4
    turn: float = 0.0

    def discretise(self, flow, duration):
        return StirredSteps(flow, duration, self)


class StirredSteps(extend.Stepper):
    def __init__(self, flow, duration, solver):
        super().__init__(flow, duration, solver)
        self.plain = FiniteVolume(solver.cells, rtol=solver.rtol).discretise(flow, duration)

    def advance(self, target):
        self.plain.advance(target)
        self.time, self.steps = self.plain.time, self.plain.steps

    def frame(self, time):
        found, angle = self.plain.frame(time), self.solver.turn * time
        points, weights = found.measure.nodes()
        turned = points @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        return replace(found, measure=wgf.Atoms(turned, weights))


def test_a_comparison_passes_and_sees_a_rotation():
    problem = Problem(bowl, space=BOX, initial=st.multivariate_normal([1, 0], 0.3), temperature=0.4)
    report = wgf.compare(problem, [*COARSE, Particles(4000)], [0, 0.25, 0.5])
    assert report.ok
    assert len(report.plot().axes) == 6  # Two densities, each with its colour bar.
    grids = {name: report.runs[name] for name in ("finite_volume", "jko")}
    turned = lambda turn: wgf.Comparison(
        {**grids, "turned": solve(problem, Stirred(turn=turn), [0, 0.25, 0.5])}
    )
    assert turned(0.0).ok
    assert "FAILED" in (text := str(turned(0.05))) and "The suspect is turned" in text


def test_the_balance_of_grids_rejects_a_rotation_that_keeps_the_energy():
    problem = Problem(bowl, space=BOX, initial=st.norm(0, 1), temperature=0.3)
    edges, times = np.linspace(-4, 4, 97), np.linspace(0, 0.5, 21)

    def frames(turn):
        for t in times:
            x, y = (
                np.diff(st.norm.cdf(edges, np.exp(-t) * f(turn * t), 0.3**0.5))
                for f in (np.cos, np.sin)
            )
            yield Grid((edges, edges), np.outer(x, y) / (x.sum() * y.sum()), BOX)

    assert wgf.energy_balance(problem, times, frames(0)).ok
    stirred = wgf.energy_balance(problem, times, frames(0.5))
    assert stirred.speed[-1] / stirred.drop[-1] == pytest.approx(1.25, abs=0.01)


def test_a_sample_in_the_plane_has_a_balance_that_can_fail():
    run = solve(slanted(), Particles(20_000), np.linspace(0, 1, 16))
    assert wgf.energy_balance(slanted(), run.times, run.measures).ok
    assert wgf.energy_balance(slanted(), run.times / 2, run.measures).status == "failed"


@pytest.mark.parametrize("p", [2, 3])
@pytest.mark.parametrize(
    "solver, error", [(FiniteVolume(), 1.5e-3), (JKO(), 3e-3), (Particles(), 5e-3)]
)
def test_barenblatts_profile_spreads_at_its_rate(p, solver, error):
    problem, law = barenblatt(p)
    assert variance_error(solve(problem, solver, [0.2, 0.5]), law) < error


def test_blobs_converge_on_a_line_and_stay_out_of_the_risk():
    problem = wgf.problems.porous_medium()
    exact = problem.exact(1.0).expect(np.square)
    runs = [solve(problem, Particles(n), [1.0]) for n in (100, 400)]
    coarse, fine = (abs(run.observables["variance"][0] - exact) for run in runs)
    assert fine < 3e-4 and fine < coarse / 6 and not runs[0].risk.any()


def test_blobs_fill_a_box_up_to_its_walls():
    problem = Problem(space=Box((0, 1), (0, 2)), initial=st.beta(2, 2), temperature=1, exponent=2)
    run = solve(problem, Particles(500), [1.5])
    assert run.observables["variance_1"] == pytest.approx(1 / 3, abs=5e-3)
    assert run.energy == pytest.approx(0.5, abs=5e-3)


def test_blobs_say_that_they_miss_the_tails_of_fast_diffusion():
    problem = Problem(space=wgf.Interval(-5, 5), initial=START, temperature=1, exponent=0.7)
    with pytest.warns(wgf.AccuracyWarning, match="heavy tails"):
        solve(problem, Particles(50), [0.01])


class SquaredMean(terms.Term):
    pairwise = False

    def value(self, points, weights):
        return np.sum((weights @ points) ** 2) / 2

    def variation(self, at, points, weights):
        return at @ (weights @ points)


#: With V = |x|^2 / 2 and T = 0.36 the start's variance is at rest, and this is the mean at t = 0.5.
MEANS = {
    "a user's term": ({"terms": [SquaredMean()]}, 0.3 / np.e),
    "a fit": (
        {"terms": [terms.Fit(lambda x: x, [1.0, 1.0])]},
        1 / 3 + (0.3 - 1 / 3) * np.exp(-0.75),
    ),
    "a driven term": ({"terms": [terms.Driven(lambda x, t: -t * x[0])]}, 1.3 * np.exp(-0.5) - 0.5),
    "birth and death": ({"birth_death": 2}, 0.3 * np.exp(-0.5 * 1.72)),
    "a schedule": ({"temperature": lambda t: 0.36 / (1 + t)}, 0.3 * np.exp(-0.5)),
    "an internal term": ({"terms": [terms.Internal(np.square)]}, 0.3 * np.exp(-0.5)),
    "a U of short range": (
        {"U": lambda x, y: np.exp(-4 * np.sum((x - y) ** 2))},
        0.3 * np.exp(-0.5),
    ),
}


@pytest.mark.parametrize("name", MEANS)
def test_grids_take_every_kind_of_term(name):
    options, mean = MEANS[name]
    problem = Problem(bowl, **{"space": BOX, "initial": START, "temperature": 0.36, **options})
    for solver in COARSE:
        run = solve(problem, solver, [0.5])
        assert run.observables["mean_0"] == pytest.approx(mean, abs=4e-4) and run.balance.ok
        assert problem.at(0.5).energy(run.measures[0]) == pytest.approx(run.energy[0], abs=1e-12)


def test_a_smooth_U_needs_no_matrix_of_cells_and_matches_a_direct_sum():
    U = lambda x, y: np.cos(x[0] * y[0]) * np.exp(-((x[1] - y[1]) ** 2) / 4)
    problem = Problem(U=U, space=BOX, initial=START)
    grid = solve(problem, FiniteVolume(400), [0]).measures[0]  # Its matrix would have 205 GB.
    z, w = np.polynomial.hermite_e.hermegauss(30)
    x, pairs = 0.3 + 0.6 * z, np.outer(w, w) / w.sum() ** 2
    exact = np.sum(pairs * np.cos(np.outer(x, x))) * np.sum(
        pairs * np.exp(-(np.subtract.outer(x, x) ** 2) / 4)
    )
    assert problem.risk(grid) == pytest.approx(exact / 2, abs=5e-5)


@each_grid
def test_a_wave_on_a_torus_decays_at_its_linear_rate(solver):
    U = lambda x, y: -np.cos(x[0] - y[0] + 2 * (x[1] - y[1]))
    start = lambda x: 1 + 1e-3 * np.cos(x[0] + 2 * x[1])
    problem = Problem(U=U, space=Torus(2 * np.pi, np.pi), initial=start, temperature=0.7)
    run = solve(problem, solver, [0, 0.2], observables={"wave": lambda x: np.cos(x @ [1, 2])})
    assert np.log(run.observables["wave"] @ [0, 1] / run.observables["wave"][0]) == pytest.approx(
        -0.2, abs=4e-3
    )


@settings(max_examples=15)
@given(
    some.integers(0, 10**6),
    some.sampled_from([0, 0.02, 1]),
    some.sampled_from([1, 2]),
    some.booleans(),
)
def test_finite_volumes_keep_mass_and_positivity_and_lower_the_energy(seed, T, p, periodic):
    rng = np.random.default_rng(seed)
    shape, space = rng.integers(3, 20, 2), Torus(1, 2) if periodic else Box((0, 1), (0, 2))
    masses = rng.random(shape) * (rng.random(shape) < 0.5) + np.eye(*shape)
    start = Grid([np.linspace(0, k + 1, n + 1) for k, n in enumerate(shape)], masses / masses.sum())
    problem = Problem(
        space=space, initial=start, temperature=T, exponent=p, terms=[terms.Power(1, rng.normal())]
    )
    run = quietly(solve, problem, FiniteVolume(shape), np.linspace(0, 0.2, 6))
    assert all(m.masses.min() >= 0 and abs(m.masses.sum() - 1) < 1e-13 for m in run.measures)
    assert np.diff(run.energy).max() < 1e-12 and run.energy[-1] < run.energy[0]


@pytest.mark.parametrize("space", [Box((0, 8), (0, 8)), Torus(8, 8)], ids=["box", "torus"])
@pytest.mark.parametrize("p, T", [(2, 0.3), (3, 0.3), (1, 0.1), (1, 0)])
def test_forecasts_in_a_box_give_the_steps_of_those_on_the_whole_grid(space, p, T, monkeypatch):
    edges, masses = np.linspace(0, 8, 61), np.zeros((60, 60))
    masses[8:20, 38:56] = np.outer(np.hanning(12), np.hanning(18))
    problem = Problem(
        terms=[terms.Radial(lambda r: -np.exp(-2 * r * r))],
        space=space,
        initial=Grid((edges, edges), masses / masses.sum()),
        temperature=T,
        exponent=p,
    )
    last = lambda: quietly(solve, problem, FiniteVolume(60, rtol=1e-4), [0.5])
    boxed = last()
    monkeypatch.setattr(general.GeneralSteps, "_box", lambda it, _: it._between((0, 60), (0, 60)))
    whole = last()
    assert np.abs(boxed.measures[-1].masses - whole.measures[-1].masses).sum() < 2e-5
    assert abs(boxed.steps - whole.steps) <= 1


def test_a_barrier_is_crossed_in_long_implicit_steps_at_the_rate_of_a_line():
    W, laws = lambda x: x**4 / 4 - x**2 / 2, (st.norm(-1, 0.15), st.norm(0, 0.15))
    start = st.multivariate_normal([-1, 0], 0.15**2)
    V = lambda x: x[0] ** 4 / 4 - x[0] ** 2 / 2 + x[1] ** 2 / 2
    plane = Problem(V, space=Box((-2.5, 2.5), (-1, 1)), initial=start, temperature=0.02)
    line = Problem(W, space=wgf.Interval(-2.5, 2.5), initial=laws[0], temperature=0.02)
    run, expected = (
        solve(plane, FiniteVolume((400, 64)), [3e5]),
        solve(line, FiniteVolume(400), [3e5]),
    )
    assert run.observables["mean_0"] == pytest.approx(expected.observables["mean"], abs=1e-3)
    assert run.steps < 300 and run.balance.ok


@pytest.mark.parametrize(
    "solver", [FiniteVolume(128), JKO(cells=48), Particles(1200)], ids=lambda s: s.name
)
def test_threads_do_not_change_the_bits(solver):
    problem = Problem(space=BOX, initial=START, temperature=0.3, terms=[terms.Power(0, -1)])
    both, count = quietly(solve, problem, solver, [0.05]), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        one = quietly(solve, problem, solver, [0.05])
    finally:
        numba.set_num_threads(count)
    assert one.energy == both.energy and one.balance.speed == both.balance.speed


@pytest.mark.parametrize("temperature", [0, 0.01])
def test_three_independent_solvers_agree_on_outer_weight_and_angle(temperature):
    problem = wgf.problems.symmetric_network(10, "tanh", "tanh", temperature=temperature)
    solvers = [
        Particles(5000 if temperature else None),
        FiniteVolume((200, 64)),
        JKO(cells=(160, 48), order=2),
    ]
    report = wgf.compare(problem, solvers, [0, 1, 2, 3])
    particles, volumes, steps = report.runs.values()
    assert report.ok and isinstance(steps.measures[0], Grid)
    assert np.abs(volumes.risk - particles.risk).max() < (3e-3 if temperature else 2e-4)


def test_the_default_comparison_on_outer_weight_and_angle_has_two_grids():
    report = wgf.compare(wgf.problems.symmetric_network(6, "tanh", "tanh"), times=[0, 0.25])
    kinds = [type(run.measures[0]) for run in report.runs.values()]
    assert report.ok and kinds == [wgf.Atoms, Grid, Grid]


def test_a_stationary_state_on_a_torus_solves_its_self_consistency_and_is_certified():
    from scipy.optimize import brentq

    U = lambda x, y: -np.cos(x[0] - y[0]) - 0.2 * np.cos(x[1] - y[1])
    problem = Problem(
        U=U, space=Torus(2 * np.pi, 2 * np.pi), initial=st.norm(3, 1), temperature=0.3
    )
    state = wgf.stationary(problem, n=96)
    order = brentq(lambda r: i1(r / 0.3) / i0(r / 0.3) - r, 0.1, 1)
    assert abs(state.expect(lambda x: np.exp(1j * x[:, 0]))) == pytest.approx(order, abs=1e-3)
    assert wgf.certify(problem, state).is_minimizer
    flat = wgf.certify(problem, Grid(state.edges, np.full((96, 96), 96.0**-2)))
    assert flat.is_fixed_point and not flat.is_minimizer and not flat.rigorous


def test_the_gap_of_a_grid_is_its_relative_entropy():
    problem = Problem(bowl, space=BOX, initial=st.norm(0.3, 0.6), temperature=0.36)
    found = wgf.certify(problem, solve(problem, FiniteVolume(128), [0]).measures[0])
    assert found.gap == pytest.approx(0.09, abs=1e-4) and found.slope == pytest.approx(
        0.18, abs=1e-3
    )
    assert found.rigorous and not found.is_fixed_point and not found.is_minimizer


@cache
def halfway(solver):
    return solve(slanted(), solver, [0.5])


@pytest.mark.parametrize("first", [*COARSE, Particles(20_000)], ids=lambda solver: solver.name)
@each_grid
def test_a_run_goes_on_from_any_other(first, solver):
    run = quietly(solve, slanted(), solver, [1.0], start=halfway(first))
    assert slanted_error(run) < (2e-2 if first.name == "particles" else 4e-3)


@pytest.mark.parametrize(
    "space, solver, message",
    [
        (Box(*[(0, 1)] * 4), FiniteVolume(), "four or more dimensions.*use Particles"),
        (Torus(1, 1, 1, 1), JKO(cells=8), "four or more dimensions"),
        (wgf.Euclidean(2), FiniteVolume(), "on a Box or a Torus"),
        (wgf.Interval(0, 1), FiniteVolume((8, 8)), "on a line. Give one number"),
        (Box((0, 1), (0, 1)), JKO(de_giorgi=True), "De Giorgi"),
        (Box((0, 1), (0, 1)), FiniteVolume(10**6), "of memory"),
    ],
)
def test_a_grid_that_cannot_be_is_refused_by_name(space, solver, message):
    with pytest.raises(ValueError, match=message):
        solve(Problem(space=space, initial=st.uniform(), temperature=1), solver, 1)
