"""Count wrong answers, refusals, wrong passes and bars that miss, on drawn problems."""

import argparse
import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue

import loky

from benchmarks.verdicts.problems import EVERY_KIND, family_of
from benchmarks.verdicts.scoring import SOLVERS, Plan, Row, score
from benchmarks.verdicts.tables import remarks, summary

_PARTS = ("solve", "compare")
_ONE_CORE = {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed (default: 0)")
    add("--count", type=int, default=300, help="how many problems (default: 300)")
    add(
        "--kinds",
        nargs="+",
        choices=EVERY_KIND,
        default=list(EVERY_KIND),
        metavar="KIND",
        help=f"skip the seeds of other kinds than these: {', '.join(EVERY_KIND)}",
    )
    add("--jobs", type=int, default=loky.cpu_count(), help="processes (default: one a core)")
    add("--only", choices=_PARTS, help="judge only this call")
    add("--patience", type=float, default=120, help="CPU-seconds for one call (default: 120)")
    add("--results", type=Path, help="a file with a JSON line a problem, from which to resume")
    add("--tables", action="store_true", help="run nothing, and print all that --results holds")
    options = parser.parse_args(arguments)
    if options.tables and not (options.results and options.results.is_file()):
        parser.error("--tables needs --results, with the file of an earlier study.")
    if options.jobs < 1 or options.patience <= 0 or min(options.first, options.count) < 0:
        parser.error("--jobs and --patience must be positive, and --first and --count at least 0.")
    return options


def _merge(rows: dict[int, Row], row: Row) -> None:
    """A later row adds the part that an earlier one lacks."""
    earlier = {k: v for k, v in rows.get(row["seed"], {}).items() if k != "crash"}
    rows[row["seed"]] = earlier | row | {"seconds": earlier.get("seconds", 0) + row["seconds"]}


def _stored(path: Path | None) -> dict[int, Row]:
    rows: dict[int, Row] = {}
    for line in path.read_text().splitlines() if path and path.is_file() else []:
        with contextlib.suppress(json.JSONDecodeError):  # A study that was killed may cut a line.
            _merge(rows, json.loads(line))
    return rows


def _append(path: Path, row: Row) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    cut = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a") as file:
        file.write("\n" * cut + json.dumps(row) + "\n")


def _scored(work: dict[int, list[str]], jobs: int, patience: float) -> Iterator[Row]:
    """The rows as they finish. Each process has its own pool, so a death loses one problem."""
    fresh = lambda: loky.ProcessPoolExecutor(1, env=_ONE_CORE)
    pools, idle = [fresh() for _ in range(jobs)], SimpleQueue()
    for k in range(jobs):
        idle.put(k)

    def one(seed: int) -> Row:
        k, parts = idle.get(), work[seed]
        plan = Plan(SOLVERS if "solve" in parts else (), "compare" in parts, patience=patience)
        try:
            return pools[k].submit(score, seed, plan).result()
        except loky.BrokenProcessPool as error:
            pools[k], (kind, family) = fresh(), family_of(seed)
            names = {"seed": seed, "kind": kind, "family": family.__name__}
            return names | {"crash": f"its process died: {error}", "seconds": 0.0}
        finally:
            idle.put(k)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield from (done.result() for done in as_completed(threads.submit(one, s) for s in work))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown(kill_workers=True)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)
    rows, parts = _stored(options.results), [options.only] if options.only else _PARTS
    chosen = (s for s in itertools.count(options.first) if family_of(s)[0] in options.kinds)
    seeds = sorted(rows) if options.tables else list(itertools.islice(chosen, options.count))
    missing = {seed: [part for part in parts if part not in rows.get(seed, {})] for seed in seeds}
    work = {seed: left for seed, left in missing.items() if left and not options.tables}
    for seed in seeds:
        if seed not in work and (line := remarks(rows[seed])):
            print(line)
    for row in _scored(work, options.jobs, options.patience) if work else ():
        _merge(rows, row)
        if options.results:
            _append(options.results, row)
        if line := remarks(rows[row["seed"]]):
            print(line, flush=True)
    print(summary([rows[seed] for seed in seeds]))


if __name__ == "__main__":
    main()
