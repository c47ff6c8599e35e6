"""A fresh process for each side of a measurement, so that no side's threads slow another's."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parent.parent

#: The call to time. What it closes over was made beforehand, and is not timed.
Job = Callable[[], Any]

_SETTINGS = {
    "JAX_ENABLE_X64": "1",
    "JAX_PLATFORMS": "cpu",
    # POT would otherwise load the other peers' frameworks.
    "POT_BACKEND_DISABLE_JAX": "1",
    "POT_BACKEND_DISABLE_PYTORCH": "1",
    "POT_BACKEND_DISABLE_TENSORFLOW": "1",
}
#: Undoes those switches, for a time that a user would pay.
AS_A_USER = {name: "" for name in _SETTINGS if name.startswith("POT")}


class Worker:
    """A child process that calls module-level functions, with `settings` in its environment."""

    def __init__(self, **settings: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=os.environ | _SETTINGS | settings,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.communicate()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """The value of ``function(*args)`` in the child."""
        assert self._process.stdin and self._process.stdout
        pickle.dump((function, args), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise RuntimeError(f"A worker died in {function.__name__}. See above.") from None


def seconds(job: Job, at_least: float = 0.0) -> float:
    """The shortest of as many calls as fill `at_least` seconds."""
    times: list[float] = []
    while not times or sum(times) < at_least:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a peer prints must stay out of the replies.
    while sys.stdin.buffer.peek():
        function, args = pickle.load(sys.stdin.buffer)
        pickle.dump(function(*args), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
