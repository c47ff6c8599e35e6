"""Runs for the tests of files. As a script: `resumable.py NAME FILE` streams one to FILE."""

import sys
from functools import partial

import numpy as np
import scipy.stats as st

import wgf
from wgf import JKO, SGD, FiniteVolume, Particles, problems

TIMES = np.linspace(0, 3, 31)


def _index(temperature=0.0, **options):
    return problems.single_index(6, "tanh", "tanh", temperature=temperature, **options)


def _cooling(time):
    return 0.03 / (1 + time)


def _trained(**options):
    return problems.network(wgf.data.SingleIndex(4, "erf"), "erf", ridge=0.01, **options)


def _swarm(temperature=0.3, **options):
    terms = [wgf.terms.Power(2), wgf.terms.Power(0, -0.5)]
    space, start = wgf.Box((-3, 3), (-3, 3)), st.norm(0.2, 0.6)
    return wgf.Problem(space=space, initial=start, temperature=temperature, terms=terms, **options)


def _species(*couplings, **options):
    line = {"space": wgf.Interval(-5, 5), "initial": st.norm(0.3, 0.7)} | options
    u, v = wgf.Problem(lambda x: x * x / 2, **line), wgf.Problem(np.cos, mass=1.5, **line)
    spring = wgf.terms.Cross("u", "v", lambda r: r * r / 8)
    return wgf.System({"u": u, "v": v}, [spring, *couplings])


def _jam():
    space, start = wgf.Torus(8, 8), lambda x: 0.5 + 0.2 * np.cos(2 * np.pi * (x[0] + x[1]) / 8)
    terms = [wgf.terms.Dirichlet(0.3), wgf.terms.Internal(lambda r: r * r * (1 - r) ** 2)]
    return wgf.Problem(
        space=space, initial=start, mass="initial", mobility=lambda r: r * (1 - r), terms=terms
    )


_PRESSURE = wgf.terms.Joint(lambda u, v: (u + v) ** 2 / 2)
RUNS = {
    "species of atoms": lambda: (_species(), Particles(20, rtol=1e-6)),
    "species on cells": lambda: (_species(temperature=0.3), FiniteVolume(150, rtol=1e-5)),
    "species by jko": lambda: (_species(temperature=0.3), JKO(40, order=2, rtol=1e-4)),
    "joint pressure": lambda: (
        _species(_PRESSURE, temperature=0.3),
        JKO(cells=80, order=2, rtol=1e-4),
    ),
    "phases in the plane": lambda: (_jam(), FiniteVolume(32, rtol=1e-4)),
    "particles": lambda: (_index(), Particles(300)),
    "langevin": lambda: (_index(0.02).reduced(), Particles(8000, seed=3)),
    "warm neurons": lambda: (_index(0.02), Particles(200)),
    "finite volume": lambda: (_index(0.02), FiniteVolume(2000)),
    "jko": lambda: (_index(0.02).reduced(), JKO(100, order=2)),
    "jko with a step": lambda: (_index().reduced(), JKO(100, step=0.013)),
    "jko atoms": lambda: (_trained(), JKO(20, order=2)),
    "sgd": lambda: (_index(), SGD(101, step=7e-5, seed=5)),
    "warm sgd": lambda: (_index(0.02), SGD(30, batch=4)),
    "weighted neurons": lambda: (_index(birth_death=2), Particles(100)),
    "cooled langevin": lambda: (_index(_cooling).reduced(), Particles(2000)),
    "general finite volume": lambda: (_index(_cooling, birth_death=2), FiniteVolume()),
    "jko with births": lambda: (_index(_cooling, birth_death=9).reduced(), JKO(60, order=2)),
    "scheduled sgd": lambda: (_index(), SGD(30, step=lambda t: 1e-3 / (1 + t))),
    "finite volume in the plane": lambda: (_swarm(birth_death=1), FiniteVolume((64, 60))),
    "jko on a grid": lambda: (_swarm(), JKO(cells=56, order=2)),
    "jko by sinkhorn": lambda: (_index(0.02), JKO(cells=90)),
    "langevin in the plane": lambda: (_swarm(), Particles(400)),
    "stiff neurons": lambda: (_trained(outer_rate=1e5), Particles(12, rtol=1e-6)),
    "continued": lambda: (_index(0.02).reduced(), Particles(3000)),
    "until a level": lambda: (_index(0.02), FiniteVolume(1000)),
    "spectral": lambda: (_index(_cooling, birth_death=2), wgf.Spectral()),
    "blobs": lambda: (_swarm(exponent=2), Particles(200)),
}


def job(name):
    """`wgf.solve`, with a new problem and all else that the run needs."""
    times, options = TIMES, {}
    if name == "continued":
        times, options["start"] = TIMES + 1, wgf.solve(_index(0.05), FiniteVolume(), [1])
    if name == "until a level":
        options["until"] = "overlap", 0.5
    return partial(wgf.solve, *RUNS[name](), times, **options)


def run(name, **options):
    return job(name)(**options)


if __name__ == "__main__":
    run(sys.argv[1], out=sys.argv[2])
