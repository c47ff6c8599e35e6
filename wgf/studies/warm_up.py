"""Compiling side by side. numba holds a lock while it compiles, so that takes a second process.

`compare` runs its solvers in turn. If it finds that it has to compile, the other process fills the
cache for the later ones. Nothing depends on it: what it leaves undone is compiled as usual.
"""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from wgf._base.jit import on_compiling
from wgf._base.threads import thread_count
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.measures import Cells
from wgf.geometry.spaces import Interval
from wgf.problems import single_index
from wgf.runs.driver import solve
from wgf.solvers.jko import JKO
from wgf.solvers.particles import Particles

_PROGRAM = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as m; m.main(sys.argv)"


def main(names: Sequence[str]) -> None:
    """Make the smallest run of each of these default solvers."""
    if "network" in names:
        solve(single_index(3, "tanh", "tanh"), Particles(8), [0.0], accuracy=False)
    if "jko" in names:
        problem = Problem(space=Interval(-2, 2), initial=Cells([0, 1], [1]), temperature=1)
        stepper = JKO(16).start(as_flow(problem), 1.0)
        stepper.advance(1.0)


@contextlib.contextmanager
def compiling_ahead(names: Sequence[str]) -> Iterator[Callable[[str], None]]:
    """Gives a function to call before each solver, which waits if that one is being compiled."""
    children: list[subprocess.Popen[bytes]] = []
    ahead = [name for name in names if thread_count() > 1 and not getattr(sys, "frozen", False)]

    def start() -> None:
        if ahead and not children:
            command = [sys.executable, "-c", _PROGRAM, str(Path(__file__).parents[2]), *ahead]
            quiet = subprocess.DEVNULL
            with contextlib.suppress(OSError):
                children.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))

    def before(name: str) -> None:
        if name in ahead:
            ahead.clear()
            for child in children:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(120)

    try:
        with on_compiling(start):
            yield before
    finally:
        for child in children:
            child.kill()
            child.wait()
