"""Whether a flow on fixed cells has left the states in which it is defined."""

import numpy as np

from wgf._base.doubts import Doubt
from wgf.checks.check import Check
from wgf.flow.cell_model import on_even_cells
from wgf.flow.possible import why_ill_posed
from wgf.geometry.measures import Density, first_law
from wgf.stepping.stepper import Frame, Stepper

#: A run ends if its floor holds back this much mass in the time so far.
_HELD_BACK = 1e-4


class Posedness(Check):
    """Ends a run whose species diffuse backward, or whose density would become negative."""

    def after_step(self, stepper: Stepper) -> None:
        if stepper.steps % 20 == 0:
            self._require_posed(stepper)

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        if stepper.time >= stepper.duration:
            self._require_posed(stepper)
        return Doubt.NONE

    def _require_posed(self, stepper: Stepper) -> None:
        flow, time = stepper.flow, stepper.time
        leaky = [bool(m.metric.mobility and m.metric.mobility.leaky) for m in flow.members]
        if not (any(leaky) or flow.energy.internal.joint):
            return
        if not isinstance(first_law(measure := stepper.current()), Density):
            return
        model, masses = on_even_cells(flow, measure)
        if (reason := why_ill_posed(flow, masses, model.volumes, time)) is not None:
            raise stepper.failure("the species have left the flow's range", reason)
        if any(leaky):
            change = model.rates(masses, model.mean_field(masses, time)[1], time).change[leaky]
            empty = masses[leaky] < 1e-9 * masses.max()
            if -time * np.minimum(change, 0)[empty].sum() > _HELD_BACK:
                raise stepper.failure(
                    "the density would fall below 0, where the mobility does not vanish",
                    "Use a mobility that does, or shift the energy so that its wells lie above 0.",
                )
