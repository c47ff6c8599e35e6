"""Compiling a user's function without changing what it means."""

import operator
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np
from numba.core import ir, types

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.jit import uncached
from wgf.geometry.space import Space

#: Up to this power, an integer below 50,000 does not overflow.
_SAFE_POWER = 4
#: numba knows these functions by their identity, or not at all.
_LIBRARIES = {"numpy", "scipy", "numba", "random"}


def compiled(function: Any, made: dict[Any, Any]) -> Any:
    """The function for numba, which compiles it when it is first called.

    The Python functions that it reads from its module or its closure are compiled too, in a copy
    of it. `made` collects them all.
    """
    function = getattr(function, "py_func", function)
    if function in made:
        return made[function]

    def own(value: Any) -> Any:
        library = str(getattr(value, "__module__", "")).partition(".")[0] in _LIBRARIES
        return compiled(value, made) if isinstance(value, FunctionType) and not library else value

    scope, cells = dict(function.__globals__), function.__closure__ or ()
    closure = tuple(CellType() for _ in cells)
    twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    made[function] = uncached(twin)
    scope.update({name: own(scope[name]) for name in _names(function.__code__) & scope.keys()})
    for new, old in zip(closure, cells):
        new.cell_contents = own(old.cell_contents)
    return made[function]


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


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
