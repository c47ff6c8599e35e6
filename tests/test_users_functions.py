"""Where and when users' functions are called, and what they are taken to mean."""

import pickle
import threading
import weakref
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest
import scipy.special
import scipy.stats as st
from scipy.interpolate import RegularGridInterpolator, interp1d

import wgf
from wgf import extend
from wgf._base.freezing import frozen
from wgf._base.functions import ByValue
from wgf.flow.problem import as_flow
from wgf.kernels.compiling import compiled
from wgf.terms import Driven, Fit, Interaction, Internal, Potential, Radial, Term

# ruff: noqa: B023

LINE = {"space": wgf.Interval(-4, 4), "initial": st.norm(0, 0.5)}
STIFFNESS = 1.0


def test_the_breaks_of_a_problem_and_of_its_terms_are_joined():
    terms = [Driven(lambda x, t: x * t, breaks=[3, 1]), Driven(lambda x, t: x, breaks=2.5)]
    assert as_flow(wgf.Problem(terms=terms, breaks=(1, 2), **LINE)).breaks == (1, 2, 2.5, 3)


@pytest.mark.parametrize("breaks", [[-1], [np.nan], [[1, 2]], "soon"])
def test_breaks_must_be_times(breaks):
    with pytest.raises(ValueError, match="breaks"):
        Driven(lambda x, t: x, breaks=breaks)
    with pytest.raises(ValueError, match="breaks"):
        wgf.Problem(breaks=breaks, **LINE)


# Where they are called.


@dataclass(frozen=True)
class Duct(extend.Space):
    size = 2

    def wrap(self, x):
        return np.column_stack([x[:, 0] % (2 * np.pi), x[:, 1]])

    def log(self, x, y):
        return np.column_stack([wgf.Circle().log(x[:, 0], y[:, 0]), y[:, 1] - x[:, 1]])


def guarded(space, function, points=1):
    """The function, which raises unless its first arguments lie in the space.

    No `except` in the library catches that, and numba cannot compile it.
    """

    def checked(*arguments):
        for x in arguments[:points]:
            x = np.array(x, dtype=float).reshape((-1, space.size) if space.size > 1 else -1)
            if np.abs(space.wrap(space.retract(x)) - x).max(initial=0) > 1e-13:
                pytest.fail(f"It is called at {x}, outside {space}.")
        return function(*arguments)

    return checked


def term_of(space, psi):
    class Linear(Term):
        pairwise = False
        value = staticmethod(guarded(space, lambda x, w: w @ psi(x)))
        variation = staticmethod(guarded(space, lambda at, x, w: psi(at), 2))

    return Linear()


EDGES = {
    wgf.Interval(0, 1): [0, 1e-7, 7e-4, 0.5, 1],
    wgf.Interval(0, 1e-3): [0, 4e-4, 1e-3],
    wgf.Circle(): [0, 1e-5, 3, 6.283],
    wgf.Box((0, 1), (0, 2), (0, 1)): [[0, 0, 0], [1, 2, 0.5], [0.5, 2e-4, 1], [0.3, 1, 0.2]],
    wgf.Torus(2 * np.pi, 2 * np.pi, 2 * np.pi): [[0, 0, 1], [6.283, 3, 1e-6], [1, 2, 3]],
    wgf.Sphere(3): [[1, 0, 0], [0, 0.6, 0.8], [0, 0, -1]],
    Duct(): [[0, 5], [6.283, -1], [2, 0]],
}


@pytest.mark.parametrize("space", EDGES, ids=str)
def test_velocities_at_walls_and_seams_come_from_points_of_the_space(space):
    x = np.array(EDGES[space], dtype=float)
    total = (lambda v: v) if space.size == 1 else (lambda v: np.sum(v, axis=-1))
    psi = lambda x: total(np.sin(x + 1))
    terms = [
        Driven(guarded(space, lambda x, t: psi(x))),
        term_of(space, psi),
        Fit(guarded(space, psi), [7.0]),
    ]
    V, U = guarded(space, psi), guarded(space, lambda x, y: total(np.cos(x - y)), 2)
    problem = wgf.Problem(V, U, space=space, initial=wgf.Atoms(x), terms=terms)
    gradient = (psi(x).mean() - 4) * np.cos(x + 1) - np.sin(x[:, None] - x).mean(1)
    assert problem.velocity(wgf.Atoms(x)) == pytest.approx(space.tangent(x, -gradient), abs=3e-7)


