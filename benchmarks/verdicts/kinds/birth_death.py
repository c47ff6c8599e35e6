"""Flows whose mass is also born and dies."""

from functools import partial

import numpy as np
import scipy.stats as st
from numpy.random import Generator

import wgf
from benchmarks.outside.fourier import Periodic
from benchmarks.outside.methods import selection
from benchmarks.outside.moments import Trap
from benchmarks.verdicts.case import (
    Case,
    bump,
    by_fourier,
    by_moments,
    hills,
    log_uniform,
    on_interval,
    reach,
    rippled_well,
    spring,
    twice,
)


def selected_gaussian(rng: Generator) -> Case:
    """A Gaussian far up a bowl. At a high rate, what was its tail takes over."""
    k, mean, deviation = rng.uniform([0.5, 0.5, 0.2], [2, 3, 0.7])
    T, coupling = rng.uniform([0.05, 0.1], [0.6, 1]) * (rng.random(2) < [0.7, 0.4])
    rate, end = log_uniform(rng, 0.5, 100), rng.uniform(0.3, 2) / k
    moments = np.array([mean]), np.array([[deviation**2]]), lambda _: np.array([[k]])
    trap = Trap(*moments, temperature=lambda _: T, coupling=coupling, birth_death=rate)
    half = reach(trap, end, 8)
    problem = wgf.Problem(
        lambda x: k * x**2 / 2,
        spring(coupling),
        space=wgf.Interval(-half, half),
        initial=st.norm(mean, deviation),
        temperature=T,
        birth_death=rate,
    )
    return Case(problem, end, by_moments(trap))


def sampler(rng: Generator) -> Case:
    """Langevin sampling with birth and death, among wells on the circle."""
    V, start, T, rate = (
        hills(rng),
        bump(rng),
        log_uniform(rng, 0.15, 0.6),
        log_uniform(rng, 0.3, 10),
    )
    problem = wgf.Problem(V, space=wgf.Circle(), initial=start, temperature=T, birth_death=rate)
    flow = Periodic(start, lambda x, _: V(x), lambda _: T, birth_death=rate)
    return Case(problem, rng.uniform(1, 4), by_fourier(flow, 49))


def cold_selection(rng: Generator) -> Case:
    """A rippled well at T = 0."""
    well, rate = rippled_well(rng), log_uniform(rng, 0.3, 20)
    law = st.norm(rng.uniform(-2, 2), rng.uniform(0.25, 0.6))
    problem, line = on_interval(*well, 0.0, law, 0.0, [-6, 6], birth_death=rate)
    return Case(
        problem, rng.uniform(0.3, 2), twice(partial(selection, *well, line, rate), 100, 140)
    )
