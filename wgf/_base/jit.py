"""The one place for numba's flags.

A kernel is called from Python, and is cached on disk. A helper is called from kernels, and is
compiled into them. numba keys its cache on a kernel's own file alone, and an upgrade leaves that
cache in place. So the cache's files are named with a digest of all the compiled code.
Some of what is used here is private to numba, which is why `pyproject.toml` bounds its version.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from wgf._base.version import VERSION

# Not fastmath=True, under which a NaN looks finite.
_FAST = {"reassoc", "contract", "arcp", "nsz"}
_njit: Any = numba.njit
_COMMON = {"nogil": True, "error_model": "numpy"}
# Code that makes no array need not count references. It compiles and slices much faster so.
_NO_ARRAYS = {"_nrt": False}
# Unless it is inlined, a helper runs as the first copy of it that the process has loaded. Copies
# may round differently, and then results depend on what ran before.
_HELPER = {"error_model": "numpy", "forceinline": True, **_NO_ARRAYS}


@cache
def _digest() -> str:
    """Of the version, this file, and those that import it."""
    here = Path(__file__)
    sources = (path.read_bytes() for path in sorted(here.parents[1].rglob("*.py")))
    compiled = [source for source in sources if __name__.encode() in source]
    return hashlib.sha256(b"".join([VERSION.encode(), here.read_bytes(), *compiled])).hexdigest()


class _Cache(FunctionCache):
    """A cache that only ever saves time: what it cannot read or write is compiled again."""

    #: Those of all the kernels, until the first that is saved has cleared them of older code.
    folders: ClassVar[set[str]] = set()

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # A cut file fails to unpickle in many ways.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            while self.folders:
                for path in Path(self.folders.pop()).glob(f"*_{'[0-9a-f]' * 12}-*.nb[ic]"):
                    if _digest()[:12] not in path.name:
                        path.unlink(missing_ok=True)
            super().save_overload(*arguments)


def _cached(function: Callable[..., Any], **flags: Any) -> Any:
    compiled, name = (
        _njit(function, no_cfunc_wrapper=True, **_COMMON, **flags),
        function.__qualname__,
    )
    function.__qualname__ += "_" + _digest()[:12]  # numba names the cache's files by this, at once.
    with suppress(RuntimeError):  # Neither the install folder nor the home folder is writable.
        compiled._cache = _Cache(function)
        _Cache.folders.add(compiled._cache.cache_path)
    function.__qualname__ = name
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a hot loop. Sums may be reordered so that they vectorise."""
    return _cached(function, fastmath=_FAST)


def in_place_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` that neither makes nor returns an array."""
    return _cached(function, fastmath=_FAST, **_NO_ARRAYS)


def ordered_kernel(function: Callable[..., Any]) -> Any:
    """Compile a loop whose arithmetic must happen exactly as written."""
    return _cached(function, fastmath=False)


def helper(function: Callable[..., Any]) -> Any:
    """Part of a kernel, which makes no array. Called from Python, it is plain Python."""
    return register_jitable(fastmath=_FAST, **_HELPER)(function)


def array_helper(function: Callable[..., Any]) -> Any:
    """A `helper` that makes arrays."""
    return register_jitable(fastmath=_FAST, **_HELPER | {"_nrt": True})(function)


def ordered_helper(function: Callable[..., Any]) -> Any:
    """A `helper` that keeps its digits only as written. It may use fused multiply-adds."""
    return register_jitable(fastmath={"contract"}, **_HELPER)(function)


def uncached(function: Callable[..., Any]) -> Any:
    """Compile a user's function, or a loop that takes one: the disk cache cannot key on those."""
    return _njit(function, **_COMMON)


class _Listener(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self.action = action

    def on_start(self, happening: event.Event) -> None:
        compiled = happening.data["dispatcher"]
        if str(compiled.py_func.__module__).startswith("wgf.") and compiled.stats.cache_path:
            self.action()

    def on_end(self, happening: event.Event) -> None:
        pass


def on_compiling(action: Callable[[], None]) -> AbstractContextManager[Any]:
    """Within it, `action` is called whenever a kernel is not in the cache and is to be added."""
    return event.install_listener("numba:compile", _Listener(action))


@cache
def _say_why_it_is_slow() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("wgf: compiling for this machine. Later runs reuse the result.", file=sys.stderr)


event.register("numba:compile", _Listener(_say_why_it_is_slow))
