"""The gradient flow of a linearised network."""

import math
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.lazy._custom import require_callable
from wgf.lazy._dual import Design, DualModel
from wgf.lazy._path import Eigensystem


class KernelFlow(DualModel):
    """The flow df/dt = -K(., X) (f(X) - y) / n from f = 0, stopped at a time.

    So f(X) = (I - exp(-time K / n)) y. With ``problem.kernel(start)``, it is what a paired network
    of a large scale has learnt at that time of its flow.

    Parameters
    ----------
    kernel
        As in `KernelRidge`.
    time
        If it is infinite, f is the interpolant of least norm.

    Attributes
    ----------
    rkhs_norm_
        The norm of f in the kernel's Hilbert space.
    """

    def __init__(self, kernel: Any, time: float) -> None:
        require_callable(kernel)
        self.kernel, self.time = kernel, time
        self._time()

    def _time(self) -> float:
        return math.inf if self.time == math.inf else checks.number(self.time, "time", least=0)

    def _solve(self, design: Design) -> tuple[Array, float]:
        time, system = (
            self._time() / design.total,
            Eigensystem(design.kernel, design.X, design.weights),
        )
        values = np.where(system.null, 1.0, system.values)
        filters = -np.expm1(-time * values) / values * ~system.null
        duals, norms = system.filtered(design.y, filters[:, None])
        return duals[:, :, 0], float(norms[0])
