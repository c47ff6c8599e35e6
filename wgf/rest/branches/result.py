"""A bifurcation diagram as the user sees it: its states, its curves and its plot."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.geometry.measures import Measure
from wgf.plots import bifurcations
from wgf.rest.branches.equations import Point
from wgf.rest.branches.family import Member
from wgf.rest.branches.search import Diagram

if TYPE_CHECKING:
    from wgf.plots.canvas import Axes


_Observer = tuple[str, Callable[[Point], float]]


class Branches:
    """What `branches` found. A search may miss a branch that is joined to no other.

    Attributes
    ----------
    span
        The least and the greatest value of the parameter.
    folds, branch_points
        The sorted values at which a branch turns back, and at which branches meet.
    critical
        Both together.
    """

    def __init__(self, diagram: Diagram) -> None:
        self._diagram, self._family = diagram, diagram.equations.family
        self.span = self._family.low, self._family.high
        self.folds, self.branch_points = self._values({True}), self._values({False})
        self.critical = self._values({True, False})

    def _values(self, folds: set[bool]) -> Array:
        shares = np.sort([c.point.share for c in self._diagram.critical if c.is_fold in folds])
        return np.array([self._family.value(s) for s in shares[np.diff(shares, prepend=-1) > 2e-6]])

    def __repr__(self) -> str:
        listed = lambda values: ", ".join(f"{value:.7g}" for value in values) or "none"
        return (
            f"Branches from {self.span[0]:g} to {self.span[1]:g}. Folds: {listed(self.folds)}. "
            f"Branch points: {listed(self.branch_points)}. A search may miss a branch."
        )

    def at(self, value: float, *, stable: bool | None = None) -> list[Measure]:
        """Every state found at a value of the parameter, by increasing mean or order.

        With `stable`, only those that are stable, or only those that are not. States that differ
        by a shift which changes no energy count as one.
        """
        (low, high), value = self.span, checks.number(value, "value")
        if not low - 1e-12 * (high - low) <= value <= high + 1e-12 * (high - low):
            raise ValueError(f"value is {value:g}, outside the span from {low:g} to {high:g}.")
        wanted = (True, False) if stable is None else (checks.flag(stable, "stable"),)
        with serial_blas():
            found = self._diagram.at(self._family.share(value))
        points = [point for point, index in found if (index == 0) in wanted]
        return [self._family.state(point) for point in sorted(points, key=self._default[1])]

    def curves(self, observable: Any = None) -> list[tuple[Array, Array, bool]]:
        """The pieces of the diagram: values of the parameter, of the observable, and if stable.

        The observable is the name of one of the problem's, ``"energy"`` or ``"risk"``; a function
        of an array of points, whose mean is taken; or a function of a state.
        """
        observe, equations, pieces = self._observer(observable)[1], self._diagram.equations, []
        for arc in self._diagram.arcs:
            values = np.array([self._family.value(y[-1]) for y in arc.rows])
            heights = np.array([observe(equations.point(y)) for y in arc.rows])
            stable = np.equal(arc.indices, 0)
            cuts = [0, *np.flatnonzero(np.diff(stable)) + 1, len(stable)]
            pieces += [
                (values[a : b + 1], heights[a : b + 1], bool(stable[a]))
                for a, b in zip(cuts, cuts[1:])
                if a < b
            ]
        return pieces

    def plot(self, observable: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Stable states solid, unstable ones dashed, and the critical values marked.

        The observable is as in `curves`. By default it is the mean, or on a circle the order. If
        symmetry makes that 0 throughout, it is a higher harmonic's order, or else the energy.
        """
        name, observe = self._observer(observable)
        marks = [
            (self._family.value(c.point.share), observe(c.point), c.is_fold)
            for c in self._diagram.critical
        ]
        return bifurcations.diagram(self.curves(observable), marks, name, ax)

    @cached_property
    def _default(self) -> _Observer:
        """The first observable that is not constant across the diagram."""
        equations = self._diagram.equations
        candidates = [self._observer(name) for name in self._family.members[0].flow.observables]
        if equations.periodic:
            harmonic = lambda k: lambda point: float(abs(np.fft.rfft(point.masses)[..., k]).max())
            candidates[1:1] = [(f"order of harmonic {k}", harmonic(k)) for k in range(1, 13)]
        points = [equations.point(y) for arc in self._diagram.arcs for y in arc.rows[::4]]
        varying = (c for c in candidates if np.ptp([c[1](point) for point in points]) > 1e-6)
        return next(varying, self._observer("energy"))

    def _observer(self, observable: Any) -> _Observer:
        if observable is None:
            return self._default
        if callable(observable):
            name = getattr(observable, "__name__", "<lambda>").replace("<lambda>", "observable")
            return name, lambda point: _applied(observable, self._family.state(point))
        names = [*self._family.members[0].flow.observables, "energy", "risk"]
        name = observable
        if not (isinstance(name, str) and name in names):
            name = checks.choice(name, "observable", names)

        def of(member: Member, point: Point) -> float:
            flow, state = member.flow, self._family.state_of(member, point)
            if name in flow.observables:
                return flow.observables[name](state)
            risk, energy = self._family.energies(member, state)
            return flow.mass * risk if name == "risk" else flow.mass * energy + flow.level(0.0)

        return name, lambda p: self._family.mixed(p.share, lambda member: of(member, p))


def _applied(function: Callable[[Any], Any], cells: Measure) -> float:
    """A function of points or of a state, as one number. A complex one gives its modulus."""
    try:
        value = cells.expect(function)
    except (AttributeError, TypeError):
        value = function(cells)
    if np.ndim(value):
        raise ValueError(f"The observable must give one number, but gives shape {np.shape(value)}.")
    return float(abs(value) if np.iscomplexobj(value) else value)