@pytest.mark.parametrize("space", [wgf.Box((0, 1), (0, 1)), wgf.Sphere(2)], ids=str)
def test_compiled_code_stays_in_the_space_too(space):
    round_ = isinstance(space, wgf.Sphere)

    def V(x):
        outside = (
            abs(x[0] ** 2 + x[1] ** 2 - 1) > 1e-13 if round_ else not 0 <= x.min() <= x.max() <= 1
        )
        return np.nan if outside else x[0] * x[1] ** 2

    x = np.array([[1, 0], [0.6, 0.8], [0, 1]])
    problem = wgf.Problem(V, space=space, initial=wgf.Atoms(x))
    assert not as_flow(problem).energy.risk_terms.terms[0].in_python
    gradient = np.column_stack([x[:, 1] ** 2, 2 * x.prod(1)])
    assert problem.velocity(wgf.Atoms(x)) == pytest.approx(space.tangent(x, -gradient), abs=1e-9)


def test_atoms_at_a_wall_feel_no_force_from_their_own_kink():
    pair, U = wgf.Atoms([0.0, 1.0]), lambda x, y: -scipy.special.erf(abs(x - y))
    problem = wgf.Problem(None, U, space=wgf.Interval(0, 1), initial=pair)
    assert problem.velocity(pair) == pytest.approx(np.array([-1, 1]) / np.e / np.pi**0.5, abs=1e-9)


@pytest.mark.parametrize("space", [wgf.Interval(0, 1), wgf.Circle()], ids=str)
@pytest.mark.parametrize(
    "solver", [wgf.Particles(8, step=0.02), wgf.FiniteVolume(40), wgf.JKO(12, step=0.1)], ids=str
)
@pytest.mark.filterwarnings("ignore")
def test_no_solver_calls_a_function_outside_the_space(space, solver):
    push = guarded(space, lambda x: 2 * np.sin(x))  # Into the wall at 0, or across the seam.
    problem = wgf.Problem(
        push,
        space=space,
        initial=guarded(space, lambda x: np.exp(3 * np.cos(x))),
        temperature=0.0 if isinstance(solver, wgf.Particles) else 0.3,
        terms=[Driven(lambda x, t: t * push(x)), term_of(space, push), Fit(push, [0.0])],
        observables={"push": push},
    )
    values = wgf.solve(problem, solver, [0, 0.1, 0.2], accuracy=False).observables["push"]
    assert values[-1] < values[0]


def test_a_potential_may_be_read_from_an_image():
    mask = np.zeros((8, 4))
    mask[4:] = 1.0
    V = lambda x: mask[min(int(x[0]), 7), min(int(x[1]), 3)]
    start, box = lambda x: np.exp(-x[0] / 2), wgf.Box((0, 8), (0, 4))
    problem = wgf.Problem(V, space=box, initial=start, temperature=1)
    run = wgf.solve(problem, wgf.FiniteVolume((128, 8)), [200], accuracy=False)
    assert run.observables["mean_0"][-1] == pytest.approx(2 + 4 / (1 + np.e), abs=1e-3)


@pytest.mark.parametrize("kind, tolerance", [("linear", 1e-2), ("cubic", 1e-5)])
@pytest.mark.parametrize(
    "space, longest, far",
    [
        (wgf.Circle(), np.pi, [0, 3.14]),
        (wgf.Interval(0, 0.5), 0.5, [0, 0.5]),
        (wgf.Box((0, 1), (0, 2)), 5**0.5, [[0, 0], [1, 2]]),
        (wgf.Torus(1, 2), 5**0.5 / 2, [[0, 0], [0.499, 0.999]]),
        (wgf.Sphere(3), np.pi, [[1, 0, 0], [np.cos(3.1), np.sin(3.1), 0]]),
    ],
    ids=str,
)
def test_a_radial_table_need_cover_only_the_distances_of_the_space(
    space, longest, far, kind, tolerance
):
    r, pair = np.linspace(0, longest, 400), wgf.Atoms(far)
    W = interp1d(r, np.cos(2 * r), kind)
    problem = wgf.Problem(space=space, initial=pair, terms=[Radial(W)])
    apart = np.sqrt(space.squared_distances(pair.points, pair.points)[0, 1])
    assert problem.risk(pair) == pytest.approx((1 + np.cos(2 * apart)) / 4, abs=tolerance / 100)
    speeds = np.sqrt(space.squared_norms(problem.velocity(pair)))
    assert speeds == pytest.approx(abs(np.sin(2 * apart)), abs=tolerance)


