"""Starts that are given as density functions."""

import numpy as np
import pytest

import wgf


@pytest.mark.parametrize(
    "space, modes",
    [
        (wgf.Euclidean(2), [(0.5, [-5, 0], 1), (0.5, [5, 0], 0.3)]),
        (wgf.Euclidean(2), [(0.9, [0, 0], 1), (0.07, [30, 9], 0.1), (0.03, [2, 1], 0.03)]),
        (wgf.Euclidean(4), [(0.7, [0, 0, 0, 0], 1), (0.3, [10, 0, 0, 0], 0.3)]),
        (wgf.Box(*[(0, 9)] * 3), [(0.8, [4, 4, 4], 0.7), (0.2, [8, 1, 8], 0.05)]),
        (wgf.Sphere(3), [(1, [0, 0, 1], 0.2), (1, [0.6, 0, -0.8], 0.01)]),
    ],
)
def test_each_mode_of_a_start_gets_its_mass(space, modes):
    bump = lambda x, c, s: np.exp(-np.sum((x - c) ** 2, axis=-1) / (2 * s * s)) / s**space.dimension
    density = lambda x: sum(mass * bump(x, centre, s) for mass, centre, s in modes)
    run = wgf.solve(
        wgf.Problem(space=space, initial=density), wgf.Particles(1000), [0], accuracy=False
    )
    x, masses = run.measures[0].points, np.array([mode[0] for mode in modes])
    shares = np.array([mass * bump(x, centre, s) for mass, centre, s in modes])
    shares /= shares.sum(0)
    assert shares.mean(1) == pytest.approx(masses / masses.sum(), rel=0.15, abs=0.005)
    for share, (_, centre, s) in zip(shares, modes):
        spread = share @ np.sum((x - centre) ** 2, axis=1) / share.sum() / space.dimension
        assert spread == pytest.approx(s * s, rel=0.4)


def test_a_density_is_called_on_its_interval_alone():
    def density(x):
        if np.min(x) < 0 or np.max(x) > 1:
            pytest.fail("It is called outside.")
        return x / 10

    problem = wgf.Problem(space=wgf.Interval(0, 1), initial=density)
    run = wgf.solve(problem, wgf.Particles(), [0], accuracy=False)
    assert run.observables["mean"][0] == pytest.approx(2 / 3, abs=1e-4)
