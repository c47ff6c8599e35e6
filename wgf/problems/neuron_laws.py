"""How a network's neurons start, with a law for each of a, w and b."""

import numbers
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.flow.architecture import Network
from wgf.geometry.laws import Sampler, Start, draw, uniform_directions
from wgf.geometry.measures import Atoms
from wgf.geometry.scipy_laws import as_frozen
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean, Sphere
from wgf.geometry.starts import as_start


def as_law(law: Any, space: Space) -> Start:
    """`as_start`, where a number and a discrete law count too, and fill every coordinate."""
    if isinstance(law := as_frozen(law), numbers.Real):
        law = Atoms([float(law)])
    elif hasattr(law, "pmf"):
        low, high = law.ppf(np.array([1e-15, 1 - 1e-15]))
        values = getattr(getattr(law, "dist", law), "xk", np.arange(high - low + 1))
        values = values - values[0] + low
        law = Atoms(values, law.pmf(values) / law.pmf(values).sum())
    if isinstance(law, Atoms) and law.coordinates == 1 < space.size:
        return Sampler(partial(_fill, law, space))
    return as_start(law, space)


def _fill(law: Atoms, space: Space, n: int, rng: np.random.Generator) -> Array:
    with np.errstate(invalid="ignore"):
        points = space.retract(draw(law, n * space.size, rng).reshape(n, -1))
    return space.checked(points, "The draws, scaled to length 1,")


def separate_laws(model: Network, initial: Mapping[Any, Any]) -> dict[str, Start]:
    """Check a user's dict of laws."""
    dim, laws = model.data.dim, {}
    spaces = {"w": Sphere(dim) if model.sphere else Euclidean(dim)}
    spaces |= {"a": Euclidean(model.outer)} if model.outer else {}
    spaces |= {"b": Euclidean(1)} if model.bias else {}
    for key, law in initial.items():
        if (name := checks.choice(key, "key of initial", "awb")) not in spaces:
            remedy = (
                'outer="trained", with outer_rate=0 to freeze it' if name == "a" else "bias=True"
            )
            raise ValueError(
                f"initial has a law for {name}, which these neurons lack. Use {remedy}."
            )
        try:
            if law is not None:
                laws[name] = as_law(law, spaces[name])
                draw(laws[name], 2, np.random.default_rng(0))
        except (TypeError, ValueError) as error:
            raise type(error)(f"The law of {name} does not fit. {error}") from None
    return laws


def in_pairs(model: Network, start: Start) -> Start:
    """The start whose draws come as (a, w), (-a, w), one after the other."""
    if isinstance(start, Atoms):
        raise ValueError(
            "paired=True pairs the neurons that are drawn, but initial gives them as Atoms. Add "
            "the opposite of each yourself, or give a law."
        )
    return Sampler(partial(_pairs, model.outer, start))


def _pairs(outer: int, start: Start, n: int, rng: np.random.Generator) -> Array:
    """A companion run may ask for an odd number. Its last neuron then has a = 0."""
    points = np.repeat(draw(start, (n + 1) // 2, rng), 2, axis=0)[:n]
    points[1::2, :outer] *= -1
    points[n - n % 2 :, :outer] = 0
    return points


def draw_neurons(
    model: Network, laws: Mapping[str, Start], n: int, rng: np.random.Generator
) -> Array:
    """Without a law, a is N(0, 1), b is N(0, 1 / d), and w is N(0, I / d) or uniform."""
    dim = model.data.dim

    def part(name: str, deviation: float, size: int) -> Array:
        if name in laws:
            return draw(laws[name], n, rng).reshape(n, size)
        if name == "w" and model.sphere:
            return uniform_directions(n, dim, rng)
        return rng.normal(0, deviation, (n, size))

    w, a, b = (
        part("w", dim**-0.5, dim),
        part("a", 1, model.outer),
        part("b", dim**-0.5, int(model.bias)),
    )
    points = np.column_stack([a, w, b])
    return points[:, 0] if points.shape[1] == 1 else points
