"""A fixed point need not be a minimiser. The certificate's gap tells them apart.

With link and activation he2, neurons on the equator feel no force, but they sit on a maximum of
Psi. The gap, int Psi d(rho) - inf Psi, bounds the excess risk there and all along a run.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    problem = wgf.problems.single_index(dim=100, link="he2", activation="he2").reduced()
    equator, teacher = wgf.Atoms([np.pi / 2]), wgf.Atoms([0.0])
    stuck = wgf.certify(problem, equator)
    print("Equator:", stuck)
    print("Teacher:", wgf.certify(problem, teacher))

    run = wgf.solve(problem, wgf.Particles(), np.linspace(0, 8, 5 if small else 81))
    excess = run.risk - problem.risk(teacher)
    certificates = [wgf.certify(problem, measure) for measure in run.measures]
    gaps = np.array([certificate.gap for certificate in certificates])
    print(f"Along the run, the gap is at least {np.min(gaps / excess):.2f} times the excess risk.")

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    angles = np.linspace(0, np.pi, 201)
    psi, top = problem.potential(angles, equator), problem.potential(equator.points, equator)[0]
    left.plot(angles, psi, label=r"$\Psi$")
    left.plot(np.pi / 2, top, "o", color="C3", label="all the mass")
    left.axhline(psi.min(), color="0.5", linestyle=":")
    left.annotate("", (np.pi / 2, top), (np.pi / 2, psi.min()), arrowprops={"arrowstyle": "<->"})
    left.text(np.pi / 2 + 0.05, (top + psi.min()) / 2, f"gap {stuck.gap:.2f}")
    left.set_xticks([0, np.pi / 2, np.pi], ["0", r"$\pi/2$", r"$\pi$"])
    left.set(title="At rest on the equator", xlabel="angle to the teacher")
    left.set_ylabel(r"mean-field potential $\Psi$")
    left.legend()
    right.semilogy(run.times, gaps, label="certificate's gap")
    right.semilogy(run.times, excess, label="excess risk")
    right.set(
        title="From the uniform start, d = 100", xlabel="time", ylabel="excess risk and its bound"
    )
    right.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
