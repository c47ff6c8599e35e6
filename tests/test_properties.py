"""What holds for every run, over drawn mixtures of solvers, spaces and options."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import scipy.stats as st
from cases import arrays_of, assert_same_bits, unchecked
from hypothesis import assume, given, settings
from hypothesis import strategies as some

import wgf
from wgf import JKO, FiniteVolume, Particles

SPACES = wgf.Interval(-4, 4), wgf.Box((-4, 4), (-4, 4))
SOLVERS = Particles(60), FiniteVolume(32), JKO(cells=32)


@pytest.mark.filterwarnings("ignore::wgf.AccuracyWarning")  # The runs are coarse, to be quick.
@settings(max_examples=25)
@given(
    some.sampled_from(SPACES),
    some.sampled_from(SOLVERS),
    some.sampled_from([0.0, 0.3, lambda t: 0.4 / (1 + t)]),
    some.sampled_from([0.0, 1.5]),
    some.none() | some.sampled_from(SOLVERS),
    some.none() | some.floats(0.8, 0.95),
)
def test_a_run_keeps_its_mass_and_its_file_gives_it_back(
    space, solver, temperature, birth_death, earlier, share
):
    assume(not (birth_death and temperature and SOLVERS[0] in (solver, earlier)))
    problem = wgf.Problem(
        terms=[wgf.terms.Power(2)],
        space=space,
        initial=st.norm(0, 0.9),
        temperature=temperature,
        birth_death=birth_death,
    )
    start = earlier and unchecked(problem, earlier, [0.05])
    times = np.linspace(0, 0.3, 5) + (0.05 if start else 0)
    whole = unchecked(problem, solver, times, start=start)
    until = share and ("risk", share * whole.risk[0])
    with TemporaryDirectory() as folder:
        path = Path(folder, "run.h5")
        run = unchecked(problem, solver, times, start=start, until=until, out=path)
        assert_same_bits(wgf.load(path), run)
        again = unchecked(problem, solver, times, start=start, until=until, out=path, resume=True)
        assert_same_bits(again, run)
    for masses in (arrays_of(measure)[-1] for measure in run.measures):
        assert masses.min() >= 0 and masses.sum() == pytest.approx(1, abs=1e-10)
    assert temperature or (np.diff(run.energy) < 0).all()
    assert run.risk[:-1] == pytest.approx(whole.risk[: len(run.risk) - 1], rel=1e-9)
    if run.crossing is not None:
        assert run.times[-1] == run.crossing and run.risk[-1] == pytest.approx(until[1], rel=0.02)
