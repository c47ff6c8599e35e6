"""Compiled passes over the faces of a `CellModel`, on flat arrays.

Face i of an axis follows cell i. A pass first takes all faces as if their neighbours lay at fixed
offsets, which vectorises, and then mends those at the ends of the axis.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.geometry.stencil import stride_of


@helper
def _at_face(behind: float, a: float, b: float, beyond: float, forward: bool) -> float:
    """From the side of a if `forward`, or else of b. Those have the rises `behind` and `beyond`.

    It is half of van Leer's monotonised central slope away from that cell.
    """
    rise, other = b - a, behind if forward else beyond
    size = min(abs(other), abs(rise), abs(other + rise) / 4)
    slope = (size if rise > 0 else -size) if other * rise > 0 else 0.0
    return a + slope if forward else b - slope


@helper
def _log_mean(a: float, b: float, run: float) -> float:
    return (b - a) / run if abs(run) > 1e-5 else (a + b) / 2


@helper
def _factor_at_faces(
    values: Array, logs: Array, phi: Array, sign: float, free: Array, n: int, s: int, out: Array
) -> None:
    """From upstream, or with a negative `sign` from downstream. The axis has n cells s apart.

    No slope is read across a face that is not `free`.
    """
    v0, v1, v2, v3, inner = values, values[s:], values[2 * s :], values[3 * s :], out[s:]
    phi1, phi2, free2, logs1, logs2 = phi[s:], phi[2 * s :], free[2 * s :], logs[s:], logs[2 * s :]
    for i in range(len(v3)):
        a, b, behind, beyond = v1[i], v2[i], v1[i] - v0[i], v3[i] - v2[i]
        behind, beyond = behind if free[i] > 0 else 0.0, beyond if free2[i] > 0 else 0.0
        inner[i] = _at_face(behind, a, b, beyond, sign * (phi1[i] - phi2[i]) > 0)
    for i in range(len(v3) if len(logs) else 0):
        inner[i] = min(inner[i], _log_mean(v1[i], v2[i], logs2[i] - logs1[i]))
    for place in (0, max(n - 2, 0), n - 1):
        back, on, far = (
            ((place - 1) % n - place) * s,
            ((place + 1) % n - place) * s,
            ((place + 2) % n - place) * s,
        )
        for first in range(place * s, len(values), n * s):
            for i in range(first, first + s):
                a, b = values[i], values[i + on]
                behind = a - values[i + back] if free[i + back] > 0 else 0.0
                beyond = values[i + far] - b if free[i + on] > 0 else 0.0
                out[i] = _at_face(behind, a, b, beyond, sign * (phi[i] - phi[i + on]) > 0)
                if len(logs):
                    out[i] = min(out[i], _log_mean(a, b, logs[i + on] - logs[i]))


@kernel
def upwind_links(factors: tuple, phi: Array, conductances: Array, shape: Array) -> Array:
    """`factors` has the rising one and its log, and the falling one and its; any may be empty."""
    links, factor = np.empty(conductances.shape), np.empty(len(phi))
    for k in range(len(shape)):
        own, free, s = links[k], conductances[k], stride_of(shape, k)
        _factor_at_faces(factors[0], factors[1], phi, 1.0, free, shape[k], s, own)
        for i in range(len(phi)):
            own[i] = free[i] * max(own[i], 0.0)
        if len(factors[2]):
            _factor_at_faces(factors[2], factors[3], phi, -1.0, free, shape[k], s, factor)
            for i in range(len(phi)):
                own[i] *= max(factor[i], 0.0)
    return links


@kernel
def outflow(links: Array, values: Array, shape: Array) -> tuple[Array, float]:
    """The Laplacian with these links times the values, and their product with that."""
    out, fall, total = np.zeros(len(values)), np.empty(len(values)), 0.0
    for k in range(len(shape)):
        s, own = stride_of(shape, k), links[k]
        block, ahead, later = shape[k] * s, values[s:], out[s:]
        for i in range(len(ahead)):
            fall[i] = values[i] - ahead[i]
        for first in range(0, len(values), block):  # The faces that close the rings.
            for i in range(first, first + s):
                last = i + block - s
                drop, fall[last] = values[last] - values[i], 0.0
                flux = own[last] * drop
                out[last] += flux
                out[i] -= flux
                total += flux * drop
        next_own, next_fall = own[s:], fall[s:]
        for i in range(len(later)):
            flux = own[i] * fall[i]
            later[i] += next_own[i] * next_fall[i] - flux
            total += flux * fall[i]
        for i in range(s):
            out[i] += own[i] * fall[i]
    return out, total
