import numpy as np
import pytest
from cases import REFERENCE, unit_rows
from cases import unchecked as solve

import wgf
from wgf import JKO, SGD, Atoms, Particles, data, problems


def test_real_neurons_follow_the_reduced_flow_more_closely_with_width():
    row = REFERENCE["single_index"][0]
    problem, gaps = problems.single_index(**row["problem"]), []
    limit = solve(problem.reduced(), Particles(), row["times"])
    for width in (125, 2000):
        run = solve(problem, Particles(width, rtol=1e-5), row["times"])
        assert wgf.Comparison([run, limit]).ok
        assert run.diagnostics["coupling"] == pytest.approx(1)
        gaps.append(
            max(wgf.w2(problem.project(a), b) for a, b in zip(run.measures, limit.measures))
        )
    assert run.observables["overlap"] == pytest.approx(row["overlap"], abs=4 / (20 * 2000) ** 0.5)
    assert gaps[1] < min(0.02, gaps[0] / 2)


def test_langevin_neurons_follow_the_reduced_flow():
    row = REFERENCE["single_index"][1]
    run = solve(
        problems.single_index(**row["problem"]), Particles(1000), row["times"], accuracy=False
    )
    assert run.risk == pytest.approx(row["risk"], abs=6e-3)
    assert run.balance.estimated and run.balance.ok


def test_the_full_trained_network_approaches_the_symmetric_one():
    settings, times = {"ridge": 0.01, "outer_rate": 2}, [0, 1, 3]
    limit = solve(
        problems.symmetric_network(8, "relu", "relu", **settings),
        Particles(),
        times,
        accuracy=False,
    )
    network = problems.network(data.SingleIndex(8, "relu"), "relu", sphere=True, **settings)
    runs = lambda m: [solve(network, Particles(m, seed=s, rtol=1e-5), times) for s in range(4)]
    gaps = [
        np.mean([np.abs(run.energy - limit.energy).max() for run in runs(m)]) for m in (30, 1000)
    ]
    assert gaps[1] < min(0.012, gaps[0] / 2.5)
    assert wgf.Comparison([runs(300)[0], limit]).ok


def test_infinite_dimension_is_the_limit_of_large_ones():
    risks = [
        solve(problems.symmetric_network(d, "he2", "relu"), Particles(200), [2]).risk[0]
        for d in (100, 10**6, np.inf)
    ]
    assert abs(risks[1] - risks[2]) < 1e-5 < abs(risks[0] - risks[2])


@pytest.mark.parametrize("sphere, rate", [(False, 1), (True, 5)])
def test_particles_and_jko_agree_on_a_trained_network(sphere, rate):
    problem = problems.network(
        data.SingleIndex(5, "erf"), "erf", sphere=sphere, ridge=0.02, outer_rate=rate
    )
    report = wgf.compare(problem, [Particles(30), JKO(30, order=2)], [0, 1, 2])
    assert report.ok
    assert report.max_w2 < 2e-3
    assert max(run.balance.residual for run in report.runs.values()) <= 2e-3


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("sphere", [False, True])
def test_an_sgd_step_on_one_example_is_an_euler_step_of_its_flow(batch, sphere):
    start = Atoms(np.column_stack([np.arange(5) - 2.5, unit_rows(5, 3)]))
    example = data.Samples([[40, -1, 2]], [0.7])  # Far enough out that the table has to grow.
    problem = problems.network(
        example, "softplus", sphere=sphere, ridge=0.1, outer_rate=2, initial=start
    )
    points = start.points
    for _ in range(3):
        points = problem.space.retract(points + 1e-4 * problem.velocity(Atoms(points)))
    run = solve(problem, SGD(step=1e-4, batch=batch), [3e-4])
    assert run.measures[0].points == pytest.approx(points, abs=1e-10)


@pytest.mark.parametrize(
    "problem, solver",
    [
        (problems.single_index(10, "relu", "relu"), SGD(400)),
        (
            problems.single_index(10, "tanh", "tanh", temperature=0.02),
            SGD(400, step=0.004, batch=8),
        ),
        (problems.isotropic_gaussians(40, 0.2), SGD(400, step=2e-5)),
    ],
)
def test_sgd_follows_the_pde(problem, solver):
    report = wgf.compare(problem, [solver, wgf.FiniteVolume()], [0, 0.5, 1])
    assert report.ok
    assert report.runs["sgd"].balance.status == "unmeasured"
    assert report.max_w2 < 0.05


