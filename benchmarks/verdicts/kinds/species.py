"""Masses, species, mobilities, thin films, balls and spheres."""

from collections.abc import Callable

import numpy as np
import scipy.stats as st
from numpy.random import Generator
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.special import xlogy

import wgf
from benchmarks.outside.methods import Array, Curves, Function
from benchmarks.verdicts.case import STEPS, Case, Truth, bump, hills, log_uniform, twice, widened
from wgf.terms import Cross, Dirichlet, Internal, Joint, Power


def _exactly(curves: Callable[[Array], Curves], doubt: float = 1e-9) -> Truth:
    def answer(times: Array) -> tuple[Curves, Curves]:
        found = curves(times)
        return found, {name: np.full(len(times), doubt) for name in found}

    return answer


def gaussians(k: Array, T: Array, M: Array, c: float, mean: Array, var: Array) -> Callable:
    """Two species in bowls k x^2 / 2, with the spring c r^2 / 2 between them."""

    def curves(times: Array) -> Curves:
        pulls = c * M[::-1]
        drift = np.diag(-k - pulls) + np.fliplr(np.diag(pulls))
        m = np.array([expm(drift * t) @ mean for t in times])
        v = (rest := T / (k + pulls)) + (var - rest) * np.exp(-2 * np.outer(times, k + pulls))
        risk = (m * m + v) @ (M * k) / 2 + c * M.prod() * (v.sum(1) + np.diff(m)[:, 0] ** 2) / 2
        entropy = (np.log(M) - np.log(2 * np.pi * np.e * v) / 2) @ (M * T)
        moments = {
            "u.mean": m[:, 0],
            "v.mean": m[:, 1],
            "u.variance": v[:, 0],
            "v.variance": v[:, 1],
        }
        return {"risk": risk, "energy": risk + entropy, **moments}

    return curves


def springs(rng: Generator) -> Case:
    """Each species is hot or cold."""
    k, M, mean, var = rng.uniform([0.5, 0.3, -1, 0.15], [1.5, 2, 1, 0.4], (2, 4)).T
    T, c = rng.uniform(0.1, 0.4, 2) * (rng.random(2) < 0.7), rng.uniform(0.1, 0.6)

    def species(i: int) -> wgf.Problem:
        V, law = lambda x: k[i] * x * x / 2, st.norm(mean[i], var[i] ** 0.5)
        return wgf.Problem(V, space=wgf.Interval(-7, 7), initial=law, temperature=T[i], mass=M[i])

    system = wgf.System(
        {"u": species(0), "v": species(1)}, [Cross("u", "v", lambda r: c * r * r / 2)]
    )
    return Case(system, rng.uniform(0.3, 1), _exactly(gaussians(k, T, M, c, mean, var)))


def _dilated(profile: Function, low: float, high: float, stretch: Array, name: str = "") -> Curves:
    """The moments of a piece of a density whose points move to `stretch` times their place."""
    x, w = np.polynomial.legendre.leggauss(40)
    x = low + (high - low) * (1 + x) / 2
    w = w * profile(x) / (w @ profile(x))
    return {f"{name}mean": w @ x * stretch, f"{name}variance": w @ (x - w @ x) ** 2 * stretch**2}


def segregated(rng: Generator) -> Case:
    """Two species that share Barenblatt's profile, and meet at a point."""
    height, radius, share, end = rng.uniform([0.3, 0.8, -0.5, 0.3], [1, 1.5, 0.5, 1.5])
    profile, meeting = lambda x: height * np.maximum(1 - (x / radius) ** 2, 0), share * radius
    stretch = lambda t: (1 + 6 * height / radius**2 * t) ** (1 / 3)
    space = wgf.Interval(*1.3 * radius * stretch(end) * np.array([-1, 1]))
    starts = lambda x: profile(x) * (x < meeting), lambda x: profile(x) * (x >= meeting)
    ends, below = [-radius, meeting, radius], lambda x: height * (x - x**3 / radius**2 / 3)
    masses = np.diff(below(np.array(ends)))
    species = [wgf.Problem(space=space, initial=f, mass=M) for f, M in zip(starts, masses)]

    def curves(t: Array) -> Curves:
        own = [_dilated(profile, *ends[k : k + 2], stretch(t), f"{n}.") for k, n in enumerate("uv")]
        return {"energy": 8 / 15 * height**2 * radius / stretch(t), **own[0], **own[1]}

    system = wgf.System(dict(zip("uv", species)), [Joint(lambda u, v: (u + v) ** 2 / 2)])
    return Case(system, end, _exactly(curves))


def thin_film(rng: Generator) -> Case:
    """Smyth and Hill's spreading drop."""
    a, strength, end = rng.uniform([2, 0.5, 0.5], [3.5, 2, 3])
    profile = lambda x: np.maximum(a * a - x * x, 0) ** 2 / 120
    stretch = lambda t: (1 + strength * t) ** 0.2
    space = wgf.Interval(*1.3 * a * stretch(end) * np.array([-1, 1]))
    film = wgf.Problem(space=space, initial=profile, mass="initial", terms=[Dirichlet(strength)])
    energy = lambda t: strength / 2 * 256 / 105 * a**7 / 120**2 / stretch(t) ** 3
    curves = lambda t: {"energy": energy(t), **_dilated(profile, -a, a, stretch(t))}
    return Case(film, end, _exactly(curves))


