import numpy as np
import ot
import pytest
import scipy.stats as st
from cases import moments, unit_rows
from hypothesis import given
from hypothesis import strategies as some

import wgf
from wgf import Atoms, Cells, w2
from wgf.geometry.transport import step_costs

SPACES = [wgf.Interval(0, 7), wgf.Circle(), wgf.Euclidean(3), wgf.Sphere(3)]


def random_measure(space, rng):
    n = rng.integers(1, 9)
    weights = rng.dirichlet(np.ones(n))
    if isinstance(space, wgf.Interval | wgf.Circle):
        x = np.sort(rng.uniform(0, 6, n + 1))
        return Cells(x, weights, space) if rng.random() < 0.5 else Atoms(x[1:], weights, space)
    return Atoms(unit_rows(n, 3, rng), weights, space)


@given(some.sampled_from(SPACES), some.integers(0, 2**32))
def test_distance_axioms_hold(space, seed):
    rng = np.random.default_rng(seed)
    a, b, c = (random_measure(space, rng) for _ in range(3))
    assert w2(a, a) < 1e-7 < w2(a, b)
    assert w2(a, b) == pytest.approx(w2(b, a), abs=1e-7)
    assert w2(a, c) <= w2(a, b) + w2(b, c) + 1e-7


@given(some.sampled_from(SPACES), some.integers(0, 2**32), some.floats(0.1, 0.9))
def test_geodesics_have_constant_speed(space, seed, s):
    rng = np.random.default_rng(seed)
    a, b = random_measure(space, rng), random_measure(space, rng)
    middle = wgf.interpolate(a, b, s)
    assert w2(a, middle) == pytest.approx(s * w2(a, b), abs=1e-6)
    assert w2(middle, b) == pytest.approx((1 - s) * w2(a, b), abs=1e-6)


@given(some.integers(0, 2**32))
def test_line_and_circle_match_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    x, y, p, q = *rng.uniform(-7, 7, (2, 12)), *rng.dirichlet(np.ones(12), 2)
    gaps = np.subtract.outer(x, y)
    for space, distance in ((None, gaps), (wgf.Circle(), np.angle(np.exp(1j * gaps)))):
        assert w2(Atoms(x, p), Atoms(y, q), space) ** 2 == pytest.approx(ot.emd2(p, q, distance**2))


@pytest.mark.parametrize(
    "a, b, distance",
    [
        (Atoms([0, 1]), Atoms([1, 2]), 1),
        (Atoms(range(5), np.full(5, 0.2, np.float32)), Atoms(range(1, 6), np.full(5, 0.2)), 1),
        (Atoms([0, 1, 2], [0.5, 0, 0.5]), Atoms([0, 1, 2], [0, 1, 0]), 1),
        (Atoms([[0, 0], [1, 0]], [1, -1e-18]), Atoms([[3, 4]]), 5),
        (Cells([0, 1], [1]), Atoms([0.5]), 12**-0.5),
        (Cells([0, 1], [1]), Cells([0, 1, 2], [0.5, 0.5]), 3**-0.5),
        (Atoms([0.1], space=wgf.Circle()), Atoms([-0.1 + 2 * np.pi]), 0.2),
        (Cells([0, 2 * np.pi], [1], wgf.Circle()), Atoms([1.0]), np.pi / 3**0.5),
        (Atoms([[1, 0]], space=wgf.Sphere(2)), Atoms([[-1, 0]]), np.pi),
    ],
)
def test_distance_matches_the_closed_form(a, b, distance):
    assert w2(a, b) == pytest.approx(distance, rel=1e-9)


@pytest.mark.parametrize(
    "scale, n, equal", [(1e-6, 3000, True), (1e6, 300, True), (1e-6, 300, False)]
)
def test_a_shifted_cloud_is_as_far_as_its_shift(scale, n, equal):
    rng = np.random.default_rng(0)
    x, order = rng.standard_normal((n, 2)), rng.permutation(n)
    p = np.full(n, 1 / n) if equal else rng.dirichlet(np.ones(n))
    shifted = Atoms(scale * (x + [0.03, 0.04])[order], p[order])
    assert w2(Atoms(scale * x, p), shifted) == pytest.approx(0.05 * scale, rel=1e-8)


@pytest.mark.parametrize("equal", [True, False])
def test_tight_clusters_far_apart_are_matched_exactly(equal):
    rng = np.random.default_rng(1)
    x = 1e-6 * rng.standard_normal((80, 2)) + np.repeat([[0, 0], [50, 0]], 40, axis=0)
    p, order = np.full(80, 1 / 80) if equal else rng.dirichlet(np.ones(80)), rng.permutation(80)
    assert w2(Atoms(x, p), Atoms(x[order] + [0, 1e-6], p[order])) == pytest.approx(1e-6, rel=1e-5)


def test_pot_measures_a_step_of_cells_exactly():
    rng = np.random.default_rng(0)
    edges, masses = np.sort(rng.random((2, 21))), rng.dirichlet(np.ones(20))
    cost = step_costs(edges[:1], edges[1:], masses)[0]
    assert cost == pytest.approx(w2(Cells(edges[0], masses), Cells(edges[1], masses)) ** 2)


def test_the_geodesic_between_gaussians_is_linear_in_mean_and_deviation():
    edges = np.linspace(-12, 16, 4001)
    a, b = (Cells(edges, np.diff(law.cdf(edges))) for law in (st.norm(0, 1), st.norm(4, 2)))
    assert moments(wgf.interpolate(a, b, 0.25)) == pytest.approx((1, 1.25**2), abs=1e-4)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Atoms([0, 1], [0.4, 0.5]), "sum to 0.9"),
        (lambda: Atoms([0, 1], [1.5, -0.5]), "negative"),
        (lambda: Atoms([0, np.nan]), "NaN at row 1"),
        (lambda: Atoms([0, 1], [np.nan, 1]), "weights has NaN"),
        (lambda: Atoms([[2, 0]], space=wgf.Sphere(2)), "length 2"),
        (lambda: Cells([0, 2, 1], [0.5, 0.5]), "must increase"),
        (lambda: w2(Atoms([0]), Atoms([[0, 1]])), "1 and 2 coordinates"),
        (lambda: Atoms([[0, 1]] * 3).expect(lambda x: x[0]), "one value for each row"),
    ],
)
def test_a_bad_measure_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
