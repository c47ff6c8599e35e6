"""Masses, and species that feel each other."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.stats as st
import xarray
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from benchmarks.verdicts.kinds.species import gaussians
from wgf import JKO, FiniteVolume, Particles, Problem, Spectral, System, solve
from wgf.terms import Cross, Dirichlet, Driven, Fit, Internal, Joint, Power, Term

LINE, TIMES = wgf.Interval(-6, 6), np.linspace(0, 0.5, 6)
K, M, MEANS, VARIANCES = np.array([[1, 2], [0.4, 1.2], [-1, 1], [0.25, 0.36]])
PRESSURE = Joint(lambda u, v: (u + v) ** 2 / 2)


def springs(T=(0.3, 0.5), c=0.7, space=LINE, **options):
    def one(i):
        V, law = lambda x: K[i] * np.sum(x * x) / 2, st.norm(MEANS[i], VARIANCES[i] ** 0.5)
        V = (lambda x: K[i] * x * x / 2) if space.size == 1 else V
        return Problem(V, space=space, initial=law, temperature=T[i], mass=M[i], **options)

    return System({"u": one(0), "v": one(1)}, [Cross("u", "v", lambda r: c * r * r / 2)])


def worst(run, T=(0.3, 0.5)):
    exact = gaussians(K, np.array(T), M, 0.7, MEANS, VARIANCES)(run.times)
    found = {"risk": run.risk, "energy": run.energy, **run.observables}
    return max(np.abs(found[name] - values).max() for name, values in exact.items())


@pytest.fixture(scope="module")
def report():
    solvers = [FiniteVolume(), JKO(100, order=2), Spectral(), Particles(3000)]
    return wgf.compare(springs(), solvers, TIMES)


@pytest.mark.parametrize("solver", [FiniteVolume(), JKO(order=2), Spectral(), Particles(3000)])
def test_a_mass_multiplies_the_interaction_and_the_energy(solver):
    problem = Problem(
        space=LINE, initial=st.norm(1, 0.5), temperature=0.4, mass=3, terms=[Power(2)]
    )
    run = solve(problem, solver, TIMES, accuracy=False)
    variance = 0.4 / 3 + (0.25 - 0.4 / 3) * np.exp(-6 * TIMES)
    energy = 4.5 * variance + 1.2 * (np.log(3) - np.log(2 * np.pi * np.e * variance) / 2)
    tolerance = 3e-2 if isinstance(solver, Particles) else 1e-3
    assert run.observables["variance"] == pytest.approx(variance, abs=tolerance)
    assert run.energy == pytest.approx(energy, abs=2 * tolerance) and run.balance.status != "failed"
    last = run.measures[-1]
    assert last.nodes()[1].sum() == pytest.approx(3, abs=1e-13) and last.mass == problem.mass == 3
    assert last.expect(lambda x: x) == pytest.approx(1, abs=tolerance)
    assert problem.risk(last) == pytest.approx(run.risk[-1], abs=1e-5)


@pytest.mark.parametrize(
    "options", [{"temperature": 1, "exponent": 2}, {"terms": [Internal(np.square)]}]
)
def test_barenblatts_profile_keeps_its_own_mass(options):
    profile = lambda x, t=1: t ** (-1 / 3) * np.maximum(1 - x * x * t ** (-2 / 3) / 12, 0)
    problem = Problem(space=LINE, initial=profile, mass="initial", **options)
    assert problem.mass == pytest.approx(8 / 3**0.5, rel=1e-7)
    last = solve(problem, FiniteVolume(), [1], accuracy=False).measures[-1]
    assert last.density == pytest.approx(profile(last.centers, 2), abs=3e-3)


def test_a_fit_sees_the_whole_mass():
    fit = Fit(lambda x: x[:, None], [1.0])  # The integral of x is to be 1, so the mean 1 / 4.
    run = solve(Problem(space=LINE, initial=st.norm(), terms=[fit], mass=4), Particles(), [0, 0.3])
    assert run.observables["mean"][-1] == pytest.approx((1 - np.exp(-1.2)) / 4, abs=1e-6)
    assert run.risk[0] == pytest.approx(0.5)


def test_cooling_a_mass_does_the_work_of_its_whole_entropy():
    problem = Problem(space=LINE, initial=st.norm(), temperature=lambda t: 1 / (1 + t), mass=5)
    run = solve(problem, FiniteVolume(), np.linspace(0, 0.2, 21), until=("energy", 0.2))
    variance = 1 + 2 * np.log1p(run.times)
    energy = 5 / (1 + run.times) * (np.log(5) - np.log(2 * np.pi * np.e * variance) / 2)
    assert run.energy == pytest.approx(energy, abs=2e-3) and run.balance.ok
    again = wgf.energy_balance(problem, run.times, run.measures)
    assert again.ok and again.work == pytest.approx(run.balance.work, abs=1e-3)


def test_two_species_follow_their_gaussians_under_every_solver(report):
    assert report.ok and all(run.balance.ok for run in report.runs.values())
    allowed = {"finite_volume": 1e-3, "jko": 1e-2, "spectral": 1e-7, "particles": 0.1}
    assert all(worst(report.runs[name]) < most for name, most in allowed.items())
    for run in report.runs.values():
        masses = [part.nodes()[1].sum() for part in run.measures[-1].values()]
        assert masses == pytest.approx(M, abs=1e-13)


def test_they_converge_at_second_order():
    errors = [worst(solve(springs(), FiniteVolume(n, rtol=1e-7), [0.5])) for n in (100, 200)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.15)


def test_a_cross_term_that_is_off_by_5_percent_fails(report):
    wrong = solve(springs(c=0.735), FiniteVolume(), TIMES)
    verdict = wgf.Comparison([report.runs["spectral"], wrong])
    assert verdict.status == "failed" and "differ in" in str(verdict)


@pytest.mark.parametrize("solver, most", [(Particles(100), 1e-4), (JKO(100, order=2), 2e-3)])
def test_cold_species_on_the_whole_line(solver, most):
    run = solve(springs((0, 0), space=wgf.Euclidean(1)), solver, TIMES)
    assert worst(run, (0, 0)) < most and run.balance.ok


@pytest.mark.parametrize("solver", [FiniteVolume(48), JKO(cells=48, order=2), Particles(400)])
def test_two_species_in_the_plane(solver):
    run = solve(springs(space=wgf.Box((-4, 4), (-4, 4))), solver, [0.3], accuracy=False)
    exact = gaussians(K, np.array([0.3, 0.5]), M, 0.7, MEANS, VARIANCES)(run.times)
    most = 0.08 if isinstance(solver, Particles) else 1e-2
    for name in exact.keys() - {"risk", "energy"}:
        assert run.observables[f"{name}_1"] == pytest.approx(exact[name], abs=most)


@pytest.mark.parametrize("solver", [Particles(40), FiniteVolume(300)])
def test_a_kick_to_one_species_reaches_the_other(solver):
    kick = Driven(lambda x, t: -2.0 * x * (t > 0.2))
    u, v = (Problem(space=LINE, initial=st.norm(0, 0.5), terms=own) for own in ([kick], []))
    system = System({"u": u, "v": v}, [Cross("u", "v", lambda r: r * r / 2)])
    run, since = solve(system, solver, TIMES, accuracy=False), np.maximum(TIMES - 0.2, 0)
    behind = since - (1 - np.exp(-2 * since)) / 2
    assert run.observables["v.mean"] == pytest.approx(behind, abs=1e-3) and run.balance.ok


def test_species_are_born_and_die_alike_under_two_solvers():
    system = springs(birth_death=1.5)
    cells, modes = (solve(system, s, TIMES, accuracy=False) for s in (FiniteVolume(), Spectral()))
    assert modes.energy == pytest.approx(cells.energy, abs=3e-4) and modes.balance.ok
    assert worst(modes) > 0.1  # It is another flow than that without them.


def test_a_cold_species_beside_a_warm_one_takes_the_warm_ones_steps():
    run = solve(springs((0, 0.5)), Particles(2000), TIMES, accuracy=False)
    exact = gaussians(K, np.array([0, 0.5]), M, 0.7, MEANS, VARIANCES)(TIMES)
    assert run.observables["u.variance"] == pytest.approx(exact["u.variance"], abs=1e-3)
    assert run.observables["v.mean"] == pytest.approx(exact["v.mean"], abs=0.05) and run.steps < 60


def test_cold_species_come_to_rest():
    u, v = (Problem(np.square, space=LINE, initial=st.norm(at, 0.4)) for at in (-1, 1))
    state = wgf.stationary(System({"u": u, "v": v}, [Cross("u", "v", np.square)]))
    assert max(np.abs(part.points).max() for part in state.values()) < 1e-4


@pytest.mark.parametrize("solver", [FiniteVolume(), JKO(order=2)])
def test_a_singular_cross_term_keeps_the_law_of_the_variance(solver):
    u, v = (Problem(space=LINE, initial=st.norm(at, 0.4), temperature=0.5) for at in (-0.5, 0.5))
    system = System({"u": u, "v": v}, [Cross("u", "v", lambda r: 0.5 * np.log(r))])
    run = solve(system, solver, [0.3], accuracy=False)
    total = sum(part.expect(np.square) for part in run.measures[0].values())
    assert total == pytest.approx(0.82 + 0.3 * (4 * 0.5 - 2 * 0.5), abs=2e-3)
    with pytest.raises(ValueError, match="give cells and not n"):
        solve(system, JKO(100), [0.3])


def test_until_stops_at_a_level_of_one_species_and_another_run_goes_on():
    level = gaussians(K, np.array([0.3, 0.5]), M, 0.7, MEANS, VARIANCES)(np.array([0.31]))["u.mean"]
    first = solve(springs(), FiniteVolume(), 1.0, until=("u.mean", level[0]))
    assert abs(first.crossing - 0.31) < first.error_bars["crossing"] < 3e-3
    second = solve(springs(), JKO(order=2), [0.5], start=first, observables={"x": lambda x: x})
    assert worst(second) < 2e-3
    assert second.observables["v.x"] == pytest.approx(second.observables["v.mean"])


def test_files_pickles_and_xarray_keep_the_species(report, tmp_path):
    report.save(path := tmp_path / "species.h5")
    for name, run in wgf.load(path).runs.items():
        last, kept = run.measures[-1], pickle.loads(pickle.dumps(report.runs[name].measures[-1]))
        assert list(last) == ["u", "v"] and last["v"].mass == kept["v"].mass == 1.2
        assert all(map(np.array_equal, last.arrays().values(), kept.arrays().values()))
    with xarray.open_dataset(path, engine="h5netcdf", group="finite_volume") as data:
        assert data["v.masses"].sum("v.cell").values == pytest.approx(1.2)
        assert np.array_equal(data["u.mean"], report.runs["finite_volume"].observables["u.mean"])


def test_any_text_names_a_species(tmp_path):
    names = ["a/b $x", "größe"]
    system = System({name: Problem(space=LINE, initial=st.norm(), temperature=1) for name in names})
    run = solve(system, FiniteVolume(100), [0.1], out=tmp_path / "names.h5", accuracy=False)
    assert list(wgf.load(tmp_path / "names.h5").measures[0]) == names
    run.plot().canvas.draw()


def test_frames_can_be_measured_and_interpolated(report):
    run = report.runs["finite_volume"]
    assert wgf.w2(run.at(0.45), solve(springs(), Spectral(), [0.45]).measures[0]) < 2e-2
    assert springs().energy(dict(run.measures[-1])) == pytest.approx(run.energy[-1], abs=1e-9)
    assert wgf.energy_balance(springs(), TIMES, run.measures).residual < 2e-2


def test_plots_show_every_species(report):
    report.plot().canvas.draw()
    ax = wgf.plots.density(report.runs["jko"].measures[-1])
    areas = [np.trapezoid(*line.get_xydata().T[::-1]) for line in ax.lines]
    assert [line.get_label() for line in ax.lines] == ["u", "v"] and areas == pytest.approx(
        M, rel=0.02
    )
    plane = solve(springs(space=wgf.Box((-4, 4), (-4, 4))), FiniteVolume(48), [0], accuracy=False)
    figure, ax = plt.subplots()
    wgf.plots.density(plane.measures[0], ax)
    assert [part.get_title() for part in figure.axes if part.get_title()] == ["u", "v"]
    titles = [part.get_title() for part in plane.plot().axes if part.get_title()]
    assert titles[2:] == ["u\nt = 0", "v\nt = 0"] * 2


def test_the_energy_is_drawn_if_there_is_no_risk():
    heat = Problem(space=wgf.Interval(-4, 4), initial=st.norm(0, 0.5), temperature=1)
    (line,) = solve(heat, FiniteVolume(), [0, 0.1]).plot().axes[0].lines
    entropies = -np.log(2 * np.pi * np.e * np.array([0.25, 0.45])) / 2
    assert line.get_ydata() == pytest.approx(entropies, abs=1e-3)


def test_species_rest_at_their_gaussians_and_relax_at_their_rates():
    state = wgf.stationary(system := springs())
    variances = [part.expect(np.square) for part in state.values()]
    assert variances == pytest.approx([0.3 / 1.84, 0.5 / 2.28], rel=1e-3)
    found = wgf.stability(system, state, count=3)
    exact = [*np.linalg.eigvals([[-1.84, 0.84], [0.28, -2.28]]), -3.68]
    assert found.stable and found.rates == pytest.approx(sorted(exact)[::-1], rel=1e-3)
    assert set(found.modes) == {"u", "v"} and found.perturbed(0)["v"].mass == 1.2
    with pytest.raises(ValueError, match="not at rest"):
        wgf.stability(system, solve(system, FiniteVolume(), [0.1]).measures[0])


def test_two_species_on_the_circle_part_where_the_theory_says():
    def family(c):
        own = {"space": wgf.Circle(), "initial": lambda x: 1.0, "temperature": 0.5}
        species = {"u": Problem(**own), "v": Problem(**own, mass=4)}
        return System(species, [Cross("u", "v", lambda r: c * np.cos(r))])

    diagram = wgf.branches(family, (0.3, 0.7), cells=200, starts=2)
    assert diagram.branch_points == pytest.approx([0.5], abs=1e-3)  # c sqrt(M M') = 2 T
    (parted,) = diagram.at(0.7, stable=True)
    u, v = (part.expect(lambda x: np.exp(1j * x)) for part in parted.values())
    assert (u * v.conjugate()).real < -0.1 and parted["v"].mass == 4


def test_a_branch_of_species_may_have_tails_far_below_round_off():
    def trapped(T):
        well = [wgf.terms.Potential(lambda x: x * x / 2)]
        own = Problem(space=wgf.Interval(-4, 4), initial=st.norm(), temperature=T, terms=well)
        return System({"u": own, "v": own}, [Cross("u", "v", lambda r: r * r / 2)])

    (state,) = wgf.branches(trapped, (0.1, 0.3), cells=400, starts=2).at(0.1, stable=True)
    assert state["u"].expect(np.square) == pytest.approx(0.1 / 2, rel=1e-3)  # Two unit springs.


@settings(max_examples=6)
@given(some.floats(0.1, 5), some.floats(0.1, 5), some.floats(-1, 1))
def test_each_species_keeps_its_mass_and_its_sign_while_the_energy_falls(first, second, place):
    drop = lambda at: lambda x: np.maximum(1 - (x - at) ** 2, 0)
    u, v = (
        Problem(space=LINE, initial=drop(at), mass=m) for at, m in ((place, first), (1, second))
    )
    run = solve(System({"u": u, "v": v}, [PRESSURE]), FiniteVolume(150, rtol=1e-4), [0, 0.02, 0.05])
    for frame in run.measures:
        assert [part.masses.sum() for part in frame.values()] == pytest.approx(
            [first, second], 1e-14
        )
        assert min(part.masses.min() for part in frame.values()) >= 0
    assert np.diff(run.energy).max() < 0


class Centred(Term):
    """It takes the weights to have the sum 1."""

    def value(self, points, weights):
        return weights @ (points - weights @ points) ** 2

    def variation(self, at, points, weights):
        return (at - weights @ points) ** 2


def plain(space=LINE, **options):
    return Problem(space=space, initial=st.norm(0, 0.5), **options)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: System({"u": plain()}, [Cross("u", "w", np.square)]), "unknown species 'w'"),
        (lambda: System({"u": plain()}, [Cross("u", "u", np.square)]), "two species"),
        (lambda: System({"u": plain(), "v": plain(wgf.Interval(-5, 5))}), "share one space"),
        (lambda: System([plain()]), "map names"),
        (lambda: System({"u": plain()}, [PRESSURE]), "1 densities"),
        (lambda: System({"u": plain()}, [Dirichlet(1)]), "own Problem"),
        (lambda: System({"u": plain(), "v": plain()}, [Joint(np.multiply)]), "Dirichlet"),
        (lambda: plain(terms=[PRESSURE]), "belongs in wgf.System"),
        (lambda: plain(mass=0), "mass"),
        (
            lambda: solve(
                System({"u": plain(temperature=1), "v": plain(temperature=1, exponent=2)}),
                Particles(),
                1,
            ),
            "cannot mix",
        ),
        (lambda: plain(mass=2, terms=[Centred()]), "disagree at mass=2"),
        (lambda: plain(mass=20, terms=[wgf.terms.Cap(1)]), "holds a mass of only 12"),
        (lambda: plain().energy(wgf.Atoms([0]).scaled(2)), "has the mass 2"),
        (lambda: springs().energy(wgf.Atoms([0])), "a measure for each of u, v"),
        (
            lambda: solve(System({"u": plain(), "v": plain()}, [PRESSURE]), Particles(), 1),
            "FiniteVolume or JKO",
        ),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