def on_the_circle(
    start: Function, V: Function, m: Function, f: tuple[Function, Function], stiffness: float
) -> Truth:
    """Fourier collocation under SciPy's BDF. `f` is the local energy and its derivative."""

    def method(times: Array, count: int) -> Curves:
        x, waves = 2 * np.pi * np.arange(count) / count, 1j * np.arange(count // 2 + 1)
        D = np.fft.irfft(waves[:, None] * np.fft.rfft(np.eye(count), axis=0), count, axis=0)
        phi = lambda rho: V(x)[:, None] + f[1](rho) - stiffness * D @ (D @ rho)
        change, span = lambda _, rho: D @ (m(rho) * (D @ phi(rho))), (0, times[-1])
        rho = solve_ivp(
            change, span, start(x), "BDF", times, vectorized=True, rtol=1e-10, atol=1e-12
        ).y
        risk = 2 * np.pi * V(x) @ rho / count
        rest = 2 * np.pi * np.mean(f[0](rho) + stiffness * (D @ rho) ** 2 / 2, axis=0)
        return {
            "risk": risk,
            "energy": risk + rest,
            "order": np.abs(np.exp(1j * x) @ rho) / rho.sum(0),
        }

    return widened(twice(method, 61, 81), 10 * STEPS)


def _fermi(T: float, well: float = 0.0) -> tuple[Function, Function]:
    """The entropy of a lattice gas, with an attraction; and its derivative."""
    f = lambda r: T * (xlogy(r, r) + xlogy(1 - r, 1 - r)) + well * r * (1 - r)
    return f, lambda r: T * np.log(r / (1 - r)) + well * (1 - 2 * r)


def _lattice_gas(start: Function, V: Function, f: tuple, stiffness: float, end: float) -> Case:
    m, terms = (
        lambda r: r * (1 - r),
        [Internal(f[0])] + [Dirichlet(stiffness or 1)] * bool(stiffness),
    )
    problem = wgf.Problem(
        V, space=wgf.Circle(), initial=start, mass="initial", mobility=m, terms=terms
    )
    return Case(problem, end, on_the_circle(start, V, m, f, stiffness))


def crowded(rng: Generator) -> Case:
    """A saturating mobility, among hills."""
    shape, peak = bump(rng), rng.uniform(0.4, 0.8)
    top = shape(np.linspace(0, 2 * np.pi, 200)).max()
    start = lambda x: 0.05 + peak * shape(x) / top
    return _lattice_gas(
        start, hills(rng), _fermi(log_uniform(rng, 0.3, 1)), 0.0, rng.uniform(0.5, 3)
    )


def phases(rng: Generator) -> Case:
    """Cahn-Hilliard with the logarithmic energy, from two waves."""
    level, first, second, shift, well = rng.uniform(
        [0.4, 0.03, 0, 0, 1.1], [0.6, 0.1, 0.05, 6, 1.3]
    )
    start = lambda x: level + first * np.cos(x) + second * np.cos(2 * x + shift)
    stiffness, end = log_uniform(rng, 0.08, 0.25), rng.uniform(3, 15)
    return _lattice_gas(start, np.zeros_like, _fermi(0.5, well), stiffness, end)


def gaussian_in_a_ball(rng: Generator) -> Case:
    """With a spring, at any mass."""
    dim, (k, c, T, M, var) = (
        int(rng.integers(2, 7)),
        rng.uniform([0.5, 0, 0.1, 0.5, 0.1], [2, 0.5, 0.4, 3, 0.4]),
    )
    V, law, rate = lambda x: k * (x @ x) / 2, st.norm(0, var**0.5), k + c * M
    ball = wgf.Problem(
        V, space=wgf.Ball(dim, 8), initial=law, temperature=T, mass=M, terms=[Power(2, c)]
    )

    def curves(times: Array) -> Curves:
        v = T / rate + (var - T / rate) * np.exp(-2 * rate * times)
        risk, entropy = M * rate * dim * v / 2, np.log(M) - dim * np.log(2 * np.pi * np.e * v) / 2
        return {"risk": risk, "energy": risk + M * T * entropy, "variance": dim * v}

    return Case(ball, rng.uniform(0.3, 1.5), _exactly(curves), reduces=True)


def barenblatt_in_a_ball(rng: Generator) -> Case:
    """The porous medium in two to five dimensions."""
    d, (p, radius, end) = int(rng.integers(2, 6)), rng.uniform([1.5, 1, 0.5], [3, 2, 3])
    a = d / (d * (p - 1) + 2)
    kappa = a * (p - 1) / (2 * d * p)
    profile = lambda x: (kappa * np.maximum(radius**2 - x @ x, 0)) ** (1 / (p - 1))
    space = wgf.Ball(d, 1.3 * radius * (1 + end) ** (a / d))
    ball = wgf.Problem(space=space, initial=profile, mass="initial", temperature=1, exponent=p)
    variance = radius**2 * d / (d + 2 * p / (p - 1))
    curves = lambda times: {"variance": variance * (1 + times) ** (2 * a / d)}
    return Case(ball, end, _exactly(curves), reduces=True)


def heat_on_a_sphere(rng: Generator) -> Case:
    """The overlap is an eigenfunction."""
    dim, (T, tilt) = int(rng.integers(3, 9)), rng.uniform([0.1, 0.3], [0.5, 0.9])
    sphere = wgf.Problem(space=wgf.Sphere(dim), initial=lambda x: 1 + tilt * x[0], temperature=T)
    curves = lambda times: {"overlap": tilt / dim * np.exp(-(dim - 1) * T * times)}
    return Case(sphere, rng.uniform(0.3, 1.5), _exactly(curves), reduces=True)
