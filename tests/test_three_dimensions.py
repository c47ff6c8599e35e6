"""Grids in three dimensions, which run on the same code as those in one and two."""

import numpy as np
import pytest
import scipy.stats as st
from cases import assert_same_bits, fuse, unchecked

import wgf
from wgf import Box, FiniteVolume, Problem, Torus, solve, terms

CUBE = Box((-5.5, 5.5), (-5.5, 5.5), (-5, 5))
SPREADS = np.array([1.0, 1.1, 0.9])


def heat():
    return Problem(space=CUBE, initial=st.multivariate_normal(np.zeros(3), SPREADS), temperature=1)


def keller_segel(chi):
    """With a logarithm the variance is linear in time: its rate is 2 d T - chi."""
    start = st.multivariate_normal(np.zeros(3), 1.0)
    return Problem(terms=[terms.Power(0, chi)], space=CUBE, initial=start, temperature=1)


def assert_within_bars(run, name, exact, largest):
    assert np.all(np.abs(run.observables[name] - exact) <= run.error_bars[name])
    assert run.error_bars[name].max() < largest


def test_heat_spreads_at_its_rate_within_its_bars():
    run = solve(heat(), FiniteVolume(48), [0, 0.1, 0.2])
    assert run.balance.ok and run.measures[-1].masses.ndim == 3
    assert_within_bars(run, "variance", SPREADS.sum() + 6 * run.times, 0.1)
    entropy = -np.log(2 * np.pi * np.e * (SPREADS + 2 * run.times[:, None])).sum(1) / 2
    assert np.all(np.abs(run.energy - entropy) <= run.error_bars["energy"])


def test_a_wave_on_a_torus_decays_at_second_order():
    wave = lambda x: np.cos(x[..., 0] + x[..., 1] - x[..., 2])
    problem = Problem(space=Torus(*[2 * np.pi] * 3), initial=lambda x: 2 + wave(x), temperature=1)
    ends = (unchecked(problem, FiniteVolume(n, rtol=1e-6), [0, 0.3]).measures for n in (12, 24))
    errors = [abs(last.expect(wave) / first.expect(wave) - np.exp(-0.9)) for first, last in ends]
    assert errors[1] < 3e-3 and 3.6 < errors[0] / errors[1] < 4.4


def test_keller_segel_keeps_its_law_and_resumes_from_its_file(tmp_path):
    job, path = (keller_segel(3.0), FiniteVolume(32), np.linspace(0, 0.2, 5)), tmp_path / "run.h5"
    watched = {"observables": {"one": fuse(path, 2)}}
    with pytest.raises(KeyboardInterrupt):
        solve(*job, out=path, **watched)
    assert len(wgf.load(path).times) == 2
    run = solve(*job, out=path, resume=True, **watched)
    assert_same_bits(run, solve(*job, **watched))
    assert_same_bits(wgf.load(path), run)
    assert_within_bars(run, "variance", 3 + 3 * run.times, 0.2)


@pytest.mark.parametrize("problem", [heat, lambda: keller_segel(3.0)], ids=["heat", "keller_segel"])
def test_compare_passes(problem):
    report = wgf.compare(problem(), [FiniteVolume(40), wgf.Particles(1000)], [0, 0.3])
    assert report.ok, report
