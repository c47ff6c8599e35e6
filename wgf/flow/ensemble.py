"""What an ensemble of a user's units is made of, and how a file knows the unit again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.freezing import frozen
from wgf._base.functions import signature
from wgf.data.source import as_inputs, is_sparse
from wgf.flow.architecture import Learner
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean
from wgf.kernels.own_loss import has_jumps
from wgf.kernels.units import Units

_RULE = "unit(theta, x) must be a JAX function of two vectors, of lengths {} and {}"


class UnitPredictor(Units):
    """`Units` that take users' inputs, as a `Predictor` does. It checks the user's function."""

    def __init__(self, unit: Any, dim: int, size: int, columns: Any, classes: Any) -> None:
        if not callable(unit):
            raise TypeError(f"{_RULE.format(size, dim)}, but it is {unit!r}.")
        self.name, self.columns, self.classes = getattr(unit, "__name__", "unit"), columns, classes
        try:
            super().__init__(frozen(unit), dim, size)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"{_RULE.format(size, dim)}, but it fails: {str(error).splitlines()[0]} Write it "
                "with jax.numpy, and use jnp.where in place of `if`."
            ) from error

    def __str__(self) -> str:
        return self.name

    def __call__(self, X: ArrayLike, points: Array, weights: Array) -> Array:
        """Shape (n,), or (n, K) for several outputs."""
        f = self.outputs(self.checked(X), points, weights)
        return f if self.outer > 1 else f[:, 0]

    def checked(self, X: Any, name: str = "X") -> Array:
        """A user's inputs."""
        return as_inputs(X, self.dim, self.columns, name)

    def real(self, what: str) -> "UnitPredictor":
        """Its units are no limit."""
        return self

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The name, and some values that tell this unit from another."""
        rng = np.random.default_rng(0)
        X, units = (rng.standard_normal((8, n)) / n**0.25 for n in (self.dim, self.size))
        table = np.arcsinh(
            np.nan_to_num(self.features(np.vstack([X, abs(X)]), np.vstack([units, abs(units)])))
        )
        return {"name": self.name, "values": list(signature(table.ravel()))}

    @cached_property
    def plain(self) -> dict[str, Any]:
        """As the values that JSON holds."""
        columns = self.columns and [str(name) for name in self.columns]
        return {
            "unit": self.settings,
            "dim": self.dim,
            "size": self.size,
            "columns": columns,
            "classes": self.classes,
        }

    @classmethod
    def from_plain(cls, values: dict[str, Any], unit: Any) -> "UnitPredictor":
        """The inverse of `plain`, given the unit again."""
        rest, stored = {k: v for k, v in values.items() if k != "unit"}, values["unit"]
        if unit is None:
            raise ValueError(
                f"A file does not hold the function {stored['name']!r} of an ensemble. Give it "
                "again, as in run.predict(X, unit=unit)."
            )
        found = cls(unit, **rest)
        if not np.allclose(found.settings["values"], stored["values"], 1e-6, 1e-12):
            raise ValueError(f"This unit is not the function {stored['name']!r} of the run.")
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble(Learner):
    """f(x) = int unit(theta, x) rho(d theta), and the data that it learns."""

    units: UnitPredictor
    #: Whether a unit's gradient is continuous.
    smooth: bool = True

    @cached_property
    def space(self) -> Space:
        return Euclidean(self.units.size)

    @property
    def predictor(self) -> UnitPredictor:
        return self.units

    @property
    def layer(self) -> Units:
        return self.units

    def coded(self, X: Any, labels: Array, name: str = "y") -> tuple[Any, Array]:
        if is_sparse(X):
            checks.require_memory(
                8.0 * np.prod(X.shape), "A dense X for the unit", "Use fewer rows."
            )
            X = X.toarray()
        return X, self.coding.targets(labels, name)

    def is_smooth(self, X: Array, points: Array) -> bool:
        """Whether the gradient has no jump on a few lines through these units."""
        rng, steps = np.random.default_rng(0), np.linspace(-2, 2, 1000)[:, None]
        for x, theta in zip(X[:3], np.resize(points, (3, self.units.size))):
            way = rng.standard_normal(len(theta)) * (np.sqrt(np.mean(theta**2)) or 1.0)
            slopes = rng.standard_normal((1, self.units.outer))
            if has_jumps(self.units.pull(x[None], slopes, theta + steps * way)[1] @ way):
                return False
        return True

    def fastest_rate(self, X: Array, points: Array, batch: float) -> tuple[float, float]:
        some = points[:: 1 + len(points) // 32]
        kernel = self.units.kernel(X[:64], X[:64], some, np.full(len(some), 1 / len(some)))
        matrix = np.nan_to_num(kernel.reshape(-1, len(kernel) * self.units.outer))
        largest, noise = np.linalg.eigvalsh(matrix)[-1], np.trace(matrix) / batch
        return max(largest, noise) / len(kernel), 1.0
