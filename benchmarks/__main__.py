"""Run every case and write docs/performance.md, or run the named cases and only print."""

import argparse
import importlib
import time

from benchmarks import page
from benchmarks.report import Report, markdown, summary

CASES = [
    "velocity",
    "sample",
    "radial",
    "fast_sums",
    "traced",
    "reduced",
    "whole_run",
    "stiff",
    "stiff_terms",
    "sgd",
    "training",
    "finite_volume",
    "aggregation",
    "spectral",
    "species",
    "jko_1d",
    "jko_2d",
    "jko_grid",
    "distance",
    "ntk",
    "diagram",
    "wide",
    "solvers",
    "scaling",
    "threads",
    "imports",
    "compilation",
]
#: These are against the last release, and not against a peer, so they run only by name.
OTHERS = ["release", "grid_distance"]


def run(name: str) -> Report:
    start = time.perf_counter()
    report: Report = importlib.import_module(f"benchmarks.cases.{name}").measure()
    print(f"{name}: {report.title} (took {time.perf_counter() - start:.0f} s)\n")
    if not report.rows + report.tables:
        print(report.method, end="\n\n")
    for table in [summary(report.rows)] * bool(report.rows) + report.tables:
        print(markdown(table), end="\n\n", flush=True)
    return report


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES + OTHERS))
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in CASES + OTHERS]:
        parser.error(f"there is no case {unknown[0]!r}. Choose from {', '.join(CASES)}.")
    start = time.perf_counter()
    reports = {name: run(name) for name in names or CASES}
    if not names:
        print(f"Wrote {page.write(reports, time.perf_counter() - start)}")


if __name__ == "__main__":
    main()
