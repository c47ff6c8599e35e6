import numpy as np
import pytest
import scipy.stats as st
from cases import coarse, moments, unit_rows
from cases import unchecked as solve

import wgf
from wgf import JKO, Atoms, problems
from wgf.flow.problem import as_flow
from wgf.solvers.jko.atoms import MovingAtoms
from wgf.solvers.jko.cells import MovingCells


@coarse
@pytest.mark.parametrize("tau", [0.01, 0.1, 1.0])
def test_one_step_matches_its_closed_form(tau):
    run = solve(problems.gaussian(coupling=0), JKO(step=tau), [tau])
    mean, variance = moments(run.measures[0])
    assert run.steps == 1
    assert mean == pytest.approx(2 / (1 + tau), abs=1e-6)
    deviation = (0.2 + np.sqrt(0.04 + 2 * tau * (1 + tau))) / (2 * (1 + tau))
    assert variance**0.5 == pytest.approx(deviation, abs=1e-4)


@coarse
@pytest.mark.parametrize(
    "problem, n",
    [
        (problems.single_index(20, "tanh", "tanh").reduced(), None),
        (problems.single_index(20, "tanh", "tanh", temperature=0.005).reduced(), None),
        (problems.single_index(5, "relu", "relu"), 30),
    ],
)
def test_de_giorgis_identity_holds_at_a_large_step(problem, n):
    run = solve(problem, JKO(n, step=0.5, de_giorgi=True), [0.5, 3])
    assert run.diagnostics["de_giorgi"].max() < 1e-6
    assert run.balance.residual > 1e-2  # The identity is exact where the balance is not.


@coarse
def test_identical_atoms_take_the_implicit_step():
    problem = wgf.Problem(lambda x: x @ x / 2, space=wgf.Euclidean(2), initial=Atoms([[1, 1]] * 10))
    points = solve(problem, JKO(step=0.1), [0.1]).measures[0].points
    assert points == pytest.approx(np.full((10, 2), 1 / 1.1), abs=1e-9)


@pytest.mark.parametrize("weights", [[0.25] * 4, [0.3, 0.2, 0.2, 0.3]])
def test_a_permuted_first_guess_is_recoupled(weights):
    # Deep wells hold each atom where the guess put it, so only a new plan can lead it out.
    V = lambda x: -np.cos(2 * np.pi * x[0]) - np.cos(2 * np.pi * x[1])
    anchor, order = np.array([[0, 0], [1, 0], [0, 2], [2, 1]]) + 0.01, [3, 2, 1, 0]
    problem = wgf.Problem(V, space=wgf.Euclidean(2), initial=Atoms(anchor, weights))
    mesh = MovingAtoms(problem.space, as_flow(problem).energy, anchor, np.array(weights))
    direct, recoupled = (
        mesh.proximal(anchor, 5.0, guess, 1e-9)[0] for guess in (anchor, anchor[order])
    )
    assert wgf.w2(mesh.measure(direct.x), mesh.measure(recoupled.x)) < 1e-7
    assert np.abs(direct.x - np.round(anchor)).max() < 1e-4


@coarse
def test_a_step_on_the_sphere_uses_the_geodesic_cost():
    problem = wgf.Problem(lambda x: -x[0], space=wgf.Sphere(3), initial=Atoms(unit_rows(5, 3)))
    before, after = (
        np.arccos(m.points[:, 0]) for m in solve(problem, JKO(step=0.8), [0, 0.8]).measures
    )
    assert before == pytest.approx(after + 0.8 * np.sin(after), abs=1e-7)


@coarse
def test_frames_between_steps_lie_on_the_geodesic():
    problem = problems.gaussian()
    fine, steps = (solve(problem, JKO(step=0.5), times) for times in ([0.2, 0.5, 1], [0, 0.5, 1]))
    assert fine.steps == 2
    assert wgf.w2(fine.measures[0], steps.at(0.2)) < 1e-7


def test_jko_follows_particles_in_the_plane():
    start = st.multivariate_normal([1, 0], [[1, 0.5], [0.5, 1]])
    problem = wgf.Problem(
        lambda x: x[0] ** 2 + x[1] ** 4 / 4,
        lambda x, y: (x @ y) ** 2 / 4,
        space=wgf.Euclidean(2),
        initial=start,
    )
    report = wgf.compare(problem, [wgf.Particles(25), JKO(25, order=2, rtol=1e-6)], [0, 0.5])
    assert report.ok
    assert report.max_w2 < 1e-4


@pytest.mark.filterwarnings("ignore:.*unstable state")  # One edge sits where the crowd parts.
def test_a_capped_crowd_on_the_circle_gathers_in_one_full_block():
    terms = [wgf.terms.Interaction(lambda x, y: -np.cos(x - y)), wgf.terms.Cap(1.0)]
    problem = wgf.Problem(terms=terms, space=wgf.Circle(), initial=st.vonmises(1))
    run = solve(problem, wgf.JKO(), [4, 12])
    assert run.observables["order"][-1] == pytest.approx(2 * np.sin(0.5), abs=5e-3)
    assert run.measures[-1].density.max() == pytest.approx(1, abs=1e-6)


def test_entropic_steps_have_no_error_that_is_the_same_on_every_grid():
    box = wgf.Box((-2.5, 2.5), (-2.5, 2.5))
    start = st.multivariate_normal([0.5, 0], 0.16)
    problem = wgf.Problem(lambda x: x @ x / 2, space=box, initial=start, temperature=0.16)
    run = wgf.solve(problem, wgf.JKO(cells=100, order=2), [1.0], accuracy=False)
    # With the variance that a Gaussian has on whole cells, this is off by 6e-5.
    assert run.observables["mean_0"] == pytest.approx([0.5 / np.e], abs=2e-5)


def test_a_density_that_fills_the_circle_takes_few_iterations_a_step(monkeypatch):
    calls, evaluate = [], MovingCells.evaluate
    monkeypatch.setattr(MovingCells, "evaluate", lambda *a: calls.append(1) or evaluate(*a))
    run = solve(problems.kuramoto(2, 0.5, lambda x: 1 + 0.01 * np.cos(x)), JKO(), [0.5])
    assert len(calls) < 3 * run.steps
