"""Stationary states break their symmetry at the exact critical temperature.

In both flows a stationary density is exp(-Psi / T), and Psi depends on it through one number: the
mean in the double well, the order parameter on the circle. That number solves a scalar equation.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import brentq
from scipy.special import gamma, i0e, i1e

import wgf


def well_response(mean, temperature):
    x = np.linspace(-4, 4, 801)
    return np.average(x, weights=np.exp((mean * x - x**4 / 4) / temperature))


def circle_response(order, temperature):
    return i1e(order / temperature) / i0e(order / temperature)


def well_mean(temperature):
    return wgf.stationary(wgf.problems.double_well(temperature)).expect(lambda x: x)


def circle_order(temperature):
    state = wgf.stationary(wgf.problems.kuramoto(coupling=1.0, temperature=temperature))
    return abs(state.expect(lambda x: np.exp(1j * x)))


def draw(name, computed, response, critical, temperatures, ax):
    def exact(T):
        return brentq(lambda m: response(m, T) - m, 1e-5, 2) if critical > T else 0.0

    values = [computed(T) for T in temperatures]
    error = max(abs(value - exact(T)) for value, T in zip(values, temperatures))
    print(f"{name}: largest error {error:.1e}")
    grid = np.append(critical - np.linspace((critical - 0.08) ** 0.5, 0, 100) ** 2, 0.72)
    ax.plot(grid, [exact(T) for T in grid], color="0.2", linewidth=1.2, label="exact")
    ax.plot(temperatures, values, "o", label="stationary state of the flow")
    ax.axvline(critical, color="0.5", linestyle=":", label=f"critical T = {critical:.4g}")
    ax.set(title=name, xlabel="temperature T")
    ax.legend(loc="lower left")


def main(small: bool = False) -> Figure:
    temperatures = [0.3, 0.6] if small else np.linspace(0.09, 0.69, 21)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    critical = 4 * (gamma(3 / 4) / gamma(1 / 4)) ** 2
    draw("Double well", well_mean, well_response, critical, temperatures, left)
    draw("Circle, U = -cos(x - y)", circle_order, circle_response, 0.5, temperatures, right)
    left.set_ylabel("mean position")
    right.set_ylabel(r"order parameter $|\mathrm{E}\,e^{ix}|$")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
