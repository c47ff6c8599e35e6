"""The base class of terms, and how solvers call one that a user has written."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import cell_nodes
from wgf.geometry.space import Space
from wgf.kernels.base import NO_VALUES, Field
from wgf.kernels.differences import gradients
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
        return gradients(lambda x: np.asarray(self.variation(x, points, weights)), at)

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
        self.term, self.space, self.name = term, space, type(term).__name__
        self.convex, self.pairwise = bool(term.convex), bool(term.pairwise)
        self.costly = self.pairwise
        self.has_gradient = type(term).gradient not in (Term.gradient, None)
        rng, order = np.random.default_rng(0), np.argsort(probes.reshape(len(probes), -1)[:, 0])
        # Measures on the left and on the right too, for a term that is flat near some of them.
        for points in (probes[order[:5]], probes[order[-5:]], probes):
            weights = rng.dirichlet(np.full(len(points), 8.0))
            self._check(space.wrap(probes[:7]), space.wrap(points), weights)
        psi = lambda at: self._variation(at, space.wrap(probes), weights)
        probing.require_periodic(f"{self.name}.variation", psi, space, probes)
        self.smooth = probing.is_smooth(f"{self.name}.variation", psi, space, probes)
        self.magnitude = abs(self.value(probes, weights))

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
        allowed = 1e-6 * np.abs(found).max() + np.abs(near - far) + round_off
        if not (excess := np.abs(found - claimed) - allowed).max() <= 0:
            k = excess.argmax()
            raise ValueError(
                f"The value and the variation of {self.name} disagree. Moving mass to {points[k]} "
                f"changes the value at the rate {found[k]:.6g}, but the variation gives "
                f"{claimed[k]:.6g}. It must be dF/d(rho), and the value must use the weights."
            )
        if self.has_gradient:
            given, slopes = self.term.gradient(at, points, weights), self._differences
            probing.require_gradient(
                f"{self.name}.gradient", label, given, slopes(at, points, weights), at, self.space
            )

    def _variation(self, at: Array, points: Array, weights: Array) -> Array:
        return np.array(self.term.variation(at, points, weights), dtype=np.float64)

    def _differences(self, at: Array, points: Array, weights: Array) -> Array:
        return gradients(lambda x: self._variation(x, points, weights), at, self.space.walls)

    def _gradient(self, at: Array, points: Array, weights: Array) -> Array:
        if self.has_gradient:
            return np.array(self.term.gradient(at, points, weights), dtype=np.float64)
        return self._differences(at, points, weights)

    def value(self, sources: Array, weights: Array) -> float:
        return float(np.asarray(self.term.value(self.space.wrap(sources), weights)).item())

    def gradient(self, sources: Array, weights: Array) -> Array:
        sources = self.space.wrap(sources)
        return self._gradient(sources, sources, weights)

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        sources = self.space.wrap(sources)
        return self.value(sources, weights), self._variation(sources, sources, weights)

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        sources = self.space.wrap(sources)
        return lambda points: self._variation(self.space.wrap(points), sources, weights)

    def uncharted(self) -> list[Functional]:
        return [self]

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        sources = self.space.wrap(sources)
        at = sources if points is None else self.space.wrap(points)
        return Field(
            self.value(sources, weights) if points is None else np.nan,
            self._variation(at, sources, weights) if values else NO_VALUES,
            self._gradient(at, sources, weights),
        )

    def on_cells(self, edges: Array) -> CellForm:
        nodes, shares = cell_nodes(edges)

        def form(masses: Array, time: float) -> tuple[float, Array]:
            x, weights = nodes.ravel(), np.outer(shares, masses).ravel()
            psi = self._variation(x, x, weights)
            return self.value(x, weights), shares @ psi.reshape(nodes.shape)

        return form
