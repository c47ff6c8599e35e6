"""Call a function at every point of a grid of settings."""

import inspect
import itertools
import math
import os
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from wgf._base.checks import require_memory
from wgf.sweeps.codec import Unstorable
from wgf.sweeps.identity import point_keys
from wgf.sweeps.store import Store
from wgf.sweeps.table import Failure, Table, label, tabulate
from wgf.sweeps.workers import check_executor, run_points


def sweep(
    function: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]],
    *,
    executor: Any = None,
    out: str | os.PathLike[str] | None = None,
) -> Table:
    """Call ``function(**point)`` at every combination of settings, in parallel.

    A point that raises, or that kills its process, does not stop the others. It gets a warning
    and an entry in the column ``"failure"``, and a rerun tries it again.

    Parameters
    ----------
    function
        Takes the settings by name, and returns a dict or a single value. It may be a lambda or
        a closure.
    grid
        A list of values for each setting, such as ``{"dim": [10, 20], "seed": range(5)}``.
    executor
        A `concurrent.futures` executor or a Dask client, which is left open. By default, a
        spawned process for each core available.
    out
        A folder in which each point is stored as it finishes. A rerun skips the points found
        there, and refuses a function that has changed.

    Returns
    -------
    Table
        A dict of equal-length lists, which ``pandas.DataFrame`` takes as it is: a column for each
        setting and for each key returned, or ``"value"`` for a single value. The rows are in
        grid order, with the last setting changing fastest. A value listed twice is run twice. A
        result named like a setting gets a trailing underscore, unless it only repeats the setting.
    """
    from tqdm import tqdm

    axes = _axes(grid)
    _check_function(function, axes)
    check_executor(executor, function, axes)
    points = [dict(zip(axes, values)) for values in itertools.product(*axes.values())]
    keys = [] if out is None else point_keys(axes)
    store = None if out is None else Store(out, function)
    outcomes, damaged = store.load(keys) if store else ({}, [])
    if damaged:
        _warn(f"Damaged files in {out} will be computed again: {reprlib.repr(damaged)}.")
    if store and store.versions and outcomes:
        _warn(
            f"Points in {out} are from wgf {', '.join(store.versions)}, and are kept. To compute "
            "them with this version, choose another out."
        )
    unstored: set[str] = set()

    def finish(row: int, outcome: Any) -> None:
        outcomes[row] = outcome
        bar.update()
        if isinstance(outcome, Failure):
            bar.set_postfix_str(f"failed at {label(points[row])}", refresh=False)
        elif store:
            try:
                store.save(keys[row], points[row], outcome)
            except Unstorable as error:
                if str(error) not in unstored:
                    unstored.add(str(error))
                    _warn(f"The point {label(points[row])} is in the table but not stored. {error}")

    waiting = {row: point for row, point in enumerate(points) if row not in outcomes}
    try:
        with tqdm(total=len(points), initial=len(outcomes), unit="point", disable=None) as bar:
            run_points(function, waiting, executor, finish, _warn)
    finally:
        if store and waiting:
            store.accept_side_effects()
    table, notes = tabulate(points, [outcomes[row] for row in range(len(points))])
    for note in notes:
        _warn(note)
    return table


def _axes(grid: Any) -> dict[str, list[Any]]:
    example = 'For instance, {"dim": [10, 20], "seed": range(5)}.'
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict of lists, but it is {reprlib.repr(grid)}. {example}")
    if not grid:
        raise ValueError(f"grid must have at least one setting, but it is empty. {example}")
    axes = {}
    for name, values in grid.items():
        if not isinstance(name, str):
            raise TypeError(f"grid's keys must be names of arguments, not {name!r}. {example}")
        shown = reprlib.repr(values)
        if isinstance(values, Set) and not isinstance(values, type({}.keys())):
            raise TypeError(f"grid[{name!r}] must have an order, but it is {shown}. Use a list.")
        single = isinstance(values, str | bytes | Mapping) or getattr(values, "ndim", 1) == 0
        if single or not isinstance(values, Iterable):
            raise TypeError(
                f"grid[{name!r}] must be a list of values, but it is {shown}. "
                f"To hold it fixed, write [{shown}]."
            )
        axes[name] = list(values)
        if not axes[name]:
            raise ValueError(f"grid[{name!r}] is empty. Give it at least one value, or remove it.")
    count = math.prod(map(len, axes.values()))
    require_memory(1e3 * count, f"A grid of {count:,} points", "Sweep over fewer values.")
    return axes


def _check_function(function: Any, axes: dict[str, list[Any]]) -> None:
    if not callable(function):
        raise TypeError(
            f"function must be callable, but it is {reprlib.repr(function)}. "
            "Pass the function itself, as in sweep(function, grid)."
        )
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some compiled functions have none.
        return
    try:
        signature.bind(**axes)
    except TypeError as error:
        raise TypeError(
            f"The function must take the settings {list(axes)} by name, but its arguments are "
            f"{signature}: {error}. Make the grid's keys match them."
        ) from None


def _warn(message: str) -> None:
    """Warn at the line that called `sweep`."""
    callers = [caller.frame.f_code for caller in inspect.stack(0)]
    warnings.warn(message, RuntimeWarning, stacklevel=callers.index(sweep.__code__) + 2)
