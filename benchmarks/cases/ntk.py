"""Kernel ridge regression with the neural tangent kernel."""

from benchmarks import ntk_ridge
from benchmarks.report import Report, Row, require, size


def measure() -> Report:
    found = ntk_ridge.measure()
    require(found["largest_difference"], 1e-6, "scikit-learn's prediction")
    work = f"NTK ridge fit and predict, n = {ntk_ridge.N:,}, d = {ntk_ridge.DIM}"
    rows = [Row(work, "NumPy with KernelRidge", found["ours_seconds"], found["peer_seconds"])]
    method = f"""The infinite-width ReLU kernel. The peer builds it in place with NumPy, for
        scikit-learn's `KernelRidge`. The sides run one after the other, and predict the same to
        1e-6. The peak resident size of a fresh process, imports included, is
        {size(found["ours_bytes"])} against the peer's {size(found["peer_bytes"])}."""
    return Report("NTK ridge regression", method, rows)
