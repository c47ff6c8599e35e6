"""The temperature's term of the energy, and the slope that it adds, for cells."""

import math
from dataclasses import dataclass

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Cells, cell_nodes
from wgf.geometry.spaces import TURN, Circle
from wgf.problems.volume import AngleVolume


@dataclass(frozen=True)
class Diffusion:
    """T times the integral of rho log rho, or of rho^p / (p - 1).

    On a reduced coordinate, rho is a density against a `volume`, and `exponent` is 1.
    """

    temperature: float
    exponent: float = 1.0
    volume: AngleVolume | None = None

    def cell_volumes(self, nodes: Array, shares: Array) -> tuple[Array, Array, Array]:
        """The log of each cell's mean volume; and at each node, (log v)' and v over that mean."""
        assert self.volume is not None
        logs, slopes = self.volume.log(nodes), self.volume.slope(nodes)
        top = logs.max(0)
        relative = np.exp(logs - top)
        mean = shares @ relative
        return top + np.log(mean), slopes, relative / mean

    def log_volumes(self, edges: Array) -> Array:
        """The log of each cell's mean volume."""
        if self.volume is None or not self.temperature:
            return np.zeros(len(edges) - 1)
        return self.cell_volumes(*cell_nodes(edges))[0]

    def energy(self, cells: Cells) -> float:
        """The temperature's term. It is infinite if a cell with mass has no width."""
        if not self.temperature:
            return 0.0
        held = cells.masses > 0
        if self.exponent > 1:
            terms = cells.density[held] ** (self.exponent - 1) / (self.exponent - 1)
        else:
            terms = np.log(cells.density[held]) - self.log_volumes(cells.edges)[held]
        return self.temperature * float(np.sum(cells.masses[held] * terms))

    def slope(self, cells: Cells, psi: Array) -> float:
        """The integral of |grad(Psi + T log rho)|^2, from the mean of Psi over each cell."""
        T, p = self.temperature, self.exponent
        phi = psi - T * self.log_volumes(cells.edges)
        (left, right), rise, distance = _faces(cells, phi)
        if p > 1:
            rise = rise + T * p / (p - 1) * (right ** (p - 1) - left ** (p - 1))
            face = np.minimum((left + right) / 2, 2 * np.where(rise < 0, left, right))
            return float(np.sum(face * rise**2 / distance))
        # In terms of sqrt(rho) an empty cell is no trouble, and a Gibbs state has no slope.
        a, b = np.sqrt(left), np.sqrt(right)
        return float(np.sum((log_mean(a, b) * rise + 2 * T * (b - a)) ** 2 / distance))

    def resolution(self, cells: Cells) -> float:
        """The slope that averaging over these cells gives to a density that has none."""
        if not self.temperature:
            return 0.0
        (left, right), _, distance = _faces(cells, cells.masses)
        face = (left + right) / 2
        change = np.abs(right - left) / np.maximum(left + right, 1e-300)
        push = self.temperature * face ** (self.exponent - 1) * np.minimum(2 * change, 1) ** 3 / 12
        return float(np.sum(face * push**2 / distance))


def _faces(cells: Cells, phi: Array) -> tuple[tuple[Array, Array], Array, Array]:
    """The densities either side of each face, the rise of phi, and the distance between centres."""
    rho, widths, space = cells.density, np.diff(cells.edges), cells.space
    if isinstance(space, Circle) and widths.sum() > TURN - 1e-9:
        rho, phi, widths = (np.append(v, v[0]) for v in (rho, phi, widths))
    else:  # Where the cells stop short of a wall, an empty cell lies beyond.
        low, high = space._walls if space else (-np.inf, np.inf)
        ends = int(cells.edges[0] > low + widths[0]), int(cells.edges[-1] < high - widths[-1])
        if any(ends):
            rho = np.pad(rho, ends)
            phi, widths = np.pad(phi, ends, "edge"), np.pad(widths, ends, "edge")
    return (rho[:-1], rho[1:]), np.diff(phi), np.maximum(widths[1:] + widths[:-1], 1e-300) / 2


def log_mean(a: Array, b: Array) -> Array:
    """(b - a) / log(b / a), the mean of an exponential from a to b; 0 if either is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(b - a) <= 1e-5 * a, (a + b) / 2, (b - a) / (np.log(b) - np.log(a)))


def mean_rate(first: float, last: float) -> float:
    """The mean of a rate over a step, from its ends. Exact if it decays exponentially."""
    if min(first, last) <= 0 or abs(last - first) <= 1e-5 * first:
        return (first + last) / 2
    return (last - first) / math.log(last / first)
