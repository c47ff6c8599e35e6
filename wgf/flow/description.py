"""A problem's settings in one line, for a report or a title."""

from typing import Any

#: What is shown, in order, unless it is missing or has this value.
_USUAL = {
    "dim": None,
    "rank": None,
    "samples": None,
    "inputs": "gaussian",
    "covariance": None,
    "link": None,
    "activation": None,
    "unit": None,
    "loss": "square",
    "bias": False,
    "outer": "trained",
    "sphere": False,
    "outer_rate": 1,
    "scale": 1,
    "paired": False,
    "delta": None,
    "init_scale": None,
    "noise": 0,
    "ridge": 0,
    "draws": None,
    "nodes": None,
    "mass": 1,
    "temperature": None,
    "exponent": 1,
    "birth_death": 0,
}


def _name(value: Any) -> Any:
    return value["name"] if isinstance(value, dict) else value


def _from_the_space(problem: dict[str, Any]) -> dict[str, Any]:
    """A network's space says how its weights are held."""
    space = problem["space"]
    space = space["base"] if space["name"] == "Scaled" else space
    trained, found = space["name"] == "Cylinder", {"outer_rate": space.get("rate", 1)}
    if problem["name"] == "network":
        while "base" in space:
            space = space["base"]
        found |= {
            "outer": "trained" if trained else "fixed",
            "sphere": space["name"] != "Euclidean",
        }
    return found


def describe(problem: dict[str, Any], space: object = None) -> str:
    """From `Flow.settings`, or the same in a file. A `space` is shown in full."""
    flat = problem.get("data", {}) | problem | _from_the_space(problem)
    shown = {k: _name(flat[k]) for k, usual in _USUAL.items() if flat.get(k) not in (None, usual)}
    values = [f"{key}={value}" for key, value in (problem.get("arguments", {}) | shown).items()]
    values += [*problem.get("species", ()), *["mobility"] * ("mobility" in problem)]
    values += [_name(term) for term in problem.get("terms", ())]
    if space is None and problem["name"] in ("Problem", "System"):
        space = _name(problem["space"]).removeprefix("custom ")
    where = "" if space is None else f" on {space}"
    return f"{problem.get('title', problem['name'])}({', '.join(values)}){where}"
