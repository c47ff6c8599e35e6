"""Each kind of term, against answers from outside the package."""

import numpy as np
import pytest
import scipy.stats as st
from cases import coarse, spring, well
from cases import unchecked as solve
from hypothesis import given
from hypothesis import strategies as some
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import expit, lambertw, xlogy

import wgf
from wgf import JKO, Atoms, FiniteVolume, Particles, problems, terms

LINE, START = wgf.Interval(-6, 6), st.norm(1, 0.5)
DENSITY_SOLVERS = [FiniteVolume(), JKO(order=2)]
each = lambda solvers: pytest.mark.parametrize("solver", solvers, ids=lambda s: s.name)


def flow(*listed, V=None, initial=START, **options):
    return wgf.Problem(V, space=LINE, initial=initial, terms=list(listed), **options)


@each([Particles(), *DENSITY_SOLVERS])
def test_terms_add_to_V_and_U(solver):
    halves = terms.Potential(lambda x: x**2 / 4, lambda x: x / 2), terms.Interaction(spring)
    run = solve(flow(*halves, V=lambda x: x**2 / 4, U=spring), solver, [0.1, 0.3])
    assert run.observables["mean"] == pytest.approx(np.exp(-run.times), abs=2e-4)
    assert run.observables["variance"] == pytest.approx(np.exp(-6 * run.times) / 4, abs=2e-4)


# At rest f'(rho) + V is one level. Each entry gives rho from that level less V, and its bracket.
RESTING = {
    "entropy and a square": (
        {"terms": [terms.Internal(np.square)], "temperature": 0.5},
        lambda u: lambertw(4 * np.exp(2 * u - 1)).real / 4,
        (-5, 5),
    ),
    "a square with a constant": (
        {"terms": [terms.Internal(lambda rho: (rho - 1) ** 2)]},
        lambda u: np.maximum(u / 2 + 1, 0),
        (-2, 5),
    ),
    "Fermi-Dirac": (
        {"terms": [terms.Internal(lambda rho: xlogy(rho, rho) + xlogy(1 - rho, 1 - rho))]},
        expit,
        (-5, 5),
    ),
    **{
        f"fast diffusion {p}": (
            {"temperature": 0.5, "exponent": p},
            lambda u, p=p: (2 * u * (p - 1) / p) ** (1 / (p - 1)),
            (-100, -1e-3),
        )
        for p in (0.75, 0.5, 0.3)
    },
}


def resting_variance(density, bracket):
    x = np.linspace(-6, 6, 60_001)
    level = brentq(lambda c: np.trapezoid(density(c - well(x)), x) - 1, *bracket)
    return np.trapezoid(x**2 * density(level - well(x)), x)


@each(DENSITY_SOLVERS)
@pytest.mark.parametrize("name", RESTING)
def test_an_internal_energy_reaches_its_exact_resting_state(name, solver):
    options, *exact = RESTING[name]
    run = solve(wgf.Problem(well, space=LINE, initial=START, **options), solver, [1, 15])
    assert run.observables["variance"][-1] == pytest.approx(resting_variance(*exact), abs=2e-4)
    assert run.observables["mean"][0] == pytest.approx(np.exp(-1), abs=3e-2)
    assert run.balance.residual < 2e-3


@pytest.mark.parametrize("name", ["entropy and a square", "fast diffusion 0.5"])
def test_stationary_and_certify_take_any_internal_energy(name):
    options, *exact = RESTING[name]
    problem = wgf.Problem(well, space=LINE, initial=START, **options)
    state = wgf.stationary(problem)
    assert state.expect(np.square) == pytest.approx(resting_variance(*exact), abs=1e-5)
    assert wgf.certify(problem, state).is_minimizer
    early = wgf.certify(problem, solve(problem, FiniteVolume(), [1]).measures[0])
    assert not early.is_minimizer
    assert early.gap > 0.06  # The mean alone is exp(-1) from rest, which costs exp(-2) / 2.


def test_fast_diffusion_from_a_jump_passes_its_balance():
    problem = flow(V=well, initial=st.uniform(-1, 2), temperature=0.5, exponent=0.5)
    assert solve(problem, FiniteVolume(2400), [0.5]).balance.ok


@coarse
def test_a_tabulated_power_follows_barenblatt_at_second_order():
    known = problems.porous_medium()
    problem = wgf.Problem(
        space=known.space, initial=known.exact(0), terms=[terms.Internal(np.square)]
    )
    errors = []
    for cells in (100, 400):
        last = solve(problem, FiniteVolume(cells), [1]).measures[0]
        errors.append(np.abs(last.masses - known.exact(1, last.edges).masses).sum())
    assert errors[1] < 3e-4
    assert errors[0] / errors[1] > 4**1.6


def test_the_risk_leaves_out_internal_terms():
    problem, cells = flow(terms.Internal(np.square), V=well), wgf.Cells([0, 2], [1])
    assert problem.risk(cells) == pytest.approx(2 / 3)
    assert problem.energy(cells) == pytest.approx(2 / 3 + 1 / 2)
    assert problem.energy(Atoms([0.0])) == np.inf


