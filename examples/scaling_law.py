"""On power-law data the test error is a power of the number of samples.

With eigenvalues k^(-a) and squared coefficients k^(-b), it falls as n^(1 - b), whatever a is, until
too few features cap it (Bordelon, Canatar and Pehlevan, arXiv:2002.02561).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy


def main(small: bool = False) -> Figure:
    k = np.arange(1.0, 1001 if small else 4001)
    values, target = k**-1.5, k**-1.0
    data = wgf.data.Teacher(target / np.sqrt(values), [1], "linear", covariance=values)
    sizes = np.geomspace(10, 100 if small else 400, 3 if small else 8).astype(int)

    def error(n, seed):
        model = lazy.KernelRidge(lambda X, Z: X @ Z.T).fit(*data.sample(n, seed))
        return data.error(model, 300, seed)

    measured = np.array([[error(n, seed) for seed in range(12 if small else 80)] for n in sizes])
    formula = lazy.learning_curve(values, target, sizes)
    power = np.polyfit(np.log(sizes), np.log(measured.mean(1)), 1)[0]
    print(f"the measured power is {power:.2f}, against -1")
    assert abs(power + 1) < 0.15 and np.allclose(
        measured.mean(1), formula, rtol=0.25 if small else 0.1
    )

    figure, ax = plt.subplots(figsize=(5.6, 3.8), layout="constrained")
    fine = np.geomspace(10, sizes[-1], 40)
    capped = lazy.learning_curve(values, target, fine, ridge=0.03, features=50)
    predicted = {"formula": (fine, lazy.learning_curve(values, target, fine))}
    wgf.plots.error_curves(sizes, {"least squares": measured}, predicted=predicted, ax=ax)
    ax.plot(fine, capped, "C1--", label="formula, with 50 random features")
    ax.legend(frameon=False, fontsize="small")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
