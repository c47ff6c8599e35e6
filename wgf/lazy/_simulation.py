"""The mean error of kernel ridge regression from fits, where no formula gives it."""

import math
from typing import Any

import numpy as np

from wgf.data.source import TEST_STREAM
from wgf.lazy._kernel import Kernel
from wgf.lazy._ridge import KernelRidge

_TESTS, _FEWEST_FITS = 500, 40
#: The entries of kernel matrices that one mean may cost. A fit's overhead is worth so many more.
_BUDGET, _OVERHEAD = 2e8, 5e4
#: The relative standard errors at which it stops, and with which it may end.
_AIM, _ACCEPTED = 0.02, 0.03


def simulated_error(kernel: Kernel, data: Any, n: int, ridge: float) -> float | None:
    """None if the fits are too large, or their errors too scattered, to give a mean."""
    if (most := int(_BUDGET / (n * (n / 2 + _TESTS) + _OVERHEAD))) < _FEWEST_FITS:
        return None
    rng = np.random.default_rng([n, TEST_STREAM, 2])
    errors: list[float] = []
    # Long inputs carry most of the error, so the tests have more of them, with less weight.
    wider = 1 + 1.5 / math.sqrt(data.dim) * (data.inputs == "gaussian")
    while len(errors) < most:
        for _ in range(_FEWEST_FITS):
            model, X = KernelRidge(kernel, ridge).fit(*data.draw(n, rng)), data.draw(_TESTS, rng)[0]
            weights = np.exp((data.dim * math.log(wider) - (wider - 1) * np.sum(X * X, axis=1)) / 2)
            X *= math.sqrt(wider)
            errors.append(np.mean(weights * (model.predict(X) - data.target(X)) ** 2))
        mean, noise = float(np.mean(errors)), np.std(errors) / math.sqrt(len(errors))
        if noise <= _AIM * mean:
            break
    return mean if noise <= _ACCEPTED * mean else None
