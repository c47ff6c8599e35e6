"""Activations and links, and their Hermite coefficients."""
