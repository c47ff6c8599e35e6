"""Problems on which a solver can be wrong while its balance holds, or right and rejected."""

import warnings

import numpy as np
import pytest
import scipy.stats as st
from cases import coarse, well
from cases import unchecked as solve
from scipy.integrate import quad

import wgf
from wgf import JKO, Atoms, Circle, Euclidean, FiniteVolume, Interval, Particles, Problem

W = lambda x: x**4 / 4 - x**2 / 2
RIGHT = {"right": lambda x: x > 0}
doubted = lambda text: pytest.warns(wgf.AccuracyWarning, match=text)


def behind_a_barrier(T, space=None):
    space = space or Interval(-2.5, 2.5)
    return Problem(W, space=space, initial=st.norm(-1, 0.15), temperature=T, observables=RIGHT)


@pytest.mark.parametrize("space", [None, Euclidean(1)], ids=["interval", "line"])
def test_moving_cells_say_that_they_cannot_cross_a_high_barrier(space):
    with doubted("spans a barrier.*FiniteVolume"):
        run = solve(behind_a_barrier(0.02, space), JKO(order=2), [3e5])
    assert wgf.Comparison([run]).status == "inconclusive"


@pytest.mark.parametrize("T, end, right", [(0.02, 3e5, 0.1928), (0.05, 200, 0.211961)])
def test_a_grid_crosses_a_barrier_and_passes_with_one_frame(T, end, right):
    run = solve(behind_a_barrier(T), FiniteVolume(), [end])
    assert run.observables["right"] == pytest.approx([right], abs=2e-4)
    assert run.balance.residual < 2e-3


def test_a_small_leak_widens_the_error_bar():
    problem = behind_a_barrier(0.02)
    cells, grid = (solve(problem, solver, [3e3]) for solver in (JKO(order=2), FiniteVolume()))
    gap = abs(cells.observables["mean"] - grid.observables["mean"])
    assert 1e-3 < gap < wgf.error_bars(cells)["mean"] < 20 * gap


@pytest.mark.parametrize("frames", [1, 101])
@pytest.mark.parametrize("birth_death", [0, 1e-9], ids=["fused", "general"])
def test_a_small_unstable_mode_grows_at_its_rate(frames, birth_death):
    problem = Problem(
        U=lambda x, y: -2 * np.cos(x - y),
        space=Circle(),
        initial=lambda x: 1 + 2e-9 * np.cos(x),
        temperature=0.5,
        birth_death=birth_death,
    )
    run = solve(problem, FiniteVolume(), np.linspace(2 * np.log(1e7), 0, frames)[::-1])
    assert run.observables["order"][-1] == pytest.approx(0.01, rel=5e-3)


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=lambda s: s.name)
def test_an_atom_near_a_summit_leaves_on_time(solver):
    problem = Problem(W, space=Interval(-2, 2), initial=Atoms([1e-6]))
    exact = (1 + (1e12 - 1) * np.exp(-26)) ** -0.5
    assert solve(problem, solver, [13]).observables["mean"] == pytest.approx([exact], rel=3e-3)


@pytest.mark.parametrize("solver", [FiniteVolume(), JKO(order=2)], ids=lambda s: s.name)
def test_a_side_that_round_off_chose_is_reported(solver):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = solve(wgf.problems.double_well(0.2, st.norm(0, 0.5)), solver, [200])
    flagged = any("round-off" in str(warning.message) for warning in caught)
    assert flagged != (abs(run.observables["mean"][0]) < 1e-3)


def test_moving_cells_doubt_a_mode_below_their_own_error():
    problem = wgf.problems.kuramoto(2, 0.5, lambda x: 1 + 2e-9 * np.cos(x))
    with doubted("unstable state"):
        solve(problem, JKO(60, order=2, rtol=1e-4), [2 * np.log(1e7)])


def two_bumps():
    return Problem(
        U=lambda x, y: -np.exp(-((x - y) ** 2) / 2) / np.sqrt(2 * np.pi),
        space=Interval(-8, 8),
        initial=lambda x: st.norm.pdf(x, -3) + st.norm.pdf(x, 3),
        temperature=0.98667,
        exponent=3,
        observables={"distance": np.abs},
    )


