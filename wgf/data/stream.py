"""Examples from a user's own sampler."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.data.labels import as_raw_labels
from wgf.data.source import Source, as_inputs, column_names, fingerprint, require_same_rows


class Stream(Source):
    """Any law of examples. SGD draws fresh ones, and the risk is a mean over fixed draws.

    Parameters
    ----------
    sampler
        ``sampler(n, rng)`` gives X with shape (n, dim) and y with shape (n,) or (n, K). It must
        take all its randomness from the NumPy generator `rng`.
    dim
        The dimension d of the inputs.
    draws
        How many fixed draws the risk takes: by default 16,384, and fewer above d = 2,048.
    """

    def __init__(
        self,
        sampler: Callable[[int, np.random.Generator], tuple[Any, Any]],
        dim: int,
        *,
        draws: int | None = None,
    ) -> None:
        if not callable(sampler):
            raise TypeError(f"sampler must be a function of (n, rng), but it is {sampler!r}.")
        self.sampler, self.dim = sampler, checks.integer(dim, "dim")
        self.draws = None if draws is None else checks.integer(draws, "draws", least=2)
        count = 32 + (self.dim == 32)  # Not dim, lest that hide a transpose.
        self.columns = column_names(self._pair(count, np.random.default_rng(0))[0])
        X, y = self.draw(count, np.random.default_rng(0))
        if not all(map(np.array_equal, (X, y), self.draw(count, np.random.default_rng(0)))):
            raise ValueError(
                "sampler gives other examples for the same rng, so no run could be repeated or "
                "resumed. Draw everything from its argument rng."
            )
        self._values = [*fingerprint(X), *fingerprint(y)]

    def __repr__(self) -> str:
        return f"Stream({getattr(self.sampler, '__name__', 'sampler')}, dim={self.dim})"

    def _pair(self, n: int, rng: np.random.Generator) -> Any:
        try:
            pair = self.sampler(n, rng)
        except TypeError as error:
            raise TypeError(
                f"sampler is called as sampler(n, rng), which fails: {error}."
            ) from error
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError(
                f"sampler must return the pair X, y, but it returned a {type(pair).__name__}."
            )
        return pair

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        X, y = self._pair(n, rng)
        require_same_rows(X, y)
        try:
            X = as_inputs(X, self.dim, self.columns)
            if len(X) != n:
                raise ValueError(f"X must have shape ({n}, {self.dim}), but it has {len(X)} rows.")
            return X, as_raw_labels(y, n)
        except ValueError as error:
            raise ValueError(f"sampler({n}, rng) does not fit dim = {self.dim}: {error}") from None

    def labelled(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Shuffled, since SGD takes rows in turn and a sampler may give them class by class."""
        (X, y), order = self.draw(n, rng), rng.permutation(n)
        return X[order], y[order]

    def settings(self) -> dict[str, Any]:
        return {"name": "Stream", "dim": self.dim, "examples": self._values}
