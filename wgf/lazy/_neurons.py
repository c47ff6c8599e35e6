"""Kernels that are a mean over unit neurons w of g(<w, x>) g(<w, x'>)."""

import copy
import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.activations.activation import Activation, Function, as_trainable
from wgf.lazy._infinite import InfiniteTiles, Polar
from wgf.lazy._kernel import Kernel, Tiles, finite
from wgf.lazy._slopes import PANEL, Slopes
from wgf.numerics.gegenbauer import upward
from wgf.numerics.harmonics import downward, extent

# Weights come from a stream of their own. Data drawn with the same seed would else equal them.
_WEIGHT_STREAM = 0x1A27
_PARAMETERS = "activation", "dim", "width", "seed"


class OverNeurons(Kernel):
    """What `NTK` and `RandomFeatures` share: their settings, their neurons and their sums."""

    activation: Activation
    width: int | None
    seed: int
    weights: Array | None
    #: Whether it is the tangent kernel, whose g is the slope.
    _tangent: ClassVar[bool]

    def __init__(self, activation: Any, dim: int, width: int | None = None, seed: int = 0) -> None:
        activation, dim = as_trainable(activation), checks.integer(dim, "dim")
        width = None if width is None else checks.integer(width, "width")
        seed, weights = checks.integer(seed, "seed", least=0), None
        if width is not None:
            checks.require_memory(
                12.0 * width * dim,
                f"A kernel of width {width:,}",
                "Leave the width out to get the infinite one.",
            )
            rng = np.random.default_rng([seed, _WEIGHT_STREAM])
            weights = rng.standard_normal(((width + 1) // 2 if self._tangent else width, dim))
            weights /= np.linalg.norm(weights, axis=1, keepdims=True)
            weights = np.concatenate([weights, weights[: width - len(weights)]])
        vars(self).update(activation=activation, dim=dim, width=width, seed=seed, weights=weights)

    def __setattr__(self, name: str, value: Any) -> None:
        """Keep the attributes, and the tables that are made from them, in step."""
        if name in _PARAMETERS:
            self.set_params(**{name: value})
        elif name != "weights":
            super().__setattr__(name, value)
        elif value is None:
            vars(self).update(weights=None, width=None)
        else:
            weights = checks.array(value, "weights").copy()
            if weights.shape[1:] != (self.dim,) or not len(weights):
                raise ValueError(
                    f"weights must have shape (m, {self.dim}), with one neuron per row, but it "
                    f"has shape {weights.shape}."
                )
            vars(self).update(weights=weights, width=len(weights))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), weights=copy.copy(self.weights))
        return twin

    def __repr__(self) -> str:
        rest = "" if self.width is None else f", width={self.width}, seed={self.seed}"
        return f"{type(self).__name__}({self.activation}, dim={self.dim}{rest})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, which a search of scikit-learn's can vary."""
        return {name: getattr(self, name) for name in _PARAMETERS}

    def set_params(self, **params: Any) -> Self:
        """Become the kernel with these arguments changed. An activation keeps the neurons."""
        if unknown := sorted(params.keys() - (known := self.get_params())):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}. It has: {list(known)}."
            )
        changed = type(self)(**known | params)
        if all(getattr(changed, name) == known[name] for name in ("dim", "width", "seed")):
            changed.weights = self.weights
        self.__dict__ = vars(changed)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    @property
    def _feature(self) -> Function:
        return self.activation.derivative if self._tangent else self.activation

    def _tiles(self, X: Array, Z: Array) -> Tiles:
        if self.weights is not None:
            width, half = len(self.weights), (len(self.weights) + 1) // 2
            shares = np.full(width, 1 / width)
            if np.array_equal(self.weights[half:], self.weights[: width - half]):
                shares = np.where(np.arange(half) < width - half, 2, 1) / width
            return FiniteTiles(
                self._feature, self._tangent, self.weights[: len(shares)], shares, X, Z
            )
        if self.dim == 1:  # The sphere is two points.
            return FiniteTiles(
                self._feature, self._tangent, np.array([[1.0], [-1.0]]), np.full(2, 0.5), X, Z
            )
        left = Polar(X, 1.0 if self._tangent else 1e-14)
        right = left if Z is X else Polar(Z, left.nominal)
        return InfiniteTiles(self._reaching(max(left.norms.max(), right.norms.max())), left, right)

    @cached_property
    def _slopes(self) -> dict[int, Slopes]:
        """Tables by the power of two that they reach to, filled on use."""
        return {}

    def _reaching(self, radius: float) -> Slopes:
        power = max(5, math.ceil(math.log2(PANEL * radius * extent(self.dim))))
        if power not in self._slopes:
            self._slopes[power] = Slopes(self.activation, self.dim, 2.0**power, self._tangent)
        return self._slopes[power]

    def _expand(self, radii: Array, count: int) -> tuple[Array, Array]:
        if self.width is not None:
            raise ValueError(
                f"A kernel of width {self.width} is not invariant under rotations, so it has no "
                "spectrum by degree. Leave the width out to get the infinite one."
            )
        slopes = self._reaching(radii.max())
        rows = np.array([slopes.exact(radius, count + 1)[0] for radius in radii]).T
        total, a = rows[0], rows[1:]
        a[a**2 < 1e-22 * total] = 0.0
        scale = radii / math.sqrt(self.dim) if self._tangent else 1.0
        weights = products = (a * scale)[:, :, None] * (a * scale)[:, None, :]
        if self._tangent:  # The factor <x, x'> moves each degree one step up and one step down.
            weights = downward(self.dim, count + 1)[1:, None, None] * products[1:]
            up = upward(self.dim, count + 1)[: count - 1, None, None]
            weights[1:] += up * products[: count - 1]
        weights, total = weights[:count], total * scale**2
        rest = total - np.einsum("lii->i", weights)
        return weights, np.where(rest > 1e-13 * total, rest, 0.0)


class FiniteTiles(Tiles):
    """Tiles of S_X diag(shares) S_Z^T, where S_X = g(X W^T); if `tangent`, times X Z^T / d."""

    def __init__(
        self, g: Function, tangent: bool, weights: Array, shares: Array, X: Array, Z: Array
    ) -> None:
        self.g, self.tangent, self.weights, self.shares = g, tangent, weights, shares
        self.X, self.Z = X, Z
        # Slopes are reused from tile to tile while they take less than 200 MB.
        self._keep = (len(X) + len(Z)) * len(weights) < 2.5e7
        self._kept: dict[tuple[int, ...], Array] = {}

    def _slopes(self, inputs: Array, rows: slice, neurons: slice) -> Array:
        key = id(inputs), rows.start, rows.stop, neurons.start
        if (slopes := self._kept.get(key)) is None:
            slopes = self.g(inputs[rows] @ self.weights[neurons].T)
            slopes *= np.sqrt(self.shares[neurons] / inputs.shape[1] ** self.tangent)
            if self._keep:
                self._kept[key] = slopes
        return slopes

    def __call__(self, rows: slice, columns: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            mean = sum(
                self._slopes(self.X, rows, neurons) @ self._slopes(self.Z, columns, neurons).T
                for neurons in spans(len(self.weights), 512)
            )
            inner = self.X[rows] @ self.Z[columns].T if self.tangent else np.ones(())
            return finite(mean * inner)
