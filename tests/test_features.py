"""Narrow features of V and of time, which a step or a cell could pass over unseen."""

import numpy as np
import pytest
import scipy.stats as st
from scipy.optimize import brentq

import wgf
from wgf import JKO, Atoms, Euclidean, FiniteVolume, Interval, Particles, Problem, solve, terms
from wgf.checks.features import missed_widths
from wgf.flow.problem import as_flow
from wgf.runs.run import Run
from wgf.scans.spots import spots_of

BOX = wgf.Box((-3, 3), (-3, 3))
by_name = lambda value: getattr(value, "name", None)
cloud = lambda dim, deviation: st.multivariate_normal(np.zeros(dim), deviation**2)
first = lambda run: run.measures[-1].points[:, 0]


# Along paths.


def foot(width, height=1.0):
    """Where the slope of a Gaussian ridge at 3 balances a unit force."""
    return 3 - width * brentq(lambda u: 2 * height * u / width * np.exp(-u * u) - 1, 0.8, 9)


def test_a_compact_cloud_stops_at_a_ridge():
    ridge = lambda x: -x[0] + np.exp(-(((x[0] - 3) / 0.05) ** 2))
    problem = Problem(ridge, space=Euclidean(2), initial=cloud(2, 0.01))
    for run in (solve(problem, Particles(), [10]), solve(problem, JKO(100), [10], accuracy=False)):
        assert first(run) == pytest.approx(foot(0.05), abs=1e-4)


class Ridge(terms.Term):
    """A ridge with no tails, whose slope is 1 at 2.99 + 1 / 30,000."""

    def variation(self, at, points, weights):
        return -at[:, 0] + 1.5 * np.maximum(1 - np.abs(at[:, 0] - 3) / 0.01, 0) ** 2

    def value(self, points, weights):
        return weights @ self.variation(points, points, weights)


@pytest.mark.parametrize(
    "term",
    [
        Ridge(),
        terms.Driven(lambda x, t: -x[0] + 1.5 * max(1 - abs(x[0] - 3) / 0.01, 0) ** 2),
        terms.Fit(lambda x: Ridge().variation(x, None, None)[:, None] / 1e3, [-1e3]),
    ],
    ids=lambda term: type(term).__name__,
)
def test_any_term_may_hold_the_ridge(term):
    problem = Problem(space=Euclidean(3), initial=cloud(3, 1e-5), terms=[term])
    run = solve(problem, Particles(40, rtol=1e-6), [4], accuracy=False)
    assert first(run) == pytest.approx(2.99 + 1 / 30_000, abs=1e-5)


def test_noisy_atoms_stop_at_a_ridge():
    V = lambda x: -x[0] + 0.1 * np.exp(-(((x[0] - 3) / 0.005) ** 2))
    problem = Problem(V, space=Euclidean(2), initial=cloud(2, 1e-3), temperature=1e-7)
    run = solve(problem, Particles(20), [3.03], accuracy=False)
    assert first(run) == pytest.approx(foot(0.005, 0.1), abs=3e-4)


def test_a_jump_of_V_across_the_path_is_not_passed_in_silence():
    problem = Problem(lambda x: -x[0] + 5.0 * (x[0] > 3), space=Euclidean(2), initial=cloud(2, 0.1))
    with pytest.raises(wgf.AccuracyError, match="feature"):
        solve(problem, Particles(), [10])


# Over the plane.

r = lambda x, a=0.31, b=0.17: np.hypot(x[:, 0] - a, x[:, 1] - b)


def spots(feature):
    V = lambda x: (x**2).sum(1) / 2 + feature(x)
    return spots_of(V, BOX.corners, np.zeros(2, bool), 256)


@pytest.mark.parametrize(
    "feature, width, height",
    [
        (lambda x: 5.0 * (np.abs(x[:, 1] - 0.3 * x[:, 0]) < 2e-4), 4e-4, 5),
        (lambda x: 9 * np.exp(-(((r(x) - 1) / 0.002) ** 2)), 0.0033, 9),
        (lambda x: -20 * np.exp(-(r(x) ** 2) / 2 / 0.003**2), 0.0071, -20),
    ],
    ids=["slanted wall", "ring", "well"],
)
def test_the_scan_measures_a_narrow_feature(feature, width, height):
    found = spots(feature)
    assert width / 2 < np.median(found.widths.min(1)) < 2 * width
    assert found.heights == pytest.approx(height, rel=0.2)
    assert (found.long == (height > 0)).all()


