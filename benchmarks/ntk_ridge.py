"""NTK ridge regression, fit and predict, against a NumPy kernel with scikit-learn's KernelRidge.

Each side runs in a fresh process. Its memory is that process's peak resident size, imports and all.
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np

N, DIM, TEST, RIDGE, REPEATS = 8000, 100, 2000, 1e-3, 3


def ours(X, y, new):
    import wgf

    return wgf.lazy.KernelRidge(wgf.lazy.NTK("relu", DIM), RIDGE).fit(X, y).predict(new)


def relu_kernel(X, Z):
    """<x, z> (pi - angle) / (2 pi d), in place and in strips that stay in cache."""
    out = X @ Z.T  # NumPy computes only one triangle when Z is X.
    left, right = -1 / np.linalg.norm(X, axis=1), 1 / np.linalg.norm(Z, axis=1)
    for start in range(0, len(X), 16):
        rows = slice(start, start + 16)
        angle = out[rows] * right
        angle *= left[rows, None]
        np.arccos(np.clip(angle, -1, 1, out=angle), out=angle)
        angle *= 1 / (2 * np.pi * DIM)
        out[rows] *= angle
    return out


def peer(X, y, new):
    import sklearn
    from sklearn.kernel_ridge import KernelRidge

    with sklearn.config_context(assume_finite=True):
        model = KernelRidge(alpha=RIDGE, kernel="precomputed").fit(relu_kernel(X, X), y)
        return model.predict(relu_kernel(new, X))


def peak_bytes():
    try:  # On Linux, ru_maxrss would carry over the peak of the parent process.
        with open("/proc/self/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run(side):
    rng = np.random.default_rng(0)
    X, new = rng.standard_normal((N, DIM)), rng.standard_normal((TEST, DIM))
    y = np.tanh(X[:, 0]) + 0.1 * rng.standard_normal(N)
    side(X[:600], y[:600], new[:600])
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        values = side(X, y, new)
        seconds.append(time.perf_counter() - start)
    return {"seconds": min(seconds), "bytes": peak_bytes(), "values": values.tolist()}


def measure() -> dict:
    """Best warm time and peak memory of each side, and how far their predictions differ."""
    results, values = {}, []
    for side in ("ours", "peer"):
        child = subprocess.run([sys.executable, __file__, side], stdout=subprocess.PIPE, check=True)
        report = json.loads(child.stdout)
        results |= {f"{side}_seconds": report["seconds"], f"{side}_bytes": report["bytes"]}
        values.append(np.array(report["values"]))
    return results | {"largest_difference": float(np.abs(values[0] - values[1]).max())}


if __name__ == "__main__":
    sides = {"ours": ours, "peer": peer}
    print(json.dumps(run(sides[sys.argv[1]]) if sys.argv[1:] else measure()))
