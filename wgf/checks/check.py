"""What a check is: one observer of a run, which answers with codes and never with text."""

from wgf._base.doubts import Doubt
from wgf.stepping.stepper import Frame, Observer, Stepper


class Check(Observer):
    """It may look after every step, at every frame, or both."""

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        """What it has found by this frame."""
        return Doubt.NONE
