"""The spectral solver, against closed forms and the reference rows."""

import numpy as np
import pytest
import scipy.stats as st
from cases import REFERENCE, coarse
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.integrate import quad
from scipy.special import iv

import wgf
from wgf import Box, Circle, Interval, Problem, Spectral, Torus, problems, solve, terms
from wgf.solvers.spectral.pairs import kronecker_factors

TIMES = np.array([0, 0.3, 1.0])
well = lambda x: x * x / 2


def unchecked(problem, solver, times=TIMES, **options):
    return solve(problem, solver, times, accuracy=False, **options)


def gaussian(temperature=0.5, V=well, U=None, **options):
    start = st.norm(1, 0.6)
    return Problem(V, U, space=Interval(-7, 7), initial=start, temperature=temperature, **options)


def variance(t):
    return 0.5 - 0.14 * np.exp(-2 * t)


@pytest.mark.parametrize("row", REFERENCE["single_index"], ids=lambda row: str(row["problem"]))
def test_ten_digits_are_reached_and_true(row):
    solver = Spectral() if row["problem"]["temperature"] else wgf.Particles()
    run = solve(
        problems.single_index(**row["problem"]).reduced(), solver, row["times"], accuracy=1e-10
    )
    found = {"risk": run.risk, "energy": run.energy, **run.observables}
    for name in ("risk", "energy", "overlap"):
        assert run.error_bars[name].max() <= 1e-10
        allowed = run.error_bars[name] + row["change_on_refining"] + 1e-12
        assert np.all(np.abs(found[name] - row[name]) <= allowed)
    assert run.balance.ok


@coarse
def test_the_error_falls_exponentially_with_the_modes():
    runs = [unchecked(gaussian(), Spectral(modes, rtol=1e-11)) for modes in (40, 60, 90)]
    errors = [np.abs(run.observables["variance"] - variance(TIMES)).max() for run in runs]
    assert errors[2] < 1e-10 and errors[2] / errors[1] < errors[1] / errors[0] < 1e-2
    cells = runs[-1].measures[-1]
    exact = st.norm(np.exp(-1), variance(1) ** 0.5)
    assert cells.density == pytest.approx(exact.pdf(cells.centers), abs=1e-10)
    assert cells.expect(lambda x: x**4) == pytest.approx(exact.moment(4), abs=1e-9)
    risk = (variance(1) + np.exp(-2)) / 2
    assert runs[-1].energy[-1] == pytest.approx(risk - 0.5 * exact.entropy(), abs=1e-10)


def test_the_error_in_time_follows_rtol_at_a_high_order():
    runs = [unchecked(gaussian(), Spectral(90, rtol=rtol), [1.0]) for rtol in (1e-5, 1e-8, 1e-11)]
    for run in runs:
        assert abs(run.observables["variance"][-1] - variance(1)) < run.solver.rtol
    assert runs[-1].steps < 4 * runs[0].steps


@pytest.mark.parametrize("size", [2, 3])
def test_a_box_has_the_moments_of_the_closed_form(size):
    """With a spring between the atoms, and a start whose coordinates are correlated."""
    covariance = 0.8 * np.eye(size) + 0.1
    problem = Problem(
        lambda x: x @ x / 4,
        space=Box(*[(-6, 6)] * size),
        initial=st.multivariate_normal([0.5, 0, 0][:size], covariance),
        temperature=0.6,
        terms=[terms.Power(2, 0.25)],
    )
    run = unchecked(problem, Spectral(*[(), (32,)][size - 2], rtol=1e-6), TIMES / size)
    decay, found = np.exp(-1.5 * run.times), run.observables
    allowed = 1e-6 if size == 2 else 1e-4
    assert found["mean_0"] == pytest.approx(0.5 * np.exp(-run.times / 2), abs=allowed)
    assert found["variance_1"] == pytest.approx(0.8 + 0.1 * decay, abs=allowed)
    assert found["covariance" + "_01" * (size > 2)] == pytest.approx(0.1 * decay, abs=allowed)
    assert run.balance.ok


