"""A run of SGD: its data, its noise and its frames, around the compiled steps."""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf._base.functions import signature
from wgf._base.products import LANES
from wgf.flow.architecture import Network
from wgf.flow.flow import Flow
from wgf.geometry.measures import trusted_atoms
from wgf.kernels.losses import LOSSES
from wgf.kernels.neurons import compiled
from wgf.solvers.sgd import kernels
from wgf.solvers.sgd.step_sizes import ConstantSteps, ScheduledSteps
from wgf.stepping.stepper import Frame, Stepper

#: A weight, or an input of the activation, beyond this size has diverged.
_DIVERGED = 1e7
# The first label of each stream of random numbers.
_DATA, _NOISE = range(2)


class Descent(Stepper):
    """Data comes in numbered blocks and steps in whole groups, so frames do not alter the path.

    `a` and `w` are the weights after `steps` steps, at the time `clock`, with a column for each
    neuron. A bias is a last row of w. The activation is tabulated out to `reach`.
    """

    constant_arrays = ("weights",)
    sampled = True

    def __init__(
        self,
        flow: Flow,
        duration: float,
        solver: Any,
        model: Network,
        points: Array,
        weights: Array,
    ) -> None:
        super().__init__(flow, duration, solver)
        self.model, self.weights, self.batch = model, weights, solver.batch
        self.saved, self.reach, self.clock = ("a", "w", "reach"), 32.0, 0.0
        self.sizes: ConstantSteps | ScheduledSteps = ConstantSteps(solver.step)
        if callable(solver.step):
            self.sizes = ScheduledSteps(solver.step, flow.start_time)
            sample, self.saved = self.sizes.sample(duration), (*self.saved, "clock")
            self.require_few_steps(duration * np.mean(1 / sample))
            self.signature = signature(sample)
        # The kernels take whole vectors, so the arrays are padded with neurons of no weight.
        self.extra = -len(points) % LANES, -(model.data.dim + model.bias) % LANES
        self.a, self.w = self._split(points)
        self.padded_weights = np.pad(weights, (0, self.extra[0]))
        self.grouped = self.batch == 1 and len(self.a) == 1 and not (model.sphere and model.bias)
        self.group = kernels.GROUP if self.grouped and not flow.diffusive else 1
        # A block is about 2^26 multiplications, counting 2,000 for the overhead of an example.
        groups = 2**26 // ((self.w.size + 2000) * self.batch * self.group)
        self.block = 1 if flow.diffusive else self.group * int(np.clip(groups, 1, 256))
        self.cached: tuple[int, Array, Array] | None = None

    def restore(self, state: Array) -> None:
        super().restore(state)
        if self.fixed_step:
            self.clock = self.steps * self.fixed_step

    def _split(self, points: Array) -> tuple[Array, Array]:
        rows, outer = points.reshape(len(points), -1), self.model.outer
        a = rows[:, :outer] if outer else np.ones((len(rows), 1))
        a = np.ascontiguousarray(np.pad(a, ((0, self.extra[0]), (0, 0))).T)
        w = np.pad(rows[:, outer:], ((0, self.extra[0]), (0, 0)), "edge")
        return a, np.ascontiguousarray(np.pad(w, ((0, 0), (0, self.extra[1]))).T)

    def _join(self, a: Array, w: Array) -> Array:
        count = len(self.weights)
        points = np.vstack([a[: self.model.outer], w[: len(w) - self.extra[1]]])[:, :count].T.copy()
        return self.space.retract(points[:, 0] if self.space.size == 1 else points)

    def _examples(self, first: int, count: int) -> tuple[Array, Array]:
        """The data of `count` steps from number `first`, which lie in one block."""
        block, offset = divmod(first, self.block)
        if self.cached is None or self.cached[0] != block:
            X, y = self.model.examples(self.block * self.batch, self.random(_DATA, block))
            X = np.pad(X, ((0, 0), (0, self.extra[1]))) if self.extra[1] else X
            X, y = (np.ascontiguousarray(v).reshape(self.block, self.batch, -1) for v in (X, y))
            self.cached = block, X, y
        return self.cached[1][offset : offset + count], self.cached[2][offset : offset + count]

    def _run(self, a: Array, w: Array, first: int, sizes: Array) -> tuple[Array, Array, float]:
        """The weights after steps of these sizes from number `first`, and the reach they took."""
        model, (X, y), reach = self.model, self._examples(first, len(sizes)), self.reach
        rate, units = model.rate if model.trained else 0.0, model.data.dim * model.sphere
        loss = LOSSES.index(model.coding.loss)
        steps = kernels.single_steps if self.grouped else kernels.batch_steps
        while True:
            try:
                activation = compiled(model.activation, reach)
            except ValueError:  # The neurons are further out than the activation can be tabulated.
                raise self._diverged(sizes, 0) from None
            rule = kernels.Rule(sizes, loss, rate, model.ridge, units)
            outer, inner, done = steps(rule, activation, a, w, self.padded_weights, X, y)
            if not np.max([np.abs(outer).max(), np.abs(inner).max(), reach]) < _DIVERGED:
                raise self._diverged(sizes, done)
            if done == len(sizes):
                break
            reach *= 4
        if self.flow.diffusive:  # Then there was one step, from the time `clock`.
            x, T = self._join(outer, inner), self.flow.energy_at(self.clock).internal.temperature
            noise = self.random(_NOISE, first).standard_normal(x.shape)
            outer, inner = self._split(self.space.diffuse(x, 2 * T * sizes[0], noise))
        return outer, inner, reach

    def _diverged(self, sizes: Array, done: int) -> Exception:
        self.time = self.sizes.after(self.steps, self.clock, sizes[:done])
        step = self.sizes.at(self.time)  # `sizes` may be only the part of it up to a frame.
        return self.failure(
            f"SGD diverges with the step {step:g}",
            "Use a smaller step. Large inputs need a very small one, so standardise those.",
        )

    def advance(self, target: float) -> None:
        most = self.block - self.steps % self.block
        if self.stepwise:  # The risk costs many steps, so it is looked at as the run grows by 1%.
            most = min(most, self.group * max(8, self.steps // (100 * self.group)))
        sizes = self.sizes.ahead(self.steps, self.clock, target, most)[0]
        if len(whole := sizes[: len(sizes) // self.group * self.group]):
            self.a, self.w, self.reach = self._run(self.a, self.w, self.steps, whole)
            self.clock = self.sizes.after(self.steps, self.clock, whole)
            self.steps += len(whole)
            if self.model.sphere and self.steps % self.block == 0:
                units = self.w[: self.model.data.dim]
                units /= np.linalg.norm(units, axis=0)
        self.time = target if len(sizes) < most else min(self.clock, target)

    def frame(self, time: float) -> Frame:
        a, w, (sizes, rest) = (
            self.a,
            self.w,
            self.sizes.ahead(self.steps, self.clock, time, self.group),
        )
        if len(sizes):
            a, w, _ = self._run(a, w, self.steps, sizes)
        if rest:  # Part of the next step.
            a, w, _ = self._run(a, w, self.steps + len(sizes), np.array([rest]))
        atoms, energy = trusted_atoms(self._join(a, w), self.weights, self.space), self.flow.energy
        try:  # No fixed draw is trained on, so those that are reported serve for the energy too.
            held_out = self.flow.rule.held_out(atoms) if self.flow.rule else None
            risk = energy.risk(atoms) if held_out is None else held_out
        except SolverError:
            if not time:
                raise
            raise self._diverged(sizes, len(sizes)) from None
        value = np.nan if self.flow.diffusive else risk + energy.penalty(atoms)
        work = np.nan if self.flow.driven else 0.0
        return Frame(atoms, risk, value, work=work, steps=self.steps + len(sizes))
