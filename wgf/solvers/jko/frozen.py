"""JKO on a fixed grid with the metric frozen over a step (Cances, Gallouet and Todeschi, 2020).

A step minimises F + |masses - anchor|^2 / (2 tau) within the bounds, in the H^-1 norm that is
weighted by the mobility of a forecast. BDF2 is the same step from an extrapolated anchor. A face
has the mobility of its mean density, so unlike finite volumes it is the minimisation alone that
keeps the bounds. It is done by Newton's method on an interior path, as in Natale and Todeschi
(2021).
"""

from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.cell_model import factored
from wgf.solvers.eulerian import ModelSteps
from wgf.stepping.control import Control
from wgf.stepping.controller import Attempt
from wgf.stepping.history import History

#: A mass keeps this share of a cell's mean away from a bound, under a usual force.
_CLEARANCE = 1e-12
#: An iteration leaves at least this share of a cell's distance to a bound, and of a pressure.
_KEPT = 0.02
_MOST_ITERATIONS = 25


class _End(NamedTuple):
    masses: Array
    pressures: Array


class FrozenMetric(ModelSteps):
    """`pressures` are the multipliers of the floor and of the ceiling, stacked."""

    saved = (*ModelSteps.saved, "history", "pressures")
    control = Control(0.1, 2.0, 1.5)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        model, self.order = self.model, self.solver.settings()["order"]
        self.history, self.pressures = (
            History(self.masses.shape, 2),
            np.zeros((2, *self.masses.shape)),
        )
        self.clearance = _CLEARANCE * model.volumes / model.volumes.sum()
        self.force = float(np.ptp(self._potential(self.masses, 0.0))) or 1.0
        self.begin()

    def _potential(self, masses: Array, time: float) -> Array:
        psi = self.model.mean_field(masses, time)[1]
        return self.model.potential(self.model.density(masses), psi, time)

    def slope(self) -> float:
        return self._slope(_End(self.masses, self.pressures), self.time)

    def _slope(self, end: _End, time: float) -> float:
        """At the start there are no pressures yet, so there it is that of the upwind flux."""
        model, masses = self.model, end.masses
        if not end.pressures.any():
            return model.rates(masses, model.mean_field(masses, time)[1], time).slope
        phi = self._potential(masses, time) - end.pressures[0] + end.pressures[1]
        each = zip(model.weights, model.central_links(masses), phi)
        return sum(weight * model.outflow(links, own)[1] for weight, links, own in each)

    def _ahead(self, h: float, states: int, implicit: bool = False) -> tuple[Array, float]:
        weights, tau = self.history.weights(h, states, implicit)
        return self.masses + self.history.combined(weights), tau

    def attempt(self, later: float) -> Attempt:
        h, known, bounded = later - self.time, self.history.known, self.model.within_bounds
        order, degree = min(self.order, max(known, 1)), min(self.order, known)
        (anchor, tau), forecast = (
            self._ahead(h, order, True),
            bounded(self._ahead(h, degree + 1)[0]),
        )
        if (end := self._proximal(bounded(anchor), tau, forecast, later)) is None:
            return Attempt(None, retry=0.25)
        miss = float(np.abs(end.masses - forecast).sum())
        # The gap to the forecast is 2 times the local error of implicit Euler, and 4 times BDF2's.
        miss = miss / (2 * degree) if degree else miss * miss
        slope = self._slope(end, later)
        return self.judged((end, slope), end.masses, slope, miss, order)

    def _proximal(self, anchor: Array, tau: float, guess: Array, time: float) -> _End | None:
        """The minimiser solves masses - anchor + tau L (phi - floor's pressure + ceiling's) = 0."""
        from scipy.sparse import eye_array

        model, barrier = self.model, self.clearance * self.force
        laplacian = tau * model.laplacian(model.central_links(guess))
        signs, identity = np.reshape([1, -1], (2, *[1] * guess.ndim)), eye_array(guess.size)
        least = np.maximum(self.clearance, _KEPT * self._gaps(self.masses))
        masses = np.clip(
            guess, model.low + least[0], model.high - np.nan_to_num(least[1], posinf=0)
        )
        masses, pressures = np.where(model.open, masses, 0.0), self.pressures
        for _ in range(_MOST_ITERATIONS):
            gaps = np.maximum(self._gaps(masses), 1e-4 * self.clearance)
            pressures = np.maximum(pressures, 1e-2 * barrier / gaps)
            phi = self._potential(masses, time) - (signs * barrier / gaps).sum(0)
            residual = (masses - anchor).ravel() + laplacian @ phi.ravel()
            hessian = model.hessian(masses, time, (pressures / gaps).sum(0))
            try:
                step = (
                    -factored(identity + laplacian @ hessian).solve(residual).reshape(guess.shape)
                )
            except RuntimeError:  # The matrix is singular, or not finite.
                return None
            wanted = (barrier - pressures * signs * step) / gaps
            pressures = np.maximum(wanted, _KEPT * pressures) * np.isfinite(gaps)
            taken = np.clip(step, (_KEPT - 1) * gaps[0], (1 - _KEPT) * gaps[1])
            masses = masses + taken * model.open
            if (size := float(np.abs(step).sum())) < self._tolerance(masses):
                return _End(model.within_bounds(masses), pressures)
            if not size < 2 * len(masses):
                break
        return None

    def _tolerance(self, masses: Array) -> float:
        return min(0.3 * self.rtol, 3e-3 * float(np.abs(masses - self.masses).sum())) + 1e-11

    def _gaps(self, masses: Array) -> Array:
        return np.array([masses - self.model.low, self.model.high - masses])

    def accept(self, step: tuple[_End, float]) -> None:
        end, slope = step
        self.history.push(end.masses - self.masses, self.time - self.earlier)
        self.pressures = end.pressures
        self.moved_to(end.masses, slope)

    def jump(self, later: float) -> None:
        self.history.known, self.pressures = 0, 0 * self.pressures
        super().jump(later)
