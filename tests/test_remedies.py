"""Each way out that a message names works, on the input that raised it.

Those that come with a feature's own refusal are tried beside that feature's tests. Where a refusal
would take minutes to reach, the library's budget is lowered to bring it on.
"""

import re
import warnings
from importlib import import_module

import numpy as np
import pytest
import scipy.stats as st
from cases import coarse, unchecked, well

import wgf
from wgf import (
    JKO,
    AccuracyError,
    AccuracyWarning,
    Atoms,
    Box,
    Cells,
    Euclidean,
    FiniteVolume,
    Grid,
    Interval,
    Particles,
    Problem,
    SolverError,
    branches,
    certify,
    solve,
    stability,
    stationary,
)
from wgf.geometry import grid_distance
from wgf.runs import collapse
from wgf.solvers.jko import scaling
from wgf.stepping import march
from wgf.terms import Power, Radial

densities = import_module("wgf.rest.stability.densities")


def on_a_line(V=None, U=None, reach=4.0, initial=None, **options):
    start = initial or st.norm(0, reach / 8)
    return Problem(V, U, space=Interval(-reach, reach), initial=start, **options)


def variance(run):
    return run.observables["variance"][-1]


# Runs.


@pytest.mark.parametrize("temperature", [0, 0.1])
def test_a_step_that_diverges_may_be_smaller_or_left_out(temperature):
    problem = on_a_line(lambda x: 25 * x**2, temperature=temperature, reach=400, initial=st.norm())
    with pytest.raises(SolverError, match="Use a smaller step, or none"):
        unchecked(problem, Particles(2000, step=0.1), [0.2])
    exact = np.exp(-20) + temperature / 50
    for step in (0.001, None):
        run = unchecked(problem, Particles(2000, step=step), [0.2])
        assert variance(run) == pytest.approx(exact, rel=0.1)


def test_a_step_with_no_minimiser_may_be_smaller_or_left_out():
    problem = Problem(lambda x: -(x**4), space=Euclidean(1), initial=Atoms([0.5]))
    with pytest.raises(SolverError, match="Use a smaller step, or let it adapt"):
        unchecked(problem, JKO(step=0.3), [0.3])
    for step in (3e-4, None):
        run = unchecked(problem, JKO(step=step), [0.3])
        assert run.observables["mean"] == pytest.approx([(4 - 8 * 0.3) ** -0.5], rel=1e-2)


def test_a_flow_that_escapes_may_be_stopped_earlier_or_softened():
    escaping = lambda V: Problem(V, space=Euclidean(1), initial=Atoms([0.5]))
    with pytest.raises(SolverError, match="Stop earlier, or soften"):
        solve(escaping(lambda x: -(x**4)), Particles(), [1.0])
    assert solve(escaping(lambda x: -(x**4)), Particles(), [0.4]).complete
    assert solve(escaping(lambda x: -(x**4) / (1 + x**4 / 1e4)), Particles(), [1.0]).complete


@coarse
def test_too_few_moving_cells_may_be_raised():
    problem = on_a_line(well, temperature=1)
    with pytest.warns(AccuracyWarning, match="Raise n"):
        unchecked(problem, JKO(4, order=2), [1.0])
    run = unchecked(problem, JKO(60, order=2), [1.0])
    assert variance(run) == pytest.approx(1 - 0.75 * np.exp(-2), rel=1e-2)


@coarse
def test_frames_within_a_step_that_splits_atoms_may_be_moved_or_the_step_shortened():
    start = Atoms([-0.1, 0.1, 1.0], [0.2, 0.3, 0.5])
    problem = Problem(lambda x: 3 * np.cos(5 * x + 1), space=Euclidean(1), initial=start)
    with pytest.raises(SolverError, match="on multiples of the step, or use a smaller step"):
        unchecked(problem, JKO(step=0.5), [0.25, 1.0])
    assert unchecked(problem, JKO(step=0.5), [0.5, 1.0]).complete
    assert unchecked(problem, JKO(step=1e-3), [0.25, 1.0]).complete


def test_an_entropic_step_that_does_not_converge_is_left_to_other_cells(monkeypatch):
    problem = on_a_line(well, reach=6, initial=st.norm(0, 0.5), temperature=1, exponent=0.1)
    with pytest.raises(SolverError, match="Leave out cells"):
        unchecked(problem, JKO(cells=200), [0.05])
    assert variance(unchecked(problem, JKO(order=2), [0.05])) == pytest.approx(0.394, abs=0.004)
    monkeypatch.setattr(scaling, "_MOST_SCALINGS", 1)
    problem = on_a_line(well, temperature=0.5, exponent=2)
    with pytest.raises(SolverError, match="use Particles or FiniteVolume"):
        unchecked(problem, JKO(cells=100), [0.3])
    blobs, grid = (unchecked(problem, solver, [0.3]) for solver in (Particles(), FiniteVolume()))
    assert variance(blobs) == pytest.approx(variance(grid), rel=0.01)