@pytest.mark.parametrize("solver", [wgf.FiniteVolume(), wgf.JKO(), wgf.Particles()], ids=str)
def test_a_radial_table_on_the_circle_gives_kuramotos_flow(solver):
    r = np.linspace(0, np.pi, 200)
    term, start = Radial(interp1d(r, -np.cos(r), "cubic")), st.wrapcauchy(0.3)
    run = wgf.solve(wgf.Problem(space=wgf.Circle(), initial=start, terms=[term]), solver, [1])
    # Ott and Antonsen: r' = r (1 - r^2) / 2.
    assert run.observables["order"][0] == pytest.approx(
        (1 + (0.3**-2 - 1) / np.e) ** -0.5, abs=2e-3
    )


def test_an_interpolator_serves_as_it_is():
    x, box = np.linspace(-3, 3, 13), wgf.Box((-3, 3), (-3, 3))
    V = RegularGridInterpolator((x, x), np.add.outer(x, 2 * x))
    start = wgf.Atoms([[1.0, 1.0], [-2.5, 3.0]])
    run = wgf.solve(wgf.Problem(V, space=box, initial=start), wgf.Particles(), [1])
    assert run.measures[0].points == pytest.approx(np.array([[0, -1], [-3, 1]]), abs=1e-4)
    driven = wgf.Problem(space=box, initial=start, terms=[Driven(lambda x, t: max(t, 1) * V(x))])
    assert driven.at(2).velocity(start) == pytest.approx(np.array([[-2, -4]] * 2))
    line = wgf.Problem(
        RegularGridInterpolator((x,), x), space=wgf.Interval(-3, 3), initial=st.norm(0, 0.5)
    )
    assert line.velocity(wgf.Atoms([-3, 0.2])) == pytest.approx(-1)


def test_an_internal_energy_may_raise_above_its_highest_density():
    rho = np.linspace(0, 10, 50)
    problem = wgf.Problem(terms=[Internal(interp1d(rho, rho**2, "quadratic"))], **LINE)
    assert problem.energy(wgf.Cells([0, 0.5], [1.0])) == pytest.approx(2)


# When they read their variables.


def test_problems_made_in_a_loop_keep_their_own_values():
    made = []
    for k in (1.0, 2.0, 3.0):

        class Pull(Term):
            def slope(self):
                return k

            def value(self, points, weights):
                return self.slope() * weights @ points

            def variation(self, at, points, weights):
                return self.slope() * at

        erf = lambda x: k * scipy.special.erf(x)  # numba cannot compile it.
        terms = [Driven(lambda x, t: k * x), Pull(), Fit(lambda x: k * x, [0.0])]
        made.append(
            wgf.Problem(
                erf,
                lambda x, y: k + erf(abs(x - y)),
                space=wgf.Euclidean(1),
                initial=wgf.Atoms([0.5]),
                temperature=lambda t: k,
                terms=terms,
                observables={"k": lambda x: k + 0 * x},
            )
        )
    for value, problem in zip((1, 2, 3), made):
        atom, flow = wgf.Atoms([1.0]), as_flow(problem)
        assert problem.at(1).temperature == flow.observables["k"](atom) == value
        expected = value * scipy.special.erf(1) + 2 * value + value**2 / 2 + value / 2
        assert problem.at(1).risk(atom) == pytest.approx(expected)


SCRIPT = """
import functools, threading, types
import numpy as np
k, array, table, options = 1, np.ones(2), {"k": [1]}, types.SimpleNamespace(k=1)
calls, seen, tally, counts, lock = 0, [], [0], {"n": 0}, threading.Lock()
def helper(): return k
class Scaled:
    def __init__(self): self.k = 1
    def __call__(self, t): return self.k * helper()
class Counted:
    n = 0
    def __call__(self, t): self.n += 1; return k
def counted(t):
    global calls
    calls += 1
    with lock: return k
def logged(t): seen.append(t); tally[0] += 1; return k
def bump(where): where["n"] += 1
def enclosing():
    n = 0
    def inner(t):
        nonlocal n
        n += 1
        return k
    return inner, lambda: n
scaled, counter, (enclosed, count) = Scaled(), Counted(), enclosing()
"""
CHANGE = "k = array[0] = table['k'][0] = options.k = scaled.k = 5"


