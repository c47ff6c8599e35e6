"""A mean-field network reads handwritten digits, and SGD follows its flow on train and test data.

The images are scikit-learn's copy of E. Alpaydin's Optical Recognition of Handwritten Digits (UCI
Machine Learning Repository, 1998). This example needs scikit-learn.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import wgf


def main(small: bool = False) -> Figure:
    images, digits = load_digits(return_X_y=True)
    X, held, y, answers = train_test_split(images / 16, digits, random_state=0)
    problem = wgf.problems.network(
        wgf.data.Samples(X, y), "tanh", loss="softmax", bias=True, test=(held, answers)
    )
    times, width = np.geomspace(1, 200 if small else 1000, 25), 50 if small else 200
    flow = wgf.solve(problem, wgf.Particles(width, rtol=1e-6), times, accuracy=False)
    sgd = wgf.solve(problem, wgf.SGD(width, step=0.05, batch=16), times, accuracy=False)
    right = lambda X, y: [
        np.mean(flow.classes[flow.predict(X, k).argmax(1)] == y) for k in range(25)
    ]
    train, test = right(X, y), right(held, answers)
    print(f"{test[-1]:.1%} of held-out digits are right; {flow.balance}")
    assert test[-1] > 0.95 and flow.balance.ok and np.allclose(sgd.risk, flow.risk, rtol=0.15)

    figure, (losses, errors) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    for run, name, style in ((flow, "flow", "-"), (sgd, "SGD", ".")):
        losses.loglog(times, run.risk, "C0" + style, label=f"train, {name}")
        losses.loglog(times, run.observables["test_risk"], "C1" + style, label=f"test, {name}")
    losses.set(xlabel="time t", ylabel="cross-entropy")
    errors.semilogx(times, np.transpose([train, test]), label=["train", "test"])
    errors.set(xlabel="time t", ylabel="share of digits right", ylim=(0.8, 1.005))
    losses.legend()
    errors.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