@coarse
def test_a_stall_ends_with_a_higher_rtol_an_earlier_end_or_the_solver_named(monkeypatch):
    monkeypatch.setattr(march, "_PATIENCE", 10)
    V = lambda x: abs(x[0]) + x[1] ** 2 / 2
    problem = Problem(V, space=Euclidean(2), initial=Atoms([[0.3, 1.0]]))
    with pytest.raises(SolverError, match=r"Raise rtol from \S+, or stop earlier.*use JKO"):
        unchecked(problem, Particles(), [0.36])
    monkeypatch.undo()
    for solver, end in (Particles(rtol=1e-3), 0.36), (Particles(), 0.2), (JKO(), 0.36):
        (point,) = unchecked(problem, solver, [end]).measures[0].points
        assert point == pytest.approx([max(0.3 - end, 0), np.exp(-end)], abs=0.05)


def test_noise_that_needs_too_many_steps_runs_with_n_or_by_the_solvers_named():
    problem = wgf.problems.single_index(3000, "tanh", "tanh", temperature=1.0).reduced()
    with pytest.raises(ValueError, match=r"Give n to run them.*FiniteVolume or JKO"):
        solve(problem, Particles(), [3.0])
    grid, cells = (unchecked(problem, s, [3.0]) for s in (FiniteVolume(), JKO(order=2)))
    assert grid.risk == pytest.approx(cells.risk, rel=1e-4)
    assert unchecked(problem, Particles(50), [0.01]).risk == pytest.approx(grid.risk, rel=0.1)


@coarse
def test_a_blind_spot_on_the_whole_line_is_seen_on_an_interval():
    flow = {"initial": st.norm(3, 0.2), "temperature": 0.3, "birth_death": 30}
    with pytest.warns(AccuracyWarning, match="FiniteVolume on an Interval that holds the mass"):
        unchecked(Problem(well, space=Euclidean(1), **flow), JKO(50, order=2, rtol=1e-4), [0.2])
    run = solve(Problem(well, space=Interval(-6, 6), **flow), FiniteVolume(), [0.2])
    assert run.observables["mean"] == pytest.approx([1.0989], abs=0.019)


@coarse
def test_a_blind_spot_in_the_whole_plane_is_seen_on_a_box():
    flow = {"initial": Atoms([[0.0, 0.0]]), "terms": [Radial(lambda r: -r)]}
    with pytest.raises(AccuracyError, match="FiniteVolume on a Box that holds the mass"):
        solve(Problem(space=Euclidean(2), **flow), Particles(), [1.0])
    problem = Problem(space=Box((-1.2, 1.2), (-1.2, 1.2)), **flow)
    with pytest.warns(AccuracyWarning, match="narrower than the grid"):  # The atom, at t = 0.
        run = unchecked(problem, FiniteVolume(48), [1.0])
    assert 0.3 < variance(run) < 1  # It has spread, and no faster than the force of 1 allows.


def dent(x):
    return -6 * np.exp(-((x[0] - 0.31) ** 2 + (x[1] - 0.17) ** 2) / (2 * 0.015**2))


def dented():
    return Problem(dent, space=Box((-1, 1), (-1, 1)), initial=st.norm(0, 0.2), temperature=1)


def free_energy_in_the_dent():
    x = np.linspace(-1, 1, 1001)[1:] - 1e-3
    return -np.log(4 * np.exp(-dent(np.meshgrid(x, x))).mean())


@coarse
def test_the_grid_that_is_named_for_a_narrow_well_resolves_it():
    problem = dented()
    with pytest.warns(AccuracyWarning):
        blind = unchecked(problem, FiniteVolume(16), [8.0])
    wgf.error_bars(blind)
    named = re.search(r"FiniteVolume\(cells=\((\d+), (\d+)\)\)", str(blind))
    run = unchecked(problem, FiniteVolume(tuple(map(int, named.groups())), rtol=1e-2), [8.0])
    assert run.energy[0] == pytest.approx(free_energy_in_the_dent(), abs=1e-3)
    assert blind.energy[0] != pytest.approx(free_energy_in_the_dent(), abs=1e-2)