@pytest.mark.parametrize(
    "feature",
    [
        lambda x: np.where(r(x) < 0.5, np.inf, 0),
        lambda x: -5.0 * (np.abs(x).sum(1) < 1),
        lambda x: r(x) + np.abs(x[:, 0] - 1),
        lambda x: 3 * (np.floor(x).sum(1) % 2),
    ],
    ids=["obstacle", "pit with corners", "kinks", "image"],
)
def test_steps_and_kinks_are_no_narrow_features(feature):
    assert not len(spots(feature).heights)


def wall(x):
    return 50.0 if abs(x[0] - 0.013) < 0.002 else 0.0


def from_the_left(V=None, **more):
    start = st.multivariate_normal([-1, 0], 0.04)
    return Problem(V, space=BOX, initial=start, temperature=1, **more)


def test_a_grid_that_resolves_a_thin_wall_keeps_the_mass_behind_it():
    """The mean is that of a Gaussian which is reflected at -3 and at 0.011."""
    start = lambda x: np.exp(-((x[0] + 1) ** 2) / 0.08)
    problem = Problem(wall, space=BOX, initial=start, temperature=1)
    run = solve(problem, FiniteVolume((3000, 8), rtol=1e-4), [1], accuracy=False)
    assert run.measures[0].expect(lambda x: x[:, 0]) == pytest.approx(-1.296, abs=3e-3)


def test_a_grid_that_misses_a_well_or_a_passing_wall_says_so():
    well = lambda x: -20 * np.exp(-((x[0] - 0.31) ** 2 + (x[1] - 0.17) ** 2) / 2 / 0.003**2)
    gate = terms.Driven(lambda x, t: 50.0 if abs(x[0] - 0.013) < 0.002 and t > 0.1 else 0.0)
    cases = (from_the_left(well), JKO(cells=32)), (from_the_left(terms=[gate]), FiniteVolume(32))
    for problem, solver in cases:
        with pytest.warns(wgf.AccuracyWarning) as caught:
            solve(problem, solver, [0.2], accuracy=False)
        assert any("feature" in str(warning.message) for warning in caught)


def test_a_feature_counts_only_where_it_matters_to_the_mass():
    def missed(V, shape=(64, 64)):
        edges = [np.linspace(-3, 3, n + 1) for n in shape]
        masses = np.outer(*(np.diff(st.truncnorm(-5, 5, 0, 0.3).cdf(x)) for x in edges))
        cells = wgf.Grid(edges, masses / masses.sum(), BOX)
        return missed_widths(as_flow(from_the_left(V)).energy, cells)

    assert missed(wall) == pytest.approx([0.001, 6 / 64], rel=0.5)
    assert missed(wall, (3000, 16)) is None
    # A post, a wall that is low, and one that is out of reach.
    harmless = lambda x: (
        50 * np.exp(-(x[0] ** 2 + x[1] ** 2) / 1e-5)
        + 0.01 * (abs(x[1] - 0.6) < 0.002)
        + 50.0 * (abs(x[0] - 2.7) < 0.002)
    )
    assert missed(harmless) is None
    # Where two obstacles touch, no mass gets through. Through a slit it does.
    discs = lambda x: np.inf if (abs(x[0]) - 0.5) ** 2 + (x[1] - 2) ** 2 < 0.25 else 0.0
    slit = lambda x: np.inf if abs(x[1] - 2) < 0.2 and abs(x[0] - 0.1) > 0.02 else 0.0
    assert missed(discs) is None
    assert missed(slit) is not None
    assert missed(slit, (600, 64)) is None


def test_a_grid_on_a_line_knows_a_driven_well():
    V = lambda x, t: x**2 / 2 - 3 * min(t, 1) * np.exp(-(((x - 0.6137) / 1e-3) ** 2))
    problem = Problem(
        space=Interval(-5, 5), initial=st.norm(), temperature=0.3, terms=[terms.Driven(V)]
    )
    with pytest.warns(wgf.AccuracyWarning, match="feature"):
        solve(problem, FiniteVolume(100), [1], accuracy=False)


# In time.

LINE = {"space": Interval(-6, 6), "initial": st.norm(0, 0.5)}
SOLVERS = [FiniteVolume(200), JKO(50, order=2), JKO(cells=200), Particles(2000)]


@pytest.fixture(scope="module")
def kicked():
    kick = terms.Driven(lambda x, t: -1000 * x if 0.373 < t / 100 < 0.37301 else 0)
    return Problem(**LINE, temperature=1e-3, terms=[kick])


