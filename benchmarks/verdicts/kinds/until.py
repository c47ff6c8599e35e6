"""Problems of other families, each stopped where a quantity first crosses a level."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from benchmarks.verdicts.case import Case, Crossing, Family


def stopped(family: Family, *names: str) -> Family:
    """The level is part of the way from one of these quantities' start to its furthest value."""

    def draw(rng: Generator) -> Case:
        case, name = family(rng), str(rng.choice(names))
        times = case.end * np.linspace(0, 1, 801) ** 2
        values, doubts = (part[name] for part in case.truth(times))
        moves = values - values[0]
        level = values[0] + rng.uniform(0.2, 0.95) * moves[np.abs(moves).argmax()]
        fine, coarse = (CubicSpline(times[::k], values[::k]) for k in (1, 2))
        time = fine.solve(level, extrapolate=False)[0]
        doubt = (np.interp(time, times, doubts) + abs(coarse(time) - level)) / abs(fine(time, 1))
        return replace(case, crossing=Crossing(name, float(level), float(time), float(doubt)))

    draw.__name__ = family.__name__
    return draw
