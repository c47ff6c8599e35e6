"""Whether a state at rest is stable: the leading rates and modes of the linearised flow."""

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.flow.flow import Flow
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.measures import Atoms, Density, Measure
from wgf.rest.stability import atoms, densities, species
from wgf.rest.stability.spectrum import Spectrum


class Stability:
    """What `stability` found. A small multiple of ``modes[k]`` grows as exp(``rates[k]`` t).

    Attributes
    ----------
    rates
        Largest first, and repeated by multiplicity. Those of conserved mass and of symmetries are
        left out. A rate is infinite at a kink, and where a wall holds an atom.
    errors
        The estimated error of each rate.
    modes
        For a density, changes of ``state.masses``, whose absolute values have sum 1. For atoms,
        displacements of ``state.points``, of length 1 in the flow's metric. With species, a dict.
    state
        The density as it was given; or the atoms, with those that coincide merged, and then each
        as two halves, which a mode may part.
    """

    def __init__(self, spectrum: Spectrum, flow: Flow) -> None:
        self._mass = flow.mass
        self.rates: Array = spectrum.rates
        self.errors: Array = spectrum.errors
        self.modes: Array = spectrum.modes
        self.state: Measure = flow.in_full(spectrum.state)
        self._perturbed = spectrum.perturbed

    @property
    def status(self) -> str:
        """``"unstable"`` if a rate is above its error, ``"marginal"`` if one is within its error
        of zero, and otherwise ``"stable"``.
        """
        if (self.rates > self.errors).any():
            return "unstable"
        return "marginal" if (self.rates >= -self.errors).any() else "stable"

    @property
    def stable(self) -> bool:
        """Whether the status is ``"stable"``."""
        return self.status == "stable"

    def perturbed(self, mode: int = 0, size: float = 1e-3) -> Measure:
        """The state plus `size` times a mode, as a start for a run."""
        mode = checks.integer(mode, "mode", least=0)
        if mode >= len(self.rates):
            raise ValueError(f"mode is {mode}, but there are {len(self.rates)}, counted from 0.")
        size = checks.number(size, "size") / (1 if isinstance(self.state, Atoms) else self._mass)
        return self._perturbed(mode, size).scaled(self.state.mass)

    def __repr__(self) -> str:
        listed = ", ".join(
            f"{rate:.6g} ± {error:.1g}" if np.isfinite(rate) else f"{rate}"
            for rate, error in zip(self.rates[:4], self.errors)
        )
        return f"{self.status.capitalize()}. Leading rates: {listed or 'none'}."


def stability(
    problem: Problem,
    state: Measure,
    *,
    count: int = 10,
    tolerance: float = 1e-3,
    cells: int | None = None,
    split: bool = True,
) -> Stability:
    """The leading rates and modes of the flow, linearised at a state that is at rest.

    A state on a reduced coordinate is tested against changes that keep its symmetry.

    Parameters
    ----------
    state
        A density on a line, on a circle or in the plane; or at T = 0 atoms, in any space.
    count
        How many rates are wanted.
    tolerance
        How far from rest the state may be: as a share of the mass for a density, and of their
        spread (or of 1) for atoms. The rates are those of the resting state that is nearest.
    cells
        The number of cells with mass on the finest grid, in all. By default they are refined until
        each rate's error is within 1% of it; near a transition, within 0.1% of the terms that
        cancel in it.
    split
        Whether an atom may split, as mass may. If not, atoms are a network of just that width.

    Raises
    ------
    ValueError
        If the state is not at rest.
    AccuracyError
        If `cells` is left out, and no affordable grid gives the rates of a density so well.
    """
    flow, state = as_flow(problem).holding(state)
    flow.require_steady("stability")
    count = checks.integer(count, "count")
    tolerance = checks.number(tolerance, "tolerance", above=0)
    cells = None if cells is None else checks.integer(cells, "cells")
    with serial_blas():
        return stability_of(flow, state, count, tolerance, cells, checks.flag(split, "split"))


def stability_of(
    flow: Flow,
    state: Measure,
    count: int,
    tolerance: float,
    cells: int | None = None,
    split: bool = True,
) -> Stability:
    """`stability`, for arguments that have been checked."""
    if any(member.energy.internal.capped for member in flow.members):
        raise ValueError(
            "stability cannot linearise a Cap, whose pressure is not a function of the density. "
            "Stand in for it with a steep diffusion, such as exponent=20, or use certify."
        )
    if not flow.is_plain:
        return Stability(species.linearised(flow, state, count, tolerance, cells), flow)
    if isinstance(state, Density):
        return Stability(densities.linearised(flow, state, count, tolerance, cells), flow)
    if flow.diffusive:
        raise ValueError(
            "With diffusion, atoms are never at rest, so stability needs a density. Take one from "
            "wgf.stationary, wgf.branches or FiniteVolume."
        )
    assert isinstance(state, Atoms)
    return Stability(atoms.linearised(flow.sharpened(0), state, count, tolerance, split), flow)
