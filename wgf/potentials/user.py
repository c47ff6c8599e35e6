"""Check users' V and U, and give each its fastest faithful form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf.geometry.spaces import TURN, Circle, Space, per_point, row_dots
from wgf.potentials.base import Decay, Potential, Sum
from wgf.potentials.compressed import Tabulated, Windowed, compress
from wgf.potentials.direct import DirectU, DirectV, Pointwise


def user_potential(
    V: Any, U: Any, grad_V: Any, grad_U: Any, space: Space, probes: Array
) -> Potential:
    """Compile V and U. `probes` are a few distinct points of the space, for the checks."""
    for name, function, gradient in (("V", V, grad_V), ("U", U, grad_U)):
        for label, value in ((name, function), (f"grad_{name}", gradient)):
            if value is not None and not callable(value):
                raise TypeError(f"{label} must be a function or None, but it is {value!r}.")
        if function is None and gradient is not None:
            raise ValueError(f"grad_{name} is given without {name}. The energy needs {name} too.")
    terms: list[Potential] = []
    for name, function, count in (("V", V, 1), ("U", U, 2)):
        if function is not None:
            _require_callable(name, function, probes[:count], space)
    if V is not None:
        terms.append(_one_body(V, grad_V, space, probes))
    if U is not None:
        terms.append(_two_body(U, grad_U, space, probes))
    return Sum(terms or [Decay(0.0, 0)])


def _require_callable(name: str, function: Any, points: Array, space: Space) -> None:
    """Say how the function is called, if the way that it is called is what it trips on."""
    try:
        with np.errstate(all="ignore"):
            elementwise(function, *points[:, None]) if points.ndim == 1 else function(*points)
    except (TypeError, IndexError) as error:
        kind = "a number" if points.ndim == 1 else f"one vector of length {space._size}"
        call = "V(x), where x is" if name == "V" else "U(x, y), where each of x and y is"
        raise TypeError(f"{name} is called as {call} {kind}, and that fails: {error}") from error


def _one_body(V: Any, gradient: Any, space: Space, probes: Array) -> Potential:
    if space._bounded_line:
        function = elementwise(V, probes)
        _require_periodic("V", space, function(np.array([0.0, TURN])), function(probes))
        term: Any = Tabulated(function, space)
        found = term.evaluate(probes)[1]
    else:
        _require_numbers("V", [V(x) for x in probes], probes)
        term = DirectV(Pointwise(V, gradient, 1, probes), space)
        found = gradient and term.function.sums(probes, probes[:1], np.ones(1), given=False)[1]
    if gradient is not None:
        _require_gradient("V", [gradient(x) for x in probes], found, probes, space)
    return term


def _two_body(U: Any, gradient: Any, space: Space, probes: Array) -> Potential:
    x, y = probes, np.roll(probes, 1, axis=0)
    term: Potential | None = None
    if bounded := space._bounded_line:
        function = elementwise(U, x, y)
        pair: Callable[..., Array] = function
    else:
        pair = lambda a, b: _require_numbers("U", [U(p, q) for p, q in zip(a, b)], a)
    forth, back = _require_numbers("U", pair(x, y), x), pair(y, x)
    if (gap := np.abs(forth - back)).max() > 1e-9 * np.abs(forth).max() + 1e-14:
        k = gap.argmax()
        raise ValueError(
            f"U must be symmetric, but U(x, y) = {forth[k]:.6g} and U(y, x) = {back[k]:.6g} at "
            f"x = {x[k]}, y = {y[k]}. Use (U(x, y) + U(y, x)) / 2."
        )
    if not np.isfinite(pair(x, x)).all():
        raise ValueError(
            "U(x, x) must be finite, because an atom interacts with itself. Soften the "
            "singularity: for instance, replace |x - y| by sqrt((x - y)**2 + 1e-4)."
        )
    if bounded:
        _require_periodic("U", space, pair(np.array([0.0, TURN]), x[[0, 0]]), forth)
        term = compress(lambda a, b: function(*np.meshgrid(a, b, indexing="ij")), space)
    if term is None:
        term = DirectU(Pointwise(U, None, 2, probes), space, smooth=True)
    if gradient is not None:
        found = term.field(y[:1], np.ones(1), x[:-1]).gradient
        _require_gradient("U", [gradient(p, y[0]) for p in x[:-1]], found, x[:-1], space)
    if isinstance(term, DirectU):
        if gradient is not None:
            term.function = Pointwise(U, _at_rest_on_the_diagonal(gradient, term, x), 2, probes)
        term.smooth = _is_smooth(term, x, y, space)
        if term.smooth and space._size == 1 and not bounded:
            return Windowed(term.U, term, probes)
    return term


def _at_rest_on_the_diagonal(gradient: Any, term: DirectU, x: Array) -> Any:
    """A user's gradient, unless it is wrong where x = y: then differences give zero force."""
    found = [term.field(x[k : k + 1], np.ones(1)).gradient[0] for k in range(len(x))]
    try:
        with np.errstate(all="ignore"):
            given = [gradient(p, p) for p in x]
    except ZeroDivisionError:
        return None
    tangent = lambda v: term.space._tangent(x, np.array(v, dtype=float))
    return gradient if np.allclose(tangent(given), tangent(found), atol=1e-6) else None


def _is_smooth(term: DirectU, x: Array, y: Array, space: Space) -> bool:
    """Whether the force is continuous where two points meet."""
    source = x[:1]
    nudge = 1e-6 * space._log(source, y[:1])
    near = np.concatenate([space._exp(source, nudge), space._exp(source, -nudge), y[:1]])
    force = space._tangent(near, term.field(source, np.ones(1), near).gradient)
    return bool(np.abs(force[0] - force[1]).max() <= 1e-2 * np.abs(force).max() + 1e-4)


def _require_numbers(name: str, values: Any, points: Array) -> Array:
    values = np.array(values, dtype=float)
    if values.shape != (len(points),):
        raise ValueError(
            f"{name} must return one number for a point, but it returned shape "
            f"{values.shape[1:]}. Sum over the coordinates."
        )
    if not np.isfinite(values).all():
        k = np.isfinite(values).argmin()
        raise ValueError(f"{name} is {values[k]} at {points[k]}. It must be finite.")
    return values


def _require_periodic(name: str, space: Space, at_ends: Array, typical: Array) -> None:
    if (
        isinstance(space, Circle)
        and abs(np.diff(at_ends)[0]) > 1e-9 * np.abs(typical).max() + 1e-14
    ):
        raise ValueError(
            f"On the circle {name} must have period 2 pi, but it is {at_ends[0]:.6g} at 0 and "
            f"{at_ends[1]:.6g} at 2 pi. Write it with sines and cosines, or use an Interval."
        )


def _require_gradient(name: str, given: Any, found: Array, points: Array, space: Space) -> None:
    given = np.array(given, dtype=float)
    if given.shape != points.shape:
        raise ValueError(
            f"grad_{name} must return the shape of a point, {points.shape[1:]}, "
            f"but it returned {given.shape[1:]}."
        )
    error = space._tangent(points, given - found)
    sizes = np.sqrt(row_dots(found, found))
    error /= per_point(sizes + np.median(sizes) + 1e-3, points)
    if not (wrong := row_dots(error, error)).max() < 1e-10:
        k = wrong.argmax()
        raise ValueError(
            f"grad_{name} is {given[k]} at {points[k]}, but the gradient of {name} there is "
            f"{found[k]}. Correct it, or leave it out."
        )