@pytest.mark.parametrize(
    "function, count",
    [
        ("lambda t: k", None),
        ("lambda t: helper()", None),
        ("lambda t: array[0] * table['k'][0] * options.k", None),
        ("lambda t, given=array: given[0]", None),
        ("lambda t: eval('k')", None),
        ("functools.partial(lambda a, t: a[0] * k, array)", None),
        ("np.vectorize(lambda t: k)", None),
        ("scaled", None),
        ("counted", "calls"),
        ("logged", "len(seen)"),
        ("logged", "tally[0]"),
        ("enclosed", "count()"),
        ("counter", "counter.n"),
        ("lambda t: counter(t) * 0 + 1", "counter.n"),
        ("lambda t: bump(counts) or k", "counts['n']"),
    ],
)
def test_a_function_keeps_what_it_reads_and_shares_what_it_writes(function, count):
    exec(SCRIPT, scope := {"__name__": "script"})
    schedule = wgf.Problem(temperature=eval(function, scope), **LINE).temperature
    exec(CHANGE, scope)
    before = count and eval(count, scope)
    assert schedule(0.5) == 1
    assert count is None or eval(count, scope) == before + 1


LOCK = threading.Lock()


def locked(t):
    with LOCK:
        return 0.5


def test_a_frozen_function_still_travels_and_holds_nothing_that_it_does_not_read():
    assert (
        pickle.loads(pickle.dumps(wgf.Problem(temperature=locked, **LINE))).at(1).temperature == 0.5
    )
    large = np.zeros(2**24)
    assert frozen(lambda: large)() is large
    scope = {"k": 1, "run": np.zeros(1)}
    unread, function = weakref.ref(scope["run"]), frozen(eval("lambda: k", scope))
    scope.update(run=None, k=2)
    assert unread() is None and pickle.loads(pickle.dumps(ByValue(function)))() == 1


# In what precision they compute.


def single(x):
    return np.asarray(x, dtype=np.float32)


def assert_velocities_are_right(cos, tolerance):
    """With cosines from `cos`, in each kind of term."""
    rng = np.random.default_rng(0)
    x, plane = rng.uniform(-3, 3, (40, 2)), {"space": wgf.Euclidean(2), "initial": st.norm()}
    problem = wgf.Problem(lambda x: x[0] ** 2 / 2 + cos(x[1]), **plane)
    expected = np.column_stack([-x[:, 0], np.sin(x[:, 1])])
    assert problem.velocity(wgf.Atoms(x)) == pytest.approx(expected, abs=tolerance)
    x = np.append(x[:, 0], [-4, 4])
    alone, paired = np.sin(x), np.sin(x[:, None] - x).mean(1)
    cases = [
        (Potential(cos, lambda x: -np.sin(x)), alone),
        (Driven(lambda x, t: cos(x)), alone),
        (term_of(LINE["space"], cos), alone),
        (Fit(cos, [0.0]), alone * np.cos(x).mean()),
        (Interaction(lambda x, y: cos(x - y)), paired),
        (Radial(cos), paired),
    ]
    for term, expected in cases:
        problem = wgf.Problem(terms=[term], **LINE)
        assert problem.velocity(wgf.Atoms(x)) == pytest.approx(expected, abs=tolerance), term
        assert as_flow(problem).energy.risk_terms.smooth, term


def test_single_precision_gives_a_velocity_nearly_as_precise():
    assert_velocities_are_right(lambda x: np.cos(single(x)), 1e-4)


def test_jax_is_called_in_double_precision_and_left_as_it_was():
    jnp = pytest.importorskip("jax.numpy")
    assert_velocities_are_right(jnp.cos, 1e-7)
    assert jnp.ones(1).dtype == np.float32


# Arrays as V.


