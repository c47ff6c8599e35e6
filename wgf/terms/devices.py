"""Each term's form on a device: a copy of it, whose kernel does the heavy sums there."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from wgf._base.device import Device
from wgf.kernels.by_distance import MaybeRadial
from wgf.kernels.device import cosines
from wgf.kernels.device.distances import DeviceTable
from wgf.kernels.device.sample import DeviceSample
from wgf.kernels.pointwise import Direct
from wgf.kernels.radial import RadialKernel
from wgf.terms.functional import Functional, Sum
from wgf.terms.interaction import TwoBody
from wgf.terms.networks.empirical import Empirical
from wgf.terms.networks.gaussian import NeuronPairs, OnLine
from wgf.terms.networks.outer import TrainedOuter
from wgf.terms.networks.transformed import Transformed
from wgf.terms.weighted import Weighted

Part = TypeVar("Part")


def _with(original: Part, **changes: Any) -> Part:
    if all(getattr(original, name) == value for name, value in changes.items()):
        return original
    changed = copy.copy(original)
    vars(changed).update(changes)
    return changed


def moved(term: Functional, device: Device) -> Functional:
    """A copy of the term on this device, or the term itself if it has no form there."""
    if isinstance(term, Sum):
        return _with(term, terms=[moved(part, device) for part in term.terms])
    if isinstance(term, TrainedOuter | Transformed | Weighted):
        return _with(term, inner=moved(term.inner, device))
    if isinstance(term, OnLine):
        return _with(term, rows=moved(term.rows, device))
    if isinstance(term, Empirical) and term.sample is not None:
        return _with(term, sample=DeviceSample(getattr(term.sample, "host", term.sample), device))
    if isinstance(term, NeuronPairs):
        gather, largest = partial(cosines.gather, device), partial(cosines.largest_cosine, device)
        return _with(term, gather=gather, largest_cosine=largest)
    if traced := getattr(term, "traced", None):
        return _with(term, traced=traced.on(device))
    return _two_body(term, device) if isinstance(term, TwoBody) else term


def sample_of(risk: Functional) -> DeviceSample | None:
    """The rows of a network's risk, if they are on a device."""
    sample = getattr(risk.inner if isinstance(risk, TrainedOuter) else risk, "sample", None)
    return sample if isinstance(sample, DeviceSample) else None


def _two_body(term: TwoBody, device: Device) -> TwoBody:
    if term.steep or not term.smooth:  # The force between close atoms needs every digit of a gap.
        device = replace(device, single=False)
    if isinstance(kernel := term.kernel, Direct):
        if traced := kernel.function.traced:
            kernel = _with(kernel, function=_with(kernel.function, traced=traced.on(device)))
        if isinstance(kernel, MaybeRadial):
            kernel = kernel.changed(partial(_radial, device=device))
        return term if kernel is term.kernel else _with(term, kernel=kernel, _sharpened={})
    if not isinstance(term.kernel, RadialKernel):
        return term
    softer = {"softened": _Softened(term, device)} if term.steep else {}
    return _with(term, kernel=_radial(term.kernel, device), _sharpened={}, **softer)


def _radial(kernel: RadialKernel, device: Device) -> RadialKernel:
    table = DeviceTable(kernel.profile.table, device)
    return _with(kernel, profile=_with(kernel.profile, table=table), mesh=None)


class _Softened:
    """A steep term's method `softened`, whose results are on the device too."""

    def __init__(self, term: Functional, device: Device) -> None:
        self.term, self.device = term, device
        self.known: dict[Functional, Functional] = {}

    def __call__(self, radius: float) -> Functional:
        if (soft := self.term.softened(radius)) not in self.known:
            self.known[soft] = moved(soft, self.device)
        return self.known[soft]