@coarse
def test_a_well_that_no_grid_can_afford_takes_a_smaller_space_or_stationary():
    V = lambda x: -20 * np.exp(-((x[0] - 0.31) ** 2 + (x[1] - 0.17) ** 2) / (2 * 0.003**2))
    whole = Problem(V, space=Box((-3, 3), (-3, 3)), initial=st.norm(0, 0.5), temperature=1)
    with pytest.raises(AccuracyError, match="a smaller space around the feature, or wgf.station"):
        solve(whole, FiniteVolume(), [0.1])
    assert whole.energy(stationary(whole)) == pytest.approx(-7.303, abs=5e-3)
    box = Box((0.305, 0.315), (0.165, 0.175))
    near = Problem(V, space=box, initial=lambda x: 1 + 0 * x[0], temperature=1)
    run = unchecked(near, FiniteVolume(100), [0.1])
    assert run.energy == pytest.approx([-7.303], abs=0.04)  # The rest holds 2% of the mass.


@pytest.mark.filterwarnings("ignore::wgf.AccuracyWarning")
def test_a_vague_blow_up_is_dated_on_a_space_that_fits(monkeypatch):
    monkeypatch.setattr(collapse, "PATIENCE", 0)
    gas = lambda reach: on_a_line(
        reach=reach, initial=st.norm(0, 0.5), temperature=1, terms=[Power(0, 4)]
    )
    with pytest.raises(AccuracyError, match="a space that fits the mass") as vague:
        solve(gas(100), FiniteVolume(), [0.3])
    monkeypatch.undo()
    with pytest.raises(wgf.BlowUp) as dated:
        solve(gas(2), FiniteVolume(), [0.3])
    assert dated.value.error < 0.01 * dated.value.time < vague.value.error


def test_given_atoms_take_their_own_number_or_none():
    problem = on_a_line(well, initial=Atoms([1.0, 2.0]))
    with pytest.warns(AccuracyWarning, match="Give n=2, or leave it out"):
        solve(problem, Particles(5), [1.0])
    for n in (2, None):
        assert solve(problem, Particles(n), [1.0]).observables["mean"] == pytest.approx(1.5 / np.e)


# States at rest.


def test_a_diagram_that_is_too_narrow_takes_less_span_or_space_or_given_cells(monkeypatch):
    def family(T, reach=4.0):
        return on_a_line(lambda x: 1e4 * x**2 / 2, reach=reach, temperature=T)

    monkeypatch.setattr(import_module("wgf.rest.branches"), "_MOST_CELLS", 2400)
    with pytest.raises(AccuracyError, match="Narrow the span or the space, or give cells"):
        branches(family, (0.01, 10), starts=2)
    (state,) = branches(family, (9, 10), starts=2).at(9)
    assert state.spread() == pytest.approx(0.03, rel=0.01)
    (state,) = branches(lambda T: family(T, 0.2), (0.01, 10), starts=2).at(0.01)
    assert state.spread() == pytest.approx(0.001, rel=0.01)
    with pytest.warns(AccuracyWarning, match="With cells=200"):
        assert branches(family, (0.01, 10), cells=200, starts=2).at(1)


@pytest.mark.filterwarnings("ignore:A state at .* out of place")
def test_a_diagram_whose_u_has_too_fine_a_detail_takes_a_narrower_space_or_cells():
    def family(T, reach=4.0):
        return on_a_line(well, reach=reach, temperature=T, terms=[Radial(lambda r: r)])

    with pytest.raises(AccuracyError, match="Narrow the space or the span. Or give cells"):
        branches(family, (0.015, 0.016), starts=2)
    with warnings.catch_warnings(action="error"):
        assert branches(lambda T: family(T, 0.1), (0.015, 0.016), starts=2).at(0.015)
    with pytest.warns(AccuracyWarning, match="With cells=200"):
        assert branches(family, (0.015, 0.016), cells=200, starts=2).at(0.015)


def test_a_family_that_spreads_without_limit_rests_on_an_interval():
    family = lambda space: lambda T: Problem(space=space, initial=st.norm(), temperature=T)
    with pytest.raises(SolverError, match="Use an Interval"):
        branches(family(Euclidean(1)), (1, 2), cells=64, starts=2)
    (state,) = branches(family(Interval(-6, 6)), (1, 2), cells=64, starts=2).at(1)
    assert state.density == pytest.approx(1 / 12)


