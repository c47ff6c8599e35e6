"""The base class of terms, and how solvers call one that a user has written."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.freezing import frozen
from wgf._base.precision import adopted
from wgf._base.tracing import succeeds, uses_jax
from wgf.geometry.domain import confined
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean
from wgf.kernels.base import NO_VALUES, Field
from wgf.kernels.differences import gradients
from wgf.kernels.noise import allowance, noise_of
from wgf.terms import probing
from wgf.terms.functional import Functional
from wgf.terms.traced import TracedValue, TracedVariation
from wgf.terms.traits import Traits

if TYPE_CHECKING:
    from wgf.terms.internal import DensityTable
    from wgf.terms.local import Stiffness

    #: A term on a space. A number is the height of a cap.
    Bound = Functional | DensityTable | Stiffness | float


class Term(Traits, ABC):
    """A term F(rho) of the energy. Subclass it, and write `value` and `variation`.

    Both get the measure as `points`, of shape (n,) on a line and (n, D) otherwise, and `weights`,
    of shape (n,), which sum to the problem's mass. A problem checks them against each other when it
    is built. It may declare any of the `Traits` as an attribute. A `value` that is written with
    ``jax.numpy`` needs no `variation`, and must then hold for weights of any sum.

    Examples
    --------
    >>> class SquaredMean(Term):
    ...     def value(self, points, weights):
    ...         return (weights @ points) ** 2 / 2
    ...     def variation(self, at, points, weights):
    ...         return (weights @ points) * at
    """

    pairwise = True

    @abstractmethod
    def value(self, points: Array, weights: Array) -> float:
        """F of the measure."""

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        """The first variation dF / d(rho) at each point of `at`, up to a constant."""
        measure = [np.asarray(x, dtype=np.float64) for x in (points, weights)]
        return _from_the_value(self, *measure).variation(np.asarray(at, dtype=np.float64), *measure)

    def gradient(self, at: Array, points: Array, weights: Array) -> Array:
        """The gradient of `variation` in `at`, in the shape of `at`. By default, by differences."""
        at = np.asarray(at, dtype=np.float64)
        space = Euclidean(at.shape[1] if at.ndim > 1 else 1)
        return gradients(lambda x: np.asarray(self.variation(x, points, weights)), at, space)

    def softened(self, radius: float) -> "Term":
        """A `steep` term, rounded off within this distance. Noisy atoms take it in its place."""
        return self

    def _on_space(self, space: Space, probes: Array) -> "Bound":
        """The checked term on a space. The library's own terms return a faster form."""
        return _Called(self, space, probes)


