"""Stochastic gradient descent on a network of finite width, on the flow's clock."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import Unsuitable
from wgf._base.products import LANES
from wgf.geometry.measures import trusted_atoms
from wgf.problems.model import Model
from wgf.problems.problem import Problem
from wgf.solvers.protocol import Frame, Solver, Stepper, first_atoms, require_room, stream
from wgf.solvers.sgd import kernels

_DIVERGED = 1e7
_PLACES = np.linspace(-2, 2, 41)


@dataclass(frozen=True)
class SGD(Solver):
    """theta <- theta - step * n * grad (y - f(x))^2 / 2, with step k at time k * step.

    Each step draws fresh data from a teacher, or rows with replacement from `data.Samples`.
    Weight decay, the outer rate, unit norms and the temperature act as they do in the flow.
    The balance of such a run is ``"unmeasured"``.

    Parameters
    ----------
    n
        The number of neurons, by default 1,000.
    step
        The time step. By default 0.01 * batch / d, divided by the square of the activation's
        steepest slope on [-2, 2] if that is above 1, and 0.01 at most.
    batch
        The number of examples that each step averages.
    seed
        For the start, the data and the noise. The same seed gives `Particles` the same neurons.
    """

    n: int | None = None
    _: KW_ONLY
    step: float | None = None
    batch: int = 1
    seed: int = 0

    _name = "sgd"

    def _stepper(self, problem: Problem, end: float) -> Stepper:
        if not isinstance(problem, Model):
            raise Unsuitable(
                "SGD needs a network with its data, in full space, such as wgf.problems.network "
                "or single_index before reduced(). For this problem use Particles."
            )
        points, weights, _ = first_atoms(problem, self.n, problem._width, self.seed, random=True)
        require_room(self.batch, 2 * len(points) + problem.data.dim, "examples in a batch")
        steepest = max(1.0, float(np.abs(problem._activation.derivative(_PLACES)).max()))
        step = self.step or 0.01 * min(1.0, self.batch / (problem.data.dim * steepest**2))
        chosen = {"n": len(points), "step": step, "batch": self.batch, "seed": self.seed}
        return _Descent(problem, end, chosen, points, weights)


class _Descent(Stepper):
    """Data comes in numbered blocks and steps in whole groups, so frames do not alter the path."""

    saved = ("a", "w", "reach")
    sampled = True

    def __init__(
        self, problem: Model, end: float, chosen: dict[str, Any], points: Array, weights: Array
    ) -> None:
        super().__init__(problem, end, chosen)
        self.model, self.weights, self.reach = problem, weights, 32.0
        # The kernels take whole vectors, so the arrays are padded with neurons of no weight.
        self.extra = -len(points) % LANES, -problem.data.dim % LANES
        self.a, self.w = self._split(points)
        self.padded_weights = np.pad(weights, (0, self.extra[0]))
        self.group = kernels.GROUP if chosen["batch"] == 1 and not problem.temperature else 1
        groups = 2**26 // ((self.w.size + 2000) * chosen["batch"] * self.group)
        self.length = 1 if problem.temperature else self.group * int(np.clip(groups, 1, 256))
        self.cached: tuple[int, Array, Array] | None = None

    def _split(self, points: Array) -> tuple[Array, Array]:
        rows, trained = points.reshape(len(points), -1), self.model._trained
        a = np.pad(rows[:, 0] if trained else np.ones(len(rows)), (0, self.extra[0]))
        w = np.pad(rows[:, trained:], ((0, self.extra[0]), (0, 0)), "edge")
        return a, np.ascontiguousarray(np.pad(w, ((0, 0), (0, self.extra[1]))).T)

    def _join(self, a: Array, w: Array) -> Array:
        count = len(self.weights)
        w = w[: self.model.data.dim, :count].T
        points = np.column_stack([a[:count], w]) if self.model._trained else w.copy()
        return self.space._retract(points[:, 0] if self.space._size == 1 else points)

    def _examples(self, first: int, count: int) -> tuple[Array, Array]:
        """The data of up to `count` steps from number `first`, within its block."""
        batch, (block, offset) = self.chosen["batch"], divmod(first, self.length)
        if self.cached is None or self.cached[0] != block:
            rng = stream(self.chosen["seed"], 0, block)
            X, y = self.model.data._draw(self.length * batch, rng)
            X = np.pad(X, ((0, 0), (0, self.extra[1]))) if self.extra[1] else X
            X, y = X.reshape(self.length, batch, -1), y.reshape(self.length, batch)
            self.cached = block, X, y
        return self.cached[1][offset : offset + count], self.cached[2][offset : offset + count]

    def _run(
        self, a: Array, w: Array, first: int, count: int, step: float
    ) -> tuple[Array, Array, int]:
        """New weights, and the number of steps that led to them."""
        model, (X, y), reach = self.model, self._examples(first, count), self.reach
        rate = float(self.space._mobility[0]) if model._trained else 0.0
        done = 0
        while done < len(y):
            try:
                table = model._activation.table(reach)
            except ValueError:  # The neurons are further out than the activation can be tabulated.
                raise self._diverged(first + done) from None
            rule = kernels.Rule(
                step, rate, model._ridge, model._sphere, table.hinges, *table.packed
            )
            *new, done = kernels.steps(rule, a, w, self.padded_weights, X, y)
            if not max(np.abs(new[0]).max(), np.abs(new[1]).max(), reach) < _DIVERGED:
                raise self._diverged(first + done)
            self.needed, reach = reach, 4 * reach
        if model.temperature:
            x = self._join(*new)
            noise = stream(self.chosen["seed"], 1, first).standard_normal(x.shape)
            new[:] = self._split(self.space._diffuse(x, 2 * model.temperature * step, noise))
        return new[0], new[1], done

    def _diverged(self, steps: int) -> Exception:
        self.time = steps * self.chosen["step"]
        return self.failure(
            f"SGD diverges with the step {self.chosen['step']:g}",
            "Use a smaller step or a larger batch, or standardise the data.",
        )

    def advance(self, target: float) -> None:
        step = self.chosen["step"]
        wanted = math.floor(target / step + 1e-9) // self.group * self.group
        if self.steps < wanted:
            self.a, self.w, done = self._run(self.a, self.w, self.steps, wanted - self.steps, step)
            self.steps, self.reach = self.steps + done, self.needed
            if self.model._sphere and self.steps % self.length == 0:
                self.w /= np.linalg.norm(self.w, axis=0)
        self.time = target if self.steps >= wanted else self.steps * step

    def frame(self, time: float) -> Frame:
        a, w, step = self.a, self.w, self.chosen["step"]
        whole = math.floor(time / step + 1e-9)
        if whole > self.steps:
            a, w, _ = self._run(a, w, self.steps, whole - self.steps, step)
        if (rest := time - whole * step) > 1e-9 * step:  # Part of the next step.
            a, w, _ = self._run(a, w, whole, 1, rest)
        atoms = trusted_atoms(self._join(a, w), self.weights, self.space)
        risk = self.problem.risk(atoms)
        energy = (
            np.nan if self.problem.temperature else risk + self.problem._penalty(*atoms._nodes())
        )
        return Frame(atoms, risk, energy, steps=whole)
