"""Compiling a user's function without changing what it means."""

import operator
from collections.abc import Hashable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core import ir, types

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.jit import uncached
from wgf.geometry.space import Space

#: Up to this power, an integer below 50,000 does not overflow.
_SAFE_POWER = 4
#: numba knows these functions by their identity, or not at all.
_LIBRARIES = {"math", "numpy", "scipy", "numba", "random"}


class Compiled(NamedTuple):
    """A function for numba, which compiles it when it is first called, and all that it calls."""

    function: Any
    parts: list[Any]


_BY_MEANING: dict[Hashable, Compiled] = {}


def compiled(function: Any) -> Compiled:
    """Problems that differ in something else, as in a sweep, share one compilation."""
    function, made = getattr(function, "py_func", function), dict[Any, Any]()
    fresh = Compiled(_twin(function, made), list(made.values()))
    try:
        return _BY_MEANING.setdefault(_meaning(function), fresh)
    except TypeError:
        return fresh


def _is_of_a_library(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(home).partition(".")[0] in _LIBRARIES


def _meaning(value: Any, callers: tuple[Any, ...] = ()) -> Hashable:
    """A key that is the same only where numba makes the same code; TypeError if there is none."""
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if isinstance(value, np.ndarray | np.number) and value.nbytes <= 2**16:
        return repr((type(value), value.dtype, value.shape, value.strides)), value.tobytes()
    if type(value) is tuple:
        return tuple(_meaning(item, callers) for item in value)
    code_kinds = ModuleType | FunctionType | BuiltinFunctionType
    if isinstance(value, np.ufunc) or (isinstance(value, code_kinds) and _is_of_a_library(value)):
        return value
    if not isinstance(value, FunctionType) or value in callers:
        raise TypeError("It may change without notice, or it calls itself.")
    scope, cells = value.__globals__, value.__closure__ or ()
    named = tuple((name, scope[name]) for name in sorted(_names(value.__code__) & scope.keys()))
    inputs = named, tuple(cell.cell_contents for cell in cells), value.__defaults__
    return value.__code__, _meaning(inputs, (*callers, value))


def _twin(function: Any, made: dict[Any, Any]) -> Any:
    """A compiled copy, which calls such copies of Python functions. `made` collects them all."""
    function = getattr(function, "py_func", function)
    if function in made:
        return made[function]

    def own(value: Any) -> Any:
        is_python = isinstance(value, FunctionType) and not _is_of_a_library(value)
        return _twin(value, made) if is_python else value

    # Only the names in use, since the copy may be kept, and a notebook's variables with it.
    real, cells = function.__globals__, function.__closure__ or ()
    scope = {name: real[name] for name in ("__name__", "__builtins__") if name in real}
    closure = tuple(CellType() for _ in cells)
    twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    made[function] = uncached(twin)
    scope.update({name: own(real[name]) for name in _names(function.__code__) & real.keys()})
    for new, old in zip(closure, cells):
        new.cell_contents = own(old.cell_contents)
    return made[function]


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def gives_floats(function: Any) -> bool:
    """Whether it has done so at each call so far."""
    return all(call.return_type == types.float64 for call in function.nopython_signatures)


def has_integer_power(function: Any) -> bool:
    """Whether compiled code raises an integer to a power that may be negative or overflow.

    Python gives 2 ** -1 = 0.5 and never overflows, but numba's result is an int64.
    """
    try:
        return _has_integer_power(function)
    except (AttributeError, KeyError) as error:
        warn(
            f"This version of numba shows its code in another way ({error}), so your function runs "
            "in Python, which is slow. Install a numba that wgf-solvers declares.",
            RuntimeWarning,
        )
        return True


def _has_integer_power(function: Any) -> bool:
    for result in function.overloads.values():
        kinds, blocks = result.type_annotation.typemap, result.type_annotation.blocks.values()
        values = [s.value for block in blocks for s in block.body if isinstance(s, ir.Assign)]
        for value in values:
            if getattr(value, "op", "").endswith("binop") and value.fn in (
                operator.pow,
                operator.ipow,
            ):
                base, power = kinds[value.lhs.name], kinds[value.rhs.name]
                whole = all(isinstance(kind, types.Integer) for kind in (base, power))
                if whole and not 0 <= getattr(power, "literal_value", -1) <= _SAFE_POWER:
                    return True
    return False


def far_and_wide(space: Space, probes: Array) -> Array:
    """Points around the probes at several scales, so that a function takes its other branches."""
    noise = np.random.default_rng(0).standard_normal((4, *probes.shape))
    moved = (space.diffuse(probes, s * s, z) for s, z in zip((0.3, 1, 4, 20), noise))
    return np.concatenate([probes, *moved])
