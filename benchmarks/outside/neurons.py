"""Gradient descent of given neurons on a population risk, which is taken by quadrature."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import expit, ndtri, roots_hermitenorm, roots_legendre
from scipy.stats.qmc import Sobol

from benchmarks.outside.methods import Array, Curves

#: Each gives its value and its derivative.
ACTIVATIONS = {
    "tanh": lambda z: (value := np.tanh(z), 1 - value * value),
    "sigmoid": lambda z: (value := expit(z), value * (1 - value)),
    "softplus": lambda z: (np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))), expit(z)),
}
#: The same, of the margin y f.
LOSSES = {
    "logistic": lambda margin: (np.logaddexp(0, -margin), -expit(-margin)),
    "exponential": lambda margin: (value := np.exp(-margin), -value),
}


@dataclass(frozen=True)
class Classifier:
    """f(x) is the mean of a activation(<w, x> + b), over `neurons` that start as rows (a, w, b)."""

    neurons: Array
    activation: str
    loss: str
    ridge: float = 0.0


def gauss_rule(cuts: list[float | None], nodes: int) -> tuple[Array, Array]:
    """A product rule for N(0, I). Along an axis with a cut, the integrand may jump there."""

    def side(cut: float | None) -> tuple[Array, Array]:
        if cut is None:
            return roots_hermitenorm(nodes)
        (unit, shares), ends = roots_legendre(nodes), np.array([[-6.5], [6.5]])
        x = cut + (ends - cut) * (1 + unit) / 2
        return x.ravel(), (np.abs(ends - cut) * shares * np.exp(-x * x / 2)).ravel()

    axes, shares = zip(*map(side, cuts))
    X = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(cuts))
    weights = reduce(np.multiply.outer, shares).ravel()
    kept = weights > 1e-11 * weights.max()
    return X[kept], weights[kept] / weights[kept].sum()


def sobol_rule(dim: int, power: int) -> tuple[Array, Array]:
    """2^power scrambled points for N(0, I), where a product rule would be too large."""
    return ndtri(Sobol(dim, seed=power).random_base2(power) + 2.0**-31), np.full(
        2**power, 0.5**power
    )


def descent(network: Classifier, X: Array, y: Array, weights: Array, times: Array) -> Curves:
    """The flow of the weighted mean loss over rows X with labels y of +1 or -1."""
    inputs, (count, size) = np.column_stack([X, np.ones(len(X))]), network.neurons.shape
    activation, loss = ACTIVATIONS[network.activation], LOSSES[network.loss]

    def rate(_: float, state: Array) -> Array:
        a, inner = np.hsplit(state.reshape(count, size), [1])
        value, slope = activation(inner @ inputs.T)
        residual = weights * y * loss(y * (a[:, 0] @ value) / count)[1]
        gradient = np.column_stack([value @ residual, a * ((slope * residual) @ inputs)])
        return -gradient.ravel() - network.ridge * state

    start = network.neurons.ravel()
    path = solve_ivp(rate, (0, times[-1]), start, "RK45", times, rtol=1e-6, atol=1e-7).y
    path = path.T.reshape(-1, count, size)
    outputs = (row[:, 0] @ activation(row[:, 1:] @ inputs.T)[0] / count for row in path)
    risk = np.array([weights @ loss(y * f)[0] for f in outputs])
    radii = np.linalg.norm(path[:, :, 1:-1], axis=2)
    return {
        "risk": risk,
        "energy": risk + network.ridge * (path**2).sum(2).mean(1) / 2,
        "radius": radii.mean(1),
        "overlap": (path[:, :, 1] / radii).mean(1),
    }
