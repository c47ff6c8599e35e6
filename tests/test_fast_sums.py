"""Sums over many atoms through a mesh, against plain NumPy."""

import numpy as np
import pytest
import scipy.stats as st
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from wgf import terms
from wgf._base import threads
from wgf.kernels import mesh_sums

#: W and its derivative.
KERNELS = {
    "gaussian": (lambda r: np.exp(-8 * r * r), lambda r: -16 * r * np.exp(-8 * r * r)),
    "morse": (lambda r: np.exp(-12 * r), lambda r: -12 * np.exp(-12 * r)),
    "log": (np.log, lambda r: 1 / r),
    "riesz": (lambda r: r**-0.5, lambda r: -0.5 * r**-1.5),
    "cubic": (lambda r: r**3, lambda r: 3 * r * r),
}
CLOUDS = ["normal", "clumps", "outliers", "heavy tails", "shell", "lattice"]


def cloud(kind, n, dim, rng):
    x = rng.standard_normal((n, dim))
    if kind == "clumps":
        owners = rng.integers(6, size=n)
        x = x * 10 ** rng.uniform(-4, -1, (6, 1))[owners] + rng.standard_normal((6, dim))[owners]
    elif kind == "outliers":
        x[:3] *= 1e4
    elif kind == "heavy tails":
        x = rng.standard_t(1.5, (n, dim))
    elif kind == "shell":
        x /= np.linalg.norm(x, axis=1, keepdims=True) + 1e-3
    elif kind == "lattice":
        x = np.column_stack(np.unravel_index(np.arange(n), (int(n ** (1 / dim)) + 1,) * dim))
        x = x / x.max() + 1000
    return x


def plain(name, at, x, weights, period=None):
    """The potential and the velocity."""
    (W, slope), gaps = KERNELS[name], at[:, None] - x
    gaps = gaps - period * np.round(gaps / period) if period else gaps
    r = np.linalg.norm(gaps, axis=2)
    with np.errstate(all="ignore"):
        values, pulls = (np.nan_to_num(f, posinf=0, neginf=0) for f in (W(r), slope(r) / r))
    return values @ weights, -np.einsum("ij,ijk,j->ik", pulls, gaps, weights)


def gap(found, expected):
    return np.linalg.norm(found.reshape(expected.shape) - expected) / np.linalg.norm(expected)


def on(space, name, **options):
    return wgf.Problem(
        terms=[terms.Radial(KERNELS[name][0], **options)], space=space, initial=st.uniform()
    )


@pytest.fixture
def meshes(monkeypatch):
    """Grows by one with each sum that a mesh has done."""
    original, done = mesh_sums.MeshSums.__call__, []

    def counted(self, *arguments):
        found = original(self, *arguments)
        done.extend([self.tolerance] * (found is not None))
        return found

    monkeypatch.setattr(mesh_sums.MeshSums, "__call__", counted)
    return done


def test_forces_keep_their_tolerance_on_any_cloud(meshes, monkeypatch):
    monkeypatch.setattr(mesh_sums, "DIRECT", 25.0)  # So few atoms would often be summed directly.

    @settings(max_examples=25, deadline=None, derandomize=True)
    @given(
        *map(some.sampled_from, (sorted(KERNELS), CLOUDS, [1, 2, 3], [None, 1e-3, 1e-8])),
        some.integers(0, 1000),
    )
    def check(name, kind, dim, tolerance, seed):
        rng = np.random.default_rng(seed)
        x, weights = cloud(kind, 4000, dim, rng), rng.dirichlet(np.ones(4000))
        atoms = wgf.Atoms(x, weights)
        exact = on(wgf.Euclidean(dim), name, tolerance=0).velocity(atoms)
        assert gap(exact[:50], plain(name, x[:50], x, weights)[1]) < 1e-8
        found = on(wgf.Euclidean(dim), name, tolerance=tolerance).velocity(atoms)
        assert gap(found, exact) < (tolerance or 1e-6)

    check()
    assert len(meshes) >= 15


