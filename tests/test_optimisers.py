"""Each optimiser against a plain loop, and as an ordinary trajectory."""

import numpy as np
import plain_network as plain
import pytest
import scipy.sparse
from cases import assert_same_bits, fuse, unchecked
from hypothesis import given
from hypothesis import strategies as some
from plain_network import X, Y

import wgf
from wgf import SGD, Adam, layer
from wgf.data import Samples, source
from wgf.flow.problem import as_flow
from wgf.problems import network

MODELS = {
    "plain": {},
    "all options": {"bias": True, "ridge": 0.1, "outer_rate": 3, "scale": 2.5},
    "unit neurons": {"sphere": True, "bias": True, "activation": "gelu"},
    "fixed": {"outer": "fixed", "activation": "silu", "scale": 0.5},
}


def made(options, y=None, **more):
    y = (Y[:, 0] if "outer" in options else Y) if y is None else y
    settings = {"activation": "tanh"} | options
    return network(Samples(X, y, **more), settings.pop("activation"), **settings), y


def looped(points, y, solver, batches, options, slope=np.subtract):
    first, second = np.zeros((2, *points.shape))
    for k, rows in enumerate(batches, 1):
        own = {"shares": options["weights"][rows]} if "weights" in options else {}
        v = plain.velocity(points, X[rows], y[rows], slope, **options, **own)
        if isinstance(solver, Adam):
            b, c = solver.betas
            first, second = b * first + (1 - b) * v, c * second + (1 - c) * v * v
            way = first / (1 - b**k) / (np.sqrt(second / (1 - c**k)) + solver.eps)
        else:
            way = first = solver.momentum * first + v
        points = points + solver.step * way
        if options.get("sphere"):
            points[:, -4:-1] /= np.linalg.norm(points[:, -4:-1], axis=1, keepdims=True)
    return points


def rows_of(problem, solver, count):
    """The rows of each step, which are the only thing that the loop takes from the library."""
    if solver.batch == "full":
        return [slice(None)] * count
    batches = solver.start(as_flow(problem), 1.0).batches
    inputs = [batches.of_steps(k, 1).X[:, :3] for k in range(count)]
    return [(batch[:, None] == X).all(2).argmax(1) for batch in inputs]


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    "solver",
    [
        SGD(6, step=0.25, batch="full"),
        SGD(6, step=0.125, batch="FULL", momentum=0.8),
        SGD(6, step=0.125, batch=5, momentum=0.5),
        SGD(6, step=0.125, batch=5, replace=False),
        SGD(6, step=0.125),
        Adam(6, step=2**-5, batch="full"),
        Adam(6, step=2**-5, batch=7, betas=[0.5, 0.9], eps=1e-3, replace=False),
    ],
    ids=str,
)
def test_steps_are_those_of_a_plain_loop(solver, options):
    problem, y = made(options)
    first, last = (m.points for m in wgf.solve(problem, solver, [0, 30 * solver.step]).measures)
    expected = looped(first, y, solver, rows_of(problem, solver, 30), options)
    assert np.abs(last - first).max() > 0.02 and last == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("solver", [SGD(200, step=0.1, batch=9), Adam(200, step=0.1, batch=9)])
def test_steps_in_several_tasks_are_the_same(solver, monkeypatch):
    problem = made(MODELS["all options"])[0]
    whole = wgf.solve(problem, solver, [1]).measures[0].points
    monkeypatch.setattr(layer, "_TASK", 1)
    assert wgf.solve(problem, solver, [1]).measures[0].points == pytest.approx(whole, abs=1e-11)


SIGNS = np.sign(Y)
LOSSES = {
    "hinge": ("hinge", SIGNS, lambda f, y: -y * (y * f < 1), 1e-12),
    "huber": ("huber", 3 * Y, lambda f, y: np.clip(f - y, -1, 1), 1e-12),
    "own": (lambda f, y: np.log(np.cosh(f - y)), Y[:, 0], lambda f, y: np.tanh(f - y), 1e-8),
    "own, two outputs": (
        lambda f, y: ((f - y) ** 4).sum(1),
        Y / 3,
        lambda f, y: 4 * (f - y) ** 3,
        1e-8,
    ),
}


