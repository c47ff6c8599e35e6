"""Stochastic gradient descent on a network of finite width, on the flow's clock."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import Unsuitable
from wgf._base.jit import kernel
from wgf._base.threads import serial_blas
from wgf.geometry.measures import trusted_atoms
from wgf.problems.model import Model
from wgf.problems.problem import Problem
from wgf.solvers.protocol import Frame, Solver, Stepper, first_atoms, require_room, stream
from wgf.special.piecewise import TERMS

_DIVERGED = 1e7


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
        The time step. By default 0.01 * batch / d, and 0.01 at most.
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
        step = self.step or 0.01 * min(1.0, self.batch / problem.data.dim)
        chosen = {"n": len(points), "step": step, "batch": self.batch, "seed": self.seed}
        return _Descent(problem, end, chosen, points, weights)


class _Rule(NamedTuple):
    step: float
    outer_rate: float  # 0 if a is fixed.
    ridge: float
    sphere: bool
    edges: Array
    rows: Array
    first: Array


@kernel
def _activate(rule: _Rule, z: Array, value: Array, slope: Array) -> bool:
    """Look up the activation's table, or return False if z is beyond it."""
    edges, rows, reach = rule.edges, rule.rows, rule.edges[-1]
    scale = (len(rule.first) - 1) / (2 * reach)
    for i in range(len(z)):
        if not abs(z[i]) < reach:
            return False
        p = np.uint64(rule.first[np.uint64((z[i] + reach) * scale)])
        while z[i] > edges[p + np.uint64(1)]:
            p += np.uint64(1)
        u = (z[i] - rows[p, TERMS]) * rows[p, TERMS + 1]
        total, derivative = rows[p, TERMS - 1], 0.0
        for k in range(TERMS - 2, -1, -1):
            derivative = derivative * u + total
            total = total * u + rows[p, k]
        value[i], slope[i] = total, derivative * rows[p, TERMS + 1]
    return True


@kernel
def _update(w: Array, keep: Array, push: Array, x: Array, following: Array, z: Array) -> None:
    """w <- keep * w + push * x, and z = <w, following>, in one pass over the weights."""
    z[:] = 0.0
    whole = len(w) - len(w) % 2
    for k in range(0, whole, 2):
        w0, w1, x0, x1, f0, f1 = w[k], w[k + 1], x[k], x[k + 1], following[k], following[k + 1]
        for i in range(len(z)):
            w0[i], w1[i] = keep[i] * w0[i] + push[i] * x0, keep[i] * w1[i] + push[i] * x1
            z[i] += w0[i] * f0 + w1[i] * f1
    for k in range(whole, len(w)):
        for i in range(len(z)):
            w[k, i] = keep[i] * w[k, i] + push[i] * x[k]
            z[i] += w[k, i] * following[k]


@kernel
def _single_steps(rule: _Rule, a: Array, w: Array, weights: Array, X: Array, y: Array) -> int:
    """One example a step, with the neurons innermost. Returns the number of steps done."""
    m, step = len(a), rule.step
    z, value, slope, keep, push = np.empty(m), np.empty(m), np.empty(m), np.ones(m), np.zeros(m)
    _update(w, keep, push, X[0], X[0], z)
    for n in range(len(y)):
        if not _activate(rule, z, value, slope):
            return n
        residual, square = y[n], 0.0
        for i in range(m):
            residual -= weights[i] * a[i] * value[i]
        for k in range(X.shape[1]):
            square += X[n, k] ** 2
        for i in range(m):
            push[i], keep[i] = step * residual * a[i] * slope[i], 1 - step * rule.ridge
            a[i] += step * rule.outer_rate * (residual * value[i] - rule.ridge * a[i])
        if rule.sphere:
            for i in range(m):
                shrink = 1 / np.sqrt(1 + push[i] ** 2 * (square - z[i] ** 2))
                keep[i], push[i] = (1 - push[i] * z[i]) * shrink, push[i] * shrink
        _update(w, keep, push, X[n], X[min(n + 1, len(y) - 1)], z)
    return len(y)


