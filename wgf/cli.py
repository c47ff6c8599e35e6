"""The command line: ``wgf compare``, ``wgf show`` and ``wgf plot``."""

import argparse
import gc
import itertools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from wgf._base.errors import SolverError
from wgf._base.version import VERSION
from wgf._load import load
from wgf.plots.canvas import save_figure
from wgf.problems import single_index
from wgf.studies.compare import compare

FAILED_CHECK, BAD_INPUT, INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"wgf: error: {message}. See '{self.prog} --help'.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="wgf", description="Wasserstein gradient flows of two-layer networks.")
    parser.add_argument("--version", action="version", version=f"wgf {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, action: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(action=action)
        return sub

    run = command(
        "compare", _compare, "Solve the single-index network every way, and check the runs."
    )
    run.add_argument("--dim", type=float, default=20, help="input dimension (default: 20)")
    run.add_argument("--link", default="tanh", help="the teacher's function (default: tanh)")
    run.add_argument("--activation", default="tanh", help="the neurons' function (default: tanh)")
    run.add_argument(
        "--noise", type=float, default=0.0, help="deviation of label noise (default: 0)"
    )
    run.add_argument(
        "--temperature", type=float, default=0.0, help="weight of the entropy (default: 0)"
    )
    run.add_argument(
        "--time", "--end-time", type=float, default=10.0, help="end time (default: 10)"
    )
    run.add_argument("--accuracy", type=float, help="refine until the error bars are this small")
    run.add_argument(
        "-o",
        "--output",
        type=Path,
        help="the HDF5 file, or a folder for it; the PNG goes beside it "
        "(default: the first free name in results/)",
    )
    show = command("show", _show, "Print what a file holds.")
    plot = command("plot", _plot, "Draw what a file holds.")
    for sub in (show, plot):
        sub.add_argument("file", type=Path, help="an HDF5 file that wgf wrote, or a sweep's folder")
    plot.add_argument(
        "-o", "--output", type=Path, help="the image (default: the first free name beside FILE)"
    )
    for sub in (run, plot):
        sub.add_argument("--overwrite", action="store_true", help="replace files that exist")
    return parser


def _first_free(stem: Path, suffixes: Sequence[str], overwrite: bool) -> list[Path]:
    """stem.h5, or else stem-2.h5, and so on."""
    names = itertools.chain([stem.name], (f"{stem.name}-{k}" for k in itertools.count(2)))
    groups = ([stem.with_name(name + suffix) for suffix in suffixes] for name in names)
    return next(paths for paths in groups if overwrite or not any(p.exists() for p in paths))


def _require_free(paths: Sequence[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Choose another --output, or add --overwrite.")


def _compare(options: argparse.Namespace) -> int:
    dim = int(options.dim) if float(options.dim).is_integer() else options.dim
    problem = single_index(
        dim, options.link, options.activation, noise=options.noise, temperature=options.temperature
    )
    output = options.output or Path("results")
    if output.is_dir() or not output.suffix:
        data, image = _first_free(output / "compare", (".h5", ".png"), options.overwrite)
    else:
        data, image = output, output.with_suffix(".png")
    if data == image:
        raise ValueError(f"--output names the HDF5 file, but it is {output}. End it in .h5.")
    _require_free((data, image), options.overwrite)
    data.parent.mkdir(parents=True, exist_ok=True)
    report = compare(problem, times=options.time, accuracy=options.accuracy)
    print(report)
    report.save(data, overwrite=options.overwrite)
    save_figure(report.plot, image)
    print(f"\nWrote {data} and {image}")
    return 0 if report.ok else FAILED_CHECK


def _show(options: argparse.Namespace) -> int:
    print(load(options.file))
    return 0


def _plot(options: argparse.Namespace) -> int:
    if options.file.is_dir():
        raise ValueError(f"{options.file} is a folder, and a sweep has no plot. Use 'wgf show'.")
    content = load(options.file)
    image = (
        options.output or _first_free(options.file.with_suffix(""), [".png"], options.overwrite)[0]
    )
    image = image if image.suffix else image.with_suffix(".png")
    _require_free([image], options.overwrite)
    image.parent.mkdir(parents=True, exist_ok=True)
    save_figure(content.plot, image)
    print(f"Wrote {image}")
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The result is 0, 1 if the check did not pass, or 2 for bad input."""
    options = _parser().parse_args(arguments)
    say = lambda kind, message: print(
        f"wgf: {kind}: {' '.join(str(message).split())}", file=sys.stderr
    )
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            return options.action(options)
    except (ValueError, TypeError, OSError, SolverError) as error:
        say("error", error)
        return FAILED_CHECK if isinstance(error, SolverError) else BAD_INPUT
    except KeyboardInterrupt:
        say("error", "interrupted")
        return INTERRUPTED


def program() -> NoReturn:
    """`main`, in a process of its own.

    The imports make so many lasting objects that Python would spend a second on searching them for
    cycles, most of it on the way out.
    """
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    raise SystemExit(status)