@pytest.mark.parametrize("loss, y, slope, tolerance", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("solver", [SGD(6, step=0.5, batch="full"), SGD(6, step=0.25, batch=4)])
def test_each_loss_has_its_slope(solver, loss, y, slope, tolerance):
    problem = made({"loss": loss}, y)[0]
    first, last = (m.points for m in wgf.solve(problem, solver, [0, 40 * solver.step]).measures)
    expected = looped(first, y, solver, rows_of(problem, solver, 40), {}, slope)
    assert last == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("options", [{}, {"outer": "fixed"}], ids=["trained", "fixed"])
def test_a_loss_of_ones_own_gives_the_flow_of_the_named_one(options):
    losses = "square", lambda f, y: (f - y) ** 2 / 2
    named, own = (made(options | {"loss": loss}, Y[:, 0])[0] for loss in losses)
    a, b = (unchecked(problem, wgf.Particles(8), [0, 2]) for problem in (named, own))
    assert b.balance.ok and b.risk == pytest.approx(a.risk, abs=1e-8)
    points = a.measures[0].points[:3] + 0.1
    assert own.potential(points, a.measures[1]) == pytest.approx(
        named.potential(points, a.measures[1])
    )


@given(some.integers(1, 24), some.integers(0, 100))
def test_an_epoch_has_each_row_once(batch, seed):
    solver = SGD(2, step=1, batch=batch, replace=False, seed=seed)
    epochs = np.concatenate(rows_of(made({})[0], solver, 72 // batch + 1))[:72].reshape(3, 24)
    assert (np.sort(epochs) == np.arange(24)).all() and (epochs[0] != epochs[1]).any()


def test_a_weight_counts_as_repeated_rows():
    counts = np.arange(24) % 4
    weighted = network(Samples(X, Y, weights=list(counts)), "relu")
    repeated = network(Samples(X.repeat(counts, 0), Y.repeat(counts, 0)), "relu")
    a, b = (wgf.solve(p, SGD(6, step=0.5, batch="full"), [0, 5]) for p in (weighted, repeated))
    assert a.risk == pytest.approx(b.risk, abs=1e-13)
    assert weighted.data.error(a) == pytest.approx(2 * a.risk[-1])
    points = a.measures[0].points
    assert weighted.U(points, points) == pytest.approx(repeated.U(points, points))
    drawn = np.concatenate(rows_of(weighted, SGD(2, step=1, batch=900), 4))
    assert np.bincount(drawn, minlength=24) / 100 == pytest.approx(counts, abs=0.6)


def test_epochs_weigh_their_rows():
    weights, solver = np.linspace(0, 2, 24), SGD(6, step=0.125, batch=5, replace=False)
    problem = made({}, weights=7 * weights)[0]
    first, last = (m.points for m in wgf.solve(problem, solver, [0, 2.5]).measures)
    assert last == pytest.approx(
        looped(first, Y, solver, rows_of(problem, solver, 20), {"weights": weights})
    )


@pytest.mark.parametrize(
    "solver", [wgf.Particles(6), SGD(6, step=0.1, batch=4), Adam(6, batch="full")]
)
def test_sparse_inputs_give_the_run_of_dense_ones(solver, monkeypatch):
    monkeypatch.setattr(source, "_DENSE", 0)
    rows = scipy.sparse.random(40, 300, 0.02, "coo", rng=0, dtype=np.float32)
    data = [Samples(inputs, np.arange(40) % 3) for inputs in (rows, rows.toarray())]
    assert scipy.sparse.issparse(data[0].X)
    a, b = (unchecked(network(d, "tanh", loss="softmax", bias=True), solver, [0.2]) for d in data)
    assert a.measures[0].points == pytest.approx(b.measures[0].points, abs=1e-10)
    assert a.predict(rows) == pytest.approx(b.predict(rows.toarray()))
    assert a.kernel(rows) == pytest.approx(b.kernel(rows.toarray()))


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("batch", [3, "full"])
def test_a_giant_step_is_taken(activation, batch):
    problem, solver = made({"activation": activation})[0], SGD(6, step=1e15, batch=batch)
    first, last = (m.points for m in wgf.solve(problem, solver, [0, 2e15]).measures)
    expected = looped(first, Y, solver, rows_of(problem, solver, 2), {"activation": activation})
    assert np.abs(last).max() > 1e40 and last == pytest.approx(expected, rel=1e-9)
    with pytest.raises(wgf.SolverError, match="SGD diverges with the step 1e.15") as caught:
        wgf.solve(problem, solver, [0, 1e15, 1e17])
    assert len(caught.value.trajectory.times) == 2


@pytest.mark.parametrize("size", [0.07, 1, 300])
def test_the_default_step_follows_the_scale_of_the_data(size):
    inputs = size * np.random.default_rng(0).standard_normal((100, 200))
    problem, end = network(Samples(inputs, np.sign(inputs[:, 0])), "relu"), 5 / size**2
    run = unchecked(problem, SGD(20, batch=20), [0, end])
    assert 0.4e-3 < run.solver.step * size**2 < 1.5e-3 or run.solver.step == 0.01 * (size < 1)
    assert run.risk[-1] < 0.8 * run.risk[0]


@pytest.mark.parametrize(
    "solver",
    [SGD(6, step=0.03, batch="full", momentum=0.9), Adam(6, step=0.03, batch=5, replace=False)],
    ids=["momentum", "adam"],
)
def test_a_run_resumes_to_the_same_bits_whatever_its_frames(solver, tmp_path):
    problem, path = made({"scale": 3, "temperature": 0.01})[0], tmp_path / "run.h5"
    job = {"times": [0, 0.1, 0.3, 0.5, 1], "observables": {"one": fuse(path, 2)}}
    with pytest.raises(KeyboardInterrupt):
        wgf.solve(problem, solver, out=path, **job)
    run = wgf.solve(problem, solver, out=path, resume=True, **job)
    assert_same_bits(run, wgf.solve(problem, solver, **job))
    assert wgf.load(path).solver == solver
    assert np.array_equal(
        wgf.solve(problem, solver, [1]).measures[0].points, run.measures[-1].points
    )


def test_descent_on_a_population_nears_the_flow_at_first_order():
    problem = network(wgf.data.SingleIndex(4, "tanh"), "tanh")
    flow = unchecked(problem, wgf.Particles(8), [2]).risk[0]
    long, short = (
        wgf.solve(problem, SGD(8, step=h, batch="full"), [2]).risk[0] for h in (0.1, 0.05)
    )
    assert abs(long - flow) < 1e-3 and (long - flow) / (short - flow) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: SGD(momentum=1), "momentum must be below 1"),
        (lambda: SGD(batch="all"), "Choose from: full"),
        (lambda: Adam(betas=0.9), "two numbers"),
        (lambda: Adam(betas=(0.9, -1)), "at least 0"),
        (lambda: wgf.solve(made({})[0], SGD(batch=25, replace=False), 1), "only 24 rows"),
        (
            lambda: wgf.solve(wgf.problems.single_index(3, "tanh", "tanh"), Adam(replace=False), 1),
            "from a law",
        ),
        (lambda: Samples(X, Y, weights=np.arange(24) - 1), "negative, but it is -1 at row 0"),
        (lambda: Samples(X, Y, weights=np.zeros(24)), "zero at every row"),
        (lambda: Samples(X, Y, weights=[1, 2]), r"weights must have shape \(24,\)"),
        (lambda: made({"loss": lambda f, y: np.mean((f - y) ** 2)}, Y[:, 0]), "Take no mean"),
        (lambda: made({"loss": lambda f, y: (f - y) ** 2}), "Sum over the outputs"),
        (lambda: made({"loss": lambda f, y: -y * np.log(f)}, Y[:, 0]), "finite for every real f"),
        (lambda: made({"loss": lambda f, y: (f - y) ** 2 / len(f)}, Y[:, 0]), "that example alone"),
        (lambda: made({"loss": "hinge"}), "two classes|needs classes"),
    ],
)
def test_bad_input_is_refused_by_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
