"""Kernel ridge regression with the neural tangent kernel."""

from benchmarks import ntk_ridge
from benchmarks.report import Report, Row, faster, require, size


def measure() -> Report:
    found = ntk_ridge.measure()
    require(found["largest_difference"], 1e-6, "scikit-learn's prediction")
    work = f"NTK ridge fit and predict, n = {ntk_ridge.N:,}, d = {ntk_ridge.DIM}"
    peer, mine, theirs = "NumPy with KernelRidge", found["ours_bytes"], found["peer_bytes"]
    share = f"{mine / theirs:.0%} of the memory"
    rows = [
        faster(work, peer, found["ours_seconds"], found["peer_seconds"], 1.5),
        Row(work, peer, size(mine), size(theirs), share, "≤ 50%", mine <= theirs / 2),
    ]
    method = """The infinite-width ReLU kernel. The peer builds it in place with NumPy, for
        scikit-learn's `KernelRidge`. The sides run one after the other, and predict the same to
        1e-6. Memory is the peak resident size of a fresh process, imports included."""
    return Report("NTK ridge regression", method, rows)