@pytest.mark.parametrize("solver", SOLVERS, ids=by_name)
def test_every_solver_feels_a_pulse_of_a_hundred_thousandth_of_the_run(kicked, solver):
    run = solve(kicked, solver, [0, 100], accuracy=False)
    noise = 4 * 0.45 / 2000**0.5 if solver.name == "particles" else 2e-3
    assert np.diff(run.observables["mean"]) == pytest.approx(1, abs=noise)
    assert run.balance.work[-1] == pytest.approx(1000, rel=1e-2)


def test_a_default_run_feels_a_pulse_and_reads_the_run_once():
    times = []
    kick = terms.Driven(lambda x, t: times.append(t) or (-100 * x if 37.3 < t < 37.31 else 0))
    run = solve(Problem(**LINE, terms=[kick]), Particles(), [100])
    assert run.observables["mean"] == pytest.approx([1], abs=1e-6)
    scalars = [t for t in times if np.ndim(t) == 0]
    assert 0 <= min(scalars) <= max(scalars) <= 100
    assert len(scalars) < 190_000


def test_a_short_burst_of_heat_spreads_the_mass():
    problem = Problem(**LINE, temperature=lambda t: 500 if 37.3 < t < 37.301 else 0)
    run = solve(problem, JKO(100, order=2), [100], accuracy=False)
    assert run.observables["variance"] == pytest.approx([1.25], abs=2e-3)


def test_a_pulse_is_felt_far_from_the_start():
    near = lambda x: max(0.0, 1 - (x[0] - 37.3) ** 2) ** 2
    V = lambda x, t: -x[0] - (1000 * x[1] * near(x) if 37.3 < t < 37.301 else 0.0)
    problem = Problem(space=Euclidean(2), initial=Atoms([[0, 0]]), terms=[terms.Driven(V)])
    for solver in (Particles(), JKO(order=2)):
        run = solve(problem, solver, [100], accuracy=False)
        assert run.measures[0].points[0] == pytest.approx([100, 1], abs=2e-3)


@pytest.mark.parametrize("told", ["breaks", "frame"])
@pytest.mark.parametrize("step", [None, 0.3])
def test_a_shorter_pulse_is_found_between_breaks_or_at_a_frame(told, step):
    ends = 0.5, 0.5 + 2.0**-27
    V = lambda x, t: -(2.0**27) * x * ((ends[0] < t) & (t < ends[1]))
    problem = Problem(**LINE, terms=[terms.Driven(V, ends if told == "breaks" else ())])
    times = [1] if told == "breaks" else [np.mean(ends), 1]
    run = solve(problem, Particles(10, step=step), times, accuracy=False)
    assert run.observables["mean"][-1] == pytest.approx(1, abs=1e-4)


def trap(at, **more):
    return Problem(terms=[terms.Driven(lambda x, t: (x - 5 * (t >= at)) ** 2 / 2)], **more)


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=by_name)
@pytest.mark.parametrize("at", [100, 1e7])
def test_an_atom_at_rest_follows_a_trap_that_jumps(solver, at):
    run = solve(trap(at, space=Euclidean(1), initial=Atoms([0.0])), solver, [at, at + 2])
    assert run.observables["mean"] == pytest.approx([0, 5 - 5 * np.exp(-2)], abs=2e-4)
    assert run.balance.work == pytest.approx([12.5, 12.5], abs=1e-6)
    assert run.balance.ok


def test_a_grid_follows_a_late_jump_and_a_jump_is_no_instability():
    warm = trap(1e7, space=Interval(-3, 8), initial=st.norm(0, 0.5), temperature=0.25)
    run = solve(warm, FiniteVolume(), [1e7 + 2], accuracy=False)
    assert run.observables["mean"] == pytest.approx([5 - 5 * np.exp(-2)], abs=1e-3)
    run = solve(trap(50, space=Euclidean(1), initial=st.norm(0, 0.5)), Particles(10), [50, 100])
    assert run.observables["mean"] == pytest.approx([0, 5], abs=1e-6)


def test_a_run_of_no_length_reads_no_later_time():
    problem = Problem(**LINE, temperature=lambda t: [0.1][int(np.ceil(t))])
    assert solve(problem, Particles(100), [0], accuracy=False).times == [0]


# Mass that splits.

SPLITTING = {"space": Interval(-4, 4), "initial": st.norm(-0.3, 0.6)}
two_wells = lambda x: np.cos(2 * x) + x**2 / 5


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=by_name)
def test_each_well_gets_the_mass_on_its_side_of_the_summit(solver):
    bottom = brentq(lambda x: 0.4 * x - 2 * np.sin(2 * x), 1, 2)
    run = solve(Problem(two_wells, **SPLITTING), solver, [10], accuracy=False)
    mean = bottom * (1 - 2 * st.norm.cdf(0.5))
    assert run.observables["mean"] == pytest.approx([mean], abs=1e-4)
    assert run.steps < 1000


