"""A hard limit on the density."""

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.space import Space
from wgf.terms.internal import OfTheDensity


class Cap(OfTheDensity):
    """F = 0 if rho <= height everywhere, and infinity otherwise.

    Where the density meets the cap, a pressure p >= 0 joins the first variation. This is the crowd
    model of Maury, Roudneff-Chupin and Santambrogio. `JKO` takes it, from a start below the cap.
    """

    def __init__(self, height: float) -> None:
        self.height = checks.number(height, "Cap's height", above=0)

    def _on_space(self, space: Space, probes: Array) -> float:
        return self.height
