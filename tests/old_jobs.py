"""The jobs behind fixtures/unfinished-format-*, which be521f1 and 838a95b left after three frames.

risks.json there has the risks that the same release gave when it was not interrupted.
"""

import numpy as np
import scipy.stats as st

import wgf
from wgf import JKO, SGD, FiniteVolume, Particles, problems


def _own(initial):
    V, U = lambda x: x**2 / 2, lambda x, y: (x - y) ** 2 / 2
    return wgf.Problem(V, U, space=wgf.Interval(-4, 4), initial=initial, temperature=0.5)


JOBS = {
    "particles": lambda: (problems.single_index(3, "tanh", "tanh"), Particles(6)),
    "langevin": lambda: (_own(wgf.Atoms(np.linspace(0, 1, 20))), Particles()),
    "finite_volume": lambda: (_own(st.norm(1, 0.5)), FiniteVolume()),
    "jko": lambda: (_own(st.norm(1, 0.5)), JKO(30, order=2)),
    "sgd": lambda: (problems.single_index(3, "tanh", "tanh"), SGD(6)),
}


def first(x):
    return x.reshape(len(x), -1)[:, 0]


def run(name, observable=first, **options):
    times = [0, 0.25, 0.5, 0.75, 1]
    return wgf.solve(*JOBS[name](), times, observables={"work": observable}, **options)