def test_a_comparison_passes_where_the_mass_splits_at_a_summit():
    report = wgf.compare(Problem(two_wells, **SPLITTING), ["particles", "jko"], times=3)
    assert report.ok


# Resuming.


def cut_short(path, problem, solver, times):
    """Leave a file with the first two frames, and return the options that finish it."""
    options, keep = {"out": path, "accuracy": False}, Run._keep

    def interrupted(run, *frame):
        if run.done == 2:
            raise KeyboardInterrupt
        keep(run, *frame)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "_keep", interrupted)
        solve(problem, solver, times, **options)
    return options | {"resume": True}


@pytest.mark.parametrize("solver", [Particles(20), JKO(20, order=2, rtol=1e-4)], ids=by_name)
def test_a_run_resumes_to_the_same_bits_at_a_jump(tmp_path, solver):
    problem, times = trap(1, **LINE), [0.5, 1, 1.5, 2]
    options = cut_short(tmp_path / "run.h5", problem, solver, times)
    runs = solve(problem, solver, times, **options), solve(problem, solver, times, accuracy=False)
    assert runs[0].energy.tolist() == runs[1].energy.tolist()


def test_a_file_whose_nodes_took_no_heed_of_summits_is_finished_with_them(tmp_path, monkeypatch):
    make, times = lambda: Problem(two_wells, **SPLITTING), [0.5, 1, 1.5, 2]
    with monkeypatch.context() as older:
        older.setattr("wgf.flow.flow.divided", lambda law, _: law)
        options = cut_short(tmp_path / "run.h5", make(), Particles(20), times)
        whole = solve(make(), Particles(20), times, accuracy=False)
    assert solve(make(), Particles(20), times, **options).risk.tolist() == whole.risk.tolist()


# Remedies.


def test_the_advice_for_a_coarse_grid_names_only_solvers_that_take_the_problem():
    narrow = {"space": Interval(-6, 6), "initial": st.norm(0, 0.05), "temperature": 0.01}
    for extra, others in (([], [JKO(400), Particles(500)]), ([terms.Cap(20)], [JKO(400)])):
        problem = Problem(**narrow, terms=extra)
        with pytest.warns(wgf.AccuracyWarning) as caught:
            solve(problem, JKO(cells=100), [0], accuracy=False)
        assert "JKO(400)" in (advice := str(caught[0].message))
        assert ("Particles" in advice) == (not extra)
        for solver in (JKO(cells=1000), *others):
            run = solve(problem, solver, [0], accuracy=False)
            assert run.observables["variance"] == pytest.approx([0.0025], rel=0.2)


@pytest.mark.parametrize(
    "V, T, kind, message",
    [
        (lambda x: 5 * x**2, 0, Particles, "the step 2 diverges"),
        (lambda x: 5 * x**2, 0.1, Particles, "the step 2 diverges"),
        (lambda x: -(x**2) / 2, 0, JKO, "a step of 2 was not found"),
    ],
)
def test_a_smaller_step_or_none_works_where_a_step_fails(V, T, kind, message):
    problem = Problem(V, space=Euclidean(1), initial=Atoms([0.5, 1.0]), temperature=T)
    with pytest.raises(wgf.SolverError, match=message):
        solve(problem, kind(2, step=2), [2], accuracy=False)
    for step in (0.02, None):
        assert solve(problem, kind(2, step=step, rtol=1e-5 if not T else None), [2], accuracy=False)


def test_an_earlier_end_or_a_softer_V_works_where_the_steps_stall():
    steep, soft = (
        Problem(V, space=Euclidean(1), initial=Atoms([1.0]))
        for V in (lambda x: -(x**4) / 4, lambda x: -np.log1p(x**4) / 4)
    )
    with pytest.raises(wgf.SolverError, match=r"At t = 0\.5, .*Stop earlier, or soften"):
        solve(steep, Particles(), [1])
    assert solve(steep, Particles(), [0.375]).observables["mean"] == pytest.approx([2])
    assert solve(soft, Particles(), [1]).balance.ok


def test_the_solvers_that_stiff_noise_is_sent_to_take_it():
    problem = wgf.problems.single_index(10**6, "tanh", "tanh", temperature=0.1).reduced()
    with pytest.raises(ValueError, match=r"Give n .* use FiniteVolume or JKO\."):
        solve(problem, Particles(), [10])
    for solver in (FiniteVolume(), JKO(), Particles(100)):
        solver.start(as_flow(problem), 10.0).advance(1e-6)
