"""Labels that depend on a few coordinates of the input."""

from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.activations.activation import Activation, as_activation
from wgf.data.labels import as_numbers, as_raw_labels
from wgf.data.source import fingerprint
from wgf.data.teachers import Synthetic


class MultiIndex(Synthetic):
    """y = link(X[:, :rank]) + noise * G, with G a standard Gaussian.

    SGD draws fresh examples, and the risk is a mean over fixed draws.

    Parameters
    ----------
    dim
        The dimension d of the inputs.
    link
        Maps an array of shape (n, rank) to labels of shape (n,), or (n, K) for K outputs. At rank
        1 it may also be an activation's name or a `Hermite`.
    rank
        The number of coordinates that matter.
    noise
        The standard deviation of the label noise.
    inputs
        ``"gaussian"`` for N(0, I), or ``"hypercube"`` for independent signs.
    covariance
        That of Gaussian inputs, if it is not I: a matrix, or its diagonal.
    draws
        How many fixed draws the risk takes: by default 16,384, and fewer above d = 2,048. A
        hypercube that has no more corners than that is summed exactly.
    """

    def __init__(
        self,
        dim: int,
        link: Any,
        rank: int,
        noise: float = 0.0,
        inputs: str = "gaussian",
        covariance: Any = None,
        *,
        draws: int | None = None,
    ) -> None:
        self.dim, self.rank = checks.integer(dim, "dim"), checks.integer(rank, "rank")
        if self.rank > self.dim:
            raise ValueError(
                f"rank is {self.rank}, but it can be dim at most, which is {self.dim}."
            )
        self.noise = checks.number(noise, "noise", least=0)
        self.inputs = checks.choice(inputs, "inputs", ["gaussian", "hypercube"])
        self._take_covariance(covariance)
        self.draws = None if draws is None else checks.integer(draws, "draws", least=2)
        if isinstance(link, str | Activation) and self.rank == 1:
            link = as_activation(link, "link")
        elif isinstance(link, Activation) or not callable(link):
            raise TypeError(
                f"link must be a function of an array of shape (n, {self.rank}), such as "
                f"lambda z: z[:, 0] * z[:, -1], but it is {link!r}."
            )
        self.link = link
        self._probes = self._checked_probes()

    def _checked_probes(self) -> Array:
        """The link at some points. A link that is not applied row by row is refused."""
        z = self._law(np.random.default_rng(0), (self.rank + 61, self.rank))
        values, part = self.labels_of(z), self.labels_of(z[: self.rank + 2])
        numbers = as_numbers(values)
        if self.noise and numbers is None:
            raise ValueError("noise is added to the labels, so the link must give numbers.")
        head = values[: len(part)]
        same = head.shape == part.shape and (
            np.array_equal(head, part)
            or (numbers is not None and np.allclose(numbers[: len(part)], part.astype(float), 1e-5))
        )
        if not same:
            raise ValueError(
                "link must give each row of its argument a label that depends on that row alone, "
                "with shape (n,) or (n, K), but its labels change with the other rows or from call "
                "to call. For random labels, use noise= or wgf.data.Stream."
            )
        return values

    def __repr__(self) -> str:
        law = f"noise={self.noise}, inputs={self.inputs!r}"
        return f"MultiIndex({self.dim}, {self._link_name}, rank={self.rank}, {law})"

    @property
    def _link_name(self) -> str:
        return getattr(self.link, "__name__", getattr(self.link, "name", "function"))

    def labels_of(self, z: Array) -> Array:
        """The link at the rows of z, which has shape (n, rank)."""
        rule = f"link must map an array of shape (n, {self.rank}) to shape (n,) or (n, K)"
        try:
            values = self.link(z.copy())
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"{rule}, but on shape {z.shape} it fails: {error}. Check rank, and write the "
                "first coordinate as z[:, 0]."
            ) from error
        try:
            return as_raw_labels(values, len(z), "Its result")
        except ValueError as error:
            raise ValueError(f"{rule}, with the first coordinate as z[:, 0]. {error}") from None

    def _target(self, X: Array) -> Array:
        return self.labels_of(X[:, : self.rank])

    def settings(self) -> dict[str, Any]:
        link = {"name": self._link_name, "values": fingerprint(self._probes)}
        law = {"dim": self.dim, "rank": self.rank, "noise": self.noise, "inputs": self.inputs}
        return self._with_covariance({"name": "MultiIndex", "link": link, **law})