@pytest.mark.parametrize(
    "solver", [FiniteVolume(500), FiniteVolume(800), JKO(80, order=2)], ids=repr
)
def test_bumps_merge_or_the_run_says_why_not(solver):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = solve(two_bumps(), solver, [1e4])
    if solver.name == "jko" or abs(run.observables["distance"][0] - 0.8255) > 1e-3:
        assert any("pinned" in str(w.message) or "gap" in str(w.message) for w in caught)


BUMP = lambda x: -x + 2 * np.exp(-(((x - 6) / 0.2) ** 2))


@pytest.mark.parametrize("solver", [Particles(), Particles(rtol=1e-4), JKO(order=2)], ids=repr)
@pytest.mark.parametrize(
    "V, space, start",
    [
        (BUMP, Interval(-1, 20), [0.0]),
        (BUMP, Euclidean(1), [0.0]),
        (lambda x: -x[0] + 2 * np.exp(-(((x[0] - 6) / 0.2) ** 2)), Euclidean(2), [[0.0, 1.0]]),
    ],
    ids=["interval", "line", "plane"],
)
def test_an_atom_stops_at_a_narrow_bump(V, space, start, solver):
    run = solve(Problem(V, space=space, initial=Atoms(start)), solver, [10])
    assert run.measures[0].points.flat[0] == pytest.approx(5.618320, abs=1e-3)


def narrow_well(width, place=0.6137):
    return lambda x: x**2 / 2 - 3 * np.exp(-(((x - place) / width) ** 2))


@pytest.mark.parametrize("width", [1e-3, 8 * 2e-5])
@pytest.mark.parametrize("place", [0.6137, -3.0411, 2.71828])
def test_a_narrow_feature_of_V_U_or_the_start_is_found(width, place):
    V, line = narrow_well(width, place), {"space": Interval(-4, 4), "initial": st.norm(0, 0.5)}
    assert Problem(V, **line).V([place]) == pytest.approx(V(place), abs=1e-9)
    U = lambda x, y: np.cos(x - y) - np.exp(-(((abs(x - y) - abs(place)) / width) ** 2))
    assert Problem(U=U, **line).U([0.0], [place])[0, 0] == pytest.approx(U(0.0, place), abs=1e-9)
    start = lambda x: st.norm.pdf(x, 0, 0.1) + st.norm.pdf(x, place, width) / 4
    run = solve(Problem(space=line["space"], initial=start), Particles(), [0])
    assert run.observables["mean"] == pytest.approx([place / 5], abs=1e-4)


