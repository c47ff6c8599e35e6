"""Wasserstein gradient flows of two-layer networks."""

from wgf import data, plots
from wgf._base.errors import AccuracyWarning, FileFormatError, SolverError
from wgf.special.activations import Hermite

__all__ = ["AccuracyWarning", "FileFormatError", "Hermite", "SolverError", "data", "plots"]
