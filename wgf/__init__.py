"""Wasserstein gradient flows of two-layer networks: three solvers that check each other.

The names here, and those in the ``__all__`` of the seven modules among them, are the public
interface. Everything else is private.
"""

from wgf import data, estimators, extend, lazy, plots, problems, terms
from wgf._base import version as _version
from wgf._base.errors import AccuracyError, AccuracyWarning, BlowUp, FileFormatError, SolverError
from wgf._load import load
from wgf.activations.activation import Hermite
from wgf.checks.balance import energy_balance
from wgf.flow.problem import Problem
from wgf.flow.species import System
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Cells
from wgf.geometry.rectangles import Box, Torus
from wgf.geometry.spaces import Ball, Circle, Euclidean, Interval, Sphere
from wgf.geometry.transport import interpolate, w2
from wgf.rest.branches import branches
from wgf.rest.certificate import certify
from wgf.rest.stability import stability
from wgf.rest.stationary import stationary
from wgf.runs.driver import solve
from wgf.runs.error_bars import error_bars
from wgf.runs.trajectory import Trajectory
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.jko import JKO
from wgf.solvers.particles import Particles
from wgf.solvers.sgd import SGD, Adam
from wgf.solvers.spectral import Spectral
from wgf.studies.chaos import chaos
from wgf.studies.compare import compare
from wgf.studies.comparison import Comparison
from wgf.studies.convergence import convergence
from wgf.sweeps import sweep

__version__ = _version.VERSION

__all__ = [
    "JKO",
    "SGD",
    "AccuracyError",
    "AccuracyWarning",
    "Adam",
    "Atoms",
    "Ball",
    "BlowUp",
    "Box",
    "Cells",
    "Circle",
    "Comparison",
    "Euclidean",
    "FileFormatError",
    "FiniteVolume",
    "Grid",
    "Hermite",
    "Interval",
    "Particles",
    "Problem",
    "SolverError",
    "Spectral",
    "Sphere",
    "System",
    "Torus",
    "Trajectory",
    "branches",
    "certify",
    "chaos",
    "compare",
    "convergence",
    "data",
    "energy_balance",
    "error_bars",
    "estimators",
    "extend",
    "interpolate",
    "lazy",
    "load",
    "plots",
    "problems",
    "solve",
    "stability",
    "stationary",
    "sweep",
    "terms",
    "w2",
]