def test_a_small_wave_on_a_torus_grows_at_its_linear_rate():
    U = lambda x, y: -np.exp(np.cos(x[0] - y[0]) + np.cos(x[1] - y[1]))
    start = lambda x: 1 + 1e-5 * np.cos(x[0])
    problem = Problem(None, U, space=Torus(2 * np.pi, 2 * np.pi), initial=start, temperature=0.2)
    run, rate = solve(problem, Spectral(), 3 * TIMES), iv(0, 1) * iv(1, 1) - 0.2
    assert run.observables["order_0"] == pytest.approx(5e-6 * np.exp(rate * run.times), rel=1e-4)


def test_a_driven_flow_with_a_jump_has_its_mean_and_its_balance():
    V = terms.Driven(lambda x, t: (x - np.sin(t) - (t > 0.5)) ** 2 / 2, breaks=[0.5])
    run = solve(gaussian(lambda t: 0.5 + t / 4, None, terms=[V]), Spectral(), TIMES)
    forcing = lambda s, t: np.exp(s - t) * (np.sin(s) + (s > 0.5))
    mean = [np.exp(-t) + quad(forcing, 0, t, (t,), points=[min(t, 0.5)])[0] for t in TIMES]
    assert run.observables["mean"] == pytest.approx(mean, abs=1e-7)
    assert run.balance.residual < 1e-3 and np.abs(run.balance.work).max() > 0.05


@pytest.mark.parametrize(
    "options",
    [{"birth_death": 2.0}, {"exponent": 2}, {"terms": [terms.Internal(lambda r: r**3)]}],
    ids=lambda options: next(iter(options)),
)
def test_other_flows_on_the_circle_agree_with_finite_volumes(options):
    start = lambda x: 1 + 0.5 * np.sin(x)
    U = lambda x, y: -0.1 * np.cos(2 * (x - y))
    problem = Problem(np.cos, U, space=Circle(), initial=start, temperature=6, **options)
    run, cells = (unchecked(problem, s) for s in (Spectral(), wgf.FiniteVolume(1000, rtol=1e-9)))
    assert run.energy == pytest.approx(cells.energy, abs=3e-5)
    assert run.observables["order"] == pytest.approx(cells.observables["order"], abs=1e-5)
    assert run.balance.residual < 2e-3


@settings(max_examples=8, deadline=None, derandomize=True)
@given(some.floats(0.1, 1), some.floats(-2, 2), some.floats(-1, 1), some.booleans())
def test_mass_is_kept_energy_falls_and_the_end_is_the_gibbs_state(T, tilt, bend, ring):
    V = lambda x: tilt * np.sin(x) + bend * np.cos(2 * x) / 4
    space = Circle() if ring else Interval(0, 2)
    problem = Problem(V, space=space, initial=lambda x: 2 + np.cos(x), temperature=T)
    run = unchecked(problem, Spectral(), [0, 0.1, 1, 3000])
    assert all(m.masses.min() >= 0 and abs(m.masses.sum() - 1) < 1e-14 for m in run.measures)
    assert np.diff(run.energy).max() < 1e-12
    total = quad(lambda x: np.exp(-V(x) / T), *space.ends)[0]
    assert run.energy[-1] == pytest.approx(-T * np.log(total), abs=1e-6)


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: gaussian(exponent=2), "front"),
        (lambda: gaussian(terms=[terms.Cap(1.0)]), "front"),
        (lambda: Problem(space=Interval(-2, 2), initial=st.uniform(), temperature=1), "front"),
        (lambda: Problem(space=Interval(0, 1), initial=st.triang(0.3), temperature=1), "kink"),
        (lambda: gaussian(V=np.abs), "kink"),
        (lambda: gaussian(U=lambda x, y: np.abs(x - y)), "kink"),
        (lambda: gaussian(terms=[terms.Power(0, -1)]), "singularity"),
        (lambda: gaussian(0, lambda x: 3 * x * x), r"from t = 0\.\d+ .* spike"),
        (
            lambda: Problem(well, space=Interval(-2, 2), initial=wgf.Atoms([0.5]), temperature=1),
            "no density",
        ),
        (lambda: Problem(well, space=wgf.Euclidean(1), initial=st.norm()), "an Interval"),
    ],
)
def test_what_is_not_smooth_is_refused_with_a_solver_that_works(make, cause):
    with pytest.raises(ValueError, match=f"Spectral needs.*{cause}") as caught:
        solve(make(), Spectral(), TIMES)
    named = str(caught.value).split("use ")[-1].rstrip(".").split()[0].rstrip(",")
    with np.errstate(all="ignore"):
        solver = wgf.Particles(200) if named == "Particles" else getattr(wgf, named)()
        assert unchecked(make(), solver, [0.01]).complete