def test_the_grid_resolves_a_narrow_well_or_says_that_it_does_not():
    problem = Problem(narrow_well(2e-3), space=Interval(-4, 4), initial=st.norm(), temperature=0.3)
    assert solve(problem, FiniteVolume(), [60]).observables["mean"] == pytest.approx(
        [0.558], abs=2e-3
    )
    for solver in (FiniteVolume(400), JKO(order=2), Particles(500, step=1e-3)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            solve(problem, solver, [0.01 * (solver.name != "jko")])
        assert any("narrower than the cells or the steps" in str(w.message) for w in caught)


@pytest.mark.parametrize("kind", ["negative", "overflow"])
def test_compiling_keeps_the_meaning_of_integers(kind):
    k = 2
    V = {
        "negative": lambda x: -3 * x[0] + k**-1 * max(x[0] - 1, 0) ** 2,
        "overflow": lambda x: -3 * x[0] + k**70 / 2.0**71 * max(x[0] - 1, 0) ** 2,
    }[kind]
    run = solve(Problem(V, space=Euclidean(2), initial=Atoms([[0, 0]])), Particles(), [20])
    assert run.measures[0].points[0, 0] == pytest.approx(4, abs=1e-6)


def test_a_nearly_singular_U_is_averaged_over_cells():
    U = lambda x, y: (x - y) ** 2 / 2 - np.log((x - y) ** 2 + 1e-16) / 2
    run = solve(Problem(U=U, space=Interval(-4, 4), initial=st.norm()), FiniteVolume(200), [10])
    assert run.observables["variance"] == pytest.approx([0.5], abs=2e-3)


def test_an_atom_that_should_spread_is_not_passed():
    problem = Problem(abs, lambda x, y: -abs(x - y), space=Interval(-3, 3), initial=Atoms([-1.0]))
    with warnings.catch_warnings(action="ignore"):
        report = wgf.compare(problem, times=0.4)
    assert not report.ok and "cannot split" in str(report)
    assert report.runs["finite_volume"].observables["mean"][-1] == pytest.approx(-0.6, abs=0.01)
    cone = Problem(U=lambda x, y: -np.hypot(*(x - y)), space=Euclidean(2), initial=Atoms([[1, 0]]))
    with doubted("cannot split"):
        solve(cone, Particles(), [0.1])


def test_differences_find_no_force_where_large_terms_cancel():
    z = np.array(np.meshgrid(*[[-1.0, 1]] * 3)).reshape(3, -1).T
    y = np.cumprod(z, axis=1).sum(1)
    V = lambda x: -np.mean(x[0] * y / (1 + np.exp(0.5 - z @ x[1:])))
    atoms = Atoms(np.column_stack([np.linspace(-3, 3, 40), np.zeros((40, 3))]))
    velocity = Problem(V, space=Euclidean(4), initial=atoms).velocity(atoms)
    assert np.abs(velocity[:, [0, 2, 3]]).max() < 1e-11


def test_an_observable_written_for_one_point_is_refused():
    problem = wgf.problems.single_index(5, "tanh", "tanh")
    for n, function in ((100, np.linalg.norm), (5, lambda w: w[0])):
        with pytest.raises(ValueError, match="single point"):
            solve(problem, Particles(n), [0], observables={"f": function})
    assert Atoms([1.0, 2.0]).expect(lambda x: 3) == 3
    assert Atoms([1.0, 2.0]).expect(np.mean) == 1.5


def test_a_tiny_distance_is_not_swamped_by_round_off():
    x = np.array([-1e-9, 2, 4])
    assert wgf.w2(Atoms(x), Atoms(x + 2e-9), Circle()) == pytest.approx(2e-9, rel=1e-5)
    assert wgf.w2(Atoms([0, 0, 5], [0.1, 0.2, 0.7]), Atoms([0, 5], [0.3, 0.7])) < 1e-12


@pytest.mark.filterwarnings("ignore:.*narrower than the grid")
def test_a_comparison_passes_where_the_mass_splits():
    report = wgf.compare(wgf.problems.single_index(20, "abs", "softplus"), times=50)
    assert report.ok and not report.skipped


@pytest.mark.parametrize("solver", [Particles(), JKO(), JKO(order=2)], ids=repr)
@pytest.mark.parametrize("space", [Interval(-6, 6), Euclidean(1)], ids=repr)
def test_atoms_stop_at_a_kink(solver, space):
    run = solve(Problem(abs, space=space, initial=st.norm()), solver, [1, 3, 8])
    exact = 2 * (st.norm.pdf(run.times) - run.times * st.norm.sf(run.times))
    assert run.risk == pytest.approx(exact, abs=1e-4)
    assert run.balance.ok and run.steps < 2000


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=repr)
def test_a_kink_lets_go_when_the_force_outgrows_it(solver):
    pushed = [wgf.terms.Driven(lambda x, t: -t * x)]
    problem = Problem(abs, space=Interval(-3, 3), initial=Atoms([-0.3, 0.2]), terms=pushed)
    run = solve(problem, solver, [0.9, 2])
    assert run.observables["mean"] == pytest.approx([0, 0.5], abs=1e-3)


def test_atoms_stop_at_kinks_on_the_circle():
    problem = Problem(lambda x: abs(np.sin(x)), space=Circle(), initial=st.vonmises(2, 0.3))
    for solver in (Particles(), JKO(order=2)):
        run = solve(problem, solver, [12])
        assert run.risk[0] < 1e-4 and run.balance.ok


def test_atoms_stick_where_they_meet():
    problem = Problem(U=lambda x, y: abs(x - y), space=Interval(-2, 2), initial=st.uniform(-1, 2))
    run = solve(problem, Particles(40), [0.5, 2])
    assert run.observables["variance"] == pytest.approx([1 / 12, 0], abs=1e-3)
    assert run.balance.ok and run.steps < 500


@pytest.mark.parametrize("order", [1, 2])
def test_moving_cells_diffuse_across_a_kink(order):
    V = lambda x: 0.43 * abs(x)
    problem = Problem(V, space=Interval(-6, 6), initial=st.norm(), temperature=0.2)
    run = solve(problem, JKO(order=order), [1, 60])
    assert run.balance.residual < 3e-3
    assert run.risk[-1] == pytest.approx(0.2, abs=1e-3)


