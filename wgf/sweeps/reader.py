"""The table of a stored sweep, read without its function or its grid."""

import ast
import itertools
import re
import reprlib
import warnings
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from wgf._base.errors import FileFormatError
from wgf.sweeps.identity import point_keys
from wgf.sweeps.store import POINTS, read_point, require_readable
from wgf.sweeps.table import Table, tabulate


def read_table(folder: Path) -> Table:
    """A row for each stored point, sorted by the settings."""
    if not require_readable(folder):
        raise FileFormatError(
            f"{folder} is a folder with no valid sweep.json, so it holds no sweep. Give the out of "
            "a sweep, or the name of an HDF5 file."
        )
    rows, damaged, names = [], [], dict[str, None]()
    for path in sorted((folder / POINTS).glob("*.npz")):
        if (stored := read_point(path)) is None:
            damaged.append(path.name)
            continue
        key, _, repeat = path.stem.partition("-")
        rows.append((_settings(stored.settings, key), _rank(_literal(repeat)), stored.result))
        names |= dict.fromkeys(stored.settings)
    if damaged:
        message = f"Damaged files in {folder} are left out: {reprlib.repr(damaged)}."
        warnings.warn(f"{message} Run the sweep again to mend them.", RuntimeWarning, stacklevel=3)
    rows.sort(key=lambda row: ([_rank(row[0].get(name)) for name in names], row[1]))
    points = [{name: point.get(name) for name in names} for point, _, _ in rows]
    return tabulate(points, [result for _, _, result in rows])[0]


def _literal(text: str) -> Any:
    """The value that a text is the ``str`` of, or else the text."""
    if not re.fullmatch(r"[-+.\de]+j?|-?inf|nan|True|False|None|[(\[{].*|b['\"].*", text):
        return text  # Python would warn of much that it cannot parse.
    try:
        value = float(text) if text in ("nan", "inf", "-inf") else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    return value if str(value) == text else text


def _settings(texts: dict[str, str], key: str) -> dict[str, Any]:
    """A point's settings. They are stored as text, but its key tells 1 from "1"."""
    literal = {name: _literal(text) for name, text in texts.items()}

    def readings(value: Any, text: str) -> list[Any]:
        if isinstance(value, float) and abs(value) < 1e38:
            return [value, np.float32(value), text]
        return [text] if isinstance(value, str) else [value, text]

    for values in itertools.islice(
        itertools.product(*map(readings, literal.values(), texts.values())), 1000
    ):
        if point_keys({name: [value] for name, value in zip(texts, values)})[0].startswith(key):
            return dict(zip(texts, values))
    return literal


def _rank(value: Any) -> tuple[bool, float, str]:
    """An order for any settings: numbers by size, and then the rest as text."""
    number = isinstance(value, Real) and value == value
    return not number, float(value) if number else 0.0, str(value)
