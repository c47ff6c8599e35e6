"""Copies of users' functions that keep the values which they read now.

Python looks up a global or an enclosed variable at each call, so functions made in a loop all see
the loop's last value. A frozen copy has variables of its own, and its own copies of the plain
containers, arrays and objects that those hold.

What the functions themselves write to, such as a count of calls or a cache, stays shared with the
original. So do modules, classes, libraries' objects, and anything large.
"""

import builtins
import copy
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from wgf._base.code import instructions, is_installed

#: One function's copy takes at most so many bytes of arrays, and so many items of containers.
_MOST_BYTES, _MOST_ITEMS = 2**26, 2**16
_DEEPEST = 50
_CHANGING_METHODS = {
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "fill"),
    *("add", "discard", "update", "setdefault", "popitem", "__setitem__"),
}
_CHANGING_STEPS = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR"}

#: The function that each copy was made from.
ORIGINALS: "weakref.WeakKeyDictionary[FunctionType, FunctionType]" = weakref.WeakKeyDictionary()


def frozen(function: Any) -> Any:
    """A callable that goes on giving what `function` gives now. None stays None."""
    if callable(function) and _is_plain_object(function):
        function = function.__call__
    # What is written to is known only once all has been seen, so a first copy is a survey.
    notes, known = _Notes(set(), {"__call__"}, {}), -1
    while known < (count := len(notes.shared) + len(notes.attributes) + len(notes.rebound)):
        known, copier = count, _Copier(notes)
        result = copier.copy(function)
    links = [(name, old, copier.copy(old)) for (_, name), old in notes.rebound.items()]
    return partial(_sharing_globals, links, result) if links else result


def _sharing_globals(
    links: list[tuple[str, FunctionType, FunctionType]], function: Callable[..., Any], *values: Any
) -> Any:
    """Call a copy that assigns to some globals, which are kept in step with the real ones."""
    scopes = [(name, old.__globals__, new.__globals__) for name, old, new in links]
    for name, real, own in scopes:
        own.update({name: real[name]} if name in real else {})
    try:
        return function(*values)
    finally:
        for name, real, own in scopes:
            real.update({name: own[name]} if name in own else {})


def _is_plain_object(value: Any) -> bool:
    """Whether it is a namespace, or of a user's class and wholly held by its ``__dict__``."""

    def own(kind: type) -> bool:
        return not is_installed(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")

    kind = type(value)
    if kind is SimpleNamespace:
        return True
    if kind.__new__ is not object.__new__ or hasattr(kind, "__del__") or not own(kind):
        return False
    inert = lambda base: base.__module__.partition(".")[0] in ("abc", "typing", "wgf")
    plain = lambda base: (own(base) or inert(base)) and not vars(base).get("__slots__")
    return hasattr(value, "__dict__") and all(map(plain, kind.__mro__))


class _Uses(NamedTuple):
    """The names in some code: globals, attributes, those assigned, and those changed in place."""

    globals: set[str]
    attributes: set[str]
    assigned: set[str]
    changed: set[str]


@lru_cache(256)
def _uses(code: CodeType) -> _Uses:
    steps = list(instructions(code))
    named = lambda *kinds: {step.argval for step in steps if step.opname in kinds}
    start = lambda step: step.positions and (step.positions.lineno, step.positions.col_offset)
    changes = {
        start(step)
        for step in steps
        if step.opname in _CHANGING_STEPS
        or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _CHANGING_METHODS)
    }
    # An expression such as a.b[0] starts where its variable is loaded.
    loads = [s for s in steps if s.opname.startswith("LOAD") and isinstance(s.argval, str)]
    return _Uses(
        named("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"),
        named("LOAD_ATTR", "LOAD_METHOD"),
        named("STORE_GLOBAL", "STORE_DEREF"),
        {step.argval for step in loads if start(step) in changes},
    )


def _changes_an_argument(value: Any) -> bool:
    if not isinstance(value, FunctionType) or is_installed(value.__code__.co_filename):
        return False
    code = value.__code__
    return not _uses(code).changed.isdisjoint(code.co_varnames[: code.co_argcount])


class _Notes(NamedTuple):
    """The ids of what stays shared, the attributes in use, and who assigns to each global."""

    shared: set[int]
    attributes: set[str]
    rebound: dict[tuple[int, str], FunctionType]


