"""The base class of terms, and how solvers call one that a user has written."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.precision import adopted
from wgf.geometry.domain import confined
from wgf.geometry.measures import cell_nodes
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean
from wgf.kernels.base import NO_VALUES, Field
from wgf.kernels.differences import gradients
from wgf.kernels.noise import allowance, noise_of
from wgf.terms import probing
from wgf.terms.functional import CellForm, Functional

if TYPE_CHECKING:
    from wgf.terms.internal import DensityTable

    #: A term on a space. A number is the height of a cap.
    Bound = Functional | DensityTable | float


class Term(ABC):
    """A term F(rho) of the energy. Subclass it, and write `value` and `variation`.

    Both get the measure as `points`, of shape (n,) on a line and (n, D) otherwise, and `weights`,
    of shape (n,) and sum 1. A problem checks them against each other when it is built.

    Attributes
    ----------
    convex
        Set it to True if F is convex along mixtures of measures. `certify` takes your word.
    pairwise
        Set it to False if the methods cost O(n). Until then solvers allow for O(n^2), and by
        default take fewer atoms and cells.

    Examples
    --------
    >>> class SquaredMean(Term):
    ...     def value(self, points, weights):
    ...         return (weights @ points) ** 2 / 2
    ...     def variation(self, at, points, weights):
    ...         return (weights @ points) * at
    """

    convex = False
    pairwise = True

    @abstractmethod
    def value(self, points: Array, weights: Array) -> float:
        """F of the measure."""

    @abstractmethod
    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        """The first variation dF / d(rho) at each point of `at`, up to a constant."""

    def gradient(self, at: Array, points: Array, weights: Array) -> Array:
        """The gradient of `variation` in `at`, in the shape of `at`. By default, by differences."""
        at = np.asarray(at, dtype=np.float64)
        space = Euclidean(at.shape[1] if at.ndim > 1 else 1)
        return gradients(lambda x: np.asarray(self.variation(x, points, weights)), at, space)

    def _on_space(self, space: Space, probes: Array) -> "Bound":
        """The checked term on a space. The library's own terms return a faster form."""
        return _Called(self, space, probes)


def as_terms(terms: Any) -> list[Term]:
    """Check a user's `terms` argument."""
    listed = [terms] if isinstance(terms, Term) else terms
    if not isinstance(listed, list | tuple):
        raise TypeError(f"terms must be a list of terms from wgf.terms, but it is {terms!r}.")
    for term in listed:
        if not isinstance(term, Term):
            hint = (
                "Add its brackets"
                if isinstance(term, type)
                else "Wrap a function V as Potential(V)"
            )
            raise TypeError(f"terms must hold terms from wgf.terms, but one is {term!r}. {hint}.")
    return list(listed)


def bind(terms: Any, space: Space, probes: Array) -> "list[tuple[str, Bound]]":
    """Each term's name, and its checked form on the space."""
    return [(type(term).__name__, term._on_space(space, probes)) for term in as_terms(terms)]


