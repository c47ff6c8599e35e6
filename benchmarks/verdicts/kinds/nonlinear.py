"""Nonlinear diffusion, singular kernels and caps, in one dimension."""

from functools import partial

import numpy as np
import scipy.stats as st
from numpy.random import Generator

import wgf
from benchmarks.outside.fourier import Periodic
from benchmarks.outside.maps import Drop, catching_up, polynomial_map
from benchmarks.outside.methods import Function, Line
from benchmarks.outside.moments import Trap, squared_reach
from benchmarks.verdicts.case import (
    STEPS,
    Case,
    Truth,
    bump,
    by_fourier,
    by_moments,
    double_well,
    hills,
    log_uniform,
    on_interval,
    reach,
    rippled_well,
    spring,
    twice,
    widened,
)
from wgf.terms import Cap, Internal, Power, Radial


def _either_well(rng: Generator) -> tuple[Function, Function]:
    return rippled_well(rng) if rng.random() < 0.6 else double_well(rng.uniform(-0.2, 0.2))


def _by_map(line: Line, drop: Drop) -> Truth:
    return widened(twice(partial(polynomial_map, line, drop), 34, 48), STEPS)


def barenblatt(rng: Generator) -> Case:
    """The porous-medium equation from Barenblatt's profile: free, or in a bowl with a spring."""
    p, mean, deviation, end = rng.uniform([1.3, -1, 0.2, 0.5], [4, 1, 0.7, 3])
    k, coupling = rng.uniform([0.3, 0], [2, 1]) * (rng.random() < 0.7)
    T, width = log_uniform(rng, 0.1, 1), np.sqrt(squared_reach(1, p))
    moments = np.array([mean]), np.array([[deviation**2]]), lambda _: np.array([[k]])
    trap = Trap(*moments, temperature=lambda _: T, coupling=coupling, exponent=p)
    half = reach(trap, end, 1.3 * width)
    problem = wgf.Problem(
        (lambda x: k * x**2 / 2) if k else None,
        spring(coupling),
        space=wgf.Interval(-half, half),
        initial=Drop(mean, width * deviation, 1 / (p - 1)).density,
        temperature=T,
        exponent=p,
    )
    return Case(problem, end, by_moments(trap))


def fronts(rng: Generator) -> Case:
    """The porous-medium equation in a rippled or a double well, from a lopsided drop."""
    p, centre, radius, skew = rng.uniform([1.5, -1, 0.5, -0.6], [3, 1, 1.3, 0.6])
    drop, T = Drop(centre, radius, 1 / (p - 1), skew, p), log_uniform(rng, 0.2, 1)
    well, coupling = _either_well(rng), rng.uniform(0, 0.6)
    problem, line = on_interval(*well, coupling, drop.density, T, [-5, 5], exponent=p)
    return Case(problem, rng.uniform(0.5, 3), _by_map(line, drop))


def without_fronts(rng: Generator) -> Case:
    """On the circle: fast diffusion, or linear diffusion beside an `Internal` for crowding."""
    V, start, T, fast = hills(rng), bump(rng), log_uniform(rng, 0.15, 0.5), rng.random() < 0.6
    p, crowding = (rng.uniform(0.4, 0.9), 0.0) if fast else (1.0, log_uniform(rng, 0.1, 1))
    terms = [] if fast else [Internal(lambda rho: crowding * rho**2)]
    problem = wgf.Problem(
        V, space=wgf.Circle(), initial=start, temperature=T, exponent=p, terms=terms
    )
    flow = Periodic(start, lambda x, _: V(x), lambda _: T, exponent=p, crowding=crowding)
    return Case(problem, rng.uniform(0.5, 3), by_fourier(flow, 35))


def log_gas(rng: Generator) -> Case:
    """Dyson's repulsion at T = 0, in a rippled or a double well, from a lopsided semicircle."""
    centre, radius, skew = rng.uniform([-1, 0.5, -0.6], [1, 1.5, 0.6])
    drop = Drop(centre, radius, 0.5, skew, repulsion=log_uniform(rng, 0.3, 1.5))
    terms = [Power(0, -drop.repulsion)]
    problem, line = on_interval(*_either_well(rng), 0.0, drop.density, 0.0, [-4, 4], terms=terms)
    return Case(problem, rng.uniform(0.5, 3), _by_map(line, drop))


def _heated_in_a_bowl(rng: Generator, T: float, W: Function, term: object) -> Case:
    k, law = rng.uniform(1, 2), st.norm(rng.uniform(-0.7, 0.7), rng.uniform(0.4, 0.7))
    V = lambda x: k * x**2 / 2
    problem = wgf.Problem(V, space=wgf.Interval(-6, 6), initial=law, temperature=T, terms=[term])
    flow = Periodic(law.pdf, lambda x, _: V(x), lambda _: T, W, length=14)
    return Case(problem, rng.uniform(0.3, 1.5), widened(by_fourier(flow, 135), 1e-8))


def power_law(rng: Generator) -> Case:
    """With heat: a logarithm that attracts below its critical strength, or a power that repels."""
    T = rng.uniform(0.3, 0.7)
    if rng.random() < 0.4:
        chi = T * rng.uniform(0.2, 1.1)
        return _heated_in_a_bowl(rng, T, lambda r: chi * np.log(r), Power(0, chi))
    k, strength = float(rng.choice([-0.5, -0.25, 0.5, 1])), -rng.uniform(0.2, 0.8)
    return _heated_in_a_bowl(rng, T, lambda r: strength * r**k / k, Power(k, strength))


def morse(rng: Generator) -> Case:
    """With heat: Morse's kernel, which repels nearby and attracts from afar."""
    push, near, pull = rng.uniform([0.5, 0.2, 0.3], [2, 0.6, 1.2])
    W = lambda r: push * np.exp(-r / near) - pull * np.exp(-r)
    return _heated_in_a_bowl(rng, rng.uniform(0.25, 0.6), W, Radial(W))


def _capped(rng: Generator, V: Function, slope: Function, half: float, end: float) -> Case:
    law = st.norm(rng.uniform(-1, 1), rng.uniform(0.4, 0.8))
    height = law.pdf(law.mean()) * rng.uniform(1.1, 2)
    problem, line = on_interval(V, slope, 0.0, law, 0.0, [-half, half], terms=[Cap(height)])
    return Case(problem, end, twice(partial(catching_up, line, height), 2000, 4000))


def jam(rng: Generator) -> Case:
    """A crowd that gathers in a rippled or a double well, up to its cap."""
    return _capped(rng, *_either_well(rng), 4.0, rng.uniform(0.7, 3))


def queue(rng: Generator) -> Case:
    """A crowd that walks into a wall at an uneven pace, and piles up there."""
    pace, ripple, wave = rng.uniform([0.7, 0, 1], [1.5, 0.4, 3])
    V = lambda x: -pace * (x + ripple * np.sin(wave * x) / wave)
    slope = lambda x: -pace * (1 + ripple * np.cos(wave * x))
    return _capped(rng, V, slope, 3.5, rng.uniform(2, 5) / pace)
