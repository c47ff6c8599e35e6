"""Numbers by which a file knows users' functions again: their sums over many points."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.observables import Observable
from wgf.flow.system import SystemFlow
from wgf.geometry.laws import draw
from wgf.geometry.measures import trusted_atoms
from wgf.geometry.space import dot
from wgf.terms.functional import Functional, OneBody, Sum

ENERGY = "V, U or another term"
_SOURCES = 16
#: A scan is summed in blocks of this many points. It has so many blocks on a line, in more
#: dimensions, and where Python makes a call for each point.
_BLOCK, _ON_A_LINE, _IN_SPACE, _IN_PYTHON = 2**14, 8, 64, 4
#: A driven V is scanned at this many times of the run, each on an eighth of the points.
_TIMES = 8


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


def _blocks(flow: Flow, around: Array) -> Iterator[Array]:
    """Ever more points. Any number of blocks covers a bounded space evenly."""
    space, rng = flow.space, np.random.default_rng(0)
    ratio = np.roots([1, *[0] * (space.size - 1), -1, -1]).real.max() if space.is_bounded else 1.0
    for first in itertools.count(1, _BLOCK):
        if space.is_bounded:  # Kronecker's sequence, of the golden ratio in this dimension.
            levels = np.outer(
                np.arange(first, first + _BLOCK), ratio ** -np.arange(1.0, space.size + 1)
            )
            low, high = space.corners
            yield (low + (high - low) * (levels - np.floor(levels))).reshape(-1, *around.shape[1:])
        else:
            x = np.resize(around, (_BLOCK, *around.shape[1:]))
            yield space.retract(x + 0.3 * around.std() * rng.standard_normal(x.shape))


def _scanned(flow: Flow, terms: list[Functional], around: Array) -> Array:
    """A sum over each block, with random signs, so that one changed value shows."""
    size, driven = flow.space.size, terms[0].driven
    count = _ON_A_LINE if size == 1 else max(_IN_SPACE * 4 // size**2, 1)
    if any(term.in_python or not isinstance(term, OneBody) for term in terms):
        count = min(count, _IN_PYTHON)
    times = np.linspace(flow.start_time, max(flow.frames, default=flow.start_time), _TIMES)
    sources, signs = around[:: len(around) // 4], np.random.default_rng(0).choice([-1.0, 1], _BLOCK)
    weights, sums = np.full(len(sources), 1 / len(sources)), []
    for x in itertools.islice(_blocks(flow, around), -(-count // _TIMES) if driven else count):
        for time in times.tolist() if driven else [0.0]:
            values = sum(term.at(time).psi_of(sources, weights)(x) for term in terms)
            sums.append(dot(signs, np.arcsinh(np.nan_to_num(values))))
    return np.array(sums)


def fingerprints(flow: Flow, observables: Mapping[str, Observable]) -> dict[str, list[float]]:
    """For the energy of a user's problem, and for each observable, under a name for a message."""
    if isinstance(flow, SystemFlow):
        found: dict[str, list[float]] = {}
        for species, member in flow.species.items():
            found |= {f"{k} of {species!r}": x for k, x in fingerprints(member, {}).items()}
        return found | _fingerprints(flow, observables)
    return _fingerprints(flow, observables)


def _fingerprints(flow: Flow, observables: Mapping[str, Observable]) -> dict[str, list[float]]:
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
        laws = ([trusted_atoms(x, w, flow.space)] * len(flow.members) for w in mixtures)
        return np.array([observable(flow.assembled(each)) for each in laws])

    probes: dict[str, Callable[[], Array]] = {ENERGY: of_the_energy} if own else {}
    risk = flow.energy.risk_terms
    terms = risk.terms if own and isinstance(risk, Sum) else []
    groups: dict[str, list[Functional]] = {
        "V": [term for term in terms if isinstance(term, OneBody) and not term.driven],
        "a driven V": [term for term in terms if term.driven],
        "a term": [term for term in terms if not isinstance(term, OneBody) and term.unscanned()],
    }
    probes |= {name: partial(_scanned, flow, group, x) for name, group in groups.items() if group}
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
    """The names whose numbers differ by more than round-off, as far as both scans went."""
    close = lambda a, b: np.allclose(a[: len(b)], b[: len(a)], 0, 1e-9 * np.abs(a).max())
    return [name for name in stored if name in asked and not close(stored[name], asked[name])]
