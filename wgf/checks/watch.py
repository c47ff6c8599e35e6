"""Which checks watch a run. They go by its flow and its frames, whatever solver makes those."""

from wgf._base.doubts import Doubt
from wgf.checks.atoms import Crossings, HeavyTails, NoisySteps, Selection, SplitAtoms
from wgf.checks.barriers import Barriers
from wgf.checks.blow_up import Collapse
from wgf.checks.check import Check
from wgf.checks.pinning import Pinning
from wgf.checks.posedness import Posedness
from wgf.checks.resolution import FixedCells, MovingCells
from wgf.geometry.measures import Atoms, Cells, Density, Measure, first_law
from wgf.geometry.mesh import is_even
from wgf.geometry.mixture import Mixture
from wgf.geometry.nodal import Nodal
from wgf.solvers import tails
from wgf.stepping.stepper import Frame, Stepper


class Watch(Check):
    """All the checks of a stepper that has not yet moved. It becomes that stepper's observer."""

    saved = ("barriers",)

    def __init__(self, stepper: Stepper) -> None:
        first, self.barriers = stepper.current(), Barriers()
        self.members = [Watch(member) for member in stepper.members]
        self.checks: list[Check] = []
        self.on_a_mesh = False
        if not self.members:
            self._choose(stepper, first)
        stepper.observer = self

    def _choose(self, stepper: Stepper, whole: Measure) -> None:
        flow, first = stepper.flow, first_law(whole)
        changing = set(whole.arrays()) - set(stepper.constant_arrays)
        fixed = all(name.endswith("masses") for name in changing)
        self.on_a_mesh = isinstance(first, Density) and fixed and is_even(first.mesh.edges)
        plain = not (flow.eulerian or isinstance(whole, Mixture))
        self.checks += [Collapse()] if plain else [Collapse(), Posedness()]
        if isinstance(first, Atoms):
            self.checks += [SplitAtoms(), HeavyTails(), Selection(first), NoisySteps(), Crossings()]
        elif isinstance(first, Nodal):  # Its series shows all that its nodes miss.
            self.on_a_mesh = False
        elif isinstance(first, Density) and self.on_a_mesh:
            self.checks += [FixedCells(stepper.frame(0.0))]
            self.checks += [Pinning()] * (plain and not flow.needs_a_model)
        elif isinstance(first, Cells):
            self.checks += [MovingCells(first), self.barriers]

    @property
    def misplaced(self) -> float:
        """The most mass of a species that may be on the wrong side of a barrier."""
        return max(watch.barriers.misplaced for watch in [self, *self.members])

    def after_step(self, stepper: Stepper) -> None:
        for check in self.checks:
            check.after_step(stepper)

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        # On a mesh the risk is that of the cells' means, and not the rule's.
        doubts = stepper.flow.doubts(frame.measure, None if self.on_a_mesh else frame.risk)
        doubts |= Doubt.FEATURE * (not stepper.narrowest_met)
        doubts |= Doubt.SELECTION * (frame.amplified > tails.HEAVY)
        for check in self.checks:
            doubts |= check.at_frame(stepper, frame)
        for watch, member, part in zip(self.members, stepper.members, frame.parts):
            doubts |= watch.at_frame(member, part)
        return doubts


def watched(stepper: Stepper) -> Stepper:
    """The same stepper, with its checks."""
    Watch(stepper)
    return stepper


def doubts_at(stepper: Stepper, frame: Frame) -> Doubt:
    """What the checks of a watched stepper have found by a frame."""
    assert isinstance(stepper.observer, Watch)
    return stepper.observer.at_frame(stepper, frame)
