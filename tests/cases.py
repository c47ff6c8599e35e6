"""Problems and outside answers that several test files share."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import wgf

FIXTURES = Path(__file__).parent / "fixtures"
REFERENCE = json.loads((FIXTURES / "reference.json").read_text())

#: For tests of the solvers themselves, which need no second opinion from companions.
unchecked = partial(wgf.solve, accuracy=False)
coarse = pytest.mark.filterwarnings("ignore:This .* fails the energy balance")


def well(x):
    return x**2 / 2


def spring(x, y):
    return (x - y) ** 2 / 2


def moments(measure):
    mean = measure.expect(lambda x: x)
    return mean, measure.expect(lambda x: (x - mean) ** 2)


def unit_rows(n, dim, seed=0):
    w = np.random.default_rng(seed).standard_normal((n, dim))
    return w / np.linalg.norm(w, axis=1, keepdims=True)


def arrays_of(measure):
    if isinstance(measure, Mapping):
        return [array for species in measure.values() for array in arrays_of(species)]
    if isinstance(measure, wgf.Atoms):
        return measure.points, measure.weights
    if isinstance(measure, wgf.Grid):
        return *measure.edges, measure.masses
    return measure.edges, measure.masses


def assert_same_bits(a, b):
    def numbers(run):
        terms = run.balance.drop, run.balance.work, run.balance.speed, run.balance.slope
        frames = [array for measure in run.measures for array in arrays_of(measure)]
        return [run.times, run.risk, run.energy, *terms, *run.observables.values(), *frames]

    assert [x.tobytes() for x in numbers(a)] == [x.tobytes() for x in numbers(b)]
    assert list(a.observables) == list(b.observables)
    assert (a.settings, a.steps, a.balance.status) == (b.settings, b.steps, b.balance.status)
    assert [m.space for m in a.measures] == [m.space for m in b.measures]


def fuse(path, frames):
    """An observable that interrupts a run once, when its file has so many frames."""
    blown = []

    def observable(points):
        if not blown and path.exists() and len(wgf.load(path).times) == frames:
            blown.append(True)
            raise KeyboardInterrupt
        return np.ones(len(points))

    return observable