def test_rates_beyond_the_budget_take_given_cells_or_a_lower_count(monkeypatch):
    budget = densities._budget
    small = lambda *given: budget(*given)._replace(unknowns=200, cells=200)
    monkeypatch.setattr(densities, "_budget", small)
    problem = on_a_line(reach=np.pi / 2, temperature=1)
    state = Cells([-np.pi / 2, np.pi / 2], [1.0])
    with pytest.raises(AccuracyError, match=r"Give cells.*or ask for a lower count"):
        stability(problem, state, count=80)
    assert stability(problem, state, count=3).rates == pytest.approx([-1, -4, -9], rel=1e-3)
    with pytest.warns(AccuracyWarning, match="Raise cells"):
        assert len(stability(problem, state, count=80, cells=200).errors) == 80
    monkeypatch.undo()
    assert stability(problem, state, count=80, cells=1200).rates[-1] == pytest.approx(-6400, 1e-2)


def test_a_cold_disc_has_rates_at_a_small_temperature():
    def gas(temperature):
        box, terms = Box((-1.8, 1.8), (-1.8, 1.8)), [Power(2), Power(0, -1)]
        return Problem(terms=terms, space=box, initial=st.norm(0, 0.35), temperature=temperature)

    x = np.linspace(-1.8, 1.8, 33)
    disc = np.clip((1 - np.hypot(*np.meshgrid(*[x[1:] - 1.8 / 32] * 2))) * 32 / 3.6 + 0.5, 0, 1)
    with pytest.raises(AccuracyError, match="a small temperature"):
        stability(gas(0), Grid((x, x), disc / disc.sum()), tolerance=0.05)
    found = stability(gas(0.03), stationary(gas(0.03), n=48), count=1)
    assert found.stable and found.errors[0] < 0.01 * -found.rates[0]


def test_a_cold_state_on_few_cells_may_be_given_on_more():
    problem = on_a_line(well, reach=2, terms=[Power(0, -1)])

    def semicircle(count):
        x = np.linspace(-2, 2, count + 1)
        u = np.clip(x / 2**0.5, -1, 1)
        return Cells(x, np.diff(u * np.sqrt(1 - u * u) + np.arcsin(u)) / np.pi)

    with pytest.warns(AccuracyWarning, match="Give a state that has more"):
        stability(problem, semicircle(40), count=3)
    assert stability(problem, semicircle(1000), count=3).rates == pytest.approx([-1, -2, -3], 0.01)


def test_a_verdict_that_misses_a_well_is_rigorous_on_finer_cells():
    box, trench = Box((-1, 1), (-1, 1)), lambda x: -5 * np.exp(-(((x[0] - 0.31) / 0.02) ** 2))
    problem = Problem(trench, space=box, initial=st.norm(0, 0.2), temperature=1)

    def gibbs(count):
        x = np.linspace(-1, 1, count + 1)
        masses = np.exp(-trench(np.meshgrid(*[(x[1:] + x[:-1]) / 2] * 2, indexing="ij")))
        return Grid((x, x), masses / masses.sum(), box)

    with pytest.warns(AccuracyWarning, match="Certify a state on finer cells"):
        certify(problem, gibbs(16))
    found = certify(problem, gibbs(300), tolerance=1e-3)
    assert found.rigorous and found.is_minimizer and "narrower" not in found.basis


def test_a_flow_that_has_not_settled_may_start_in_the_lowest_well():
    def held(start, T=0.002):
        V = lambda x: (x**2 - 1) ** 2 / 4 + 0.05 * x
        return on_a_line(V, reach=2, initial=st.norm(start, 0.05), temperature=T)

    with pytest.raises(SolverError, match="start it in the lowest well"):
        stationary(held(1))
    assert stationary(held(-1)).expect(np.positive) == pytest.approx(-1.02, abs=0.01)


# Distances.


def test_grids_that_differ_in_their_finest_detail_are_compared_in_part_or_in_sums(monkeypatch):
    monkeypatch.setattr(grid_distance, "_CHEAP", 3000)
    monkeypatch.setattr(grid_distance, "_MOST", 6000)
    noise = np.random.default_rng(0).random((2, 96, 96)) ** 4

    def distance(images):
        edges = [np.linspace(0, 1, len(images[0]) + 1)] * 2
        return wgf.w2(*(Grid(edges, image / image.sum()) for image in images))

    with pytest.raises(AccuracyError, match="Compare a part of them, or sum their cells"):
        distance(noise)
    assert 0 < distance(noise[:, :8, :8]) < 0.5
    assert 0 < distance(noise.reshape(2, 8, 12, 8, 12).sum((2, 4))) < 0.05
