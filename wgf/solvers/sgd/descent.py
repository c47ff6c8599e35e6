"""The fast path of plain SGD on small batches: whole blocks of steps in compiled loops."""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.products import LANES
from wgf.data.source import is_sparse
from wgf.flow.architecture import Learner, Network
from wgf.flow.flow import Flow
from wgf.kernels.losses import LOSSES
from wgf.kernels.neurons import compiled
from wgf.solvers.sgd import kernels
from wgf.solvers.sgd.training import State, Training

#: Beyond this input no table of an activation is made, and the layer takes the steps.
FARTHEST = 1e7


def has_compiled_steps(model: Learner, solver: Any) -> bool:
    """Whether the steps are plain ones, on dense batches of equal weights, under a named loss."""
    weighted = not solver.replace and getattr(model.data, "shares", None) is not None
    awkward = weighted or model.own_loss or is_sparse(getattr(model.data, "X", None))
    plain = solver.batch != "full" and not solver.optimiser().slots
    return isinstance(model, Network) and plain and not awkward


class Descent(Training):
    """`a` and `w` have a column for each neuron, and a bias is a last row of w.

    The activation is tabulated out to `reach`. The kernels take whole vectors, so the arrays are
    padded with neurons of no weight. They know no scale, which goes into their weights and steps.
    """

    moving = ("a", "w", "reach")
    model: Network
    a: Array
    w: Array
    reach: float

    def __init__(
        self, flow: Flow, duration: float, solver: Any, points: Array, weights: Array
    ) -> None:
        assert isinstance(model := flow.network, Network)
        self.extra = -len(points) % LANES, -model.layer.dim % LANES
        self.padded_weights = model.scale * np.pad(weights, (0, self.extra[0]))
        self.grouped = solver.batch == 1 and model.outer < 2 and not (model.sphere and model.bias)
        self.group = kernels.GROUP if self.grouped and not flow.diffusive else 1
        super().__init__(flow, duration, solver, points, weights)

    def _from(self, points: Array, reach: float = 32.0) -> State:
        a = np.pad(self.model.layer.outer_weights(points), ((0, self.extra[0]), (0, 0)))
        w = np.pad(self.model.layer.split(points)[1], ((0, self.extra[0]), (0, 0)), "edge")
        return a.T.copy(), np.pad(w, ((0, 0), (0, self.extra[1]))).T.copy(), reach

    def _points(self, state: State) -> Array:
        rows = state[0][: self.model.outer], state[1][: self.model.layer.dim]
        points = np.vstack(rows)[:, : len(self.weights)].T.copy()
        return self.space.retract(points[:, 0] if self.space.size == 1 else points)

    def _numbers(self) -> int:
        return self.w.size

    def _run(self, state: State, first: int, sizes: Array) -> State:
        found = self._compiled(state, first, sizes)
        if found is None or not np.isfinite(found[0].sum() + found[1].sum()):
            points = self._points(state)  # The layer also finds the step at which numbers overflow.
            points = self._by_the_layer(points, np.zeros((0, *points.shape)), first, sizes)[0]
            return self._from(points, state[2])
        if self.flow.diffusive:
            return self._from(self._with_noise(self._points(found), first, sizes[0]), found[2])
        if self.model.sphere and len(sizes) > 1 and (first + len(sizes)) % self.block == 0:
            units = found[1][: self.model.data.dim]  # Grouped steps let the length drift.
            units /= np.linalg.norm(units, axis=0)
        return found

    def _compiled(self, state: State, first: int, sizes: Array) -> State | None:
        """None if the neurons are further out than the activation is tabulated."""
        model, (a, w, reach), (X, y, _) = (
            self.model,
            state,
            self.batches.of_steps(first, len(sizes)),
        )
        X = np.pad(X, ((0, 0), (0, self.extra[1]))) if self.extra[1] else X
        X, y = (np.ascontiguousarray(v).reshape(len(sizes), self.batch, -1) for v in (X, y))
        rate, units = model.rate if model.trained else 0.0, model.data.dim * model.sphere
        loss, ridge = LOSSES.index(model.coding.loss), model.ridge / model.scale
        rule = kernels.Rule(sizes / model.scale, loss, rate, ridge, units)
        steps = kernels.single_steps if self.grouped else kernels.batch_steps
        while reach < FARTHEST:
            try:
                activation = compiled(model.activation, reach)
            except ValueError:
                break
            outer, inner, done = steps(rule, activation, a, w, self.padded_weights, X, y)
            if done == len(sizes):
                return outer, inner, reach
            reach *= 4
        return None
