"""Recognise settings and functions again in another process, by hashing what they hold.

Neither a repr nor a pickle will do: one drops digits and shows addresses, and the other changes
with line numbers, caches and the order of a set. Nor will a function's source, which stays the same
when a global or a helper changes.
"""

import ast
import contextlib
import copyreg
import dis
import hashlib
import itertools
import logging
import re
import reprlib
import sys
from collections import Counter
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from wgf._base.code import instructions, is_installed
from wgf._base.functions import ByValue
from wgf._base.version import VERSION
from wgf.activations.activation import Activation

#: The names of parts of a fingerprint; the second is followed by a module's.
LIBRARY, SOURCE = "the version of wgf", "the source of "
_DEEPEST = 150  # Levels of nesting followed, well within the recursion limit.


def point_keys(axes: dict[str, list[Any]]) -> list[str]:
    """A name for each point in grid order, which does not depend on the rest of the grid."""
    columns = []
    for name, values in axes.items():
        try:
            columns.append([(name, _Hasher(strict=True).digest(value)) for value in values])
        except TypeError as error:
            raise TypeError(
                f"With out, a rerun must recognise each setting, but grid[{name!r}] holds {error}, "
                "which has no fixed value. Sweep over names, and build it inside the function."
            ) from None
    seen: Counter[str] = Counter()
    keys = []
    for point in itertools.product(*columns):
        seen[key := _hash(sorted(point))] += 1
        keys.append(f"{key}-{seen[key]}")  # A repeated point is a repeated experiment.
    return keys


def fingerprint(function: Any) -> dict[str, str]:
    """All that decides a function's results, as far as can be seen, under names for a message."""
    parts = {"the version of Python": "{}.{}".format(*sys.version_info)}
    parts[LIBRARY] = VERSION
    if isinstance(function, FunctionType) and not _is_exported(function):
        parts["its code"] = _hash(_behaviour(function.__code__))
        inputs = _inputs(function)
    else:
        inputs = {"the callable": function}
    hashers = {name: _Hasher(strict=False) for name in inputs}
    parts |= {name: hashers[name].digest(value) for name, value in inputs.items()}
    return parts | _sources([module for hasher in hashers.values() for module in hasher.modules])


def _sources(modules: list[Any]) -> dict[str, str]:
    """Of the user's modules among these, and of those that they import, without comments."""
    found: dict[str, str] = {}
    while modules:
        name, path = (getattr(modules[-1], key, None) for key in ("__name__", "__file__"))
        members = list(vars(modules.pop()).values())
        if name == "__main__" or _is_library(name) or SOURCE + str(name) in found:
            continue
        with contextlib.suppress(OSError, SyntaxError, TypeError, ValueError):  # It has no source.
            found[f"{SOURCE}{name}"] = _hash(ast.dump(ast.parse(Path(path).read_bytes())))  # type: ignore[arg-type]
            homes = (m.__module__ for m in members if isinstance(m, FunctionType | type))
            modules += [m for m in members if isinstance(m, ModuleType)]
            modules += [sys.modules[home] for home in homes if home in sys.modules]
    return found


def identify(value: Any) -> str:
    """A hash of what a value holds, which its copy in another process shares."""
    return _Hasher(strict=False).digest(value)


def _hash(form: Any) -> str:
    return hashlib.sha256(ascii(form).encode()).hexdigest()[:32]


def _is_library(name: str | None) -> bool:
    """Whether a module is installed software, as opposed to the user's own work."""
    if name is None or name == "__main__":
        return False
    if name.partition(".")[0] in ("wgf", *sys.builtin_module_names):
        return True
    return is_installed(getattr(sys.modules.get(name), "__file__", None) or "")


