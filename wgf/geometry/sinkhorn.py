"""The Sinkhorn divergence between masses on one lattice, at a blur as fine as its spacing.

With the squared distance as the cost, OT(a, b) - OT(a, a) / 2 - OT(b, b) / 2 differs from W2^2 by
O(epsilon^2) (Chizat, Roussillon, Leger, Vialard and Peyre 2020). The kernel separates by axis, and
along a line only a window of it counts, so a soft c-transform takes time in step with the nodes.
Sinkhorn's iteration would need as many sweeps as there are nodes, so Newton's method leads it.
Potentials are in units of epsilon.
"""

from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import ordered_kernel

#: A term that is this far below the largest of its sum, in logs, is left out.
_DEPTH = 30.0
#: The nodes along a side of a block of the preconditioner.
_BLOCK = 6
#: A first bound on the change of a potential in a step, and the most steps.
_RADIUS, _MOST_STEPS = 64.0, 60


class Blur(NamedTuple):
    """Along each axis: epsilon over the squared spacing, and whether the nodes close a ring."""

    widths: tuple[float, ...]
    periodic: tuple[bool, ...]


class Divergence(NamedTuple):
    """Its value, what the iteration may have left of it, and the potential of the first measure."""

    value: float
    error: float
    potential: Array


@ordered_kernel
def _windows(logs: Array, width: float, pad: int) -> Array:
    """For each line and node i, the first, the largest and the last term j that count.

    The terms are logs[j] - (i + pad - j)^2 / width. All three places rise with i, and the largest
    terms are the upper envelope of parabolas (Felzenszwalb and Huttenlocher 2012).
    """
    lines, length = logs.shape
    count = length - 2 * pad
    found = np.zeros((lines, count, 3), np.int32)
    peaks, starts = np.empty(length, np.int64), np.empty(length)
    for line in range(lines):
        row, out, top = logs[line], found[line], -1
        for j in range(length):
            if row[j] > -np.inf:
                start = -np.inf
                while top >= 0:
                    k = peaks[top]
                    start = ((row[k] - row[j]) * width / (j - k) + j + k) / 2
                    if start > starts[top]:
                        break
                    top -= 1
                top += 1
                peaks[top], starts[top] = j, start
        if top < 0:
            out[:, 2] = -1
            continue
        last, first = length - 1, 0
        for i in range(count - 1, -1, -1):
            while starts[top] > i + pad:
                top -= 1
            j = peaks[top]
            least = row[j] - (i + pad - j) ** 2 / width - _DEPTH
            while last > j and row[last] - (i + pad - last) ** 2 / width < least:
                last -= 1
            out[i, 1], out[i, 2] = j, last
        for i in range(count):
            j = out[i, 1]
            least = row[j] - (i + pad - j) ** 2 / width - _DEPTH
            while first < j and row[first] - (i + pad - first) ** 2 / width < least:
                first += 1
            out[i, 0] = first
    return found


@ordered_kernel
def _soft_maxima(
    logs: Array, width: float, pad: int, windows: Array, wanted: Array
) -> tuple[Array, Array, Array, Array]:
    """The log of each sum that is `wanted`, transposed; and the terms' shares, as sparse rows."""
    lines, count, _ = windows.shape
    sums, ends = np.full((count, lines), -np.inf), np.zeros(count * lines + 1, np.int32)
    for i in range(count):
        for line in range(lines):
            size = wanted[i, line] * (windows[line, i, 2] + 1 - windows[line, i, 0])
            ends[i * lines + line + 1] = ends[i * lines + line] + size
    shares, columns = np.empty(ends[-1]), np.empty(ends[-1], np.int32)
    for line in range(lines):
        row = logs[line]
        for i in range(count):
            start, end = ends[i * lines + line], ends[i * lines + line + 1]
            j, peak = windows[line, i, 0], windows[line, i, 1]
            most, total = row[peak] - (i + pad - peak) ** 2 / width, 0.0
            for k in range(start, end):
                shares[k] = np.exp(row[j] - (i + pad - j) ** 2 / width - most)
                columns[k] = line * count + ((j - pad) % count if pad else j)
                total += shares[k]
                j += 1
            for k in range(start, end):
                shares[k] /= total
            if total:
                sums[i, line] = most + np.log(total)
    return sums, shares, columns, ends


def _reach(width: float) -> int:
    return int(np.sqrt(_DEPTH * width)) + 1


