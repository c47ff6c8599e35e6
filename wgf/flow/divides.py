"""A start on a line whose cells crowd at the summits of Psi.

Without diffusion, the mass on the two sides of a summit parts for good. A cell across it goes to
one side as a whole, or is stretched over the gap: an error of its own mass, which follows no power
of the count. So that cell is made all but empty.
"""

from dataclasses import dataclass, fields

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.laws import Line
from wgf.terms.functional import Functional

#: A summit gets this share of the cells, and all of them together at most the second.
_SHARE, _MOST = 0.1, 0.4
#: Those cells shrink in a geometric series between these distances, as shares of the start's width.
_FAR, _NEAR = 0.1, 2e-4


@dataclass(frozen=True)
class Divided(Line):
    """The same law, with more of its cells and nodes near the `summits`."""

    summits: tuple[float, ...] = ()

    def _ruler(self, count: int) -> tuple[Array, Array]:
        (x, place), summits = super()._ruler(count), np.array(self.summits)
        near, far = _NEAR * self.width, _FAR * self.width
        more = np.add.outer(summits, near * np.sinh(np.linspace(-9, 9, 601))).ravel()
        points = np.union1d(x, more[(x[0] < more) & (more < x[-1])])
        gaps = points[:, None] - summits
        crowd = (np.arcsinh(gaps / near) - np.arcsinh(gaps / far)).sum(1)
        crowd = place[0] + (crowd - crowd[0]) * np.ptp(place) / np.ptp(crowd)
        share = min(_SHARE * len(summits), _MOST)
        return points, (1 - share) * np.interp(points, x, place) + share * crowd


def divided(law: Line, mean_field: Functional) -> Line:
    """The law with the summits that Psi has at the start, within the bulk of the mass."""
    features = mean_field.features
    if law.cells is not None or not (len(features.places) or (features.turns < 0).any()):
        return law
    nodes, x = law.nodes(100), law.quantile(np.linspace(1e-3, 1 - 1e-3, 400))
    x = np.union1d(x, features.places[(x[0] < features.places) & (features.places < x[-1])])
    slope = lambda points: mean_field.field(*nodes, points).gradient
    slopes = slope(x)
    felt = np.abs(slopes) > 1e-9 * np.abs(slopes).max()
    x, rising = x[felt], slopes[felt] > 0
    low, high = (ends[rising[:-1] & ~rising[1:]] for ends in (x[:-1], x[1:]))
    if not 0 < len(low) <= 20:  # Among more, the cells' errors average out.
        return law
    for _ in range(45):
        rising = slope(middle := (low + high) / 2) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    own = {field.name: getattr(law, field.name) for field in fields(Line)}
    return Divided(**own, summits=tuple(low.tolist()))
