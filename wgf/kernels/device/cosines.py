"""Sums of a dot-product kernel over all pairs of neurons, in tiles that each serve both ways."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wgf._base.checks import Array
from wgf._base.device import Device
from wgf.kernels import tiles
from wgf.kernels.dot_products import TOLERANCE

#: A series takes this many terms in each pass over a tile.
_PASS = 16


def _passes(t: Any, tails: Any, odd: bool) -> Any:
    """How many a tile needs: after n terms, the rest is at most tails[n] |t|^(n - 1)."""
    terms = np.arange(_PASS, len(tails), _PASS)
    rest = tails[terms] * jnp.abs(t).max().astype(float) ** (2 * terms if odd else terms - 1)
    return 1 + jnp.sum(rest >= TOLERANCE)


def _powers(t: Any, table: Any, odd: bool) -> tuple[Any, ...]:
    passes, x, c = _passes(t, table[1], odd), t * t if odd else t, table[0].astype(t.dtype)

    def horner(n: Any, sums: tuple[Any, Any]) -> tuple[Any, Any]:
        k, slope = sums
        for term in jnp.unstack(c.reshape(-1, _PASS)[passes - 1 - n])[::-1]:
            k, slope = k * x + term, slope * x + k
        return k, slope

    k, slope = jax.lax.fori_loop(0, passes, horner, (jnp.zeros_like(t),) * 2)
    return (k * t, k + 2 * x * slope) if odd else (k, slope)


def _series(t: Any, table: Any, rows: Any, columns: Any) -> tuple[Any, ...]:
    """Also the kernel's derivatives in the norm of the row's neuron, and of the column's."""
    passes = _passes(t, table[1], False)

    def horner(n: Any, sums: tuple[Any, ...]) -> tuple[Any, ...]:
        k, slope, mine, theirs = sums
        part = lambda side: side.reshape(-1, _PASS, *side.shape[1:])[passes - 1 - n][::-1]
        for (c, d), (e, f) in zip(part(rows)[..., None], part(columns)):
            k, slope = k * t + c * e, slope * t + k
            mine, theirs = mine * t + d * e, theirs * t + c * f
        return k, slope, mine, theirs

    return jax.lax.fori_loop(0, passes, horner, (jnp.zeros_like(t),) * 4)


def _closed(kind: int, t: Any) -> tuple[Any, ...]:
    if kind == tiles.ARCSINE:
        t = t.clip(-(most := 1 - jnp.finfo(t.dtype).epsneg), most)
        return 2 / math.pi * jnp.arcsin(t), 2 / math.pi * jax.lax.rsqrt((1 - t) * (1 + t))
    slope = jnp.arccos(-t) / (2 * math.pi)
    return jnp.sqrt((1 - t) * (1 + t)) / (2 * math.pi) + slope * t, slope


def _in_tiles(x: Any, count: int, dtype: Any, axis: int = 0) -> Any:
    """With a first axis for the tiles, and padded with neurons that are 0 and have no weight."""
    padding, size = [(0, 0)] * x.ndim, 32 * -(-x.shape[axis] // (32 * count))
    padding[axis] = 0, count * size - x.shape[axis]
    x = jnp.pad(x.astype(dtype), padding)
    return jnp.moveaxis(x.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :]), axis, 0)


@partial(jax.jit, static_argnames=("kind", "odd", "slopes", "count", "dtype"))
def _sums(
    units: Any,
    weights: Any,
    table: Any,
    series: Any,
    kind: int,
    odd: bool,
    slopes: bool,
    count: int,
    dtype: Any,
) -> dict[str, Any]:
    """What each of the sums of a `Side` gains, by its name."""
    u, q = _in_tiles(units, count, dtype), _in_tiles(weights, count, dtype)
    c, weighted = _in_tiles(series, count, dtype, 2), u * q[..., None]
    wanted = {
        "values": kind != tiles.RELU_SLOPE,
        "gradients": slopes,
        "radial": kind == tiles.SERIES,
    }
    shape = lambda name: (u if name == "gradients" else q).shape
    totals = {name: jnp.zeros(shape(name)) for name in wanted if wanted[name]}

    def add(totals: dict[str, Any], pair: Any, diagonal: bool) -> tuple[dict[str, Any], None]:
        i, j = pair
        t = (u[i] @ u[j].T).clip(-1, 1)
        if diagonal and kind >= tiles.POWERS:  # A series is slowest here, so the caller adds it.
            t = jnp.where(jnp.eye(len(t), dtype=bool), 0, t)
        if kind == tiles.SERIES:
            k, slope, mine, theirs = _series(t, table, c[i], c[j])
        else:
            k, slope = _powers(t, table, odd) if kind == tiles.POWERS else _closed(kind, t)
            mine = theirs = k  # Neither is wanted.
        sides = [(i, j, k, slope, mine), (j, i, k.T, slope.T, theirs.T)]
        for to, of, k, slope, radial in sides[: 2 - diagonal]:
            parts = {
                "values": (k * q[of]).sum(1),
                "gradients": slope @ weighted[of],
                "radial": (radial * q[of]).sum(1),
            }
            totals = {name: total.at[to].add(parts[name]) for name, total in totals.items()}
        return totals, None

    totals = jax.lax.scan(partial(add, diagonal=True), totals, np.diag_indices(count))[0]
    if count > 1:
        totals = jax.lax.scan(partial(add, diagonal=False), totals, np.triu_indices(count, 1))[0]
    return {name: jnp.concatenate(total)[: len(units)] for name, total in totals.items()}


def _tile_count(device: Device, neurons: int) -> int:
    return -(-neurons // math.isqrt(device.block))


def gather(device: Device, kernel: tiles.Kernel, a: tiles.Side, b: tiles.Side) -> None:
    """`Kernel.gather`. Sums between two sets, such as students and teachers, stay on numba."""
    if a is not b:
        return kernel.gather(a, b)
    size, count = 6 * (a.units.size + a.series.size), len(a.units)
    device.require_room(size, f"A sum over the pairs of {count:,} neurons", "Use fewer.")
    # The number of terms changes from call to call, and each new shape is compiled.
    terms = max(_PASS, 1 << (kernel.table.shape[1] - 1).bit_length())
    table = np.pad(kernel.table, ((0, 0), (0, terms - kernel.table.shape[1])))
    series = np.zeros((terms if a.series.size else 0, 2, count))
    if a.series.size:
        series[: len(a.series), 0], series[: len(a.series), 1] = a.series, a.slopes
    plan = kernel.kind, kernel.odd, kernel.slopes, _tile_count(device, count), device.dtype
    with device.scope():
        gains = jax.device_get(_sums(a.units, a.weights, table, series, *plan))
    for name, gain in gains.items():
        np.add(getattr(a, name), gain, out=getattr(a, name))


@partial(jax.jit, static_argnames=("count", "dtype"))
def _largest(units: Any, count: int, dtype: Any) -> Any:
    u = _in_tiles(units, count, dtype)

    def of(pair: Any) -> Any:
        own = (pair[0] == pair[1]) & jnp.eye(u.shape[1], dtype=bool)
        return jnp.where(own, 0, jnp.abs(u[pair[0]] @ u[pair[1]].T)).max()

    return jax.lax.map(of, np.triu_indices(count)).max()


def largest_cosine(device: Device, units: Array) -> float:
    """The largest size of a cosine between two of these neurons."""
    what = f"A sum over the pairs of {len(units):,} neurons"
    device.require_room(2 * units.size, what, "Use fewer.")
    with device.scope():
        return float(_largest(units, _tile_count(device, len(units)), device.dtype))