def test_too_few_modes_are_named_and_the_frames_are_kept():
    with pytest.raises(wgf.SolverError, match="60 modes do not resolve.*Raise modes") as caught:
        unchecked(gaussian(0.01), Spectral(60), [0, 0.1, 2])
    assert len(caught.value.trajectory.times) == 2
    assert unchecked(gaussian(0.01), Spectral(300, rtol=1e-4), [0, 0.1, 2]).complete


def test_a_narrow_well_between_the_nodes_is_not_missed():
    V = lambda x: -3 * np.exp(-(((x - 0.123) / 1e-4) ** 2))
    problem = Problem(V, space=Interval(-1, 1), initial=st.uniform(-1, 2), temperature=0.3)
    with pytest.raises(ValueError, match="V has a feature"):
        solve(problem, Spectral(), TIMES)
    with pytest.warns(wgf.AccuracyWarning, match="feature that is narrower"):
        unchecked(problem, Spectral(40))


@pytest.mark.parametrize("modes", [0, 2, 20.5, (20, 20), "many"])
def test_bad_modes_are_named(modes):
    with pytest.raises((TypeError, ValueError), match="modes"):
        solve(gaussian(), Spectral(modes), TIMES)


def test_until_a_file_and_a_continuation_keep_the_accuracy(tmp_path):
    first = solve(gaussian(), Spectral(), TIMES, until=("mean", 0.5), out=tmp_path / "run.h5")
    assert abs(first.crossing - np.log(2)) <= first.error_bars["crossing"] < 1e-4
    stored = wgf.load(tmp_path / "run.h5")
    assert stored.solver == first.solver
    assert stored.measures[-1].expect(np.square) == pytest.approx(
        variance(np.log(2)) + 0.25, abs=1e-7
    )
    for solver, allowed in ((Spectral(), 1e-7), (wgf.FiniteVolume(), 1e-3)):
        later = solve(gaussian(), solver, [2.0], start=stored)
        assert later.observables["variance"][-1] == pytest.approx(variance(2), abs=allowed)


def test_compare_adds_it_where_it_applies_and_it_can_fail_a_wrong_run():
    report = wgf.compare(
        problems.single_index(10, "tanh", "tanh", temperature=0.02).reduced(), times=TIMES
    )
    assert report.ok and list(report.runs) == ["particles", "finite_volume", "jko", "spectral"]
    assert Spectral.if_cheap(gaussian(V=np.abs)._flow, 1.0) is None
    runs = {T: solve(gaussian(T), Spectral(), TIMES, accuracy=1e-8) for T in (0.5, 0.50001)}
    assert wgf.Comparison({str(T): run for T, run in runs.items()}).status == "failed"


def test_the_factors_of_a_kernel_that_is_no_product_give_it_back():
    x = np.stack(np.meshgrid(np.linspace(0, 1, 12), np.linspace(0, 2, 9), indexing="ij"), -1)
    U = lambda p, q: 1 / (1 + ((p[:, None] - q) ** 2).sum(-1)) + np.outer(p[:, 0], q[:, 0])
    A, B = kronecker_factors(U, x)
    whole = U(*[x.reshape(-1, 2)] * 2)
    assert 3 < len(A) < 20 and sum(map(np.kron, A, B)) == pytest.approx(whole, abs=1e-10)
