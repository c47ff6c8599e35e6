"""A network and its gradient in a few lines of NumPy, as the outside answer."""

import numpy as np
from scipy.special import erf, expit

ACTIVATIONS = {
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "silu": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
    "gelu": (
        lambda z: z * (1 + erf(z / 2**0.5)) / 2,
        lambda z: (1 + erf(z / 2**0.5)) / 2 + z * np.exp(-z * z / 2) / (2 * np.pi) ** 0.5,
    ),
}
RNG = np.random.default_rng(7)
X = RNG.standard_normal((24, 3))
Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]])


def split(points, X, bias):
    X = np.column_stack([X, np.ones(len(X))]) if bias else X
    first = points.shape[1] - X.shape[1]
    return points[:, :first] if first else np.ones((len(points), 1)), points[:, first:], X


def outputs(points, X, activation="tanh", bias=False, scale=1, weights=None):
    a, w, X = split(points, X, bias)
    weights = np.full(len(w), 1 / len(w)) if weights is None else weights
    return scale * ACTIVATIONS[activation][0](X @ w.T) @ (weights[:, None] * a)


def velocity(points, X, y, slope=np.subtract, activation="tanh", bias=False, scale=1, **options):
    """Of each neuron, for a loss with this `slope` in the outputs."""
    (value, rise), f = ACTIVATIONS[activation], outputs(points, X, activation, bias, scale)
    (a, w, inputs), dim = split(points, X, bias), X.shape[1]
    r = scale * slope(f, y.reshape(len(y), -1)) * options.get("shares", np.ones(len(y)))[:, None]
    pull = (r @ a.T * rise(inputs @ w.T)).T @ inputs / len(y) + options.get("ridge", 0) * w
    if options.get("sphere"):
        pull[:, :dim] -= w[:, :dim] * np.sum(w[:, :dim] * pull[:, :dim], axis=1, keepdims=True)
    outer = value(inputs @ w.T).T @ r / len(y) + options.get("ridge", 0) * a
    whole = np.column_stack([options.get("outer_rate", 1) * outer, pull])
    return -whole[:, -points.shape[1] :] / scale**2