def _from_the_value(term: Term, points: Array, *rest: Any) -> TracedValue:
    """The traced form of a term that has no variation."""
    name = type(term).__name__
    advice = f"{name} has no variation. Write that method, or write its value with jax.numpy"
    if "jax" not in sys.modules:
        raise TypeError(f"{advice}.")
    traced = TracedValue(frozen(term.value))
    try:
        traced.gradient(points, points, *rest)
    except (TypeError, IndexError) as error:
        reason = str(error).splitlines()[0]
        raise TypeError(
            f"{advice}, with no NumPy and no `if` on its arguments: {reason}"
        ) from error
    return traced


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
        self.space, self.name, self.given, self.time = space, type(term).__name__, term, 0.0
        self.take_traits([term])
        self.costly = self.costly if term.declares("costly") else self.pairwise
        self.in_python = self.in_python or self.driven  # It is called afresh for each time.
        self.has_gradient = type(term).gradient not in (Term.gradient, None)
        rng, order = np.random.default_rng(0), np.argsort(probes.reshape(len(probes), -1)[:, 0])
        self.probed = measure = probes, np.full(len(probes), 1 / len(probes))
        self._adopt(term)
        psi = lambda at: self._variation(at, *measure)
        probing.require_numbers(f"{self.name}.variation", psi(probes[:7]), probes[:7])
        self.noise = noise_of(psi, space, probes)
        # Measures on the left and on the right too, for a term that is flat near some of them.
        for points in (probes[order[:5]], probes[order[-5:]], probes):
            weights = rng.dirichlet(np.full(len(points), 8.0))
            self._check(probes[:7], points, weights)
        psi = lambda at: self._variation(at, probes, weights)
        probing.require_periodic(f"{self.name}.variation", psi, space, probes, self.noise)
        if not (term.declares("smooth") or self.steep):
            label = f"{self.name}.variation"
            self.smooth = probing.is_smooth(label, psi, space, probes, self.noise)
        if self.quadratic:
            self._check_quadratic(probes, weights)
        self.magnitude = abs(self.value(probes, weights))
        self.jitter = allowance(self.noise, np.append(psi(probes), self.magnitude))

    def _adopt(self, term: Term) -> None:
        """Take its methods, and JAX's forms of them where it has those."""
        measure: tuple[Any, ...] = *self.probed, *self._when
        self.traced: TracedValue | TracedVariation | None = None
        self.term = SimpleNamespace(
            value=adopted(term.value, *measure),
            gradient=self.has_gradient and adopted(term.gradient, measure[0], *measure),
        )
        if type(term).variation is Term.variation:
            self.traced = _from_the_value(term, *measure)
            return
        self.term.variation = adopted(term.variation, measure[0], *measure)
        traced = TracedVariation(self.term.variation)
        if uses_jax(self.term.variation) and succeeds(
            lambda: traced.gradient(measure[0], *measure)
        ):
            self.traced = traced

    @property
    def _when(self) -> tuple[float, ...]:
        return (self.time,) if self.given.driven else ()

    def _check_quadratic(self, points: Array, weights: Array) -> None:
        value, pairs = self.value(points, weights), self.U(points, points)
        allowed = 1e-9 * np.abs(pairs).max() + allowance(self.noise, pairs)
        if not abs((claimed := weights @ pairs @ weights / 2) - value) <= allowed:
            raise ValueError(
                f"{self.name} is declared quadratic, but its value on some atoms is {value:.6g}, "
                f"where its pairs add up to {claimed:.6g}. Set quadratic = False."
            )

    def _check(self, at: Array, points: Array, weights: Array) -> None:
        """Moving mass toward an atom changes F at the rate Psi(atom) - mean of Psi."""
        label, step = f"{self.name}.variation", 1e-3
        value = np.asarray(self.term.value(points, weights, *self._when), dtype=np.float64)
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
            given = self.term.gradient(at, points, weights, *self._when)
            slopes = self._differences(at, points, weights)
            probing.require_gradient(
                f"{self.name}.gradient", label, given, slopes, at, self.space, bool(self.noise)
            )

    def _variation(self, at: Array, points: Array, weights: Array) -> Array:
        variation = (self.traced or self.term).variation
        return np.array(variation(at, points, weights, *self._when), dtype=np.float64)

    def _differences(self, at: Array, points: Array, weights: Array) -> Array:
        return gradients(lambda x: self._variation(x, points, weights), at, self.space, self.noise)

    def _gradient(self, at: Array, points: Array, weights: Array) -> Array:
        if self.has_gradient:
            return np.array(self.term.gradient(at, points, weights, *self._when), dtype=np.float64)
        if isinstance(self.traced, TracedVariation) and not self.smooth:
            return self._differences(at, points, weights)  # An atom sits on its own kink.
        if (
            self.traced
            and np.isfinite(found := self.traced.gradient(at, points, weights, *self._when)).all()
        ):
            return found
        return self._differences(at, points, weights)

    def value(self, sources: Array, weights: Array) -> float:
        owner = self.traced if isinstance(self.traced, TracedValue) else self.term
        value = owner.value(confined(self.space, sources), weights, *self._when)
        return float(np.asarray(value).item())

    def gradient(self, sources: Array, weights: Array) -> Array:
        sources = confined(self.space, sources)
        return self._gradient(sources, sources, weights)

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        sources = confined(self.space, sources)
        return self.value(sources, weights), self._variation(sources, sources, weights)

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        sources = confined(self.space, sources)
        return lambda points: self._variation(confined(self.space, points), sources, weights)

    def unscanned(self) -> list[Functional]:
        return [self]

    def at(self, time: float) -> Functional:
        if not self.driven:
            return self
        later = copy.copy(self)
        later.time = time
        return later

    def softened(self, radius: float) -> Functional:
        rounded = copy.copy(self)
        rounded._adopt(self.given.softened(radius))
        return rounded

    def virial(self, distance: float) -> float:
        if not self.steep:
            return 0.0
        x = self.probed[0][:1]
        at = np.concatenate([x, x])
        at.reshape(2, -1)[:, 0] += distance * np.exp([-0.01, 0.01])
        return float(np.diff(self.psi_of(x, np.ones(1))(self.space.retract(at)))[0] / 0.02)

    def V(self, points: Array) -> Array:
        """On measures of mass 1, U can hold all of a quadratic F."""
        return np.zeros(len(points)) if self.quadratic else super().V(points)

    def U(self, points: Array, others: Array) -> Array:
        if not self.quadratic:
            return super().U(points, others)
        columns = []
        for y in others[:, None]:  # The variation at an atom y is U(., y) but for a constant.
            psi = self.psi_of(y, np.ones(1))(np.concatenate([points, y]))
            columns.append(psi[:-1] - psi[-1] + 2 * self.value(y, np.ones(1)))
        return np.column_stack(columns)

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