class _Copier:
    """One pass, which copies each object once, and adds what it learns to the notes."""

    def __init__(self, notes: _Notes) -> None:
        self.notes, self.bytes, self.items, self.depth = notes, _MOST_BYTES, _MOST_ITEMS, 0
        self.copies: dict[int, Any] = {}
        self.scopes: dict[int, dict[str, Any]] = {}

    def copy(self, value: Any) -> Any:
        if id(value) not in self.copies:
            self.copies[id(value)], self.depth = value, self.depth + 1
            if self.depth < _DEEPEST:
                self.copies[id(value)] = self._made(value)
            self.depth -= 1
        return self.copies[id(value)]

    def _made(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self._function(value)
        if kind is MethodType and isinstance(value.__func__, FunctionType):
            return MethodType(
                self._method(value.__func__, value.__self__), self.copy(value.__self__)
            )
        if kind is partial:
            keywords = {name: self.copy(item) for name, item in value.keywords.items()}
            return partial(self.copy(value.func), *map(self.copy, value.args), **keywords)
        if kind is np.vectorize:
            twin = copy.copy(value)
            twin.pyfunc, twin._ufunc = self.copy(value.pyfunc), {}
            return twin
        if id(value) in self.notes.shared:
            return value
        if kind is np.ndarray and value.nbytes <= self.bytes:
            self.bytes -= value.nbytes
            return value.copy("K")
        if kind in (list, tuple, set, dict) and 0 < len(value) <= self.items:
            self.items -= len(value)
            if kind is dict:
                return {self.copy(key): self.copy(item) for key, item in list(value.items())}
            return kind(map(self.copy, list(value)))
        return self._object(value) if _is_plain_object(value) else value

    def _object(self, value: Any) -> Any:
        """The copy's own attributes include those of its class, so that its methods are frozen."""
        kind: Any = type(value)
        twin = self.copies[id(value)] = kind.__new__(kind)
        for base in reversed(kind.__mro__):
            for name in sorted(self.notes.attributes & vars(base).keys()):
                member, _ = vars(base)[name], vars(twin).pop(name, None)
                if isinstance(member, FunctionType):
                    if (method := self._method(member, value)) is not member:
                        vars(twin)[name] = MethodType(method, twin)
                elif not hasattr(member, "__get__"):
                    vars(twin)[name] = self.copy(member)
        vars(twin).update({name: self.copy(item) for name, item in list(vars(value).items())})
        return twin

    def _method(self, function: FunctionType, owner: Any) -> Any:
        code = function.__code__
        if not _uses(code).changed.isdisjoint(code.co_varnames[:1]):
            self.notes.shared.add(id(owner))
        return self.copy(function)

    def _function(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if is_installed(code.co_filename):
            return function
        uses, cells = _uses(code), dict(zip(code.co_freevars, function.__closure__ or ()))
        # Only the names in use, since a whole notebook's variables would never be freed.
        names = set(real) if uses.globals & {"eval", "exec", "globals"} else uses.globals
        inputs = {name: real[name] for name in sorted(names) if name in real}
        self._note(function, inputs, cells)
        own = cells, function.__defaults__, function.__kwdefaults__
        constant = all(isinstance(value, ModuleType) for value in inputs.values())
        if constant and names <= inputs.keys() | vars(builtins).keys() and not any(own):
            return function
        if names - inputs.keys() - uses.assigned - vars(builtins).keys():
            scope, inputs = real, {}  # It reads a global that is yet to be defined.
        else:
            module = {name: value for name, value in real.items() if name.startswith("__")}
            scope = self.scopes.setdefault(id(real), module)
        fresh = [old for old in cells.values() if id(old) not in self.copies]
        for old in fresh:
            self.copies[id(old)] = old if id(old) in self.notes.shared else CellType()
        closure = tuple(self.copies[id(old)] for old in cells.values())
        twin = self.copies[id(function)] = FunctionType(code, scope, None, None, closure)
        twin.__name__, twin.__qualname__ = function.__name__, function.__qualname__
        vars(twin).update(vars(function))
        twin.__defaults__ = self.copy(function.__defaults__)
        twin.__kwdefaults__ = self.copy(function.__kwdefaults__)
        scope.update({name: self.copy(value) for name, value in inputs.items()})
        for old in fresh:
            if self.copies[id(old)] is not old:
                self.copies[id(old)].cell_contents = self.copy(old.cell_contents)
        ORIGINALS[twin] = function
        return twin

    def _note(
        self, function: FunctionType, inputs: dict[str, Any], cells: dict[str, CellType]
    ) -> None:
        """Add to the notes what a function writes to."""
        code, uses, notes = function.__code__, _uses(function.__code__), self.notes
        defaults = zip(
            code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1]
        )
        values = inputs | dict(defaults) | (function.__kwdefaults__ or {})
        for name, cell in cells.items():
            with suppress(ValueError):
                values[name] = cell.cell_contents
            if name in uses.assigned or name not in values:  # The second is not assigned yet.
                notes.shared.add(id(cell))
        passed_on = any(map(_changes_an_argument, values.values()))
        notes.shared.update(
            id(v) for name, v in values.items() if passed_on or name in uses.changed
        )
        notes.attributes.update(uses.attributes)
        for name in uses.assigned & uses.globals:
            notes.rebound[id(function.__globals__), name] = function