CENTRES = np.linspace(-2, 2, 9)
bumps = lambda x: np.exp(-((x[:, None] - CENTRES) ** 2))
LOSSES = {  # The loss, and its derivative in the output.
    "square": (lambda f, y: (f - y) ** 2 / 2, lambda f, y: f - y),
    "logistic": (lambda f, y: np.log1p(np.exp(-y * f)), lambda f, y: -y * expit(-y * f)),
    "exponential": (lambda f, y: np.exp(-y * f), lambda f, y: -y * np.exp(-y * f)),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_fit_follows_a_plain_integration(loss):
    (value, slope), y = LOSSES[loss], np.where(np.abs(CENTRES) < 1, 1, -1)
    nodes = np.linspace(-8, 8, 801)
    weights = st.norm.pdf(nodes) / st.norm.pdf(nodes).sum()

    def velocity(_, x):
        slopes = -2 * (x[:, None] - CENTRES) * bumps(x)
        return -slopes @ slope(weights @ bumps(x), y) / len(y)

    end = solve_ivp(velocity, (0, 2), 1 + nodes / 2, rtol=1e-10, atol=1e-12).y[:, -1]
    exact = value(weights @ bumps(end), y).mean()
    for solver in (Particles(), *DENSITY_SOLVERS):
        run = solve(flow(terms.Fit(bumps, list(y), loss.title())), solver, [2])
        assert run.risk[0] == pytest.approx(exact, abs=2e-5)
        assert run.balance.ok


def test_a_square_fit_is_a_V_and_a_U():
    y = np.cos(CENTRES)
    problem, x = flow(terms.Fit(bumps, y)), np.array([-1.0, 0.3])
    assert problem.V(x) == pytest.approx(-bumps(x) @ y / 9)
    assert problem.U(x, x) == pytest.approx(bumps(x) @ bumps(x).T / 9)
    with pytest.raises(ValueError, match="quadratic"):
        flow(terms.Fit(bumps, y > 0, "logistic")).U(x, x)


@given(some.sampled_from(list(LOSSES)), some.integers(0, 2**32 - 1))
def test_a_fit_is_convex_and_its_potential_is_its_first_variation(loss, seed):
    rng = np.random.default_rng(seed)
    problem, x = flow(terms.Fit(bumps, rng.choice([-1, 1], 9), loss)), rng.uniform(-3, 3, 6)
    a, b = rng.dirichlet(np.ones(6), 2)
    risk = lambda s: problem.risk(Atoms(x, (1 - s) * a + s * b))
    rate = (b - a) @ problem.potential(x, Atoms(x, (a + b) / 2))
    assert (risk(0.5001) - risk(0.4999)) / 2e-4 == pytest.approx(rate, abs=1e-8)
    assert risk(0.5) <= (risk(0) + risk(1)) / 2 + 1e-15


class SquaredMean(terms.Term):
    def value(self, points, weights):
        return (weights @ points) ** 2 / 2

    def variation(self, at, points, weights):
        return (weights @ points) * at


class Doubled(SquaredMean):
    def variation(self, at, points, weights):
        return 2 * super().variation(at, points, weights)


class Unweighted(SquaredMean):
    def value(self, points, weights):
        return points.mean() ** 2 / 2


class Backward(SquaredMean):
    def gradient(self, at, points, weights):
        return np.full(len(at), -(weights @ points))


@pytest.mark.parametrize(
    "make, message",
    [
        (Doubled, "value and the variation of Doubled disagree"),
        (Unweighted, "disagree.*must use the weights"),
        (Backward, "Backward.gradient is"),
        (lambda: SquaredMean, "brackets"),
        (lambda: well, r"Potential\(V\)"),
        (lambda: terms.Potential(well, np.cos), "gradient"),
        (lambda: terms.Interaction(lambda x, y: x - y), "symmetric"),
        (
            lambda: wgf.Problem(
                space=wgf.Circle(),
                initial=np.ones_like,
                terms=[terms.Internal(lambda rho: -(rho**2))],
            ),
            "concave",
        ),
        (
            lambda: wgf.Problem(
                space=wgf.Circle(), initial=np.ones_like, terms=[terms.Internal(np.sqrt)]
            ),
            "concave",
        ),
        (
            lambda: wgf.Problem(
                space=wgf.Circle(),
                initial=np.ones_like,
                terms=[terms.Internal(lambda rho: rho**4 - rho**3)],
            ),
            "concave.* 0.5",
        ),
        (lambda: terms.Internal(lambda rho: abs(rho - 0.3)), "kink at the density 0.3"),
        (lambda: terms.Internal(lambda rho: -np.log(rho)), "finite limit at 0"),
        (lambda: terms.Fit(bumps, [1, 2]), "a column for each entry of target"),
        (lambda: terms.Fit(bumps, CENTRES, "logistic"), "targets of -1 and 1"),
        (lambda: terms.Fit(bumps, CENTRES, "hinge"), "Choose from"),
        (lambda: terms.Driven(well), r"V\(x, t\)"),
    ],
)
def test_a_bad_term_is_refused_with_its_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        flow(make())


def test_a_density_beyond_the_domain_of_f_is_an_error():
    narrow = flow(*RESTING["Fermi-Dirac"][0]["terms"], initial=st.norm(0, 0.2))
    with pytest.raises(wgf.SolverError, match="finite only up to 1"):
        solve(narrow, FiniteVolume(), 1)
