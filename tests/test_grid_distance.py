"""W2 between grids. Products have exact distances from their two lines."""

import numpy as np
import ot
import pytest
from scipy.linalg import sqrtm

import wgf
from wgf import Grid, Torus, w2
from wgf.geometry import grid_distance


def image(masses, space=None, sides=None):
    edges = [np.linspace(0, s, n + 1) for s, n in zip(sides or masses.shape, masses.shape)]
    return Grid(edges, masses / masses.sum(), space)


def gaussian(covariance, cells, mean=0.0):
    x = np.stack(np.meshgrid(*[(np.arange(cells) + 0.5) * 12 / cells - 6] * 2), -1) - mean
    return image(np.exp(-np.sum(x @ np.linalg.inv(covariance) * x, -1) / 2), sides=(12, 12))


def by_lines(a, b):
    return np.hypot(*(w2(a.marginal(k), b.marginal(k)) for k in (0, 1)))


@pytest.fixture
def no_products(monkeypatch):
    monkeypatch.setattr(grid_distance, "_is_product", lambda masses: False)


def products():
    rng = np.random.default_rng(0)
    noise, dots = rng.random, lambda n: rng.random(n) * (rng.random(n) < 0.4)
    rough, ring = noise(24) + 0.1, (Torus(10, 1), (10, 1))
    pairs = {
        "noise": [image(np.outer(noise(12), noise(12))) for _ in range(2)],
        "zeros": [image(np.outer(dots(n), dots(20)), sides=(1, 1)) for n in (20, 13)],
        "long cells on a torus": [image(np.outer(noise(n), dots(9)), *ring) for n in (20, 25)],
        "rough and close": [image(np.outer(rough + s * noise(24), rough)) for s in (0, 0.005)],
    }
    smooth = {
        "a hundredth of a cell": [gaussian(np.eye(2), 48, mean) for mean in (0, 0.0025)],
        "narrow and wide": [gaussian(np.eye(2), 40), gaussian(np.diag([0.02, 0.5]), 200, 1.0)],
    }
    cases = [(pairs, 0.02), (smooth, 1e-3)]
    return [pytest.param(*x, share, id=name) for part, share in cases for name, x in part.items()]


@pytest.mark.parametrize("a, b, share", products())
def test_the_general_methods_agree_with_the_lines(no_products, a, b, share):
    assert w2(a, b) == pytest.approx(by_lines(a, b), rel=share)


def test_products_are_exact():
    a, b = gaussian(np.eye(2), 40), gaussian(np.eye(2), 56)
    assert w2(a, b) == pytest.approx(by_lines(a, b), rel=1e-9)


@pytest.mark.parametrize("correlation", [0.6, 1e-6])
def test_gaussians_are_at_bures_distance_however_close(correlation):
    covariance = np.array([[1, correlation], [correlation, 1]])
    exact = np.linalg.norm(np.eye(2) - sqrtm(covariance))
    assert w2(gaussian(np.eye(2), 160), gaussian(covariance, 160)) == pytest.approx(exact, rel=1e-3)


def test_a_disc_grows_and_moves():
    x, y = np.indices((200, 200)) - 99.5
    small, large = image((x + 20) ** 2 + y**2 < 50**2), image((x - 5) ** 2 + y**2 < 80**2)
    assert w2(small, large) == pytest.approx(np.sqrt(25**2 + 30**2 / 2), rel=1e-3)


def test_stripes_are_nearer_than_whole_pixels_can_bring_them():
    i, j = np.indices((64, 64))
    assert 1.40 < w2(image((i + j) % 8 < 4), image((i + j) % 8 >= 4)) < 1.46 < 1.479


def test_small_images_agree_with_a_linear_program_on_parts_of_their_pixels():
    rng = np.random.default_rng(1)
    a, b = (image(rng.random((6, 6)) * (rng.random((6, 6)) < 0.5)) for _ in range(2))
    points = np.indices((42, 42)).reshape(2, -1).T / 7
    p, q = (np.kron(grid.masses, np.full((7, 7), 1 / 49)).ravel() for grid in (a, b))
    exact = np.sqrt(ot.emd2(p[p > 0], q[q > 0], ot.dist(points[p > 0], points[q > 0])))
    assert w2(a, b) == pytest.approx(exact, rel=5e-3)


def test_mass_jumps_a_thin_wall_that_a_flux_would_go_round():
    room = np.ones((21, 21))
    room[10, 1:] = 0
    tilted = room * (1 + 0.02 * np.sign(np.arange(21) - 10))[:, None]
    # With no gap in the wall it is a product, and one open cell changes little.
    closed = [image(masses * (np.arange(21) != 10)[:, None]) for masses in (room, tilted)]
    assert w2(image(room), image(tilted)) == pytest.approx(by_lines(*closed), rel=0.03)


def test_detail_that_no_lattice_reaches_is_refused_and_larger_cells_work(monkeypatch):
    monkeypatch.setattr(grid_distance, "_MOST", 8000)
    i, j = np.indices((64, 64))
    black, white = ((i + j + k) % 2 * (1 + 0.001 * k * i) for k in (0, 1))
    with pytest.raises(wgf.AccuracyError, match="sum their cells"):
        w2(image(black), image(white))
    a, b = (image(m.reshape(32, 2, 32, 2).sum((1, 3)), sides=(64, 64)) for m in (black, white))
    assert w2(a, b) == pytest.approx(by_lines(a, b), rel=1e-3)