def test_sgd_does_not_depend_on_the_frames_and_does_on_the_seed():
    problem = problems.single_index(5, "tanh", "tanh")
    last = lambda times, seed: solve(problem, SGD(21, seed=seed), times).measures[-1].points
    assert np.array_equal(last([3], 0), last([0.0137, 1.1, 3], 0))
    assert not np.array_equal(last([3], 0), last([3], 1))


@pytest.mark.parametrize("solver", [SGD(20, step=5.0), Particles(20, step=20.0)])
def test_a_diverging_step_names_its_time_and_keeps_the_frames(solver):
    problem = problems.network(data.SingleIndex(10, "he2"), "he2")
    with pytest.raises(wgf.SolverError, match=r"At t = \d.*diverges.*smaller step") as caught:
        solve(problem, solver, [0, 1000])
    assert caught.value.trajectory.times.tolist() == [0]


def test_chaos_rates_are_one_half():
    problem = problems.single_index(10, "tanh", "tanh")
    study = wgf.chaos(problem, [20, 60, 180, 540], [0.016, 0.004, 0.001], [1, 2])
    assert study.width.order == pytest.approx(0.5, abs=0.1)
    assert study.step.order == pytest.approx(0.5, abs=0.1)
    assert (study.total <= study.step.errors + study.width.errors[-1]).all()
    assert len(study.plot().axes) == 2


def test_chaos_works_without_a_reduction():
    problem = problems.network(data.SingleIndex(6, "erf"), "erf")
    study = wgf.chaos(problem, [8, 64], [0.02, 0.002], [1], seeds=6)
    assert study.width.order == pytest.approx(0.5, abs=0.2)


def test_two_gaussians_with_decay_and_temperature_rest_in_their_gibbs_state():
    problem = problems.isotropic_gaussians(10, 0.5, ridge=0.3, temperature=0.02)
    line, edges = problem.reduced(), np.linspace(0, 4, 2001)
    for solver in (wgf.FiniteVolume(), wgf.JKO(order=2)):
        run, r = solve(line, solver, [40]), (edges[1:] + edges[:-1]) / 2
        gibbs = r**9 * np.exp(-line.potential(r, run.measures[-1]) / 0.02)
        assert wgf.w2(run.measures[-1], wgf.Cells(edges, gibbs / gibbs.sum())) < 2e-3
        assert run.balance.ok


@pytest.mark.parametrize(
    ("reduced", "solver"),
    [(True, Particles(5000)), (False, Particles(250)), (False, SGD(250, step=2e-3, batch=200))],
)
def test_two_gaussians_spread_and_decay_as_on_the_radius(reduced, solver):
    problem, times = problems.isotropic_gaussians(30, 0.5, ridge=0.5, temperature=0.02), [0.3, 1]
    exact = solve(problem.reduced(), wgf.FiniteVolume(), times).observables["radius"]
    run = solve(problem.reduced() if reduced else problem, solver, times)
    assert run.observables["radius"] == pytest.approx(exact, rel=0.005 if reduced else 0.02)


@pytest.mark.parametrize("activation", ["relu", "softplus"])
def test_two_gaussians_are_data_for_any_network(activation):
    source = problems.isotropic_gaussians(4, 0.6).data
    atoms, sample = wgf.Atoms(np.random.default_rng(0).normal(size=(5, 5))), source.sample(10**6)
    exact, mean = (problems.network(d, activation) for d in (source, data.Samples(*sample)))
    assert exact.risk(atoms) == pytest.approx(mean.risk(atoms), rel=0.01)
    assert exact.velocity(atoms) == pytest.approx(mean.velocity(atoms), abs=0.02)
    run = solve(
        problems.network(source, activation, loss="logistic", bias=True),
        SGD(50),
        [0, 30],
        accuracy=False,
    )
    assert run.risk[1] < 0.6 * run.risk[0]


def test_the_symmetric_network_diffuses_as_real_neurons_do():
    settings = {"ridge": 0.2, "temperature": 0.03, "outer_rate": 2}
    limit = problems.symmetric_network(12, "tanh", "tanh", **settings)
    real = problems.network(data.SingleIndex(12, "tanh"), "tanh", sphere=True, **settings)
    ours = solve(limit, Particles(20_000), [4]).measures[-1]
    theirs = limit.project(solve(real, Particles(1000), [4]).measures[-1])
    for moment in (lambda x: x[:, 0] ** 2, lambda x: np.cos(x[:, 1]) ** 2):
        assert ours.expect(moment) == pytest.approx(theirs.expect(moment), rel=0.1)
    with pytest.raises(ValueError, match="finite"):
        problems.symmetric_network(np.inf, "tanh", "tanh", temperature=0.1)