def test_zigzagging_neurons_leave_the_balance_unmeasured_and_not_failed():
    X, y = wgf.data.Teacher(np.eye(2, 3), [1, -1], "relu", noise=0.3).sample(30, seed=0)
    run = solve(wgf.problems.network(wgf.data.Samples(X, y), "relu"), Particles(20), [300])
    assert run.balance.ok or "zigzag" in run.balance.cause


@coarse
@pytest.mark.parametrize("solver", [Particles(50), FiniteVolume(), JKO()], ids=lambda s: s.name)
@pytest.mark.parametrize(
    "times", [[0.3, 0.30000000000000004, 1], [0, 1e-300, 1], [1e-25, 0.5, 0.5 + 1e-11]]
)
def test_frames_may_be_as_close_as_floats_allow(solver, times):
    run = solve(wgf.problems.gaussian(temperature=0.02), solver, times)
    assert run.times.tolist() == times
    assert run.observables["mean"] == pytest.approx(2 * np.exp(-run.times), abs=0.1)
    assert np.isfinite(wgf.error_bars(run)["mean"]).all()


@pytest.mark.parametrize(
    "V, series",
    [
        (lambda x: (1 - np.cos(x)) / x**2, lambda x: 1 / 2 - x**2 / 24),
        (lambda x: x / (np.exp(x) - 1), lambda x: 1 - x / 2 + x**2 / 12),
    ],
)
@pytest.mark.parametrize("space", [Interval(-6, 6), Interval(-5, 6.3), Interval(0, 6)], ids=repr)
def test_a_removable_singularity_is_a_smooth_potential(V, series, space):
    problem, x = Problem(V, space=space, initial=st.uniform(0, 1)), np.array([0, 1e-9, 1e-5, 1e-3])
    assert problem.V(x) == pytest.approx(series(x), abs=1e-9)
    assert solve(problem, Particles(20), 1).balance.residual < 1e-5


@pytest.mark.parametrize("V", [lambda x: 1 / x, np.sign, lambda x: x**-2.0])
def test_a_true_singularity_is_still_refused(V):
    with pytest.raises(ValueError, match="V"):
        Problem(V, space=Interval(-6, 6), initial=st.norm())


@pytest.mark.parametrize("reach", [3, 30, 100])
def test_a_certificate_does_not_depend_on_the_width_of_the_interval(reach):
    problem = Problem(
        lambda x: np.cosh(x) - x**2, space=Interval(-reach, reach), initial=st.norm(0, 0.5)
    )
    top = wgf.certify(problem, Atoms([0]))
    assert top.is_fixed_point and not top.is_minimizer
    assert wgf.certify(problem, Atoms([2.1773189849653])).is_minimizer


def test_a_certificate_sees_a_narrow_well():
    problem = Problem(narrow_well(2e-4), space=Interval(-4, 4), initial=st.norm())
    assert wgf.certify(problem, Atoms([0])).gap == pytest.approx(2.811686, abs=1e-5)


@pytest.mark.parametrize("cells", [1, 7, 200])
def test_even_cells_minimise_a_kinked_repulsion(cells):
    problem = Problem(
        well, lambda x, y: -abs(x - y), space=Interval(-3, 3), initial=st.norm(0, 0.3)
    )
    even = lambda reach: wgf.Cells(np.linspace(-reach, reach, cells + 1), np.full(cells, 1 / cells))
    assert wgf.certify(problem, even(1)).is_minimizer
    assert not wgf.certify(problem, even(1.02)).is_minimizer


def test_a_stationary_state_is_not_a_metastable_one():
    V = lambda x: W(x) + 0.1 * x
    state = wgf.stationary(
        Problem(V, space=Euclidean(1), initial=st.norm(1, 0.1), temperature=0.008)
    )
    moment = lambda k: quad(lambda x: x**k * np.exp(-V(x) / 0.008), -2, 2, points=[-1, 1])[0]
    assert state.expect(np.positive) == pytest.approx(moment(1) / moment(0), abs=1e-4)
    assert state.space == Euclidean(1)


def test_a_stationary_state_is_not_a_plateau():
    problem = wgf.problems.single_index(10**5, "he4", "he4").reduced()
    assert problem.risk(wgf.stationary(problem, n=20)) < 0.05
