"""A whole run of a classifier, at equal error in the risk."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp

import wgf
from benchmarks import search
from benchmarks.gpu.common import PRECISIONS, Classifier, by_grad, by_hand, classifier, race, risk
from benchmarks.report import Report, Row, Table, gap
from benchmarks.timing import fastest
from benchmarks.worker import Job

ERROR, TIMES = 1e-5, [0.0, 2.0, 5.0, 10.0, 20.0]
_METHODS, _TOLERANCES = ("Bosh3", "Tsit5", "Dopri5"), search.tolerances(1, 7, 2)


def ours(model: Classifier, precision: str, rtol: float) -> Job:
    solver, more = wgf.Particles(rtol=rtol), {"device": jax.devices()[0], "precision": precision}
    return lambda: wgf.solve(model.problem, solver, TIMES, accuracy=False, **more).risk


@partial(jax.jit, static_argnames=("velocity", "method"))
def _frames(X: Any, targets: Any, a: Any, w: Any, rtol: float, velocity: Any, method: str) -> Any:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, neurons, data: velocity(neurons, *data)),
        getattr(diffrax, method)(),
        t0=0.0,
        t1=TIMES[-1],
        dt0=0.5,
        y0=(a, w),
        args=(X, targets),
        saveat=diffrax.SaveAt(
            ts=jnp.array(TIMES, X.dtype), fn=lambda t, y, data: (risk(y, *data), y)
        ),
        stepsize_controller=diffrax.PIDController(rtol, rtol / len(w) ** 0.5),
        adjoint=diffrax.ForwardMode(),  # Keeps no checkpoints.
    ).ys


def theirs(arrays: list[jax.Array], velocity: Any, method: str, rtol: float) -> Job:
    """The neurons of each frame come back too, as they do from wgf."""
    return lambda: jax.device_get(_frames(*arrays, rtol, velocity, method))[0]


def measure(small: bool) -> Report:
    model, rows, lines = classifier(small), [], []
    exact = ours(model, "double", 1e-8)()

    def tuned(makers: list[Callable[..., Job]]) -> partial[Job]:
        ladders = [(make, "rtol", _TOLERANCES) for make in makers]
        with warnings.catch_warnings(action="ignore", category=wgf.AccuracyWarning):
            return search.cheapest(ladders, lambda found: gap(found, exact) <= ERROR)

    for precision in PRECISIONS:
        X, targets, a, w = arrays = model.on_the_card(precision)
        trial = lambda form, *inputs: jax.block_until_ready(form(*inputs))
        forms = (partial(trial, jax.jit(f), (a, w), X, targets) for f in (by_hand, by_grad))
        velocity = fastest(*forms).args[0]
        makers = {
            "wgf": tuned([partial(ours, model, precision)]),
            "diffrax": tuned([partial(theirs, arrays, velocity, method=m) for m in _METHODS]),
        }
        timed = race({side: make() for side, make in makers.items()})
        rows.append(
            Row(f"a whole run, {precision}", "diffrax", *(t.seconds for t in timed.values()))
        )
        for side, make in makers.items():
            error = f"{gap(timed[side].value, exact):.1e}"
            lines.append((side, precision, search.settings(make), error))
    method = f"""{model}, up to t = {TIMES[-1]:g}, where the risk has gone from {exact[0]:.3g} to
        {exact[-1]:.3g}. Each side has the loosest tolerance that keeps the risk within {ERROR:g}
        of `Particles(rtol=1e-8)`. diffrax has the fastest of {", ".join(_METHODS)}."""
    table = Table(("side", "precision", "settings", "error"), lines)
    return Report("A whole run", method, rows, [table])