def middles(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


@pytest.mark.parametrize(
    "space",
    [wgf.Interval(-1, 4), wgf.Circle(), wgf.Box((-1, 4), (0, 3)), wgf.Torus(*[2 * np.pi] * 3)],
    ids=str,
)
def test_an_array_is_interpolated_to_the_fourth_order(space):
    V = lambda x: np.prod([np.sin(x[k] + k) for k in range(space.size)], axis=0)
    x = np.vstack(
        [space.corners, np.random.default_rng(0).uniform(*space.corners, (400, space.size))]
    )
    errors = []
    for count in (20, 40):
        axes = [middles(a.low, a.high, count + k) for k, a in enumerate(space.axes)]
        values = V(np.meshgrid(*axes, indexing="ij"))
        problem = wgf.Problem(values, space=space, initial=wgf.Atoms(x))
        values[:] = 0
        errors.append(np.abs(problem.V(x) - V(x.T)).max())
    slopes = [(V((x + h).T) - V((x - h).T)) / 2e-6 for h in 1e-6 * np.eye(space.size)]
    assert pytest.approx(-np.squeeze(slopes), abs=5e-3) == problem.velocity(wgf.Atoms(x)).T
    assert errors[1] < min(errors[0] / 10, 1e-4)


def test_an_image_of_walls_gets_no_wells():
    box, rng = wgf.Box((0, 1), (0, 1)), np.random.default_rng(0)
    for shape in rng.integers(3, 9, (40, 2)):
        x, image = rng.random((1000, 2)), rng.choice([0, 50], shape)
        values = wgf.Problem(image, space=box, initial=wgf.Atoms(x)).V(x)
        assert -1e-9 < values.min() <= values.max() < 50 + 1e-9


@pytest.mark.parametrize("solver", [wgf.Particles(), wgf.FiniteVolume(), wgf.JKO()], ids=str)
def test_every_solver_takes_an_array(solver):
    terms = [Potential((middles(-4, 4, 64) - 1) ** 2 / 2)]
    run = wgf.solve(wgf.Problem(terms=terms, **LINE), solver, [1])
    assert run.observables["mean"][0] == pytest.approx(1 - 1 / np.e, abs=3e-3)


def test_a_wall_of_infinite_cells_is_not_crossed():
    image = np.zeros((50, 4))
    image[30] = np.inf
    start, box = lambda x: np.exp(-8 * x[0] ** 2), wgf.Box((0, 5), (0, 1))
    problem = wgf.Problem(image, space=box, initial=start, temperature=1)
    run = wgf.solve(problem, wgf.FiniteVolume((50, 8)), [50], accuracy=False)
    assert run.observables["mean_0"][0] == pytest.approx(1.5, abs=1e-3)


@pytest.mark.parametrize(
    "wrong, message, right",
    [
        ({"V": [0, np.nan]}, r"nan at \[1\]", {"V": [0, 1]}),
        ({"V": np.zeros((3, 3))}, "one axis for each", {"V": np.zeros(3)}),
        ({"V": [0, 1], "space": wgf.Euclidean(1)}, "not an Interval", {"space": wgf.Circle()}),
        ({"V": [0, 1], "grad_V": np.cos}, "needs none", {"grad_V": None}),
        ({"V": [np.inf]}, "no room", {"V": [3.0]}),
        ({"V": [[[0, np.inf]]], "space": wgf.Torus(9, 9, 9)}, "large", {"V": [[[0, 99]]]}),
    ],
)
def test_a_bad_array_is_refused_with_a_way_out(wrong, message, right):
    with pytest.raises(ValueError, match=message):
        wgf.Problem(**LINE | wrong)
    wgf.Problem(**LINE | wrong | right)


def test_a_function_is_compiled_again_only_if_what_it_reads_has_changed(monkeypatch):
    def bowl(centre, power):
        return lambda x: STIFFNESS * np.sum((x - centre) ** power)

    def compiled_value(function):
        return (made := compiled(frozen(function)).function), made(np.array([1.0, 3.0]))

    first, value = compiled_value(bowl(np.zeros(2), 2))
    assert value == 10 and compiled_value(bowl(np.zeros(2), 2))[0] is first
    assert compiled_value(bowl(np.ones(2), 2))[1] == 4
    assert compiled_value(bowl(np.zeros(2), 3))[1] == 28
    monkeypatch.setitem(globals(), "STIFFNESS", 2.0)
    assert compiled_value(bowl(np.zeros(2), 2))[1] == 20

    settings = ModuleType("settings")
    for settings.slope in (1.0, 5.0):
        assert compiled_value(lambda x: settings.slope * x[0])[1] == settings.slope


def test_a_shared_compilation_keeps_no_other_variable_of_the_user_alive():
    notebook = {"__name__": "__main__", "data": np.ones(3)}
    exec("def V(x): return 3 * x[0]", notebook)
    assert compiled(notebook["V"]).function(np.ones(2)) == 3
    data = weakref.ref(notebook.pop("data"))
    assert data() is None
