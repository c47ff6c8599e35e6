"""The range of the outer weight that a grid on (a, angle) must cover, since a has no walls."""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.grid_laws import GridLaw
from wgf.geometry.measures import Atoms, trusted_atoms

#: The pilot's atoms, the most velocities that it may take, and the mass that it may leave out.
_ATOMS, _MOST_CALLS, _TRACE = 400, 3000, 1e-7


def ranges(flow: Flow, duration: float) -> Array:
    """The ends of each axis, as rows. Those of a come from a rough run of a few atoms."""
    ends = flow.space.corners.T
    if flow.space.is_bounded:
        return ends
    low, high = _pilot(flow, duration)
    # Noise spreads a as Brownian motion does, until weight decay holds it.
    ridge, rate = flow.recipe.get("ridge", 0.0), flow.space.mobility[0]
    time = min(duration * rate, 1 / (2 * ridge) if ridge else 1e3)
    half = np.hypot(0.56 * (high - low), 5.5 * np.sqrt(2 * flow.hottest(duration) * time))
    ends[0] = (low + high) / 2 + (half or 1.0) * np.array([-1, 1])
    if (given := getattr(flow.start, "grid", None)) is not None:
        earlier = given.edges[0][[0, -1]]
        if earlier[0] <= low and high <= earlier[1] and np.ptp(earlier) > 1.6 * half:
            ends[0] = earlier
    return ends


def _pilot(flow: Flow, duration: float) -> tuple[float, float]:
    """The least and the greatest a that atoms take, at T = 0."""
    from scipy.integrate import RK23

    start, space = flow.start, flow.space
    if isinstance(start, GridLaw) and start.nodes is not None:
        points, weights = start.nodes(_ATOMS)
    else:
        points = (
            start.points
            if isinstance(start, Atoms)
            else start.draw(_ATOMS, np.random.default_rng(0))
        )
        some = np.argsort(points[:, 0])[
            np.linspace(0, len(points) - 1, min(len(points), _ATOMS)).astype(int)
        ]
        points, weights = points[some], np.full(len(some), 1 / len(some))
    if isinstance(start, GridLaw):  # The far tails of a go along, with no weight.
        edges = points[:, 0].mean() + (np.ptp(points[:, 0]) + 1) * np.linspace(-3, 3, 2001)
        below = np.cumsum(start.masses((edges, np.array([0, np.pi]))))
        tails = edges[below.searchsorted([_TRACE, 1 - _TRACE]) + [0, 1]]
        angles = np.quantile(points[:, 1], [0.1, 0.5, 0.9])
        extra = np.column_stack([np.repeat(tails, 3), np.tile(angles, 2)])
        points, weights = np.vstack([points, extra]), np.append(weights, np.zeros(6))

    def velocity(time: float, x: Array) -> Array:
        atoms = trusted_atoms(space.retract(x.reshape(-1, 2)), weights, space)
        return flow.velocity(atoms, time).ravel()

    run = RK23(velocity, 0.0, points.ravel(), duration, rtol=1e-2, atol=1e-3)
    low, high = points[:, 0].min(), points[:, 0].max()
    while run.status == "running" and run.nfev < _MOST_CALLS:
        run.step()
        low, high = min(low, run.y[::2].min()), max(high, run.y[::2].max())
    return float(low), float(high)
