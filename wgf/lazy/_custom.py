"""Users' kernels: a function h of <x, x'> / d, or a function of two arrays of inputs."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.threads import spans
from wgf.lazy._kernel import Kernel, Tiles, finite
from wgf.numerics.harmonics import log_multiplicities, sphere_rule, sphere_sums

# Round-off in a degree's weight grows as the root of its multiplicity.
_MOST_HARMONICS = 1e20


def require_callable(kernel: Any) -> None:
    """Refuse what cannot be a kernel in any dimension."""
    if not callable(kernel) or isinstance(kernel, type):
        raise TypeError(
            "kernel must be a wgf.lazy.NTK(activation, dim), a function of two input arrays, "
            f"or a function h(q) of q = <x, x'> / d, but it is {kernel!r}."
        )


def as_kernel(kernel: Any, dim: int) -> Kernel:
    """Resolve a kernel for inputs of dimension `dim`."""
    require_callable(kernel)
    if not isinstance(kernel, Kernel):
        return Custom(kernel, dim)
    if kernel.dim != dim:
        raise ValueError(
            f"The kernel has dim={kernel.dim}, but the inputs have dimension {dim}. "
            f"Build it with dim={dim}."
        )
    return kernel


def _takes_two(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return function.nin == 2
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return True
    positional = [p for p in parameters if p.kind <= p.VAR_POSITIONAL]
    if len(positional) != 1 and all(p.default is not p.empty for p in positional[1:]):
        # In h(q, power=2) the second is a setting; in k(X, Y=None) it is an input.
        return len(positional) > 1 and positional[1].default is None
    return len(positional) > 1 or positional[0].kind == positional[0].VAR_POSITIONAL


class Custom(Kernel):
    """A user's function as a kernel."""

    def __init__(self, function: Callable[..., Any], dim: int) -> None:
        self.function, self.dim = function, dim
        self._of_inputs = _takes_two(function)

    def _profile(self) -> Callable[[Array], Array]:
        return elementwise(self.function, np.array([-0.6, 0.1, 0.8]))

    def _matrix(self, X: Array, Z: Array) -> Array:
        if not self._of_inputs:
            q = X @ Z.T / self.dim
            # On the sphere round-off carries q past 1, where arccos has no value.
            q = np.where(np.abs(np.abs(q) - 1) < 1e-14, np.sign(q), q)
            return finite(self._profile()(q))
        values = np.array(self.function(X, Z), dtype=np.float64, order="C")
        if values.shape != (len(X), len(Z)):
            raise ValueError(
                f"Given {len(X)} and {len(Z)} inputs, the kernel must return a matrix of shape "
                f"{(len(X), len(Z))}, but it returned shape {values.shape}."
            )
        return finite(values)

    def _tiles(self, X: Array, Z: Array) -> Tiles:
        return _CustomTiles(self, X, Z)

    def _at(self, radii: Array, radius: float, cosines: Array) -> Array:
        """K between inputs of norms `radii` (rows) and `radius`, at `cosines` (columns)."""
        if not self._of_inputs:
            q = np.outer(radii * radius / self.dim, cosines)
            return finite(self._profile()(np.where(np.abs(q - 1) < 1e-14, 1.0, q)))
        X, parts = np.outer(radii, np.eye(1, self.dim)), []
        for part in spans(len(cosines), max(1, 2**22 // self.dim)):
            Z = np.zeros((part.stop - part.start, self.dim))
            Z[:, 0], Z[:, 1] = radius * cosines[part], radius * np.sqrt(1 - cosines[part] ** 2)
            parts.append(self._matrix(X, Z))
        return np.hstack(parts)

    def _require_invariance(self) -> None:
        X = np.random.default_rng(0).standard_normal((6, self.dim))
        X *= math.sqrt(self.dim) / np.linalg.norm(X, axis=1, keepdims=True)
        radius = np.sqrt([self.dim])
        turned = self._at(radius, radius[0], X[1:] @ X[0] / self.dim)
        if np.abs(self._matrix(X[:1], X[1:]) - turned).max() > 1e-6 * np.abs(turned).max():
            raise ValueError(
                "The kernel changes when both inputs are rotated, so it has no spectrum by degree. "
                "Use one that depends only on <x, x'> and the two norms."
            )

    def _expand(self, radii: Array, count: int) -> tuple[Array, Array]:
        self._require_invariance()
        logs = log_multiplicities(self.dim, count)
        roots = np.exp(logs[logs < math.log(_MOST_HARMONICS)] / 2)[:, None, None]
        u, weights = sphere_rule(self.dim, len(roots))
        sums, sizes, total = [], [], np.empty(len(radii))
        for i, radius in enumerate(radii):
            values = self._at(radii, radius, np.append(u, 1.0))
            values, total[i] = values[:, :-1], values[i, -1]
            sums.append(sphere_sums(u, values * weights, self.dim, len(roots)))
            sizes.append(np.sqrt(values**2 @ weights))
        series = roots * np.array(sums).T
        noise = roots * np.array(sizes).T * 1e-15 * (10 + np.arange(len(roots)))[:, None, None]
        series[np.abs(series) < noise] = 0.0
        diagonal = np.einsum("lii->li", series)
        rest = total - diagonal.sum(axis=0)
        blur = (np.einsum("lii->li", noise) * (diagonal != 0)).sum(axis=0)
        if (negative := np.vstack([diagonal, rest]) < -1e-4 * np.abs(total) - blur).any():
            raise ValueError(
                f"The kernel has negative weight at degree {np.argwhere(negative)[0, 0]}, so it is "
                "not positive semidefinite. A power series with no negative coefficient always is."
            )
        return series, np.where(rest > blur, rest, 0.0)


class ByOutput(Custom):
    """A kernel of K outputs, with shape (n, K, n', K), as a plain one of the pairs (x, k)."""

    def __init__(self, function: Callable[..., Any], dim: int, outputs: int) -> None:
        self.function, self.dim, self.outputs = function, dim + 1, outputs

    def pairs(self, X: Array) -> Array:
        """Each row with each output."""
        return np.column_stack([X.repeat(self.outputs, 0), np.tile(range(self.outputs), len(X))])

    def _matrix(self, X: Array, Z: Array) -> Array:
        (left, i), (right, j) = (np.unique(v[:, :-1], axis=0, return_inverse=True) for v in (X, Z))
        values, (k, m) = (
            np.asarray(self.function(left, right)),
            (v[:, -1].astype(int) for v in (X, Z)),
        )
        return finite(values[i.reshape(-1, 1), k[:, None], j.ravel(), m])


def for_outputs(kernel: Any, X: Array, outputs: int) -> Kernel:
    """Resolve a kernel for these inputs, and for labels with so many columns."""
    found = as_kernel(kernel, X.shape[1])
    if not (isinstance(found, Custom) and found._of_inputs):
        return found
    if len(shape := np.shape(kernel(X[:1].copy(), X[:1].copy()))) != 4:
        return found
    if shape[1] != outputs:
        raise ValueError(
            f"The kernel has {shape[1]} outputs, so y needs as many columns, not {outputs}."
        )
    return ByOutput(kernel, X.shape[1], outputs)


class _CustomTiles(Tiles):
    threaded = False

    def __init__(self, kernel: Custom, X: Array, Z: Array) -> None:
        self.kernel, self.X, self.Z = kernel, X, Z

    def __call__(self, rows: slice, columns: slice) -> Array:
        tile = self.kernel._matrix(self.X[rows].copy(), self.Z[columns].copy())
        on_diagonal = self.X is self.Z and rows == columns
        if on_diagonal and (gap := np.abs(tile - tile.T).max()) > 1e-5 * np.abs(tile).max():
            raise ValueError(
                f"A kernel must be symmetric, but K(x, x') and K(x', x) differ by {gap:.3g}. "
                "Use their mean."
            )
        return tile
