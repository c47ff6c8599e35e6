"""A network's outputs from its neurons, with all that a file must hold to compute them."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.activations.activation import RAMP, Activation, Hermite, as_activation
from wgf.activations.blurred import Blurred
from wgf.data.source import as_inputs
from wgf.layer import Layer
from wgf.numerics.piecewise import Piecewise
from wgf.terms.networks import latent

#: A user's activation is stored out to the last of these reaches, or until it has so many panels.
_REACHES, _MANY_PANELS = (2.0**8, 2.0**12, 2.0**20), 500


@dataclass(frozen=True, eq=False)
class Predictor(Layer):
    """A `Layer` that takes users' inputs.

    Attributes
    ----------
    dim, columns
        The number of inputs, and their names if they came as a DataFrame.
    outer
        The number of outer weights in a point. With none, a = 1.
    classes
        The classes of the labels, in sorted order, if the loss has any.
    latent
        Whether a neuron is (a, u, s), and `dim` the length of u.
    """

    outer: int = 0
    columns: list[Any] | None = None
    classes: list[Any] | None = None
    latent: bool = False

    def __call__(self, X: ArrayLike, points: Array, weights: Array) -> Array:
        """Shape (n,), or (n, K) for several outputs."""
        if self.latent:
            outer = weights[:, None] * points[:, :1]
            f = self._in_the_limit(as_inputs(X), np.ascontiguousarray(points[:, 1:]), outer)
        else:
            f = self.outputs(self.checked(X), points, weights)
        return f if self.outer > 1 else f[:, 0]

    def checked(self, X: Any, name: str = "X") -> Any:
        """A user's inputs."""
        return as_inputs(X, self.dim, self.columns, name, sparse=True)

    def real(self, what: str) -> "Predictor":
        """Itself, unless its neurons are only the limit of real ones."""
        if self.latent:
            raise ValueError(
                f"{what} needs real neurons, but these are their limit at infinite dimension. Use "
                "wgf.problems.network."
            )
        return self

    def _in_the_limit(self, X: Array, w: Array, outer: Array) -> Array:
        if X.shape[1] < self.dim:
            raise ValueError(
                f"X must have the {self.dim} columns that the labels depend on, and may have more, "
                f"but it has shape {X.shape}."
            )
        blurred, z = Blurred(self.activation), X[:, : self.dim]
        parts = (latent.features(blurred, z[rows], w)[0].T @ outer for rows in spans(len(z), 2048))
        return np.concatenate(list(parts))

    @cached_property
    def plain(self) -> dict[str, Any]:
        """As the values that JSON holds."""
        names = "dim", "outer", "bias", "classes", "latent"
        return {
            "activation": _activation_to_plain(self.activation),
            "columns": self.columns and [str(name) for name in self.columns],
            **{name: getattr(self, name) for name in names},
            **({"scale": self.scale} if self.scale != 1 else {}),
        }

    @classmethod
    def from_plain(cls, values: dict[str, Any]) -> "Predictor":
        """The inverse of `plain`."""
        rest = dict(values)
        return cls(_activation_from_plain(rest.pop("activation")), **rest)


def _activation_to_plain(activation: Activation) -> Any:
    """The library's name for it, or else its table."""
    if activation.known is not None:
        return activation.name
    table = activation.table()
    for reach in _REACHES:
        try:
            table = activation.table(reach) if len(table.powers) < _MANY_PANELS else table
        except (ArithmeticError, ValueError):  # It overflows, or is too rough, that far out.
            break
    return {"name": activation.name, "edges": table.edges.tolist(), "powers": table.powers.tolist()}


def _activation_from_plain(value: Any) -> Activation:
    if isinstance(value, dict):
        table = Piecewise(np.array(value["edges"]), np.array(value["powers"]))
        return Activation(value["name"], partial(_look_up, table))
    if value.startswith("Hermite("):
        return Hermite(json.loads(value.removeprefix("Hermite(").removesuffix(")")))
    return RAMP if value == RAMP.name else as_activation(value)


def _look_up(table: Piecewise, z: Array) -> Array:
    if (reach := np.abs(z).max(initial=0.0)) > table.edges[-1]:
        raise ValueError(
            f"A neuron's input reaches {reach:.3g}, but the file holds your activation only up to "
            f"{table.edges[-1]:g}. Scale X as in training, or use problem.predict."
        )
    return table(z)[0]
