"""Boxes, tori and grids as geometry: starts, distances, files and plots."""

import pickle

import numpy as np
import ot
import pytest
import scipy.stats as st
from cases import unchecked as solve
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.linalg import sqrtm

import wgf
from wgf import JKO, Atoms, Box, FiniteVolume, Grid, Particles, Problem, Torus, w2

BOX, EYE = Box((-7, 7), (-7, 7)), np.eye(2)


def gaussian(mean, covariance, cells=100):
    edges = np.linspace(-7, 7, cells + 1)
    x = (edges[1:] + edges[:-1]) / 2
    masses = st.multivariate_normal(mean, covariance).pdf(
        np.stack(np.meshgrid(x, x, indexing="ij"), -1)
    )
    return Grid([edges, edges], masses / masses.sum(), BOX)


def test_a_grid_integrates_over_its_cells_in_the_order_of_its_axes():
    grid = Grid([[0, 1, 3], [0, 1]], np.array([[0.5], [0.5]], dtype="f4"))
    assert grid.expect(lambda x: x) == pytest.approx([1.25, 0.5])
    assert grid.expect(lambda x: x[:, 0] ** 2) == pytest.approx(7 / 3)
    assert grid.density.tolist() == [[0.5], [0.25]]
    assert pickle.loads(pickle.dumps(grid)).spread() == grid.spread()
    assert isinstance(Grid([[0, 1]], [1]), wgf.Cells)


@pytest.mark.parametrize(
    "mean, covariance, cells, share",
    [
        ([1, 0.5], EYE, 100, 1e-4),
        ([0, 0], [[1, 0.05], [0.05, 1]], 100, 0.01),
        ([0, 0], [[1, 0.5], [0.5, 1]], 80, 0.02),
        ([1, 0], [[2, 0.9], [0.9, 0.6]], 100, 0.01),
    ],
)
def test_w2_between_grids_is_bures_distance(mean, covariance, cells, share):
    exact = np.sqrt(np.sum(np.square(mean)) + np.trace(EYE + covariance - 2 * sqrtm(covariance)))
    assert w2(gaussian([0, 0], EYE), gaussian(mean, covariance, cells)) == pytest.approx(
        exact, rel=share
    )


def test_w2_of_a_grid_to_atoms_across_a_gap_and_round_a_torus():
    grid = gaussian([0, 0], EYE)
    assert w2(grid, grid) == 0
    assert w2(grid, Atoms([[1, 0]])) ** 2 == pytest.approx(grid.spread() ** 2 + 1, rel=1e-6)
    left, right = (gaussian([x, 0], 0.05 * EYE).masses for x in (-4, 4))
    mixed = lambda share: Grid(grid.edges, share * left + (1 - share) * right)
    assert w2(mixed(0.5), mixed(0.51)) == pytest.approx(
        w2(mixed(0.5).marginal(0), mixed(0.51).marginal(0)), rel=0.01
    )
    cell = lambda k: Grid([np.linspace(0, 1, 11), [0, 1]], np.eye(10)[:, [k]], Torus(1, 1))
    assert w2(cell(0), cell(8)) == pytest.approx(0.2, rel=0.05)


def test_pot_solves_plans_between_equal_weights_and_assignment_only_tight_clusters(monkeypatch):
    import scipy.optimize

    calls, rng = [], np.random.default_rng(0)
    for module, name in ((ot, "emd"), (scipy.optimize, "linear_sum_assignment")):
        own = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, own=own, name=name, **k: calls.append(name) or own(*a, **k)
        )
    x, y = rng.standard_normal((2, 60, 2))
    found = w2(Atoms(x), Atoms(y + 5))
    assert calls == ["emd"] and found**2 == pytest.approx(ot.emd2([], [], ot.dist(x, y + 5)))
    far = np.repeat([[0, 0], [1, 1]], 30, axis=0)
    tight = w2(Atoms(far + 1e-7 * x), Atoms(far + 1e-7 * y))
    apart = [ot.emd2([], [], ot.dist(x[k : k + 30], y[k : k + 30])) for k in (0, 30)]
    assert "linear_sum_assignment" in calls and tight == pytest.approx(
        1e-7 * np.mean(apart) ** 0.5, rel=1e-6
    )


STARTS = {
    "a law for each coordinate": st.norm(0.5, 0.4),
    "a joint law": st.multivariate_normal([0.5, 0.5], 0.16),
    "a function of a point": lambda x: float(np.exp(-np.dot(x - 0.5, x - 0.5) / 0.32)),
    "a function of coordinates": lambda x: np.exp(-((x[0] - 0.5) ** 2 + (x[1] - 0.5) ** 2) / 0.32),
    "a function of rows": lambda x: np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.32),
    "a grid": gaussian([0.5, 0.5], 0.16 * EYE, 700),
}


