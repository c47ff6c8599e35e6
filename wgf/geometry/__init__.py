"""Spaces, measures on them, and optimal transport between measures."""
