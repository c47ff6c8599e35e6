"""Energies that change with time."""

import numpy as np
import scipy.stats as st
from numpy.random import Generator

import wgf
from benchmarks.outside.fourier import Periodic
from benchmarks.outside.methods import Function
from benchmarks.outside.moments import Trap
from benchmarks.verdicts.case import Case, bump, by_fourier, by_moments, hills, log_uniform, reach
from wgf.terms import Driven


def _in_a_trap(
    rng: Generator, stiffness: Function, centre: Function, end: float, jumps: tuple[float, ...] = ()
) -> Case:
    mean, deviation = rng.uniform([-1, 0.3], [1, 0.7])
    T = log_uniform(rng, 0.05, 0.6) * (rng.random() < 0.7)
    moments = np.array([mean]), np.array([[deviation**2]]), lambda t: np.array([[stiffness(t)]])
    trap = Trap(*moments, centre, lambda _: T, jumps=jumps)
    half = reach(trap, end, 8)
    problem = wgf.Problem(
        space=wgf.Interval(-half, half),
        initial=st.norm(mean, deviation),
        temperature=T,
        terms=[Driven(lambda x, t: stiffness(t) * (x - centre(t)) ** 2 / 2)],
    )
    return Case(problem, end, by_moments(trap))


def shaken_trap(rng: Generator) -> Case:
    """A trap whose centre swings, and whose stiffness breathes at another pace."""
    k, swing, breath, pace, other = rng.uniform([0.5, 0.3, 0, 1, 0.5], [1.5, 1.2, 0.6, 3, 3])
    stiffness = lambda t: k * (1 + breath * np.sin(other * t))
    return _in_a_trap(rng, stiffness, lambda t: swing * np.sin(pace * t), rng.uniform(3, 8) / pace)


def switched_trap(rng: Generator) -> Case:
    """A trap that is moved and stiffened for a while, or for a short pulse, without notice."""
    k, shift, factor, end = rng.uniform([0.5, 0.5, 0.5, 2], [1.5, 2, 3, 5])
    on = end * rng.uniform(0.1, 0.7)
    off = on + end * log_uniform(rng, 0.003, 1)
    stiffness = lambda t: k * factor if on < t < off else k
    return _in_a_trap(rng, stiffness, lambda t: shift if on < t < off else 0.0, end, (on, off))


def conveyor(rng: Generator) -> Case:
    """A wave that travels over wells on the circle, as they cool."""
    wells, start = hills(rng), bump(rng)
    height, pace, hot, cooling = rng.uniform([0.2, 0.5, 0.4, 0], [0.8, 3, 0.8, 0.5])
    wave, T = lambda x, t: height * np.cos(x - pace * t), lambda t: hot / (1 + cooling * t)
    problem = wgf.Problem(
        wells, space=wgf.Circle(), initial=start, temperature=T, terms=[Driven(wave)]
    )
    flow = Periodic(start, lambda x, t: wells(x) + wave(x, t), T)
    return Case(problem, rng.uniform(1, 3), by_fourier(flow, 35))
