"""The verdict study: its outside methods, its judge, and one problem of each kind."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats as st
from scipy.optimize import brentq

import wgf
from benchmarks.outside import maps, methods, neurons
from benchmarks.outside.fourier import Periodic, collocation
from benchmarks.outside.moments import Trap, moment_equations, squared_reach
from benchmarks.verdicts import __main__ as command
from benchmarks.verdicts import judging, scoring, tables
from benchmarks.verdicts.case import MOMENTS, Case, Crossing, by_moments, with_spring
from benchmarks.verdicts.kinds.until import stopped
from benchmarks.verdicts.problems import EVERY_KIND, MORE_SEEDS, family_of

TIMES = np.linspace(0, 0.5, 6)
BOWL = lambda x: x**2 / 2, lambda x: x
LAW = st.norm(0.6, 0.5)
ATOMS, CELLS, STEPS = scoring.SOLVERS
#: For each kind a seed, the solvers of its plain `solve`, and whether to `compare` as well.
SLICE = {
    "wells": (0, [CELLS], True),
    "barrier": (1, [CELLS], False),
    "kink": (2, [ATOMS, CELLS, STEPS], False),
    "splitting": (3, [ATOMS, CELLS], True),
    "unstable": (4, [CELLS], False),
    "high_dimension": (5, [ATOMS, CELLS, STEPS], False),
    "plane": (6, [ATOMS], False),
    "grid": (7, [CELLS], False),
    "nonlinear": (20, [ATOMS, CELLS], True),
    "singular": (39, [ATOMS, CELLS, STEPS], False),
    "cap": (10, [STEPS], False),
    "birth_death": (41, [CELLS], False),
    "driven": (42, [CELLS], False),
    "until": (13, [ATOMS, CELLS, STEPS], False),
    "draws": (44, [ATOMS], False),
    "species": (10_008, [CELLS], False),
    "joint": (10_009, [CELLS], False),
    "mobility": (10_010, [CELLS], False),
    "dirichlet": (10_011, [CELLS], False),
    "ball": (10_012, [CELLS], False),
    "sphere": (10_013, [CELLS], False),
}


def trap(variance=0.25, **options):
    return Trap(np.array([0.6]), np.array([[variance]]), lambda _: np.eye(1), **options)


def line(density, T=0.0, coupling=0.0, well=BOWL, half=5):
    return methods.Line(with_spring(*well, coupling), [-half, half], density, MOMENTS, T)


def assert_agree(found, expected, tolerance):
    for name, values in expected.items():
        assert found[name] == pytest.approx(values, abs=tolerance), name


def test_moments_follow_the_closed_form_across_a_jump():
    moved = trap(centre=lambda t: 2.0 * (t > 0.25), temperature=lambda _: 0.3, jumps=[0.25])
    mean = 0.6 * np.exp(-TIMES) + 2 * (1 - np.exp(-np.maximum(TIMES - 0.25, 0)))
    expected = {"mean": mean, "variance": 0.3 - 0.05 * np.exp(-2 * TIMES)}
    assert_agree(moment_equations(moved, TIMES), expected, 1e-11)


def test_moments_follow_barenblatts_spreading_in_the_plane():
    # rho = (c - |x|^2 / (16 sqrt t))+ / sqrt t solves the equation at p = 2, with 8 pi c^2 = 1.
    c, t = (8 * np.pi) ** -0.5, 1 + TIMES
    free = Trap(np.zeros(2), np.eye(2) * 8 * c / 3, lambda _: np.zeros((2, 2)), exponent=2)
    found = moment_equations(replace(free, temperature=lambda _: 1), TIMES)
    assert_agree(found, {"variance": 16 * c / 3 * t**0.5, "energy": 2 * c / 3 / t**0.5}, 1e-11)


def test_fourier_agrees_with_moments_in_a_driven_trap():
    T, V = lambda t: 0.4 / (1 + t), lambda x, t: (x - np.sin(3 * t)) ** 2 / 2
    found = collocation(Periodic(LAW.pdf, V, T, lambda r: 0.2 * r**2, length=14), TIMES, 95)
    driven = trap(centre=lambda t: np.sin(3 * t), temperature=T, coupling=0.4)
    assert_agree(found, moment_equations(driven, TIMES), 1e-7)


def test_fourier_agrees_with_moments_under_birth_and_death():
    flow = Periodic(LAW.pdf, lambda x, _: x**2 / 2, lambda _: 0.3, length=9, birth_death=3)
    expected = moment_equations(trap(temperature=lambda _: 0.3, birth_death=3), TIMES)
    assert_agree(collocation(flow, TIMES, 55), expected, 1e-7)


def test_selection_agrees_with_moments():
    found = methods.selection(*BOWL, line(LAW.pdf), 30, TIMES, 40)
    assert_agree(found, moment_equations(trap(birth_death=30), TIMES), 1e-10)


def test_fourier_gives_keller_and_segels_variance_and_first_risk():
    flow = Periodic(LAW.pdf, lambda x, _: x**2 / 2, lambda _: 0.5, lambda r: 0.4 * np.log(r), 1, 14)
    found = collocation(flow, TIMES, 165)
    assert found["variance"] == pytest.approx(0.3 - 0.05 * np.exp(-2 * TIMES), abs=1e-7)
    assert found["risk"][0] == pytest.approx(0.305 + 0.2 * (np.log(0.5) - np.euler_gamma / 2))


@pytest.mark.parametrize("p, crowding", [(0.5, 0.0), (1.0, 2.0)])
def test_fourier_damps_a_ripple_at_the_slope_of_the_pressure(p, crowding):
    start, level = lambda x: 1 + 1e-4 * np.cos(x), 1 / (2 * np.pi)
    flow = Periodic(start, lambda x, _: 0 * x, lambda _: 0.3, exponent=p, crowding=crowding)
    found, rate = collocation(flow, TIMES, 9), 0.3 * p * level ** (p - 1) + 2 * crowding * level
    assert found["order"] == pytest.approx(5e-5 * np.exp(-rate * TIMES), rel=1e-5)
    own = np.log(level) if p == 1 else level ** (p - 1) / (p - 1)
    assert found["energy"] == pytest.approx(0.3 * own + crowding * level)


def test_fourier_on_the_torus_agrees_with_elements_on_each_circle():
    start, W = lambda x: np.exp(np.cos(x)), lambda x: -np.cos(x)
    both = Periodic(lambda x: start(x).prod(0), lambda x, _: np.sin(x).sum(0), lambda _: 0.5)
    found = collocation(replace(both, W=lambda x: W(x).sum(0), dim=2), TIMES, 25)

    def mean_field(x, weights):
        offsets = x[:, None] - x
        risk = weights @ (np.sin(x) + W(offsets) @ weights / 2)
        return risk, np.cos(x) + np.sin(offsets) @ weights

    order = {"order": lambda x, w: abs(w @ np.exp(1j * x))}
    circle = methods.Line(mean_field, [0, 2 * np.pi], start, order, 0.5, periodic=True)
    one = methods.elements(circle, TIMES, 6)
    assert_agree(found, {"order_1": one["order"], "energy": 2 * one["energy"]}, 1e-7)


def test_a_polynomial_map_agrees_with_moments_for_a_porous_medium():
    drop = maps.Drop(0.6, 0.5 * np.sqrt(squared_reach(1, 2.5)), 1 / 1.5, exponent=2.5)
    found = maps.polynomial_map(line(drop.density, 0.7, 0.4), drop, TIMES, 6)
    porous = trap(temperature=lambda _: 0.7, coupling=0.4, exponent=2.5)
    assert_agree(found, moment_equations(porous, TIMES), 1e-8)


def test_a_polynomial_map_takes_a_lopsided_log_gas_to_the_semicircle():
    drop, times = maps.Drop(0.6, 1, 0.5, 0.5, repulsion=1), np.array([0, 0.3, 1, 20])
    found = maps.polynomial_map(line(drop.density), drop, times, 20)
    assert found["variance"] == pytest.approx(0.5 + (15 / 64 - 0.5) * np.exp(-2 * times), abs=1e-8)
    assert found["energy"][-1] == pytest.approx(3 / 8 + np.log(2) / 4, abs=1e-8)


def test_catching_up_packs_a_block_against_a_wall():
    # From density 1/2 on [-1, 1] at unit speed, the share t of the mass has stopped, at density 1.
    walking = line(np.ones_like, well=(np.negative, lambda x: -np.ones_like(x)), half=1)
    found, t = maps.catching_up(walking, 1, TIMES, 500), TIMES
    assert found["mean"] == pytest.approx(t - t**2 / 2, abs=1e-5)


@pytest.mark.parametrize(
    "activation, loss", [("tanh", "logistic"), ("sigmoid", "exponential"), ("softplus", "logistic")]
)
def test_descent_loses_its_squared_speed_and_is_the_same_by_two_rules(activation, loss):
    start = np.random.default_rng(0).standard_normal((3, 4))
    network, times = neurons.Classifier(start, activation, loss, 0.1), np.array([0, 1e-5, 1])

    def descend(network, X, weights, times=times):
        return neurons.descent(network, X, np.sign(X[:, 0] - 0.3), weights, times)

    rule = neurons.gauss_rule([0.3, None], 24)
    found = descend(network, *rule)
    assert_agree(descend(network, *neurons.sobol_rule(2, 13)), found, 1e-3)
    nudged = [
        replace(network, neurons=start + step) for step in 1e-6 * np.eye(12).reshape(-1, 3, 4)
    ]
    first = np.array([descend(other, *rule, times[:2])["energy"][0] for other in nudged])
    speed = 3 * np.sum(((first - found["energy"][0]) / 1e-6) ** 2)
    assert (found["energy"][0] - found["energy"][1]) / 1e-5 == pytest.approx(speed, rel=1e-3)


def test_the_outside_crossing_is_the_first():
    swinging = trap(centre=lambda t: 3 * np.sin(4 * t))
    family = stopped(lambda _: Case(None, 5.0, by_moments(swinging)), "mean")
    found = family(np.random.default_rng(0)).crossing
    mean = lambda t: (0.6 + 12 / 17) * np.exp(-t) + 3 * (np.sin(4 * t) - 4 * np.cos(4 * t)) / 17
    grid = np.linspace(0, 5, 501)
    after = grid[np.argmax(np.sign(mean(grid) - found.level) != np.sign(0.6 - found.level))]
    assert abs(found.time - brentq(lambda t: mean(t) - found.level, 0, after)) < found.doubt < 1e-6


def judged(errors, bar=0.0, random=False, doubt=0.0, crossing=2.0):
    """One last frame. The mean has gone out to 3 and back, and nothing else has moved."""
    curves = {"risk": [1, 1, 1], "energy": [-5, -5, -5], "mean": [0, 3, 0], "order": [0, 0, 0]}
    curves = {name: np.array(values, float) for name, values in curves.items()}
    doubts, true = dict.fromkeys(curves, np.full(3, doubt)), Crossing("mean", 0, 2.0, 0)
    values = {name: curves[name][-1:] + errors.get(name, 0) for name in curves}
    run = judging.Reading(np.array([2.0]), values, {"mean": np.array([bar])}, random, crossing)
    return run, judging.Answer(np.arange(3.0), curves, doubts, true)


@pytest.mark.parametrize("name, allowed", [("mean", 0.03), ("risk", 5e-4), ("order", 1e-4)])
def test_the_default_accuracy_is_a_hundredth_of_the_whole_path_or_a_floor(name, allowed):
    share, words = judging.against_the_accuracy(*judged({name: 2 * allowed}))
    assert share == pytest.approx(2) and words.startswith(name)


def test_only_a_random_run_may_be_within_its_finite_bars_instead():
    share = lambda **options: judging.against_the_accuracy(*judged({"mean": 0.06}, **options))[0]
    assert share(bar=0.1, random=True) < 1 < share(bar=0.1) == share(bar=np.inf, random=True)


def test_compare_is_held_to_its_bars_and_without_one_to_the_accuracy():
    share = lambda error, bar: judging.against_its_bars(*judged({"mean": error}, bar))[0]
    assert share(0.01, 0.02) < 1 < share(0.01, 0.005) and share(2e-4, 0.0) < 1
    assert share(0.02, np.nan) < 1 < share(0.04, np.nan)


def test_a_crossing_is_held_to_a_hundredth_of_its_time():
    share = lambda time: judging.against_the_accuracy(*judged({}, crossing=time))[0]
    assert share(2.019) < 1 < share(2.021) < share(None)


@pytest.mark.parametrize(
    "error, doubt, counts",
    [(0.9, 0, (1, 0)), (1.1, 0, (1, 1)), (1.1, 0.3, (0, 0)), (9, 0.3, (1, 1))],
)
def test_a_bar_is_judged_where_the_outside_answer_is_sure_enough(error, doubt, counts):
    found = judging.coverage(*judged({"mean": error}, bar=1.0, doubt=doubt))
    assert (found["bars"], found["missed"]) == counts


def test_each_way_of_not_answering_is_recorded(monkeypatch):
    def solve(problem, solver, *_, **__):
        if solver.name == "particles":
            raise wgf.AccuracyError("Too fine.")
        return wgf.Interval(1, 0) if solver.name == "jko" else np.ones(2) + np.ones(3)

    def forever(*_, **__):
        while True:
            pass

    monkeypatch.setattr(wgf, "solve", solve)
    monkeypatch.setattr(wgf, "compare", forever)
    row = scoring.score(8, scoring.Plan(patience=0.2))
    assert [call["outcome"] for call in row["solve"].values()] == [
        "refused",
        "crashed",
        "unsuitable",
    ]
    assert "Too fine" in tables.remarks(row) and "compare timed out" in tables.remarks(row)
    assert "The longest compare on a line took" in tables.summary([row])
    monkeypatch.setattr(scoring, "draw", lambda _: 1 / 0)
    assert "ZeroDivisionError" in tables.remarks(scoring.score(8, scoring.Plan()))


def test_a_study_resumes_from_its_file_after_a_cut_line(tmp_path, monkeypatch, capsys):
    asked, path = [], tmp_path / "rows.jsonl"
    call = {"outcome": "refused", "seconds": 1.0, "message": "Too fine."}
    parts = {"solve": {"jko": call}, "compare": call | {"on_a_line": True, "runs": {}}}

    def scored(work, *_):
        asked.append(work)
        for seed, left in work.items():
            row = {"seed": seed, "kind": family_of(seed)[0], "family": "", "seconds": 1.0}
            yield row | {part: parts[part] for part in left}

    monkeypatch.setattr(command, "_scored", scored)
    command.main(["--results", str(path), "--count", "1", "--only", "solve"])
    path.write_text(path.read_text() + '{"seed": 1, "ki')
    capsys.readouterr()
    command.main(["--results", str(path), "--count", "2"])
    assert asked == [{0: ["solve"]}, {0: ["compare"], 1: ["solve", "compare"]}]
    assert json.loads(path.read_text().splitlines()[-1])["seed"] == 1
    printed = capsys.readouterr().out
    command.main(["--results", str(path), "--tables"])
    assert capsys.readouterr().out == printed and len(asked) == 2


def test_any_three_hundred_seeds_have_ten_problems_of_each_kind_and_every_family():
    drawn = [family_of(seed) for seed in range(17, 317)]
    drawn += [family_of(MORE_SEEDS + seed) for seed in range(17, 317)]
    for name, kind in EVERY_KIND.items():
        own = [family for other, family in drawn if other == name]
        assert len(own) >= 10 and set(own) == set(kind.families)


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_problem_of_each_kind_is_right_and_within_all_its_bars(kind):
    seed, solvers, compare = SLICE[kind]
    row = scoring.score(seed, scoring.Plan(solvers, compare, timed=False))
    assert row["kind"] == kind and "crash" not in row
    assert [call["outcome"] for call in row["solve"].values()] == ["answered"] * len(solvers)
    assert not compare or row["compare"]["outcome"] == "passed"
    for run in [*row["solve"].values(), *row.get("compare", {}).get("runs", {}).values()]:
        assert run["bars"] > 0 and (run["wrong"], run["miss"], run["bare"]) == ("", "", [])


def test_the_slice_sees_a_clock_that_is_fast(monkeypatch):
    solve = wgf.solve

    def hurried(problem, solver, times, **options):
        run = solve(problem, solver, 1.1 * times, **options)
        values = {name: getattr(run, name) for name in ("risk", "energy", "observables")}
        return SimpleNamespace(**values, times=times, crossing=None, bars=bars(run))

    bars = wgf.error_bars
    monkeypatch.setattr(wgf, "solve", hurried)
    monkeypatch.setattr(wgf, "error_bars", lambda run: run.bars)
    monkeypatch.setattr(scoring, "is_sampled", lambda _: False)
    found = scoring.score(20, scoring.Plan([CELLS], compare=False))["solve"]["finite_volume"]
    assert found["wrong"] and found["missed"] and not found["guess_good"]