@pytest.mark.parametrize(
    "space, name",
    [
        (wgf.Circle(), "morse"),
        (wgf.Torus(4, 4), "morse"),
        (wgf.Torus(4, 4, 4), "gaussian"),
        (wgf.Box((0, 4), (0, 4)), "log"),
    ],
    ids=str,
)
def test_walled_and_periodic_spaces_have_the_same_forces_and_energy(space, name, meshes):
    period = space.axes[0].high * space.axes[0].periodic
    x = np.random.default_rng(1).vonmises(0, 1, (12_000, space.size)) / (2 * np.pi) % 1
    x, weights = x * (period or 4), np.full(len(x), 1 / len(x))
    problem, atoms = on(space, name), wgf.Atoms(x)
    psi, velocity = plain(name, x[:100], x, weights, period)
    assert gap(problem.velocity(atoms)[:100], velocity) < 1e-6
    found = problem.potential(x[:3000] + 0, atoms)
    assert gap(found[:100], psi) < 1e-7 and len(meshes) == 2
    exact = on(space, name, tolerance=0).energy(atoms)
    assert problem.energy(atoms) == pytest.approx(exact, rel=1e-7) and len(meshes) == 3


def test_a_force_that_jumps_half_way_round_a_torus_is_still_right():
    x = np.random.default_rng(2).random((4000, 2))
    expected = plain("log", x[:100], x, np.full(4000, 1 / 4000), 1.0)[1]
    assert gap(on(wgf.Torus(1, 1), "log").velocity(wgf.Atoms(x))[:100], expected) < 1e-6


@pytest.mark.parametrize(
    "space", [wgf.Euclidean(1), wgf.Euclidean(3), wgf.Box((-6, 6), (-6, 6))], ids=str
)
def test_a_plain_U_of_the_distance_goes_through_the_mesh(space, meshes):
    name, x = (
        "morse" if space.size == 1 else "gaussian",
        cloud("normal", 9000, space.size, np.random.default_rng(3)),
    )
    if space.size == 1:
        U = lambda x, y: np.exp(-12 * np.abs(x - y))
    else:
        U, x = lambda x, y: np.exp(-8 * np.sum((x - y) ** 2)), x / 3
    found = wgf.Problem(None, U, space=space, initial=st.uniform()).velocity(wgf.Atoms(x))
    assert gap(found[:100], plain(name, x[:100], x, np.full(9000, 1 / 9000))[1]) < 1e-6
    assert len(meshes) == 1


def test_the_bits_depend_neither_on_the_threads_nor_on_earlier_sums(meshes, monkeypatch):
    atoms = wgf.Atoms(cloud("clumps", 30_000, 2, np.random.default_rng(4)))
    problem, found = on(wgf.Euclidean(2), "log"), []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        found.append(problem.velocity(atoms))
        problem.velocity(wgf.Atoms(3 * atoms.points[:9000]))
    assert np.array_equal(*found) and len(meshes) == 4


def test_a_run_balances_and_a_finer_rtol_sharpens_the_sums(meshes):
    start = wgf.Atoms(cloud("normal", 3000, 2, np.random.default_rng(5)))
    make = lambda **options: wgf.Problem(
        terms=[terms.Radial(lambda r: -np.exp(-r * r / 2), **options)],
        space=wgf.Euclidean(2),
        initial=start,
    )
    solve = lambda solver, **options: wgf.solve(make(**options), solver, [0.3], accuracy=False)
    exact = solve(wgf.Particles(rtol=1e-11), tolerance=0).measures[-1].points
    assert not meshes
    run = solve(wgf.Particles())
    assert set(meshes) == {1e-6} and run.balance.ok
    assert 1e-11 < np.abs(run.measures[-1].points - exact).max() < 1e-6
    assert np.abs(solve(wgf.Particles(rtol=1e-11)).measures[-1].points - exact).max() < 1e-9
    assert min(meshes) == pytest.approx(1e-9)
    meshes.clear()
    solve(wgf.Particles(rtol=1e-11), tolerance=1e-5)
    assert set(meshes) == {1e-5}


@pytest.mark.parametrize("tolerance", [-1, np.nan, "tight"])
def test_a_bad_tolerance_is_named(tolerance):
    with pytest.raises((TypeError, ValueError), match="tolerance"):
        terms.Power(0, tolerance=tolerance)
