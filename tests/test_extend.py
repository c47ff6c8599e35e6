"""A term, a solver and a space, written from public names alone."""

import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import scipy.stats as st
from cases import assert_same_bits, fuse, well

import wgf
from wgf import JKO, Atoms, FiniteVolume, Particles, extend, solve

TIMES = np.linspace(0, 1, 6)


class SquaredVariance(extend.Term):
    """F = var^2 / 4, so var' = -2 var^2."""

    pairwise = False

    def value(self, points, weights):
        return (weights @ (points - weights @ points) ** 2) ** 2 / 4

    def variation(self, at, points, weights):
        mean = weights @ points
        return weights @ (points - mean) ** 2 * (at - mean) ** 2 / 2


@dataclass(frozen=True)
class Explicit(extend.Solver):
    n: int | None = None
    step: float = 0.002

    def obstacle(self, flow):
        return "Explicit has no diffusion." if flow.diffusive else None

    def discretise(self, flow, duration):
        points, weights, _ = extend.first_atoms(flow, self.n, default=100)
        stepper = ExplicitSteps(flow, duration, replace(self, n=len(points)))
        stepper.points, stepper.weights = points, weights
        return stepper


class ExplicitSteps(extend.Stepper):
    saved = ("points", "weights", "speed", "slope")
    speed = slope = 0

    def atoms(self):
        return Atoms(self.points, self.weights, self.space)

    def advance(self, target):
        flow, now, before = self.flow, self.time, self.atoms()
        later = self.next_time(self.solver.step, target)
        weights = self.weights * np.exp((later - now) * flow.growth(before, now))
        self.weights = weights / weights.sum()
        self.points = self.space.exp(self.points, (later - now) * flow.velocity(before, now))
        self.speed += (later - now) * flow.speed(before, self.atoms(), later - now)
        self.slope += (later - now) * flow.slope(before, now)
        self.work += flow.work(before, self.atoms(), now, later)
        self.time, self.steps = later, self.steps + 1

    def frame(self, time):
        atoms, energy = self.atoms(), self.flow.energy_at(time)
        values = energy.risk(atoms), energy.value(atoms), self.speed, self.slope, self.work
        return extend.Frame(atoms, *values)


@dataclass(frozen=True)
class Pipe(extend.Space):
    girth: float
    size = 2

    def wrap(self, x):
        return np.column_stack([x[:, 0] % self.girth, x[:, 1]])

    def log(self, x, y):
        v = y - x
        v[:, 0] -= self.girth * np.round(v[:, 0] / self.girth)
        return v


class Ring(extend.Space):
    def __init__(self, period):
        self.period = period


def on_a_line(**options):
    return wgf.Problem(space=wgf.Interval(-6, 6), initial=st.norm(1, 0.5), **options)


def on_a_tube():
    V = lambda x: x[1] ** 2 / 2 - np.cos(2 * np.pi * x[0] / 3) / 4
    return wgf.Problem(V, space=Pipe(3.0), initial=Atoms([[2.9, 1], [0.4, -2], [2.0, 0.5]]))


def on_a_ring():
    start = lambda x: 1 + np.cos(2 * np.pi * x / 3) / 2
    return wgf.Problem(space=Ring(3.0), initial=start, temperature=0.2)


