"""Labels from a known function of random inputs."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.functions import digest
from wgf.activations.activation import as_activation
from wgf.data.covariance import Covariance
from wgf.data.source import Examples, Source, as_inputs
from wgf.numerics.cubature import corners

#: The fixed draws spread at most this many coordinates evenly.
_MOST_EVEN = 16


class Synthetic(Source):
    """y = target(x) + noise * G, with G a standard Gaussian."""

    noise: float
    inputs = "gaussian"
    covariance: Covariance | None = None
    #: The labels depend on this many first coordinates, if that is known.
    rank = 0

    def target(self, X: ArrayLike) -> Array:
        """The noiseless labels f*(x)."""
        return self._target(as_inputs(X, self.dim))

    def _noiseless(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        X = self._coloured(self._law(rng, (n, self.dim)))
        return X, self._target(X)

    def _take_covariance(self, covariance: Any) -> None:
        if covariance is None:
            return
        if self.inputs != "gaussian":
            raise ValueError(
                f"A covariance needs Gaussian inputs, but these are {self.inputs!r}. Leave out one "
                "of the two."
            )
        self.covariance = Covariance(covariance, self.dim)

    def _coloured(self, z: Array) -> Array:
        return z if self.covariance is None else self.covariance.coloured(z)

    def _with_covariance(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | ({"covariance": self.covariance.settings} if self.covariance else {})

    def require_isotropic(self, what: str, remedy: str) -> None:
        """Refuse a covariance."""
        if self.covariance is not None:
            raise ValueError(
                f"{what} needs isotropic inputs, but these have a covariance. {remedy}"
            )

    @abstractmethod
    def _target(self, X: Array) -> Array: ...

    def _law(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        if self.inputs == "hypercube":
            return 2.0 * rng.integers(2, size=shape, dtype=np.int8) - 1
        X = rng.standard_normal(shape)
        if self.inputs == "sphere":
            X *= np.sqrt(self.dim) / np.linalg.norm(X, axis=1, keepdims=True)
        return X

    def _noisy(self, y: Array, rng: np.random.Generator) -> Array:
        return y + self.noise * rng.standard_normal(y.shape) if self.noise else y

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        X, y = self._noiseless(n, rng)
        return X, self._noisy(y, rng)

    def fixed(self, count: int, number: int = 0, noiseless: bool = False) -> Examples:
        """The coordinates that matter are spread evenly, which makes a mean far more exact."""
        rng = self._fixed_stream(count, number)
        exact = noiseless or not self.noise
        if exact and self.inputs == "hypercube" and self.dim <= np.log2(count):
            X = corners(self.dim)
            return Examples(X, self._target(X), self.noise, drawn=False)
        X, rank = self._law(rng, (count, self.dim)), min(self.rank, _MOST_EVEN)
        if rank and self.inputs != "sphere":
            even = _even_gaussians(count, rank, rng)
            X[:, :rank] = even if self.inputs == "gaussian" else np.sign(even)
        X = self._coloured(X)
        if noiseless:
            return Examples(X, self._target(X), self.noise)
        return Examples(X, self._noisy(self._target(X), rng))


def _even_gaussians(count: int, dim: int, rng: np.random.Generator) -> Array:
    """Sobol's points with a random digital shift, so that each is still a standard Gaussian."""
    from scipy.special import ndtri
    from scipy.stats.qmc import Sobol

    points = Sobol(dim, scramble=False).random_base2((count - 1).bit_length())[:count]
    digits = (points * 2**30).astype(np.int64) ^ rng.integers(2**30, size=dim)
    return ndtri((digits + 0.5) / 2**30)


class SingleIndex(Synthetic):
    """y = link(x_1) + noise * G. The hidden direction is the first axis.

    Parameters
    ----------
    dim
        The dimension d of the inputs.
    link
        A name, a `Hermite` or a NumPy function.
    noise
        The standard deviation of the label noise.
    inputs
        ``"gaussian"`` for N(0, I), or ``"sphere"`` for the uniform law at radius sqrt(d).
    covariance
        That of Gaussian inputs, if it is not I: a matrix, or its diagonal.
    """

    rank = 1

    def __init__(
        self,
        dim: int,
        link: Any,
        noise: float = 0.0,
        inputs: str = "gaussian",
        covariance: ArrayLike | None = None,
    ) -> None:
        self.dim = checks.integer(dim, "dim")
        self.link = as_activation(link, "link")
        self.noise = checks.number(noise, "noise", least=0)
        self.inputs = checks.choice(inputs, "inputs", ["gaussian", "sphere"])
        self._take_covariance(covariance)

    def __repr__(self) -> str:
        return f"SingleIndex({self.dim}, {self.link}, noise={self.noise}, inputs={self.inputs!r})"

    @property
    def direction(self) -> Array:
        """The hidden unit vector w*."""
        return np.eye(1, self.dim)[0]

    def _target(self, X: Array) -> Array:
        return self.link(X[:, 0])

    def settings(self) -> dict[str, Any]:
        law = {"dim": self.dim, "noise": self.noise, "inputs": self.inputs}
        return self._with_covariance({"name": "SingleIndex", "link": self.link.settings, **law})


class Teacher(Synthetic):
    """y = sum over j of outer[j] * activation(<weights[j], x>) + noise * G, for Gaussian x.

    Parameters
    ----------
    weights
        Shape (k, d), at any norms.
    outer
        Shape (k,). The sum is not divided by k.
    activation
        A name, a `Hermite` or a NumPy function.
    noise
        The standard deviation of the label noise.
    covariance
        That of Gaussian inputs, if it is not I: a matrix, or its diagonal.
    """

    def __init__(
        self,
        weights: ArrayLike,
        outer: ArrayLike,
        activation: Any,
        noise: float = 0.0,
        covariance: ArrayLike | None = None,
    ) -> None:
        self.weights = np.atleast_2d(checks.array(weights, "weights")).copy()
        self.outer = np.atleast_1d(checks.array(outer, "outer")).copy()
        shape = self.weights.shape
        if len(shape) != 2 or not self.weights.size or self.outer.shape != shape[:1]:
            raise ValueError(
                "A teacher needs weights of shape (k, d) and outer of shape (k,), "
                f"but they have shapes {shape} and {self.outer.shape}."
            )
        self.dim = shape[1]
        self.activation = as_activation(activation)
        self.noise = checks.number(noise, "noise", least=0)
        self._take_covariance(covariance)

    def __repr__(self) -> str:
        return f"Teacher({len(self.outer)} {self.activation} neurons, dim={self.dim})"

    def _target(self, X: Array) -> Array:
        return self.activation(X @ self.weights.T) @ self.outer

    def settings(self) -> dict[str, Any]:
        law = {"dim": self.dim, "noise": self.noise, "digest": digest(self.weights, self.outer)}
        return self._with_covariance(
            {"name": "Teacher", "activation": self.activation.settings, **law}
        )
