"""A blow-up comes with its time, and with a bar that covers the true one."""

import numpy as np
import pytest
import scipy.stats as st

import wgf
from wgf import JKO, Atoms, Box, Euclidean, FiniteVolume, Interval, Particles, Problem, solve
from wgf.terms import Cross, Dirichlet, Internal, Joint, Power

pytestmark = pytest.mark.filterwarnings("ignore::wgf.AccuracyWarning")


def blow_up(problem, solver, times, **options):
    with pytest.raises(wgf.BlowUp, match="blows up") as caught:
        solve(problem, solver, times, **options)
    return caught.value


def keller_segel(chi, reach=3.5, **options):
    box, terms = Box((-reach, reach), (-reach, reach)), [Power(0, chi)]
    return Problem(space=box, initial=st.norm(0, 0.5), temperature=1, terms=terms, **options)


def test_the_time_of_a_collapse_is_found_to_one_per_cent():
    # The times of Keller and Segel come from the radial mass function on 3,000 graded nodes.
    found = blow_up(keller_segel(8, 2.7), FiniteVolume(), [0.05, 2])
    assert abs(found.time - 0.0810) < found.error < 0.00081
    assert not isinstance(found, wgf.AccuracyError) and found.trajectory.times.tolist() == [0.05]


def test_a_collapse_that_is_barely_supercritical_is_seen():
    found = blow_up(keller_segel(4.5), FiniteVolume(256), [2])
    assert abs(found.time - 0.751) < found.error < 0.075


@pytest.mark.parametrize("chi, time", [(8, 0.0810), (6, 0.1712), (5, 0.360)])
def test_a_given_grid_has_an_honest_bar(chi, time):
    found = blow_up(keller_segel(chi), FiniteVolume(200), [1])
    assert abs(found.time - time) < found.error < 0.1 * time
    assert found.trajectory.solver.cells == (200, 200)


@pytest.mark.parametrize("centre", [(0.03, -0.08), (0.06, 0.01), (-0.09, 0.05)])
def test_the_bar_holds_wherever_in_a_cell_the_collapse_lies(centre):
    start = st.multivariate_normal(centre, 0.25)
    problem = Problem(
        space=Box((-3, 3), (-3, 3)), initial=start, temperature=1, terms=[Power(0, 10)]
    )
    found = blow_up(problem, FiniteVolume(160), [1])
    assert abs(found.time - 0.05219) < found.error < 0.004


def test_a_cold_gaussian_collapses_at_its_centre():
    # Along a path, the density obeys d(rho)/dt = 2 pi rho^2, and starts at 1 / (2 pi 0.25).
    problem = Problem(space=Box((-3, 3), (-3, 3)), initial=st.norm(0, 0.5), terms=[Power(0, 1)])
    found = blow_up(problem, FiniteVolume(200), [1])
    assert abs(found.time - 0.25) < found.error < 0.05


def test_a_cold_disc_collapses_as_a_whole():
    # The square of its radius is 1 - 2t.
    disc = lambda x: 1.0 * (x[0] ** 2 + x[1] ** 2 < 1)
    problem = Problem(space=Box((-1.5, 1.5), (-1.5, 1.5)), initial=disc, terms=[Power(0, 1)])
    found = blow_up(problem, FiniteVolume(128), [1])
    assert abs(found.time - 0.5) < found.error < 0.025


@pytest.mark.parametrize("n", [2, 16])
def test_a_ring_of_atoms_collapses_on_time(n):
    # Its radius obeys dr/dt = -(n - 1) / (2 n r).
    angles = 2 * np.pi * np.arange(n) / n
    ring = Atoms(np.column_stack([np.cos(angles), np.sin(angles)]))
    found = blow_up(Problem(space=Euclidean(2), initial=ring, terms=[Power(0)]), Particles(), [3])
    assert abs(found.time - n / (n - 1)) < found.error < 1e-4


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=repr)
def test_other_solvers_agree_with_the_grid_or_send_the_user_to_it(solver):
    problem = Problem(
        space=Interval(-4, 4), initial=st.norm(0, 0.5), temperature=1, terms=[Power(0, 4)]
    )
    grid, found = (blow_up(problem, s, [0.3]) for s in (FiniteVolume(), solver))
    assert grid.error < 0.01 * grid.time < 0.00125  # The variance would be 0 at t = 0.125.
    assert abs(found.time - grid.time) < found.error + grid.error
    vague = isinstance(found, wgf.AccuracyError)
    assert vague == (found.error > 0.01 * found.time) == ("use FiniteVolume" in str(found))


def test_entropic_steps_are_not_taken_for_second_order():
    found = blow_up(keller_segel(8, 3), JKO(), [1])
    assert abs(found.time - 0.0810) < found.error < 0.015 and "use FiniteVolume" in str(found)


def test_twice_the_mobility_halves_the_time():
    found = blow_up(keller_segel(8, 2.5, mobility=lambda rho: 2 * rho), FiniteVolume(110), [1])
    assert abs(found.time - 0.0405) < found.error < 0.004


def test_two_halves_collapse_as_one_unless_they_share_a_pressure():
    def halves(f):
        species = dict.fromkeys("uv", keller_segel(8, 2.5, mass=0.5))
        return wgf.System(species, [Cross("u", "v", lambda r: 8 * np.log(r)), Joint(f)])

    found = blow_up(halves(lambda u, v: 1e-4 * u * v / (1 + u + v)), FiniteVolume(110), [1])
    assert abs(found.time - 0.0810) < found.error < 0.008
    held = solve(halves(lambda u, v: 1e-3 * (u + v) ** 2), FiniteVolume(32), [0.15], accuracy=False)
    assert 0.02 < held.observables["u.variance"][0] < 0.15  # From 0.5; without it, 0 at t = 0.125.


def test_a_ball_collapses_under_nonlinear_diffusion():
    # The time comes from the radial mass function on 4,000 graded nodes.
    options = {"temperature": 0.1, "exponent": 1.1, "terms": [wgf.terms.Radial(lambda r: -1 / r)]}
    ball = Problem(space=wgf.Ball(3, 3), initial=st.norm(0, 0.4), **options)
    found = blow_up(ball.reduced(), FiniteVolume(), [1])
    assert abs(found.time - 0.12339) < found.error < 0.00124


def test_a_film_blows_up_only_above_the_critical_power():
    # Against rho'^2 on a line, that is rho^4 (Bertozzi and Pugh, 1998).
    def film(power):
        terms = [Dirichlet(1), Internal(lambda rho: -(rho**power))]
        return Problem(space=Interval(-2, 2), initial=st.norm(0, 0.4), mass=3, terms=terms)

    solver = FiniteVolume(200, rtol=1e-4)
    assert blow_up(film(5), solver, [0.01], accuracy=False).time < 2e-5
    assert solve(film(3), solver, [0.01], accuracy=False).measures[0].density.max() > 2.5


def test_an_unchecked_run_claims_nothing():
    found = blow_up(keller_segel(8), FiniteVolume(64), [1], accuracy=False)
    assert 0.05 < found.time < 0.081 and found.error == np.inf


def test_compare_dates_a_blow_up_too():
    with pytest.raises(wgf.BlowUp) as caught:
        wgf.compare(keller_segel(8), [FiniteVolume(128)], [1])
    assert abs(caught.value.time - 0.0810) < caught.value.error < 0.02
