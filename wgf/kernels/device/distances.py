"""Sums of a tabulated function of the distance over all pairs of atoms, in strips of rows."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wgf._base.checks import Array
from wgf._base.device import Device
from wgf.kernels.octaves import OctaveTable

#: Up to this many coordinates, one pass over the pairs keeps every total in registers.
_FEW = 16


def _place(s: Any, bits: int, lowest: int, rows: int) -> tuple[Any, Any]:
    """A table's row for each squared distance, from its leading bits, and the place in the row."""
    kind, integer = jnp.finfo(s.dtype), jnp.dtype(f"i{s.dtype.itemsize}")
    whole, one = s.view(integer), (kind.maxexp - 1) << kind.nmant
    row = (whole >> (kind.nmant - bits)) - ((kind.maxexp - 1 + lowest) << bits) + 1
    fraction = ((whole << bits) & ((1 << kind.nmant) - 1)) | one
    return row.astype(np.int32).clip(0, rows - 1), fraction.view(s.dtype) - 1 + 0 * s


def _polynomial(columns: Any, row: Any, u: Any) -> Any:
    total, *rest = (column.at[row].get(mode="promise_in_bounds") for column in columns[::-1])
    for term in rest:
        total = total * u + term
    return total


@partial(jax.jit, static_argnames=("bits", "lowest", "periods", "geodesic", "values", "strips"))
def _sums(
    tables: Any,
    x: Any,
    weights: Any,
    bits: int,
    lowest: int,
    periods: tuple[float, ...],
    geodesic: bool,
    values: bool,
    strips: int,
) -> Any:
    """A row for each atom: the gradient, and then the value if it is wanted."""
    (count, size), dtype = x.shape, tables.dtype
    y, weights, height = x.T.astype(dtype), weights.astype(dtype), -(-count // strips)

    def shortest(gap: Any, period: Any) -> Any:
        turns = 1 / np.where(period, period, np.inf)
        return gap - jnp.asarray(period, dtype) * jnp.rint(gap * jnp.asarray(turns, dtype))

    def strip(rows: Any) -> Any:
        gaps = rows[:, :, None] - y[:, None]
        gaps = shortest(gaps, np.array(periods)[:, None, None]) if any(periods) else gaps
        s = sum(gap * gap for gap in gaps) if size <= _FEW else (gaps * gaps).sum(0)
        stretch: Any = 1.0
        if geodesic:  # The derivative of angle^2 in chord^2.
            angle = 2 * jnp.arcsin(jnp.minimum(jnp.sqrt(s) / 2, 1))
            s, sine = angle * angle, jnp.sin(angle) + jnp.where(angle > 3, 2e-8, 0)
            stretch = angle / jnp.maximum(sine, jnp.finfo(dtype).tiny)
        row, u = _place(s, bits, lowest, tables.shape[2])
        pulls = 2 * weights * stretch * _polynomial(tables[1], row, u)
        psi = [weights * _polynomial(tables[0], row, u)] if values else []
        if size > _FEW:
            return jnp.vstack([(pulls * gaps).sum(2), *(terms.sum(1) for terms in psi)]).T
        terms = [pulls * gap for gap in gaps] + psi
        add = lambda a, b: [p + q for p, q in zip(a, b)]
        return jnp.stack(jax.lax.reduce(terms, [dtype.type(0)] * len(terms), add, [1]), 1)

    rows = jnp.pad(y, ((0, 0), (0, strips * height - count))).reshape(size, strips, height)
    found = jax.lax.map(strip, rows.swapaxes(0, 1))
    return found.reshape(strips * height, -1)[:count].astype(float)


class DeviceTable(OctaveTable):
    """A table whose sums among the sources are done on a device."""

    def __init__(self, host: OctaveTable, device: Device) -> None:
        vars(self).update(vars(host), device=device, _sent=None)

    device: Device
    _sent: Any

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sent": None}

    def sums(
        self,
        points: Array | None,
        sources: Array,
        weights: Array,
        periods: Array,
        geodesic: bool,
        values: bool = True,
    ) -> tuple[Array, Array]:
        if points is not None:  # These are probes, and few.
            return super().sums(points, sources, weights, periods, geodesic, values)
        device, x = self.device, sources.reshape(len(sources), -1)
        what = f"A sum over the pairs of {len(x):,} atoms"
        device.require_room(6 * x.size + self.tables.size, what, "Use fewer.")
        if device.single:  # It would lose the gaps in a cloud that lies far from the origin.
            x = x - x.mean(0)
        lowest = math.floor(2 * math.log2(self.between_nodes[0]))
        strips = min(len(x), -(-len(x) * x.size // (4 * device.block)))
        plan = self.bits, lowest, tuple(periods.tolist()), geodesic, values, strips
        with device.scope():
            if self._sent is None:  # Each power is a column, so that a card's reads lie together.
                most = np.finfo(device.dtype).max
                columns = self.tables.swapaxes(1, 2).clip(-most, most)
                self._sent = jax.device_put(np.ascontiguousarray(columns, device.dtype))
            found = np.asarray(_sums(self._sent, x, weights, *plan))
        gradient = found[:, : len(periods)].reshape(sources.shape)
        return found[:, len(periods) :].flatten(), gradient.copy()
