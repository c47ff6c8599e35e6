"""Finite volumes on a line, for any energy. A step is one tridiagonal solve."""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Density
from wgf.problems.flow import Flow
from wgf.problems.internal_energy import InternalEnergy
from wgf.solvers.finite_volume import flux, kernels, transfers
from wgf.solvers.finite_volume.bdf import BdfSteps, Trial, face_diffusivity
from wgf.solvers.protocol import Solver


class GeneralSteps(BdfSteps):
    """`transfers` has what crossed each face in the last few steps, and `sources` what was born."""

    saved = (*BdfSteps.saved, "transfers", "sources", "speed")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver, first)
        count, self.periodic, self.speed = len(self.masses), bool(self.space.period), 0.0
        self.transfers, self.sources = np.zeros((2, kernels.ORDER, count))
        self.scratch = np.zeros((2, count + 2))

    def _history(self, weights: Array) -> Array:
        transfer = weights @ self.transfers
        return self.masses + np.roll(transfer, 1) - transfer + weights @ self.sources

    def _solve(self, internal: InternalEnergy, phi: Array, ahead: Array, dt: float) -> Trial:
        diffusivity = face_diffusivity(internal, ahead[None], self.volume)
        rows = ahead[None], phi[None], self.axes[0]
        (forward,), (back,) = flux.along_rows((0.0, 1.0, 1.0), diffusivity, *rows)
        weights, step = self._weights(dt, max(self.known, 1), True)
        base, new = np.maximum(self.masses + weights @ self.sources, 0), np.empty(len(ahead))
        transfer, diagonal = weights @ self.transfers, np.ones(len(ahead))
        transfers.carry(base, transfer, new)
        if self.flow.birth_death:
            born, dying = self._reaction(internal, phi, ahead, step)
            new, diagonal = new + born, diagonal + dying
        transfers.implicit_euler(forward, back, diagonal, step, new, self.scratch)
        transfer += step * (forward * new - back * np.roll(new, -1))
        if self.flow.birth_death:
            new /= new.sum()
        elif step * internal.temperature > transfers.STIFF * self.volume**2:
            transfers.mend_transfers(self.masses, new, forward, step, transfer)
        return Trial(new, transfer, 0.0)

    def _remember(self, trial: Trial, later: float) -> None:
        new, transfer, source = trial.masses, trial.transfer, np.zeros(len(self.masses))
        if self.flow.birth_death:
            source = new - self.masses - np.roll(transfer, 1) + transfer
        if self.measured:
            self.speed += self._squared_distance(trial) / (later - self.time)
        self.transfers = np.vstack([transfer, self.transfers[:-1]])
        self.sources = np.vstack([source, self.sources[:-1]])

    def _squared_distance(self, trial: Trial) -> float:
        if self.flow.birth_death:
            return self.flow.metric.squared_distance(
                self.cells(self.masses), self.cells(trial.masses)
            )
        return self.volume**2 * transfers.compiled_squared_move(
            self.masses, trial.masses, trial.transfer, self.periodic
        )

    def _speed(self) -> float:
        return self.speed