@pytest.mark.parametrize("name", STARTS)
def test_every_form_of_a_start_gives_the_same_law(name):
    problem = Problem(space=Box([-2, 3], np.array([-2, 4], "f4")), initial=STARTS[name])
    for solver, error in ((FiniteVolume([100.0, 120]), 1e-3), (Particles(), 4e-3)):
        found = solve(problem, solver, [0]).observables
        assert [
            found[key][0] for key in ("mean_0", "mean_1", "variance", "covariance")
        ] == pytest.approx([0.5, 0.5, 0.32, 0], abs=error)


@pytest.mark.parametrize("law", [st.norm(0, 0.8), st.multivariate_normal([0, 0], 0.64)])
def test_a_law_is_wrapped_round_a_torus(law):
    run = solve(Problem(space=Torus(2 * np.pi, 4), initial=law), FiniteVolume(), [0])
    orders = [run.observables[f"order_{k}"][0] for k in (0, 1)]
    assert orders == pytest.approx(np.exp(-0.32 * np.array([1, np.pi / 2]) ** 2), abs=1e-4)


@pytest.mark.parametrize("solver", [FiniteVolume(), JKO(order=2), JKO(cells=100, order=2)])
def test_a_torus_of_one_length_is_a_circle(solver):
    start = lambda x: 1 + 0.5 * np.cos(2 * np.pi * x / 3)
    run = solve(Problem(space=Torus(3), initial=start, temperature=0.5), solver, [0.4])
    assert run.observables["order"] == pytest.approx(
        0.25 * np.exp(-0.2 * (2 * np.pi / 3) ** 2), abs=1e-4
    )


def test_atoms_move_in_a_box_of_three_dimensions_and_stay_inside():
    problem = Problem(lambda x: -x[2], space=Box((0, 1), (0, 1), (0, 2)), initial=st.uniform())
    points = solve(problem, Particles(12), [3]).measures[0].points
    assert points[:, 2] == pytest.approx(2) and points[:, :2].max() < 1


@settings(max_examples=30)
@given(some.integers(0, 10**6), some.floats(1e-3, 50))
def test_a_brownian_step_stays_in_a_box(seed, variance):
    rng, box = np.random.default_rng(seed), Box((-1, 0), (2, 5))
    x = box.diffuse(rng.random((20, 2)) + [-1, 2], variance, rng.standard_normal((20, 2)))
    assert np.array_equal(box.retract(x), x) and not np.isin(x, [-1, 0, 2, 5]).any()


@pytest.mark.parametrize("space", [Box((-3, 3), (-3, 4)), Torus(5, 6)], ids=repr)
def test_a_grid_goes_through_a_file(space, tmp_path):
    import xarray

    problem = Problem(space=space, initial=st.norm(0.3, 0.7), temperature=0.5)
    run = solve(problem, FiniteVolume((48, 52)), [0, 0.2], out=tmp_path / "run.h5")
    loaded = wgf.load(tmp_path / "run.h5")
    assert loaded.solver == run.solver and loaded.measures[1].space == space
    assert np.array_equal(loaded.at(0.1).masses, run.at(0.1).masses)
    with xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf") as data:
        assert data.masses.dims == ("time", "cell_0", "cell_1") and data.edges_1.shape == (53,)


def test_a_density_plot_shows_a_grid_the_right_way_up():
    grid = Grid([[0, 1, 2, 3], [0, 1, 2]], [[0, 0], [0, 0.25], [0.75, 0]])
    ax = wgf.plots.density({"grid": grid, "$atoms": Atoms([[1, 1]])})
    assert ax.collections[0].get_array().tolist() == [[0, 0, 0.75], [0, 0.25, 0]]
    assert ax.collections[1].get_offsets().tolist() == [[1, 1]]
    ax.figure.canvas.draw()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Box(0, 1), "a pair of ends for each"),
        (lambda: Box((0, 1), (2, 2)), "run upward"),
        (lambda: Torus(1, 0), "greater than 0"),
        (lambda: Grid([[0, 1]] * 4, [[[[1]]]]), "four or more dimensions"),
        (lambda: Grid([0, 1], [1]), "an array for each axis"),
        (lambda: Grid([[0, 1, 2], [0, 1]], [[0.5, 0.5]]), r"shape \(2, 1\)"),
        (lambda: Grid([[0, 9], [0, 1]], [[1]], BOX), "does not fit"),
        (lambda: FiniteVolume((4, 4, 4, 4)), "four or more dimensions"),
        (lambda: JKO(10, cells=10), "not both"),
        (
            lambda: Problem(space=BOX, initial=st.multivariate_normal([7, 0])),
            "50% of its mass outside",
        ),
        (lambda: Problem(space=BOX, initial=Atoms([[8, 0]])), "must lie in Box"),
        (lambda: Problem(space=BOX, initial=lambda x: x[0]), "not negative"),
        (lambda: Problem(lambda x: x[1], space=Torus(1, 2), initial=st.uniform()), "period 2"),
    ],
)
def test_bad_geometry_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
