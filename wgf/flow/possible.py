"""Refusing a problem that has no flow, when it is made."""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.mesh import Mesh
from wgf.geometry.starts import masses_on

#: A start is looked at on about so many cells.
_CELLS = 4096


def require_possible(flow: Flow) -> None:
    """For one species: the mass must fit, and the terms must go together."""
    internal, mobility, space = flow.energy.internal, flow.metric.mobility, flow.space
    if internal.cap * space.volume < 1:
        raise ValueError(
            f"Under a cap of {internal.cap * flow.mass:g}, {space} holds a mass of only "
            f"{internal.cap * flow.mass * space.volume:.4g}, and the measure has {flow.mass:g}. "
            "Raise the cap, or widen the space."
        )
    if flow.eulerian and (flow.birth_death or internal.capped):
        raise ValueError(
            "A mobility or a Dirichlet does not go with birth and death, or with a Cap. In place "
            "of a Cap, use a mobility that vanishes at its height."
        )
    if mobility and (found := masses_on(flow.start, space, _CELLS)):
        require_within_bounds(flow, found[1], Mesh(found[0]).volumes)


def require_within_bounds(flow: Flow, masses: Array, volumes: Array) -> None:
    """Refuse a start that lies where the mobility is negative. Its cells may add a little."""
    if (mobility := flow.metric.mobility) is None:
        return
    allowed = np.clip(masses, mobility.floor * volumes, mobility.ceiling * volumes)
    if np.abs(allowed - masses).sum() > 2e-3:
        density, low, high = (
            flow.mass * x for x in (masses / volumes, mobility.floor, mobility.ceiling)
        )
        raise ValueError(
            f"The start's density runs from {np.min(density):.4g} to {np.max(density):.4g}, but "
            f"the mobility keeps it between {low:.4g} and its ceiling of {high:.4g}. Use a wider "
            "start, or less mass."
        )


def why_ill_posed(flow: Flow, masses: Array, volumes: Array, time: float) -> str | None:
    """Where species overlap, whether a `Joint` makes them diffuse backward, as a sentence.

    The masses are those of their laws, stacked. A species with a `Dirichlet` may do so.
    """
    internals = [member.energy.internal.at(flow.start_time + time) for member in flow.members]
    free = [k for k, internal in enumerate(internals) if not internal.stiffness]
    if not (free and (joints := flow.couplings.joints)):
        return None
    totals = np.array([member.mass for member in flow.members])[:, None]
    densities = np.maximum(totals * (masses / volumes).reshape(len(masses), -1), 1e-100)
    hessian = np.sum([f.derivatives(densities, second=True)[1] for f in joints], axis=0)
    for k in free:
        hessian[k, k] += internals[k].local(densities[k] / totals[k]).diffusivity / densities[k]
    if not np.isfinite(hessian).all():
        where = densities[:, np.isfinite(hessian).all((0, 1)).argmin()]
        return f"Joint's f is not finite at the densities {np.round(where, 4)}. Use less mass."
    roots = np.sqrt(densities[free].T)
    rates = np.linalg.eigvalsh(roots[:, :, None] * hessian[np.ix_(free, free)].T * roots[:, None])
    backward = rates[:, 0] < -1e-3 * np.abs(rates).max()
    if masses.reshape(len(masses), -1)[:, backward].sum(1).max() < 1e-2:
        return None
    where = np.round(densities[:, rates[:, 0].argmin()], 4)
    return (
        f"Joint's f must be convex, but at the densities {where} it is concave, even with the "
        "species' own diffusion. That would be backward diffusion, whose energy has no minimiser. "
        "Give each species a terms.Dirichlet(strength), or write the attraction as a Cross."
    )
