"""Print the rows of the GPU path, against jitted JAX on the same card."""

import argparse
import importlib
import os
from importlib.metadata import version

import jax
import numba

from benchmarks.machine import _processor
from benchmarks.report import Table, markdown, summary

CASES = ["velocity", "whole_run", "sgd"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--small", action="store_true", help="try the code on JAX's CPU")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}. Choose from {', '.join(CASES)}.")
    if not options.small and jax.default_backend() != "gpu":
        parser.error('JAX finds no GPU. For an NVIDIA card, run pip install "jax[cuda13]".')
    # These are for the peers, which may not trade digits for speed either.
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    names = "numpy", "numba", "jax", "diffrax"
    machine = [
        ("card", jax.devices()[0].device_kind),
        ("processor", f"{_processor()}, {os.cpu_count()} logical cores"),
        ("numba's threads", str(numba.config.NUMBA_NUM_THREADS)),
        ("versions", ", ".join(f"{name} {version(name)}" for name in names)),
    ]
    print(markdown(Table(("part", "this run"), machine)), end="\n\n", flush=True)
    for name in options.names or CASES:
        report = importlib.import_module(f"benchmarks.gpu.{name}").measure(options.small)
        print(f"{report.title}. {' '.join(report.method.split())}", end="\n\n")
        for table in summary(report.rows), *report.tables:
            print(markdown(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