def _transform(logs: Array, blur: Blur, wanted: Array) -> tuple[Array, Any, Any]:
    """Minus the log of the kernel times exp(`logs`), at the nodes that are `wanted`, or else 0.

    With it come two sparse matrices, whose product has the law of each node's partner in its rows.
    """
    from scipy.sparse import csr_array

    matrices = []
    for k, where in (
        (1, np.broadcast_to(wanted.T.any(1, keepdims=True), wanted.T.shape)),
        (0, wanted),
    ):
        pad = blur.periodic[k] * (logs.shape[1] // 2 + _reach(blur.widths[k]))
        lines = np.pad(logs, ((0, 0), (pad, pad)), "wrap")
        windows = _windows(lines, blur.widths[k], pad)
        logs, *rows = _soft_maxima(lines, blur.widths[k], pad, windows, where.copy())
        matrices.append(csr_array(tuple(rows), shape=(logs.size,) * 2))
    return np.where(wanted, -logs, 0.0), matrices[1], matrices[0]


def _own_cost(masses: Array, blur: Blur) -> float:
    """OT(a, a) / 2. No mass goes far, so this needs no logs."""
    from scipy.ndimage import convolve1d

    held, scaling = masses > 0, np.sqrt(masses)
    for _ in range(60):
        blurred = scaling
        for k, (width, periodic) in enumerate(zip(*blur)):
            weights = np.exp(-(np.arange(-_reach(width), _reach(width) + 1) ** 2) / width)
            blurred = convolve1d(blurred, weights, k, mode="wrap" if periodic else "constant")
        ratios = (scaling * blurred)[held] / masses[held]
        # The dual value is short of its maximum by less than this.
        if masses[held] @ np.log(ratios) ** 2 < 1e-15:
            break
        scaling[held] /= ratios**0.65
    return float(masses[held] @ (np.log(scaling[held] / masses[held]) + (1 - ratios) / 2))


class _Newton:
    """Steps for the potential of `a`, when that of `b` is its transform.

    The Hessian is the Laplacian of a walk from a node to its partner and back. Conjugate gradients
    solve with it, helped by its exact restriction to blocks, which knows of gaps and of seams.
    """

    def __init__(self, a: Array, b: Array, outer: Any, inner: Any) -> None:
        from scipy.sparse import csr_array, diags_array

        self.b, self.outer, self.inner = b.ravel(), outer, inner
        self.received = self.b @ outer @ inner
        self.gradient, self.masses = a.ravel() - self.received, a.ravel() + 1e-200
        rows, columns = np.indices(a.shape) // _BLOCK
        self.blocks = (rows * (columns.max() + 1) + columns).ravel()
        joined = inner @ csr_array((np.ones(a.size), self.blocks, np.arange(a.size + 1)))
        joined = _pruned(outer @ _pruned(joined))
        links = joined.T @ (diags_array(self.b) @ joined)
        links = links - diags_array(links.diagonal())
        self.coarse = diags_array(links.sum(1)) - links

    def step(self, radius: float) -> Array:
        """By the maximum principle, the damping keeps each change within the `radius`."""
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import LinearOperator, cg, splu

        damping = np.abs(self.gradient) / radius + 1e-11 * self.masses
        diagonal, blocks = self.received + damping, self.blocks
        coarse = (self.coarse + diags_array(np.bincount(blocks, damping))).tocsc()
        factors = splu(coarse, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        roots = np.sqrt(diagonal)

        def hessian(v: Array) -> Array:
            means = self.outer @ (self.inner @ (v / roots))
            return v - (self.b * means) @ self.outer @ self.inner / roots

        def guess(r: Array) -> Array:
            return r + roots * factors.solve(np.bincount(blocks, r * roots))[blocks]

        H, M = (LinearOperator((roots.size,) * 2, f, dtype=float) for f in (hessian, guess))
        return cg(H, self.gradient / roots, rtol=0.03, maxiter=40, M=M)[0] / roots


def _pruned(shares: Any) -> Any:
    shares.data[shares.data < 1e-5] = 0
    shares.eliminate_zeros()
    return shares


def divergence(a: Array, b: Array, blur: Blur, potential: Array, known: float) -> Divergence:
    """The divergence over epsilon, from a guess at the `potential` of `a`.

    It is found to 1e-4 of its sum with `known`.
    """
    with np.errstate(divide="ignore"):
        log_a, log_b = np.log(a), np.log(b)
    own = _own_cost(a, blur) + _own_cost(b, blur)

    def swept(f: Array) -> tuple[Array, float]:
        g = _transform(log_a + f, blur, b > 0)[0]
        f = _transform(log_b + g, blur, a > 0)[0]
        return f, float(np.sum(a * f + b * g)) - own

    (f, value), radius, newton = swept(potential), _RADIUS, None
    for _ in range(_MOST_STEPS):
        if newton is None:
            g, *plan = _transform(log_a + f, blur, b > 0)
            newton, value = _Newton(a, b, *plan), float(np.sum(a * f + b * g)) - own
        step = newton.step(radius)
        gain = float(newton.gradient @ step) / 2
        error = abs(gain) * max(1, _RADIUS / radius)
        if error < 1e-4 * (abs(value) + known) + 1e-15:
            break
        trial, higher = swept(f + step.reshape(f.shape))
        if higher - value < gain / 4:
            radius = min(radius, np.abs(step).max()) / 4
        elif higher - value > gain * 0.7:
            radius *= 3
        if higher > value:
            f, value, newton = trial, higher, None
    return Divergence(value, error, _transform(log_b + g, blur, np.full(a.shape, True))[0])