def _is_exported(value: Any) -> bool:
    """Whether a library exports this very function or class, so that its name identifies it."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str) and _is_library(module)):
        return False
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value


def _behaviour(code: CodeType) -> list[Any]:
    """What code does, without its place, comments or docstring."""
    form: list[Any] = [code.co_varnames, code.co_argcount, code.co_exceptiontable]
    for step in dis.get_instructions(code):
        # Python 3.11 does not resolve the names in a call with keywords.
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        form.append((step.opname, identify(value)))
    return form


def _inputs(function: FunctionType) -> dict[str, Any]:
    """The defaults, globals and enclosed variables that a function reads."""
    steps = list(instructions(function.__code__))
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It is not assigned yet.
            found[name] = cell.cell_contents
    attributes = {s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD")}

    def look_inside(path: str, module: Any, above: list[Any]) -> None:
        own = isinstance(module, ModuleType) and not _is_library(module.__name__)
        if own and module not in above:
            for name in sorted(attributes & vars(module).keys()):
                found[f"{path}.{name}"] = vars(module)[name]
                look_inside(f"{path}.{name}", vars(module)[name], [*above, module])

    for name, value in list(found.items()):
        look_inside(name, value, [])
    return found | {"its defaults": (function.__defaults__, function.__kwdefaults__)}


class _Hasher:
    """Hashes a value. An opaque one, such as a lock, is an error if `strict`, or else its type."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._seen: dict[int, tuple[Any, str]] = {}  # Holding each value keeps its id its own.
        self._depth = 0
        self.modules: list[ModuleType] = []  # Those that were met, which count by name here.

    def digest(self, value: Any) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle at depth {self._depth}"
            self._depth += 1
            form = self._form(value) if self._depth < _DEEPEST else self._opaque(value)
            self._depth -= 1
            self._seen[id(value)] = value, _hash(form)
        return self._seen[id(value)][1]

    def _opaque(self, value: Any) -> str:
        if self._strict:
            raise TypeError(reprlib.repr(value))
        return "opaque"

    def _form(self, value: Any) -> Any:
        if isinstance(value, np.float64 | np.integer | np.bool_ | np.str_):
            value = value.item()  # So that np.arange(3) and range(3) are the same points.
        value = value.value if isinstance(value, ByValue) else value
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str, bytes):
            return value
        if kind in (list, tuple):
            return kind.__name__, [self.digest(item) for item in value]
        if kind in (set, frozenset):
            return "set", sorted(map(self.digest, value))
        if kind in (dict, MappingProxyType):
            return "dict", [self.digest(pair) for pair in value.items()]
        if kind is np.ndarray and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, PurePath):
            return "path", str(value)
        if isinstance(value, ModuleType):
            self.modules.append(value)
            return "module", value.__name__
        if isinstance(value, CodeType):
            return _behaviour(value)
        # Every frozen SciPy law refers to NumPy's global generator, which each process seeds anew.
        if value is np.random.mtrand._rand or isinstance(value, logging.Logger):
            return kind.__name__
        if callable(value) and _is_exported(value):
            return "installed", value.__module__.partition(".")[0], value.__qualname__
        if isinstance(value, FunctionType):
            return _behaviour(value.__code__), self.digest(_inputs(value))
        if isinstance(value, type):
            return value.__name__, self.digest((value.__bases__, _members(value)))
        if isinstance(value, property | cached_property):
            return self.digest(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, MethodType):
            return "method", self.digest((value.__func__, value.__self__))
        if hasattr(value, "__wrapped__") and _is_exported(kind):  # numba.njit, functools.cache
            return kind.__name__, self.digest(value.__wrapped__)
        if isinstance(value, Activation):  # Not its tables, which grow as it is used.
            own = [] if value.known else list(filter(callable, vars(value).values()))
            return "settings", self.digest(own or value.name)
        return self.digest(kind), self.digest(self._state(value))

    def _state(self, value: Any) -> Any:
        """What pickle would keep of an object, without its cached properties."""
        kind = type(value)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            return self._opaque(value)
        if isinstance(recipe, str):
            return recipe
        _, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        if type(state) is dict and all(isinstance(name, str) for name in state):
            cached = [n for n in state if isinstance(getattr(kind, n, None), cached_property)]
            state = {name: state[name] for name in sorted(state) if name not in cached} or None
        return arguments, state, list(items or ()), list(pairs or ())


def _members(kind: type) -> dict[str, Any]:
    """The methods and constants of a user's class, without what Python adds for its own use."""
    return {
        name: member
        for name, member in sorted(vars(kind).items())
        if isinstance(member, FunctionType) or not re.fullmatch("_.*_|_abc_impl", name)
    }
