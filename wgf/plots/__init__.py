"""Plots from arrays and measures. Each takes optional matplotlib axes and returns them."""

from wgf.plots.lazy import error_curves

__all__ = ["error_curves"]