@kernel
def _batch_steps(rule: _Rule, a: Array, w: Array, weights: Array, X: Array, y: Array) -> int:
    """A batch a step, by matrix products. `X` has shape (steps, batch, d)."""
    m, batch = len(a), X.shape[1]
    z, move = np.empty((batch, m)), np.empty(w.shape)
    value, slope, outer, along = np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    for n in range(len(X)):
        np.dot(X[n], w, z)
        outer[:], along[:] = 0.0, 0.0
        for b in range(batch):
            if not _activate(rule, z[b], value, slope):
                return n
            residual = y[n, b]
            for i in range(m):
                residual -= weights[i] * a[i] * value[i]
            residual *= rule.step / batch
            for i in range(m):
                outer[i] += residual * value[i]
                along[i] += residual * a[i] * slope[i] * z[b, i]
                z[b, i] = residual * a[i] * slope[i]
        np.dot(X[n].T, z, move)
        for i in range(m):
            a[i] += rule.outer_rate * (outer[i] - rule.step * rule.ridge * a[i])
            along[i], outer[i] = along[i] if rule.sphere else rule.step * rule.ridge, 0.0
        for k in range(len(w)):
            for i in range(m):
                w[k, i] += move[k, i] - along[i] * w[k, i]
                outer[i] += w[k, i] ** 2
        if rule.sphere:
            for i in range(m):
                outer[i] = 1 / np.sqrt(outer[i])
            for k in range(len(w)):
                for i in range(m):
                    w[k, i] *= outer[i]
    return len(X)


class _Descent(Stepper):
    """Data comes in numbered blocks, so the path does not depend on the frames."""

    saved = ("a", "w", "reach")
    sampled = True

    def __init__(
        self, problem: Model, end: float, chosen: dict[str, Any], points: Array, weights: Array
    ) -> None:
        super().__init__(problem, end, chosen)
        self.model, self.weights, self.reach = problem, weights, 32.0
        self.a, self.w = self._split(points)
        work = (self.w.size + 2000) * chosen["batch"]
        self.length = 1 if problem.temperature else int(np.clip(2**26 // work, 1, 1024))
        self.cached: tuple[int, Array, Array] | None = None

    def _split(self, points: Array) -> tuple[Array, Array]:
        rows, trained = points.reshape(len(points), -1), self.model._trained
        return rows[:, 0].copy() if trained else np.ones(len(rows)), rows[:, trained:].T.copy()

    def _join(self, a: Array, w: Array) -> Array:
        points = np.column_stack([a, w.T]) if self.model._trained else w.T.copy()
        return self.space._retract(points[:, 0] if self.space._size == 1 else points)

    def _run(self, a: Array, w: Array, count: int, step: float) -> tuple[Array, Array, int]:
        """Up to `count` steps from the current one, within its block."""
        model, batch, seed = self.model, self.chosen["batch"], self.chosen["seed"]
        block, offset = divmod(self.steps, self.length)
        if self.cached is None or self.cached[0] != block:
            self.cached = block, *model.data._draw(self.length * batch, stream(seed, 0, block))
        X, y = (v[offset * batch : (offset + count) * batch] for v in self.cached[1:])
        if batch > 1:
            X, y = X.reshape(-1, batch, X.shape[1]), y.reshape(-1, batch)
        rate = float(self.space._mobility[0]) if model._trained else 0.0
        while True:
            table = model._activation.table(self.reach).packed
            rule = _Rule(step, rate, model._ridge, model._sphere, *table)
            new = a.copy(), w.copy()
            with serial_blas():
                done = (_batch_steps if batch > 1 else _single_steps)(
                    rule, *new, self.weights, X, y
                )
            largest = max(np.abs(new[0]).max(), np.abs(new[1]).max())
            if not largest < _DIVERGED or self.reach > _DIVERGED:
                self.time = (self.steps + done) * self.chosen["step"]
                raise self._diverged()
            if done == len(y):
                break
            self.reach *= 4
        if model.temperature:
            x = self._join(*new)
            noise = stream(seed, 1, self.steps).standard_normal(x.shape)
            new = self._split(self.space._diffuse(x, 2 * model.temperature * step, noise))
        return *new, done

    def _diverged(self) -> Exception:
        return self.failure(
            f"SGD diverges with the step {self.chosen['step']:g}",
            "Use a smaller step or a larger batch, or standardise the data.",
        )

    def advance(self, target: float) -> None:
        step = self.chosen["step"]
        wanted = math.floor(target / step + 1e-9)
        if self.steps < wanted:
            try:
                self.a, self.w, done = self._run(self.a, self.w, wanted - self.steps, step)
            except ValueError:  # The activation cannot be tabulated as far out as the neurons are.
                raise self._diverged() from None
            self.steps += done
            if self.model._sphere and self.steps % self.length == 0:
                self.w /= np.linalg.norm(self.w, axis=0)
        self.time = target if self.steps >= wanted else self.steps * step

    def frame(self, time: float) -> Frame:
        a, w, step = self.a, self.w, self.chosen["step"]
        if (rest := time - self.steps * step) > 1e-9 * step:  # Part of the next step.
            a, w, _ = self._run(a, w, 1, rest)
        atoms = trusted_atoms(self._join(a, w), self.weights, self.space)
        risk = self.problem.risk(atoms)
        energy = (
            np.nan if self.problem.temperature else risk + self.problem._penalty(*atoms._nodes())
        )
        return Frame(atoms, risk, energy)
