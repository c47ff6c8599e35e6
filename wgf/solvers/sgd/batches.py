"""The examples of each step. They come in numbered blocks, so frames do not alter the path."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wgf._base.checks import Array
from wgf.data import Samples
from wgf.flow.architecture import Learner
from wgf.terms.networks.empirical import Batch

# The first label of each stream of random numbers.
DATA, NOISE, EPOCH = range(3)


class Batches:
    """Those of `size` examples, of which a block has `steps`.

    Without `replace`, each epoch has the rows of a sample in a new order. A batch that is left
    short at its end is filled from the next.
    """

    def __init__(
        self,
        model: Learner,
        size: int,
        steps: int,
        replace: bool,
        random: Callable[..., np.random.Generator],
    ) -> None:
        self.model, self.size, self.steps = model, size, steps
        self.replace, self.random = replace, random
        self.block, self._order = lru_cache(1)(self._block), lru_cache(2)(self._shuffled)

    def of_steps(self, first: int, count: int) -> Batch:
        """The examples of `count` steps from number `first`, which lie in one block."""
        block, offset = divmod(first, self.steps)
        whole, rows = self.block(block), slice(offset * self.size, (offset + count) * self.size)
        return whole if count == self.steps else whole.part(rows)

    def rows(self, block: int) -> Array:
        """The numbers of a block's rows, in a sample."""
        assert isinstance(data := self.model.data, Samples)
        count = self.steps * self.size
        if self.replace:
            return data.pick(count, self.random(DATA, block))
        first, skipped = divmod(block * count, len(data.y))
        epochs = range(first, first + (skipped + count - 1) // len(data.y) + 1)
        return np.concatenate([self._order(epoch) for epoch in epochs])[skipped : skipped + count]

    def _shuffled(self, epoch: int) -> Array:
        assert isinstance(data := self.model.data, Samples)
        return self.random(EPOCH, epoch).permutation(len(data.y))

    def _block(self, block: int) -> Batch:
        model, count = self.model, self.steps * self.size
        if self.replace:
            examples = model.data.labelled(count, self.random(DATA, block))
            return Batch(*model.coded(*examples, "A fresh draw"))
        rows, (X, labels, _, _, shares) = self.rows(block), model.data.fixed(count)
        return Batch(*model.coded(X[rows], labels[rows]), None if shares is None else shares[rows])
