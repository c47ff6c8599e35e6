"""The checks of a run of atoms."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.checks.check import Check
from wgf.checks.features import unresolved
from wgf.geometry.laws import Line
from wgf.geometry.measures import Atoms
from wgf.geometry.space import Space, row_dots
from wgf.solvers import tails
from wgf.stepping.controller import Controlled
from wgf.stepping.stepper import Frame, Stepper
from wgf.terms.functional import Functional

#: A start's atom matters from this weight up. A lighter one would spread less than its spacing.
_HEAVY = 0.02
#: Draws are too few once selection has left so many of them, by their effective number.
_FEWEST = 10


class SplitAtoms(Check):
    """A given atom that the flow would spread at once."""

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        flow = stepper.flow
        given = isinstance(flow.start, Atoms) and flow.continued_from is None
        if stepper.time or not given or flow.diffusive or flow.network:
            return Doubt.NONE
        assert isinstance(frame.measure, Atoms)
        return Doubt(
            Doubt.SPLIT_ATOM * would_split(flow.energy.mean_field, flow.space, frame.measure)
        )


class HeavyTails(Check):
    """Fast diffusion, whose tails no atoms follow."""

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        return Doubt(
            Doubt.TAILS * (stepper.flow.diffusive and stepper.flow.energy.internal.is_fast)
        )


class Selection(Check):
    """Birth and death that have come to rest on the last of the atoms that stand for a density."""

    def __init__(self, first: Atoms) -> None:
        self.first = first.weights

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        flow, first, weights = stepper.flow, self.first, frame.measure.nodes()[1]
        if not flow.birth_death or isinstance(flow.start, Atoms):
            return Doubt.NONE
        if stepper.sampled or not isinstance(flow.start, Line):
            before, now = (1 / np.sum(w * w) for w in (first, weights))
            return Doubt.SELECTION if now < min(_FEWEST, before / 4) else Doubt.NONE
        # On a line, quadrature nodes are in order.
        heavy = weights[[0, -1]] > np.maximum(tails.HEAVY, 10 * first[[0, -1]])
        return (
            Doubt.SELECTION if heavy.any() and (heavy & tails.cut_ends(flow)).any() else Doubt.NONE
        )


class NoisySteps(Check):
    """Noise that carries atoms across a feature in too few steps."""

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        flow = stepper.flow
        if not (flow.brownian and isinstance(stepper, Controlled) and stepper.steps):
            return Doubt.NONE
        T = flow.energy.internal.at(flow.start_time + stepper.time).temperature
        reach = np.sqrt(2 * T * np.max(flow.space.mobility) * (stepper.time - stepper.earlier))
        if reach > stepper.narrowest_met:
            return Doubt.FEATURE
        if flow.space.size > 1:
            return Doubt.NONE
        return unresolved(flow, stepper.time, stepper.current().nodes()[0], reach / 3)


class Crossings(Check):
    """Atoms that pass each other, as the diagnostic "coupling" shows."""

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        return Doubt.NONE if frame.diagnostics.get("coupling", 1) > 0.9 else Doubt.CROSSING


def would_split(mean_field: Functional, space: Space, atoms: Atoms) -> bool:
    """Whether the force points away from a heavy atom on both sides, however close to it.

    Under a singular U an atom leaves out its own pair, and so is a particle that stays whole.
    """
    if mean_field.singular:
        return False
    points, which = np.unique(atoms.points, axis=0, return_inverse=True)
    x = points[np.bincount(which.ravel(), atoms.weights) >= _HEAVY]
    if not len(x):
        return False
    way = space.tangent(x, np.cos(1 + np.arange(space.size)).squeeze() * np.ones(x.shape))

    def outward(share: float) -> Array:
        step = share * (1 + np.abs(x).max()) * way
        ends = np.concatenate([space.exp(x, step), space.exp(x, -step)])
        ahead, behind = np.split(mean_field.field(*atoms.nodes(), ends).gradient, 2)
        return row_dots(behind - ahead, way)

    near, far = outward(1e-7), outward(1e-5)
    return bool(np.any((near > 1e-4) & (near > far / 2)))
