"""A run of any optimiser on any network: its steps, its noise and its frames."""

import math
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf._base.functions import signature
from wgf._base.threads import run_tasks
from wgf._base.tracing import Traced
from wgf.flow.architecture import Learner
from wgf.flow.flow import Flow
from wgf.geometry.measures import Atoms, Measure, trusted_atoms
from wgf.layer import Jacobian, outputs_of
from wgf.solvers.sgd.batches import NOISE, Batches
from wgf.solvers.sgd.optimisers import Optimiser
from wgf.solvers.sgd.step_sizes import ConstantSteps, ScheduledSteps
from wgf.stepping.stepper import Frame, Stepper

#: The values of the attributes that `Training.moving` names.
State = tuple[Any, ...]
#: A call takes about so many multiplications, counting 2,000 for the overhead of an example.
WORK = 2**26


class Training(Stepper):
    """The `points` and the optimiser's `memory` after `steps` steps, at the time `clock`.

    A call takes a `block` of steps at most, in whole groups. A frame within a step lies on the way
    to its end.
    """

    constant_arrays = ("weights",)
    moving: tuple[str, ...] = ("points", "memory")
    group = 1

    def __init__(
        self, flow: Flow, duration: float, solver: Any, points: Array, weights: Array
    ) -> None:
        super().__init__(flow, duration, solver)
        assert flow.network is not None
        self.model: Learner = flow.network
        self.layer = self.model.layer
        if flow.device is not None and isinstance(self.layer, Traced):
            self.layer = self.layer.on(flow.device)
        self.optimiser: Optimiser = solver.optimiser()
        self.weights, self.full, self.clock = weights, solver.batch == "full", 0.0
        self.saved = self.moving
        self.sizes: ConstantSteps | ScheduledSteps = ConstantSteps(solver.step)
        if callable(solver.step):
            self.sizes = ScheduledSteps(solver.step, flow.start_time)
            sample, self.saved = self.sizes.sample(duration), (*self.saved, "clock")
            self.require_few_steps(duration * np.mean(1 / sample))
            self.signature = signature(sample)
        self._keep(self._from(points))
        self.batch = 1000 if self.full else solver.batch
        groups = WORK // ((self._numbers() + 2000) * self.batch * self.group)
        self.block = 1 if flow.diffusive else self.group * int(np.clip(groups, 1, 256))
        self.batches = Batches(self.model, self.batch, self.block, solver.replace, self.random)
        self._whole: tuple[Array | None, float, Array] = None, math.nan, points

    def restore(self, state: Array) -> None:
        super().restore(state)
        if self.fixed_step:
            self.clock = self.steps * self.fixed_step

    # The state.

    def _from(self, points: Array) -> State:
        return points, np.zeros((self.optimiser.slots, *points.shape))

    def _points(self, state: State) -> Array:
        return state[0]

    def _numbers(self) -> int:
        return self._now()[0].size

    def _now(self) -> State:
        return tuple(getattr(self, name) for name in self.moving)

    def _keep(self, state: State) -> None:
        vars(self).update(zip(self.moving, state))

    # Steps.

    def _run(self, state: State, first: int, sizes: Array) -> State:
        """The state after steps of these sizes from number `first`, which lie in one block."""
        return self._by_the_layer(state[0], state[1].copy(), first, sizes)

    def _by_the_layer(self, points: Array, memory: Array, first: int, sizes: Array) -> State:
        with np.errstate(all="ignore"):
            for k, size in enumerate(sizes.tolist()):
                points = self._stepped(points, memory, first + k, size)
                if not math.isfinite(points.sum()):
                    raise self._diverged(sizes, k)
        return points, memory

    def _stepped(self, points: Array, memory: Array, number: int, size: float) -> Array:
        """Each task takes some neurons all the way from the loss's slopes to their new places."""
        layer, decay, new = self.layer, self.flow.energy.decay, np.empty(points.shape)
        tasks: list[tuple[slice, Any]]
        if self.full:
            gradient, parts = self._on_all_the_data(points)[1], layer.parts(self.batch, len(points))
            tasks = [(part, gradient[part]) for part in parts]
        else:
            batch = self.batches.of_steps(number, 1)
            tasks = layer.linearised(batch.X, points)
            slopes = batch.loss(self.model.loss, slice(None), outputs_of(tasks, self.weights))[1]

        def move(task: tuple[slice, Jacobian | Array]) -> None:
            (part, source), x = task, points[task[0]]
            with np.errstate(all="ignore"):
                pull = source if isinstance(source, np.ndarray) else source.pull(slopes)
                pull = pull if decay is None else pull + decay.gradient(x, self.weights[part])
                way = self.optimiser.direction(
                    self.space.velocity(x, pull), memory[:, part], number
                )
                moved = np.multiply(way, size, out=new[part])
                moved += x
                if (kept := self.space.retract(moved)) is not moved:
                    new[part] = kept

        run_tasks(move, tasks)
        return self._with_noise(new, number, size)

    def _on_all_the_data(self, points: Array) -> tuple[float, Array]:
        """The risk and its gradient. A frame and the step after it share them."""
        if self._whole[0] is not points:
            risk = self.flow.energy.risk_terms
            value, _, gradient = risk.field(points, self.weights)
            self._whole = points, risk.constant + value, gradient
        return self._whole[1:]

    def _with_noise(self, points: Array, number: int, size: float) -> Array:
        """Under noise a call takes one step, which began at the time `clock`."""
        if not self.flow.diffusive:
            return points
        T = self.flow.energy_at(self.clock).internal.temperature
        noise = self.random(NOISE, number).standard_normal(points.shape)
        return self.space.diffuse(points, 2 * T * size, noise)

    def _diverged(self, sizes: Array, done: int) -> Exception:
        self.time = self.sizes.after(self.steps, self.clock, sizes[:done])
        step = self.sizes.at(self.time)  # `sizes` may be only the part of it up to a frame.
        return self.failure(
            f"{type(self.solver).__name__} diverges with the step {step:g}",
            "Use a smaller step. Large inputs need a very small one, so standardise those.",
        )

    def advance(self, target: float) -> None:
        most = self.block - self.steps % self.block
        if self.stepwise:  # The risk costs many steps, so it is looked at as the run grows by 1%.
            most = min(
                most, self.group * max(1 if self.full else 8, self.steps // (100 * self.group))
            )
        sizes = self.sizes.ahead(self.steps, self.clock, target, most)[0]
        if len(whole := sizes[: len(sizes) // self.group * self.group]):
            self._keep(self._run(self._now(), self.steps, whole))
            self.clock = self.sizes.after(self.steps, self.clock, whole)
            self.steps += len(whole)
        self.time = target if len(sizes) < most else min(self.clock, target)

    # Frames.

    def current(self) -> Measure:
        if self.time > self.clock:
            return super().current()
        return trusted_atoms(self._points(self._now()), self.weights, self.space)

    def frame(self, time: float) -> Frame:
        state, (sizes, rest) = (
            self._now(),
            self.sizes.ahead(self.steps, self.clock, time, self.group),
        )
        if len(sizes):
            state = self._run(state, self.steps, sizes)
        if rest:
            state = self._run(state, self.steps + len(sizes), np.array([rest]))
        atoms = trusted_atoms(self._points(state), self.weights, self.space)
        try:
            risk = self._risk(
                atoms, self.full and not (rest or len(sizes)) and time < self.duration
            )
        except SolverError:
            if not time:
                raise
            raise self._diverged(sizes, len(sizes)) from None
        value = np.nan if self.flow.diffusive else risk + self.flow.energy.penalty(atoms)
        work = np.nan if self.flow.driven else 0.0
        return Frame(atoms, risk, value, work=work, steps=self.steps + len(sizes))

    def _risk(self, atoms: Atoms, for_a_step: bool) -> float:
        energy, rule = self.flow.energy, self.flow.rule
        with np.errstate(all="ignore"):
            if for_a_step:
                return float(energy.finite(self._on_all_the_data(atoms.points)[0]))
            # Batches train on no fixed draw, so those that are reported serve for the energy too.
            held_out = rule.held_out(atoms) if rule and not self.full else None
            return energy.risk(atoms) if held_out is None else held_out