CASES = {
    "term": lambda: (on_a_line(terms=[SquaredVariance()]), [Particles(), FiniteVolume(), JKO()]),
    "solver": lambda: (on_a_line(V=well, birth_death=2), [Explicit(), Particles()]),
    "space": lambda: (on_a_tube(), [Particles(), JKO(order=2), Explicit()]),
    "periodic line": lambda: (on_a_ring(), [FiniteVolume(), JKO(order=2)]),
}
#: A number at t = 1, and its exact value.
ANSWERS = {
    "term": (lambda run: run.observables["variance"][-1], 1 / 6),
    "solver": (lambda run: run.observables["variance"][-1], 1 / (5 * np.exp(2) - 1)),
    "space": (lambda run: run.measures[-1].points[1, 1], -2 / np.e),
    "periodic line": (
        lambda run: run.observables["order"][-1],
        np.exp(-0.2 * (2 * np.pi / 3) ** 2) / 4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_runs_compares_saves_and_loads(name, tmp_path):
    report, (read, exact) = wgf.compare(*CASES[name](), TIMES), ANSWERS[name]
    assert report.ok
    report.save(tmp_path / "all.h5")
    loaded = wgf.load(tmp_path / "all.h5")
    assert str(loaded) == str(report)
    for key, run in report.runs.items():
        assert read(run) == pytest.approx(exact, abs=1e-3)
        assert_same_bits(loaded.runs[key], run)
        assert loaded.runs[key].solver == run.solver
    loaded.plot().canvas.draw()


@pytest.mark.parametrize("name", CASES)
def test_it_resumes_to_the_same_bits(name, tmp_path):
    problem, solvers = CASES[name]()
    for solver in solvers:
        path = tmp_path / f"{solver.name}.h5"
        job = partial(solve, problem, solver, TIMES, observables={"one": fuse(path, 3)})
        with pytest.raises(KeyboardInterrupt):
            job(out=path)
        assert len(wgf.load(path).times) == 3
        assert_same_bits(job(out=path, resume=True), job())


def test_a_new_solver_gets_start_until_driving_and_convergence():
    pushed = on_a_line(terms=[wgf.terms.Driven(lambda x, t: -t * x)], birth_death=0)
    first = solve(pushed, Explicit(), [1])
    run = solve(pushed, Explicit(), 3, start=first, until=("mean", 3))
    assert run.crossing == pytest.approx(2, abs=2e-3)
    assert run.balance.ok
    study = wgf.convergence(on_a_line(V=well), Explicit(), "step", [0.04, 0.02, 0.01], [1])
    assert study.order == pytest.approx(1, abs=0.15)
    with pytest.raises(ValueError, match="no diffusion.*Particles, FiniteVolume or JKO"):
        solve(on_a_line(temperature=1), Explicit(), 1)


def test_distances_follow_the_new_space():
    assert wgf.w2(Atoms([[0.1, 0]]), Atoms([[2.8, 0.4]]), Pipe(3.0)) == pytest.approx(0.5)


def test_a_file_opens_whole_without_the_classes(tmp_path):
    report = wgf.compare(on_a_tube(), [Explicit(), Particles()], TIMES)
    report.save(tmp_path / "all.h5")
    script = """
import pytest, wgf
report = wgf.load("all.h5")
run = report.runs["Explicit"]
print(report.ok, run.measures[-1].space, run.measures[-1].points[1, 1])
pytest.raises(ValueError, wgf.w2, *run.measures[:2]).match("need its class")
pytest.raises(ValueError, lambda: run.solver).match("not defined here")
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == f"True Pipe(girth=3.0) {report.runs['Explicit'].measures[-1].points[1, 1]}\n"


@dataclass(frozen=True)
class Classical(extend.Solver):
    """Runge and Kutta's method of order 4. One step against two gives its error."""

    n: int | None = None
    rtol: float | None = None

    def order_in_time(self, flow):
        return 4

    def discretise(self, flow, duration):
        points, weights, _ = extend.first_atoms(flow, self.n, default=40)
        chosen = replace(self, n=len(points), rtol=self.rtol or 1e-5)
        return ClassicalSteps(flow, duration, chosen, Atoms(points, weights))


class ClassicalSteps(extend.AdaptiveStepper):
    def stepped(self, x, time, h):
        f = lambda x, s: h * self.flow.velocity(Atoms(x, self.measure.weights), time + s * h)
        c = f(x + (b := f(x + (a := f(x, 0)) / 2, 0.5)) / 2, 0.5)
        return x + (a + 2 * b + 2 * c + f(x + c, 1)) / 6

    def attempt(self, later):
        x, h = self.measure.points, later - self.time
        fine = self.stepped(self.stepped(x, self.time, h / 2), self.time + h / 2, h / 2)
        error = np.abs(fine - self.stepped(x, self.time, h)).max() / 15
        return extend.Attempt(Atoms(fine, self.measure.weights), error / self.solver.rtol)


def quartic():
    """Each atom follows x0 / sqrt(1 + 2 x0^2 t)."""
    starts = np.array([0.5, 1.0, 3.0])
    mean = lambda t: np.mean(starts / np.sqrt(1 + 2 * np.multiply.outer(t, starts**2)), axis=-1)
    problem = wgf.Problem(lambda x: x**4 / 4, space=wgf.Euclidean(1), initial=Atoms(starts))
    return problem, mean


@pytest.mark.parametrize("accuracy, largest", [(None, 1e-2), (1e-10, 1e-10)])
def test_a_solver_of_order_four_gets_valid_bars_and_any_accuracy(accuracy, largest):
    problem, mean = quartic()
    run = solve(problem, Classical(), [0, 0.1, 1, 20], accuracy=accuracy)
    assert np.all(np.abs(run.observables["mean"] - mean(run.times)) <= run.error_bars["mean"])
    assert run.error_bars["mean"].max() <= largest and run.balance.ok


def test_its_steps_adapt_at_its_order():
    few, many = (solve(quartic()[0], Classical(rtol=rtol), [1e4]).steps for rtol in (1e-8, 1e-13))
    assert few < 100 and 7 < many / few < 12  # Even steps would number 100,000.


def test_the_frame_at_a_crossing_is_right_at_its_own_time():
    class Open(Explicit):
        def discretise(self, flow, duration):
            return Explicit.discretise(replace(self, step=self.step or 0.005), flow, duration)

    # The mean is exp(t) / 200. That step has the time to 0.25%, which leaves the mean 1.3% off.
    problem = wgf.Problem(lambda x: -x * x / 2, space=wgf.Euclidean(1), initial=Atoms([0.005]))
    run = solve(problem, Open(step=None), [0, 6], until=("mean", 1))
    assert np.exp(run.crossing) / 200 == pytest.approx(1, abs=0.01)


def test_it_stops_at_a_level_and_resumes(tmp_path):
    (problem, mean), path = quartic(), tmp_path / "run.h5"
    job = {"until": ("mean", mean(2.5)), "observables": {"one": fuse(path, 2)}, "accuracy": 1e-8}
    with pytest.raises(KeyboardInterrupt):
        solve(problem, Classical(), np.arange(5), out=path, **job)
    run = solve(problem, Classical(), np.arange(5), out=path, resume=True, **job)
    assert abs(run.crossing - 2.5) <= run.error_bars["crossing"] < 1e-6
    assert_same_bits(run, solve(problem, Classical(), np.arange(5), **job))
