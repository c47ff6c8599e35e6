"""Numbers by which a file knows users' functions again: their sums over thousands of points."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.laws import draw
from wgf.geometry.measures import trusted_atoms
from wgf.problems.flow import Flow
from wgf.problems.observables import Observable

ENERGY = "V, U or another term"
_SOURCES = 16


def _points(flow: Flow, count: int, rng: np.random.Generator) -> Array:
    """All over a bounded space, and otherwise around the start at many scales."""
    space = flow.space
    if space.is_bounded:
        levels = [(rng.permutation(count) + 0.5) / count for _ in range(space.size)]
        x = np.column_stack(
            [a.low + (a.high - a.low) * u for a, u in zip(space.axes or (), levels)]
        )
        return x[:, 0] if space.size == 1 else x
    x = draw(flow.start, 64, rng)[np.arange(count) % 64]
    noise = rng.standard_normal(x.shape).T * np.geomspace(0.1, 10, count)
    return space.retract(x + (x.std(0).mean() + np.abs(x).mean() or 1.0) * noise.T)


def fingerprints(flow: Flow, observables: Mapping[str, Observable]) -> dict[str, list[float]]:
    """For the energy of a user's problem, and for each observable, under a name for a message."""
    own, rng = flow.recipe["name"] == "Problem", np.random.default_rng(0)
    observables = {**(flow.observables if own else {}), **observables}
    if not (own or observables):
        return {}
    count = int(np.clip(2**13 // flow.space.size**2, 4 * _SOURCES, 2048))
    x, mixtures = _points(flow, count, rng), rng.dirichlet(np.ones(count), 3)

    def of_the_energy() -> Array:
        sources = x[:: count // _SOURCES][:_SOURCES]
        field = flow.energy.risk_terms.field(sources, rng.dirichlet(np.ones(_SOURCES)), x, True)
        return mixtures @ np.arcsinh(np.nan_to_num(field.values))  # So that no wall swamps them.

    def of(observable: Observable) -> Array:
        return np.array([observable(trusted_atoms(x, w, flow.space)) for w in mixtures])

    probes: dict[str, Callable[[], Array]] = {ENERGY: of_the_energy} if own else {}
    probes |= {f"the observable {name!r}": partial(of, f) for name, f in observables.items()}
    found = {}
    for name, probe in probes.items():
        # A function may be defined only where the run goes.
        with (
            contextlib.suppress(ArithmeticError, LookupError, ValueError),
            np.errstate(all="ignore"),
        ):
            found[name] = np.nan_to_num(probe()).tolist()
    return found


def changed(stored: Mapping[str, list[float]], asked: Mapping[str, list[float]]) -> list[str]:
    """The names whose numbers differ by more than round-off."""
    close = lambda a, b: np.allclose(a, b, 0, 1e-9 * np.abs(a).max())
    return [name for name in stored if name in asked and not close(stored[name], asked[name])]
