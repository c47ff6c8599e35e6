"""Plots from arrays and measures. Each takes optional matplotlib axes and returns them."""
