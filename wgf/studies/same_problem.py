"""How the problems of two runs differ, as far as their settings show.

A flow, its reduction and its limit are one problem, though their settings have other shapes. So
only what both runs state is compared. A start may be given as a law to one run and as atoms to
the other, so starts are left to the first frames.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from wgf.files.record import Header

_PLAIN = ("temperature", "exponent", "birth_death", "mass", "mobility")
_OF_NETWORK = ("ridge", "outer_rate", "activation", "link", "loss", "bias")
_OF_DATA = ("noise", "delta", "init_scale", "dim", "rank", "inputs", "examples", "digest")


def differences(a: Header, b: Header) -> list[str]:
    """A clause for each setting that differs."""
    mine, theirs = (header.problem.get("species", {}) for header in (a, b))
    if list(mine) != list(theirs):
        return ["their species differ"]
    found = _differences(a, b)
    for name in mine:
        own = replace(a, problem=mine[name]), replace(b, problem=theirs[name])
        found += [f"for {name}, {clause}" for clause in _differences(*own)]
    return found


def _differences(a: Header, b: Header) -> list[str]:
    p, q = _stated(a), _stated(b)
    names = [name for name in (*_PLAIN, *_OF_NETWORK, *_OF_DATA) if name in p and name in q]
    # Users' functions are known by their values at points that the space, or else the start, fixes.
    if a.space == b.space and (a.space.is_bounded_line or _starts(p) == _starts(q)):
        kinds = [[term["name"] for term in side.get("terms", ())] for side in (p, q)]
        names += [name for name in ("V", "U", "terms") if name in p and kinds[0] == kinds[1]]
    return [
        _clause(name, p[name], q[name]) for name in names if _differ(p[name], q.get(name, p[name]))
    ]


def _starts(problem: dict[str, Any]) -> list[Any]:
    return [own["initial"] for own in problem.get("species", {None: problem}).values()]


def _stated(header: Header) -> dict[str, Any]:
    data = {name: value for name, value in header.problem.get("data", {}).items() if name != "name"}
    if "activation" in data:  # That of a teacher.
        data["link"] = data.pop("activation")
    stated = {
        "birth_death": 0.0,
        "mass": 1.0,
        "ridge": 0.0,
        "loss": "square",
        "bias": False,
        **data,
        **header.problem,
    }
    if (dim := float(stated.pop("dim", "inf"))) < np.inf:
        stated["dim"] = dim
    if np.ndim(mobility := header.space.mobility):
        stated["outer_rate"] = float(mobility[0])
    return stated


def _differ(a: Any, b: Any) -> bool:
    """Values of one function may differ by how it was tabulated."""
    if isinstance(a, dict) and isinstance(b, dict) and "values" in a and "values" in b:
        return _differ(a["values"], b["values"])
    if isinstance(a, list) and a and isinstance(a[0], dict):
        return any(map(_differ, a, b))
    if isinstance(a, list):
        return not np.allclose(a, b, rtol=1e-8, atol=1e-8 * np.abs(a).max() + 1e-12)
    return type(a) is type(b) and a != b  # A name and a function may be the same activation.


def _clause(name: str, a: Any, b: Any) -> str:
    if name in ("digest", "examples"):
        return "the data differ"
    if isinstance(a, list | dict):
        return f"{name} differs"
    return f"{name} is {a:g} and {b:g}" if isinstance(a, float) else f"{name} is {a} and {b}"
