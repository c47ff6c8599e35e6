"""The full space as a reduced coordinate sees it: a volume, and a Brownian motion."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.spaces import Sphere
from wgf.numerics.gegenbauer import half_gamma_ratio


@dataclass(frozen=True)
class Volume(ABC):
    """The density v of the volume of a space in R^dim, along one coordinate."""

    dim: int

    @abstractmethod
    def log(self, x: Array) -> Array:
        """log v."""

    @abstractmethod
    def slope(self, x: Array) -> Array:
        """The derivative of log v."""

    @abstractmethod
    def diffuse(self, x: Array, variance: float, rng: np.random.Generator) -> Array:
        """The coordinate after a Brownian step in full space, which has no singular drift."""

    def on_cells(self, edges: Array) -> tuple[Array, Array, Array]:
        """The log of each cell's mean v; and at each Gauss node, (log v)' and v over that mean."""
        nodes, shares = cell_nodes(edges)
        logs = self.log(nodes)
        top = logs.max(0)
        relative = np.exp(logs - top)
        mean = shares @ relative
        return top + np.log(mean), self.slope(nodes), relative / mean


class AngleVolume(Volume):
    """v = sin^(dim - 2), scaled to be a probability density on [0, pi]."""

    def log(self, x: Array) -> Array:
        # Through the cotangent, no digits are lost at the equator for a large dim to magnify.
        logs = np.log1p(self._cotangent(x) ** 2) / -2
        return (self.dim - 2) * logs + np.log(half_gamma_ratio((self.dim - 1) / 2) / np.sqrt(np.pi))

    def slope(self, x: Array) -> Array:
        return (self.dim - 2) * self._cotangent(x)

    @staticmethod
    def _cotangent(x: Array) -> Array:
        return np.tan(np.pi / 2 - x)

    def diffuse(self, x: Array, variance: float, rng: np.random.Generator) -> Array:
        """A geodesic step has a Gaussian part `along` the meridian, and a part `across` it.

        The squared length of that is chi-squared with dim - 2 degrees of freedom.
        """
        variance = Sphere(self.dim).geodesic_variance(variance)
        along = np.sqrt(variance) * rng.standard_normal(len(x))
        across = 2 * variance * rng.standard_gamma(self.dim / 2 - 1, len(x))
        length = np.sqrt(along * along + across) + 1e-300
        sine, cosine, stay, ratio = np.sin(x), np.cos(x), np.cos(length), np.sin(length) / length
        along *= ratio
        off_axis = np.sqrt((sine * stay + cosine * along) ** 2 + across * ratio * ratio)
        return np.arctan2(off_axis, cosine * stay - sine * along)


class RadiusVolume(Volume):
    """v is the area of the sphere of radius x, so that an entropy is the same as in full space."""

    def log(self, x: Array) -> Array:
        unit = math.log(2) + self.dim / 2 * math.log(math.pi) - math.lgamma(self.dim / 2)
        return unit + (self.dim - 1) * np.log(np.maximum(x, 1e-100))

    def slope(self, x: Array) -> Array:
        return (self.dim - 1) / np.maximum(x, 1e-100)

    def diffuse(self, x: Array, variance: float, rng: np.random.Generator) -> Array:
        along = x + np.sqrt(variance) * rng.standard_normal(len(x))
        return np.sqrt(along * along + variance * rng.chisquare(self.dim - 1, len(x)))
