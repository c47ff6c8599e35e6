"""Flows whose solution or equilibrium is known in closed form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from wgf._base import checks
from wgf.flow.problem import Problem, as_flow, from_flow
from wgf.geometry.laws import Line
from wgf.geometry.spaces import Circle, Interval


def _line(law: Any, space: Interval) -> Line:
    low, high = law.support()
    return Line(law.cdf, max(low, space.a), min(high, space.b), law.ppf)


def _titled(
    problem: Problem, title: str, exact: Callable[[float], Line] | None = None, **arguments: float
) -> Problem:
    flow = as_flow(problem)
    recipe = {**flow.recipe, "title": title, "arguments": arguments}
    return from_flow(replace(flow, recipe=recipe, exact=exact), Problem)


def gaussian(
    stiffness: float = 1.0,
    coupling: float = 1.0,
    temperature: float = 0.5,
    mean: float = 2.0,
    variance: float = 0.04,
) -> Problem:
    """V = k x^2 / 2 and U = c (x - y)^2 / 2, from a Gaussian, which stays Gaussian.

    With k = `stiffness` and c = `coupling`, mean' = -k mean and var' = 2T - 2(k + c) var.
    The walls stand at least 8 deviations away at all times. `exact(t)` is the solution.
    """
    from scipy.stats import norm

    k, c = checks.number(stiffness, "stiffness", least=0), checks.number(coupling, "coupling")
    rate = checks.number(k + c, "stiffness + coupling", above=0)
    mean, variance = checks.number(mean, "mean"), checks.number(variance, "variance", above=0)
    settled = checks.number(temperature, "temperature", least=0) / rate
    reach = abs(mean) + 8 * max(variance, settled) ** 0.5
    space = Interval(-reach, reach)

    def law(t: float) -> Any:
        return norm(
            mean * np.exp(-k * t), (settled + (variance - settled) * np.exp(-2 * rate * t)) ** 0.5
        )

    V, U = lambda x: k * x**2 / 2, lambda x, y: c * (x - y) ** 2 / 2
    problem = Problem(V, U, space=space, initial=law(0), temperature=temperature)
    shown = {"stiffness": k, "coupling": c, "mean": mean, "variance": variance}
    return _titled(problem, "gaussian", lambda t: _line(law(t), space), **shown)


def porous_medium(exponent: float = 2.0, start: float = 2.0, reach: float = 5.0) -> Problem:
    """The equation rho' = (rho^p)'' on [-reach, reach], from Barenblatt's profile at time `start`.

    `exact(t)` is the profile at time `start` + t, until it meets the walls.
    """
    from scipy.special import beta as beta_function
    from scipy.stats import beta

    p, start = checks.number(exponent, "exponent", above=1), checks.number(start, "start", above=0)
    space = Interval(-checks.number(reach, "reach", above=0), reach)
    power, kappa = 1 / (p - 1), (p - 1) / (2 * p * (p + 1))
    # Unit mass fixes the radius of the support at time 1.
    radius = (kappa**power * beta_function(0.5, power + 1)) ** (-1 / (2 * power + 1))

    def law(t: float) -> Any:
        front = radius * (start + t) ** (1 / (p + 1))
        if front > space.b:
            raise ValueError(f"At t = {t:g} the front is at {front:.3g}. Raise reach above that.")
        return beta(power + 1, power + 1, -front, 2 * front)

    problem = Problem(space=space, initial=law(0), temperature=1.0, exponent=p)
    return _titled(
        problem, "porous_medium", lambda t: _line(law(t), space), start=start, reach=space.b
    )


def double_well(temperature: Any = 0.3, initial: Any = None) -> Problem:
    """V = x^4 / 4 - x^2 / 2 and U = (x - y)^2 / 2 on [-4, 4], by default from N(1, 0.3^2).

    Symmetry breaks below T = 4 (Gamma(3/4) / Gamma(1/4))^2 = 0.4569466.
    """
    from scipy.stats import norm

    V, U = lambda x: x**4 / 4 - x**2 / 2, lambda x, y: (x - y) ** 2 / 2
    initial = norm(1, 0.3) if initial is None else initial
    problem = Problem(V, U, space=Interval(-4, 4), initial=initial, temperature=temperature)
    return _titled(problem, "double_well")


def kuramoto(coupling: float = 2.0, temperature: Any = 0.5, initial: Any = None) -> Problem:
    """U = -K cos(x - y) on the circle, by default from the density 1 - cos(x) / 2.

    Order appears above K = 2T. Runs record ``"order"``, which is |E exp(ix)|.
    """
    K = checks.number(coupling, "coupling")
    initial = (lambda x: 1 - np.cos(x) / 2) if initial is None else initial
    U = lambda x, y: -K * np.cos(x - y)
    problem = Problem(None, U, space=Circle(), initial=initial, temperature=temperature)
    return _titled(problem, "kuramoto", coupling=K)
