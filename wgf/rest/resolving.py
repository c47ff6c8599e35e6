"""Cells that resolve the narrow features of V, which a coarser copy of a grid would miss too."""

import numpy as np

from wgf._base.checks import Array
from wgf.checks.features import missed_widths
from wgf.flow.flow import Flow
from wgf.flow.gibbs import least_masses
from wgf.geometry.grid import density_on
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import cell_means

#: Graded cells close in on at most this many wells.
_MOST_WELLS = 8


def needed_counts(flow: Flow, cells: Density) -> Array:
    """The even cells along each axis that V needs, wherever the mass goes; at least its own."""
    counts, lengths = np.array(cells.masses.shape), np.array(list(map(np.ptp, cells.mesh.edges)))
    widths: Array | None = None
    if not isinstance(cells, Cells):
        widths = missed_widths(flow.energy, cells, anywhere=True)
    else:
        terms, internal = flow.energy.mean_field, flow.energy.internal
        scales = terms.features.scales(internal.temperature if internal.linear else 0.0)
        within = np.clip(terms.features.places, *cells.edges[[0, -1]]) == terms.features.places
        finest = scales[within].min(initial=terms.pair_width)
        widths = np.array([finest / 3]) if finest < 2 * lengths[0] / counts[0] else None
    return counts if widths is None else np.maximum(counts, np.ceil(lengths / widths - 1e-6))


def graded_gibbs(flow: Flow, cells: Density, count: int = 256) -> Density | None:
    """exp(-V / T) on `count` squared cells, with more that close in on each narrow well.

    It is None unless that is where the flow ends, in the plane and with no interaction, and unless
    the wells are few.
    """
    terms, temperature = flow.energy.mean_field, flow.energy.internal.temperature
    if not (flow.space.is_box and flow.space.size == 2 and flow.brownian) or terms.obstacles:
        return None
    form, spots = terms.on(cells), terms.spots(flow.space)
    other = np.random.default_rng(0).dirichlet(np.ones(cells.masses.size))
    wells = np.flatnonzero(spots.heights < 0)
    if len(wells) > _MOST_WELLS or spots.long[wells].any():
        return None
    if np.ptp(form(other.reshape(cells.masses.shape), 0.0)[1] - form(cells.masses, 0.0)[1]):
        return None
    from scipy.optimize import minimize

    psi = lambda x: terms.field(x[:1], np.ones(1), x, True).values
    edges = [np.linspace(axis.low, axis.high, count + 1) for axis in flow.space.axes or ()]
    inside = lambda x: flow.space.wrap(flow.space.retract(x[None]))
    for place, widths, height in zip(
        *(a[wells] for a in (spots.places, spots.widths, spots.heights))
    ):
        simplex = place + np.vstack([np.zeros(2), np.diag(widths / 4)])
        options = {"initial_simplex": simplex, "xatol": 1e-3 * widths.min()}
        bottom = minimize(lambda x: psi(inside(x))[0], place, method="Nelder-Mead", options=options)
        deviations = widths / (2.4 * np.sqrt(max(-height / temperature, 1)))
        for k, (x, axis) in enumerate(zip(edges, flow.space.axes or ())):
            reach = np.arcsinh(np.ptp(x) / (16 * deviations[k]))  # There they match the even ones.
            near = bottom.x[k] + deviations[k] * np.sinh(np.arange(-reach, reach, 16 / count))
            edges[k] = np.union1d(x, near % axis.high if axis.periodic else near.clip(*x[[0, -1]]))
    means, volumes = cell_means(psi, tuple(edges)), np.outer(*map(np.diff, edges))
    return density_on(tuple(edges), least_masses(flow.energy.internal, means, volumes), flow.space)