class _Called(Functional):
    """A user's term, whose methods are called as they are."""

    def __init__(self, term: Term, space: Space, probes: Array) -> None:
        self.space, self.name = space, type(term).__name__
        self.convex, self.pairwise = bool(term.convex), bool(term.pairwise)
        self.costly = self.pairwise
        self.has_gradient = type(term).gradient not in (Term.gradient, None)
        rng, order = np.random.default_rng(0), np.argsort(probes.reshape(len(probes), -1)[:, 0])
        measure = probes, np.full(len(probes), 1 / len(probes))
        self.term = SimpleNamespace(
            value=adopted(term.value, *measure),
            variation=adopted(term.variation, probes, *measure),
            gradient=self.has_gradient and adopted(term.gradient, probes, *measure),
        )
        psi = lambda at: self._variation(at, *measure)
        probing.require_numbers(f"{self.name}.variation", psi(probes[:7]), probes[:7])
        self.noise = noise_of(psi, space, probes)
        # Measures on the left and on the right too, for a term that is flat near some of them.
        for points in (probes[order[:5]], probes[order[-5:]], probes):
            weights = rng.dirichlet(np.full(len(points), 8.0))
            self._check(probes[:7], points, weights)
        psi = lambda at: self._variation(at, probes, weights)
        probing.require_periodic(f"{self.name}.variation", psi, space, probes, self.noise)
        self.smooth = probing.is_smooth(f"{self.name}.variation", psi, space, probes, self.noise)
        self.magnitude = abs(self.value(probes, weights))
        self.jitter = allowance(self.noise, np.append(psi(probes), self.magnitude))

    def _check(self, at: Array, points: Array, weights: Array) -> None:
        """Moving mass toward an atom changes F at the rate Psi(atom) - mean of Psi."""
        label, step = f"{self.name}.variation", 1e-3
        value = np.asarray(self.term.value(points, weights), dtype=np.float64)
        if value.size != 1 or not np.isfinite(value).all():
            raise ValueError(f"{self.name}.value must return one finite number, not {value}.")
        probing.require_numbers(label, self._variation(at, points, weights), at)
        psi = probing.require_numbers(label, self._variation(points, points, weights), points)
        claimed, moves = psi - weights @ psi, np.eye(len(points)) - weights
        F = lambda h: np.array([self.value(points, weights + h * move) for move in moves])
        near, far = ((F(h) - F(-h)) / (2 * h) for h in (step, 2 * step))
        found = near + (near - far) / 3
        round_off = 1e-10 * (abs(value.item()) + np.abs(psi).max())
        round_off += allowance(self.noise, np.append(psi, value)) / step
        allowed = 1e-6 * np.abs(found).max() + np.abs(near - far) + round_off
        if not (excess := np.abs(found - claimed) - allowed).max() <= 0:
            k = excess.argmax()
            raise ValueError(
                f"The value and the variation of {self.name} disagree. Moving mass to {points[k]} "
                f"changes the value at the rate {found[k]:.6g}, but the variation gives "
                f"{claimed[k]:.6g}. It must be dF/d(rho), and the value must use the weights."
            )
        if self.has_gradient:
            given, slopes = (
                f(at, points, weights) for f in (self.term.gradient, self._differences)
            )
            probing.require_gradient(
                f"{self.name}.gradient", label, given, slopes, at, self.space, bool(self.noise)
            )

    def _variation(self, at: Array, points: Array, weights: Array) -> Array:
        return np.array(self.term.variation(at, points, weights), dtype=np.float64)

    def _differences(self, at: Array, points: Array, weights: Array) -> Array:
        return gradients(lambda x: self._variation(x, points, weights), at, self.space, self.noise)

    def _gradient(self, at: Array, points: Array, weights: Array) -> Array:
        if self.has_gradient:
            return np.array(self.term.gradient(at, points, weights), dtype=np.float64)
        return self._differences(at, points, weights)

    def value(self, sources: Array, weights: Array) -> float:
        return float(np.asarray(self.term.value(confined(self.space, sources), weights)).item())

    def gradient(self, sources: Array, weights: Array) -> Array:
        sources = confined(self.space, sources)
        return self._gradient(sources, sources, weights)

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        sources = confined(self.space, sources)
        return self.value(sources, weights), self._variation(sources, sources, weights)

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        sources = confined(self.space, sources)
        return lambda points: self._variation(confined(self.space, points), sources, weights)

    def uncharted(self) -> list[Functional]:
        return [self]

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        sources = confined(self.space, sources)
        at = sources if points is None else confined(self.space, points)
        return Field(
            self.value(sources, weights) if points is None else np.nan,
            self._variation(at, sources, weights) if values else NO_VALUES,
            self._gradient(at, sources, weights),
        )

    def on_cells(self, edges: Array) -> CellForm:
        nodes, shares = cell_nodes(edges)

        def form(masses: Array, time: float) -> tuple[float, Array]:
            x, weights = confined(self.space, nodes.ravel()), np.outer(shares, masses).ravel()
            psi = self._variation(x, x, weights)
            return self.value(x, weights), shares @ psi.reshape(nodes.shape)

        return form
