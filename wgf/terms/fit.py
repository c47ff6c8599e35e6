"""A loss on finitely many moments of the measure."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.precision import adopted
from wgf._base.threads import spans
from wgf._base.tracing import Traced, succeeds, uses_jax
from wgf.geometry.domain import confined
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.space import Space
from wgf.kernels.base import NO_VALUES, Factors, Field
from wgf.kernels.differences import gradients
from wgf.kernels.losses import LOSSES, SEPARABLE, row_slopes
from wgf.kernels.noise import Noise, allowance, noise_of
from wgf.kernels.recurrence import Basis, padded
from wgf.terms import probing
from wgf.terms.functional import CellForm, Functional
from wgf.terms.term import Term

#: Features are computed for this many numbers at a time.
_BLOCK = 2**20
#: Fewer values of the features than this do not repay a series.
_WORTH_A_SERIES = 2000


class Fit(Term):
    """F = the mean over k of loss(f_k, target_k), where f_k = int g_k d(rho).

    Its first variation is the mean over k of loss'(f_k, target_k) g_k, which costs O(nK).

    Parameters
    ----------
    features
        Maps an array of n points to the values g_k, with shape (n, K).
    target
        Shape (K,). For the logistic and exponential losses, -1 and 1, or 0 and 1.
    loss
        ``"square"`` is (f - y)^2 / 2, ``"logistic"`` is log(1 + exp(-y f)), and
        ``"exponential"`` is exp(-y f).
    """

    convex, pairwise = True, False

    def __init__(
        self, features: Callable[[Array], ArrayLike], target: ArrayLike, loss: str = "square"
    ) -> None:
        probing.require_function("features", features)
        loss, y = checks.choice(loss, "loss", SEPARABLE), checks.array(target, "target")
        if not y.size or y.shape not in ((), (y.size,), (y.size, 1)):
            raise ValueError(f"target must have shape (K,), but it has shape {y.shape}.")
        y = y.flatten()
        if loss != "square" and np.isin(y, (0, 1)).all():
            y = 2 * y - 1
        if loss != "square" and (np.abs(y) != 1).any():
            raise ValueError(
                f"The {loss} loss needs targets of -1 and 1, or of 0 and 1, but these have the "
                f'values {np.unique(y)[:5]}. Recode them, or use loss="square".'
            )
        self._moments = _Moments(features, y, loss, Space())

    def value(self, points: Array, weights: Array) -> float:
        return self._moments.constant + self._moments.value(points, weights)

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        return self._moments.combined(at, self._moments.loss(points, weights)[1])

    def _on_space(self, space: Space, probes: Array) -> Functional:
        unbound = self._moments
        term = _Moments(adopted(unbound.function, probes), unbound.target, unbound.name, space)
        term.check(probes)
        return term


def _values(jax: Any, features: Any, x: Any) -> Any:
    return [features(x)]


def _pulled(jax: Any, features: Any, x: Any, shares: Any) -> Any:
    """The sum of ``shares[k] * g_k`` at each point, and its gradient."""
    psi, pull = jax.vjp(lambda at: features(at).reshape(len(at), -1) @ shares, x)
    return psi, pull(jax.numpy.ones_like(psi))[0]


class _Moments(Functional):
    """With the square loss, V = -mean(y_k g_k) and U = mean(g_k g_k')."""

    convex = True
    noise: Noise | None = None
    traced: Traced | None = None

    def __init__(self, function: Any, target: Array, name: str, space: Space) -> None:
        self.function, self.target, self.name, self.space = function, target, name, space
        self.quadratic = name == "square"
        self.constant = self.magnitude = self._loss_of(0 * target)[0]

    def check(self, probes: Array) -> None:
        """Refuse features of the wrong shape, and find out whether they have kinks."""
        for count in (len(probes), 5):  # Two sizes, lest n = K hide a transpose.
            self._features(probes[:count])
        mixture = np.random.default_rng(0).standard_normal(len(self.target))
        if uses_jax(self.function):
            traced = Traced(self.function)
            if succeeds(lambda: traced.by_rows(_pulled, [probes], mixture)):
                self.traced = traced
        psi = lambda x: self.combined(x, mixture)
        probing.require_numbers("A feature", psi(probes), probes)
        noise = noise_of(psi, self.space, probes)
        probing.require_periodic("each feature", psi, self.space, probes, noise)
        self.smooth = probing.is_smooth("A feature", psi, self.space, probes, noise)
        self.noise = noise and noise._replace(floor=noise.floor / np.linalg.norm(mixture))
        if noise:
            self.jitter = allowance(
                noise, self.variation(probes, np.full(len(probes), 1 / len(probes)))[1]
            )

    def _features(self, x: Array) -> Array:
        """Shape (n, K)."""
        x = confined(self.space, x)
        values = self.traced.by_rows(_values, [x])[0] if self.traced else self.function(x)
        values = np.asarray(values, dtype=np.float64)
        count = len(self.target)
        if values.shape != (len(x), count) and (values.shape, count) != ((len(x),), 1):
            raise ValueError(
                f"features must map {len(x)} points to shape ({len(x)}, {count}), with a column "
                f"for each entry of target, but it returned shape {values.shape}."
            )
        return values.reshape(len(x), count)

    @cached_property
    def _expansion(self) -> tuple[Basis, Array] | None:
        """On a bounded line, the features as Chebyshev series with shape (terms, K), if they are.

        The sums are then those of a smooth U, with no call of the features and no differences.
        """
        from scipy.fft import dct

        if not (self.space.is_bounded_line and self.smooth and len(self.target) <= 4096):
            return None
        (low, high), count = self.space.ends, 512
        nodes = low + (high - low) * (1 + np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
        series = dct(values := self._features(nodes), axis=0) / count
        series[0] /= 2
        size = np.abs(values).max()
        count = padded(len(np.trim_zeros(np.abs(series).max(1) > 1e-14 * size, "b")) or 1)
        basis, mixture = Basis(2, count, (low, high)), np.cos(np.arange(len(self.target)) ** 2)
        x = low + (high - low) * (np.arange(8192) + 0.5**0.5) / 8192  # For what the nodes miss.
        gaps = basis.series(x, series[:count] @ mixture) - self.combined(x, mixture)
        resolved = count < 480 and np.abs(gaps).max() <= 1e-11 * size
        return (basis, series[:count].copy()) if resolved else None

    def _blocks(self, count: int) -> list[slice]:
        return spans(count, max(1, _BLOCK // len(self.target)))

    def combined(self, x: Array, shares: Array) -> Array:
        """The sum of ``shares[k] * g_k`` at each point."""
        return np.concatenate([self._features(x[rows]) @ shares for rows in self._blocks(len(x))])

    def _loss_of(self, outputs: Array) -> tuple[float, Array]:
        slopes = np.array(outputs, dtype=np.float64)
        row_slopes(LOSSES.index(self.name), slopes[None], self.target[None], sums := np.empty(1))
        total = float(sums[0])
        return total / len(slopes) - self.constant, slopes / len(slopes)

    def loss(self, sources: Array, weights: Array) -> tuple[float, Array]:
        """F without its constant, and its derivative in each moment."""
        parts = [
            weights[rows] @ self._features(sources[rows]) for rows in self._blocks(len(sources))
        ]
        return self._loss_of(np.sum(parts, axis=0))

    def value(self, sources: Array, weights: Array) -> float:
        return self.loss(sources, weights)[0]

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        x = self.space.wrap(sources if points is None else points)
        if self.traced:
            (energy, shares), most = self.loss(sources, weights), self._blocks(2**14)[0].stop
            found = self.traced.by_rows(_pulled, [confined(self.space, x)], shares, most=most)
            return Field(energy, *found)
        if len(x) * len(self.target) > _WORTH_A_SERIES and self._expansion is not None:
            basis, series = self._expansion
            moments = basis.moments(self.space.wrap(sources), weights, np.ones(len(series)))
            energy, shares = self._loss_of(moments @ series)
            heights = basis.series(x, series @ shares) if values else NO_VALUES
            return Field(energy, heights, basis.series(x, series @ shares, derivative=True))
        energy, shares = self.loss(sources, weights)
        psi = lambda at: self.combined(at, shares)
        noise = self.noise and self.noise._replace(floor=self.noise.floor * np.linalg.norm(shares))
        return Field(energy, psi(x) if values else NO_VALUES, gradients(psi, x, self.space, noise))

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        energy, shares = self.loss(sources, weights)
        return energy, self.combined(sources, shares)

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        if self._expansion is not None:
            return super().psi_of(sources, weights)
        shares = self.loss(sources, weights)[1]
        return lambda points: self.combined(points, shares)

    def unscanned(self) -> list[Functional]:
        return [self]

    def V(self, points: Array) -> Array:
        if not self.quadratic:
            return super().V(points)
        return self.combined(points, self.target / -len(self.target))

    def U(self, points: Array, others: Array) -> Array:
        if not self.quadratic:
            return super().U(points, others)
        mine, theirs = map(self._features, (points, others))
        return mine @ theirs.T / len(self.target)

    def _cell_means(self, edges: Array) -> Array:
        """Shape (K, cells)."""
        (nodes, shares), count = cell_nodes(edges), len(self.target)
        what = f"A table of {count:,} features on {nodes.shape[1]:,} cells"
        checks.require_memory(32.0 * count * nodes.shape[1], what, "Use fewer cells.")
        return np.sum([share * self._features(x) for x, share in zip(nodes, shares)], axis=0).T

    def factors(self, edges: Array) -> Factors:
        means = self._cell_means(edges)
        return Factors(means, means / len(means))

    def on_cells(self, edges: Array) -> CellForm:
        means = self._cell_means(edges)

        def form(masses: Array, time: float) -> tuple[float, Array]:
            energy, shares = self._loss_of(means @ masses)
            return energy, shares @ means

        return form
