"""Species that feel each other only through `Cross` terms, under any solver.

Each has its own stepper, in the potential of the others. The one with the shortest step leads, in
a forecast of them, and the others then catch up with it. The forecast is of the solver's own order.
For JKO this is the semi-implicit scheme of Di Francesco and Fagioli (2013).
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import muted
from wgf.flow.system import SystemFlow
from wgf.flow.timeline import share_jumps
from wgf.geometry.measures import Atoms, Density, Measure
from wgf.geometry.mixture import prefixes
from wgf.stepping.control import Control, judged, toward
from wgf.stepping.controller import Controlled
from wgf.stepping.forecast import Forecast
from wgf.stepping.stepper import Frame, Stepper
from wgf.terms.cross import Outside

if TYPE_CHECKING:
    from wgf.stepping.solver import Solver

#: The error of a forecast of atoms is taken at so many of them.
_PROBES = 16


class Lockstep(Stepper):
    """`size` bounds the next step, so that forecasts of atoms meet the tolerance.

    Cells need no such bound, as their own error control already compares them with a forecast.
    """

    saved = ("size",)
    flow: SystemFlow

    def __init__(self, flow: SystemFlow, duration: float, solver: "Solver") -> None:
        depth = int(np.clip(solver.order_in_time(flow), 2, 4))
        labelled = solver.explicit and not any(member.brownian for member in flow.members)
        self.forecasts = [Forecast(depth, labelled) for _ in flow.members]
        flows = flow.surrounded(self.forecasts, driven=True)

        def start(solvers: "list[Solver]") -> list[Stepper]:
            members = [each.start(own, duration) for each, own in zip(solvers, flows)]
            for forecast, member in zip(self.forecasts, members):
                forecast.restart(flow.start_time, member.current())
            return members

        with muted():  # A first look, for the settings and for the forecasts' first laws.
            first = start([solver] * len(flows))
            chosen = solver.shared_by([member.solver for member in first])
            given = [isinstance(own.start, Atoms) and not chosen.on_a_grid for own in flows]
            solvers = [member.solver if kept else chosen for member, kept in zip(first, given)]
            if any(member.solver.counts() != first[0].solver.counts() for member in first):
                start(solvers)
        self.members = start([solver if kept else chosen for kept in given])
        super().__init__(flow, duration, chosen)
        self.timeline = None
        if flow.driven:
            share_jumps([member.timeline for member in self.members if member.timeline])
        for member in self.members:
            member.timeline = member.timeline if flow.driven else None
            member.reread()
            if isinstance(member, Controlled) and not member.lands:
                # Steps that land are evened out, and stay many unless one may double.
                most = max(member.control.most, 2.05)
                member.lands, member.control = True, member.control._replace(most=most)
        named = list(zip(prefixes(flow.species), self.members))
        self.constant_arrays = tuple(k + name for k, m in named for name in m.constant_arrays)
        self.sampled = any(member.sampled for member in self.members)
        self.estimated = any(member.estimated for member in self.members)
        self.signature = tuple(x for m in self.members if m.timeline for x in m.timeline.signature)
        self.size = self._first_size()
        self.length = max(member.current().spread() for member in self.members) or 1.0

    def _is_judged(self, member: Stepper) -> bool:
        """Noise would swamp the error of a forecast, and a fixed step takes no heed of it."""
        quiet = not (member.estimated or self.fixed_step) and self.rtol
        return bool(quiet and "points" in member.current().arrays())

    def _first_size(self) -> float:
        sizes = [getattr(m, "size", self.duration) for m in self.members if self._is_judged(m)]
        return min(sizes, default=math.inf) * (self.rtol**0.5 or 1.0)

    def advance(self, target: float) -> None:
        for member in self.members:
            member.measured, member.timed, member.stepwise = self.measured, self.timed, True
        leader = min(self.members, key=lambda m: (m.time, getattr(m, "size", math.inf)))
        early, steps = leader.time, leader.steps
        bounded = self.size < getattr(leader, "size", math.inf)
        leader.advance_observed(toward(early, target, self.size) if bounded else target)
        if leader.steps == steps and leader.time == early:
            return
        later, error = min(leader.time, target), self._note(leader)
        for member in self.members:
            while member.time < later:
                steps = member.steps
                member.advance_observed(later)
                error = max(error, self._note(member) if member.steps > steps else 0.0)
        for member in self.members:
            member.reread()
        self.time, self.steps = min(member.time for member in self.members), self.steps + 1
        if leader.jumping:
            self.size = self._first_size()
        elif self.size < math.inf:
            order = min(forecast.known for forecast in self.forecasts)
            self.size = (leader.time - early) * judged(Control(most=3.0), error, order)[1]

    def _note(self, member: Stepper) -> float:
        """Add its new law to its forecast. Return the old forecast's error over the allowed one."""
        forecast = self.forecasts[self.members.index(member)]
        now = self.flow.start_time + member.time
        others = [m for m in self.members if m is not member and self._is_judged(member)]
        old, step = [self._forces(other, now) for other in others], now - forecast.times[0]
        (forecast.restart if member.jumping else forecast.push)(now, member.current())
        gaps = [
            np.abs(self._forces(other, now) - forces).max() for other, forces in zip(others, old)
        ]
        if not gaps:
            return 0.0
        length = max(self.length, *(m.current().spread() for m in self.members))
        return step * max(gaps) / (forecast.known + 1) / (self.rtol * length)

    def _forces(self, member: Stepper, time: float) -> Array:
        points, weights = member.current().nodes()
        some = points[len(points) // (2 * _PROBES) :: -(-len(points) // _PROBES)]
        outside = _outside(member)
        return outside.at(time).gradient(some, weights) if outside else np.zeros(1)

    def current(self) -> Measure:
        return self.flow.assembled([member.current() for member in self.members])

    def frame(self, time: float) -> Frame:
        parts = [member.frame(time) for member in self.members]
        total = lambda values: float(np.dot(self.flow.weights, list(values)))
        # Both species of a pair have counted its energy.
        twice = total(_felt(m, part.measure, time) for m, part in zip(self.members, parts)) / 2
        names, named = ("speed", "slope", "work", "error"), zip(self.flow.species, parts)
        speed, slope, work, error = (total(getattr(p, name) for p in parts) for name in names)
        return Frame(
            self.flow.assembled([part.measure for part in parts]),
            total(part.risk for part in parts) - twice,
            total(part.energy for part in parts) - twice,
            *(speed, slope, work, error),
            {f"{k}.{name}": x for k, part in named for name, x in part.diagnostics.items()},
            parts=parts,
        )

    def inspect(self, frame: Frame) -> str | None:
        messages = (member.inspect(part) for member, part in zip(self.members, frame.parts))
        return next(filter(None, messages), None)

    def state(self) -> Array:
        parts = (*self.forecasts, *self.members)
        return np.concatenate([*(part.state() for part in parts), super().state()])

    def restore(self, state: Array) -> None:
        parts: list[Any] = [*self.forecasts, *self.members]
        *own, rest = np.split(state, np.cumsum([len(part.state()) for part in parts]))
        for part, values in zip(parts, own):
            part.restore(values)
        for member in self.members:
            member.reread()
        super().restore(rest)


def _outside(member: Stepper) -> Outside | None:
    """The potential of the other species, as this one feels it."""
    parts = getattr(member, "smoothed", member.flow).energy.risk_terms.parts()
    return next((part for part in parts if isinstance(part, Outside)), None)


def _felt(member: Stepper, law: Measure, time: float) -> float:
    """The part of a species' energy that is due to the others."""
    if (outside := _outside(member)) is None:
        return 0.0
    now, changing = member.flow.start_time + time, set(law.arrays()) - set(member.constant_arrays)
    if isinstance(law, Density) and changing == {"masses"}:
        return outside.on(law)(law.masses, now)[0]
    return outside.at(now).value(*law.nodes())
