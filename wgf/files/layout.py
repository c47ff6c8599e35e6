"""The datasets and attributes of format 3, and the headers of every format."""

import json
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np

from wgf._base.version import VERSION
from wgf.files.record import Columns, Errors, Header, Record
from wgf.geometry.space import Space
from wgf.geometry.stored import space_from_plain, space_to_plain

FORMAT_VERSION = 3
TIME, REQUESTED, FINISHED, CHECKPOINT = "time", "requested_time", "finished", "checkpoint"
ERROR_BARS, SAMPLING_BARS = "error_bars", "sampling_bars"
#: In format 1 one array of a measure changed with time. This is the kind of measure for each.
_FORMAT_1_MEASURES = {"points": "Atoms", "masses": "Cells", "edges": "Cells"}


def identifiers(names: Iterable[str], taken: Iterable[str], stem: str) -> list[str]:
    """Users' names where HDF5 and netCDF can take them as they are, and numbered ones elsewhere."""
    used, result = set(taken), []
    for k, name in enumerate(names):
        key = name if re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]{0,99}", name) else f"{stem}_{k}"
        while key in used:
            key += "_"
        used.add(key)
        result.append(key)
    return result


def variables(header: Header) -> list[str]:
    """The dataset of each column of the table."""
    axes = header.layout
    taken = {*Columns._fields, REQUESTED, FINISHED, CHECKPOINT, "slot", "state"}
    taken.update((ERROR_BARS, SAMPLING_BARS, "quantity"), axes, *axes.values())
    own = [*header.observables, *header.diagnostics]
    return [*Columns._fields, *identifiers(own, taken, "observable")]


def size_in_bytes(record: Record, state_size: int) -> int:
    """A bound on a run's share of a file, HDF5's own records included."""
    columns = len(record.header.names) + 2 * len(record.header.quantities) + 2
    numbers = len(record.requested) * (record.header.frame_size + columns + 2) + 2 * state_size
    numbers += sum(array.size for array in record.constants.values())
    return 8 * numbers + 2**16 + 2000 * columns + 2 * len(json.dumps(record.header.predictor))


def stamp(file: Any, kind: str) -> None:
    """Mark a file as ours."""
    file.attrs.update(
        format="wgf", format_version=FORMAT_VERSION, library_version=VERSION, kind=kind
    )


def lay_out(group: Any, record: Record, state_size: int) -> dict[str, int]:
    """Create a run's datasets, with no frame written. Return the offset of each."""
    import h5py

    header, count, offsets = record.header, len(record.requested), {}
    for name, value in (vars(header) | {"space": space_to_plain(header.space)}).items():
        group.attrs[name] = json.dumps(value)
    group.attrs.update(
        variables=json.dumps(variables(header)), seed=str(header.solver.get("seed", "none"))
    )

    def create(name: str, axes: Iterable[str], shape: tuple[int, ...], **content: Any) -> None:
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        content = {"dtype": "<f8"} | (content or {"fillvalue": np.nan})
        dataset = group.create_dataset(name, shape, dcpl=options, **content)
        offsets[name] = dataset.id.get_offset()
        if name == TIME:
            dataset.make_scale(TIME)
            return
        for k, (axis, length) in enumerate(zip(axes, shape)):
            if axis not in group:
                label = f"This is a netCDF dimension but not a netCDF variable.{length:10d}"
                group.create_dataset(axis, (length,), "<f4").make_scale(label)
            dataset.dims[k].attach_scale(group[axis])

    for name in (TIME, REQUESTED):
        create(name, [TIME], (count,), data=record.requested)
    create(FINISHED, [TIME], (count,), data=np.zeros(count), dtype="i1")
    for name in variables(header)[1:]:
        create(name, [TIME], (count,))
    for name, axes in header.layout.items():
        if name in header.shapes:
            create(name, [TIME, *axes], (count, *header.shapes[name]))
        else:
            create(name, axes, record.constants[name].shape, data=record.constants[name])
    if (errors := record.errors) is not None:
        done, width = errors.total.shape
        about = {"quantities": [*header.quantities, "W2"], "frames": done, "causes": errors.causes}
        group.attrs[ERROR_BARS] = json.dumps(about | {"crossing": errors.crossing})
        for name, bars in ((ERROR_BARS, errors.total), (SAMPLING_BARS, errors.sampling)):
            padded = np.pad(bars, ((0, count - done), (0, 0)), constant_values=np.nan)
            create(name, [TIME, "quantity"], (count, width), data=padded)
    if state_size:
        create(CHECKPOINT, ["slot", "state"], (2, state_size + 1))
    return offsets


def attribute(group: Any, name: str) -> Any:
    """A JSON attribute, or None if there is none."""
    return json.loads(group.attrs[name]) if name in group.attrs else None


def read_errors(group: Any, done: int) -> Errors | None:
    """A run's error bars, unless it has none or has gone on since they were computed."""
    if (about := attribute(group, ERROR_BARS)) is None or about["frames"] != done:
        return None
    total, sampling = group[ERROR_BARS][:done], group[SAMPLING_BARS][:done]
    return Errors(total, sampling, about["causes"], about.get("crossing"))


def read_header(group: Any, version: int) -> Header:
    """A run's header. What format 1 did not have takes its default."""
    values = {f.name: attribute(group, f.name) for f in fields(Header) if f.name in group.attrs}
    if version == 1:
        moving = attribute(group, "moving")
        values.update(
            measure=_FORMAT_1_MEASURES[moving], shapes={moving: attribute(group, "shape")}
        )
    # The first array that changes is a species' points, its masses, or the edges of its cells.
    moving, shape = next(iter(values["shapes"].items()), ("weights", ()))
    if moving.endswith(("points", "weights")):
        points = moving.removesuffix("weights").removesuffix("points") + "points"
        size = int(np.prod(group[points].shape[1 + (points in values["shapes"]) :]))
    else:
        size = sum(name.startswith("edges_") for name in values["shapes"]) or len(shape)
    values.update(space=space_from_plain(attribute(group, "space"), size))
    if version == 1:
        values.update(predictor=_format_1_predictor(values["problem"], values["space"]))
    if version < 3 and values["solver"]["name"] == "sgd":
        values["solver"] |= {"replace": True, "momentum": 0.0}
    return Header(**values)


def _format_1_predictor(problem: dict[str, Any], space: Space) -> dict[str, Any] | None:
    """Format 1 names a network's activation, unless it is a user's, and its data's dimension."""
    activation: Any
    if problem["name"] == "isotropic_gaussians":
        activation, dim = "ramp", problem["dim"]
    else:
        activation, dim = problem.get("activation"), problem.get("data", {}).get("dim")
    if not isinstance(activation, str) or dim is None or space.size < dim:
        return None
    return {"activation": activation, "dim": dim, "outer": space.size - dim}
