"""The code of each thing that a check can find in a run."""

from enum import IntFlag


class Doubt(IntFlag):
    """The first nine are blind spots: errors that a coarser copy of the run would share.

    Files store the sum of those, so their values never change. The others only warn.
    """

    NONE = 0
    FEATURE = 1
    BARRIER = 2
    PINNED = 4
    SPLIT_ATOM = 8
    UNSTABLE = 16
    SERIES = 32
    WINDOW = 64
    TAILS = 128
    SELECTION = 256
    #: The density is narrower than its grid.
    ROUGH = 512
    FEW_CELLS = 1024
    #: Atoms pass each other within a step.
    CROSSING = 2048
    #: The run is too coarse, for no known cause.
    COARSE = 4096
    BALANCE = 8192
    #: The level of ``until`` was never crossed.
    UNCROSSED = 16384
    #: A user's stepper has a warning of its own.
    OWN = 32768

    @property
    def blind(self) -> "Doubt":
        """The blind spots among these."""
        return Doubt(self & (Doubt.ROUGH - 1))

    @property
    def causes(self) -> list[str]:
        """For each blind spot, its cause, and any way out that does not depend on the problem."""
        return [cause for doubt, cause in _CAUSES.items() if doubt in self]


_CAUSES = {
    Doubt.FEATURE: (
        "V or U has a feature that is narrower than the cells or the steps, where there is mass."
    ),
    Doubt.BARRIER: (
        "a moving cell spans a barrier or a gap, so mass does not cross it at the right rate."
    ),
    Doubt.PINNED: ("a bump is pinned to the grid, although a weak force should move it."),
    Doubt.SPLIT_ATOM: (
        "an atom sits on a repulsive kink, where the flow would spread it, but atoms cannot "
        "split. Start from a narrow density."
    ),
    Doubt.UNSTABLE: (
        "the flow left an unstable state on a disturbance no larger than this solver's round-off, "
        "noise or own error, which chose the side and the time. Give the start the asymmetry that "
        "you mean; FiniteVolume follows one down to 1e-9."
    ),
    Doubt.SERIES: (
        "the Hermite series of the activation is cut too soon for aligned neurons of these norms. "
        "Use smaller norms or weight decay; relu, erf and Samples need no series."
    ),
    Doubt.WINDOW: (
        "mass has reached the end of the range of outer weights that the grid covers. Use "
        "Particles, or go on in shorter runs with start=, each of which chooses its range again."
    ),
    Doubt.SELECTION: (
        "birth and death have amplified a part of the start that is too thin for these atoms or "
        "moving cells to hold."
    ),
    Doubt.TAILS: (
        "fast diffusion makes heavy tails, in which blobs are too far apart to push each other."
    ),
}
