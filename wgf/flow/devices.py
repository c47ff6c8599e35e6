"""A flow whose heavy sums are done on a device."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from wgf._base.device import Device
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.flow.observables import Observable
from wgf.flow.problem import Problem, as_flow, from_flow


def on_device(problem: Problem, device: Any, precision: Any = "double") -> Problem:
    """The problem under a user's `device` and `precision`. With no device, it is the same one."""
    flow, chosen = as_flow(problem), Device.of(device, precision)
    if chosen is None:
        return problem
    return from_flow(flow.each(partial(_with_reductions, device=chosen)), type(problem))


def placed(flow: Flow, single: bool = True) -> Flow:
    """The flow with its sums on its device, in double precision unless `single` allows less.

    Every run starts through this, so a risk that was made anew, as from other draws, is there too.
    """
    if flow.device is None or flow.members != [flow]:
        return flow
    from wgf.terms.devices import moved  # This imports JAX.

    double = replace(flow.device, single=False)
    device = flow.device if single else double

    def there(energy: Energy) -> Energy:
        return Energy(moved(energy.risk_terms, device), energy.internal, energy.decay, energy.time)

    def observable(read: Observable) -> Observable:  # The risk on a test set is a heavy sum.
        owner = getattr(read, "__self__", None)
        return there(owner).risk if isinstance(owner, Energy) else read

    energy, rule = there(flow.energy), copy.copy(flow.rule)
    if energy.risk_terms is flow.energy.risk_terms:  # All stays on numba, so nothing is rounded.
        return replace(flow, device=double)
    if rule is not None:  # Its check of a frame takes all pairs.
        vars(rule)["risk_terms"] = energy.risk_terms
    observables = {name: observable(read) for name, read in flow.observables.items()}
    return replace(flow, device=device, energy=energy, rule=rule, observables=observables)


def _with_reductions(flow: Flow, device: Device) -> Flow:
    later = lambda make: make and partial(_made, make, device)
    reduction = flow.reduction
    reduction = replace(reduction, build=later(reduction.build), real=later(reduction.real))
    return placed(replace(flow, device=device, reduction=reduction))


def _made(make: Callable[..., Flow], device: Device, *arguments: Any) -> Flow:
    return _with_reductions(make(*arguments), device)
