"""Argument checks, errors, compilation flags and threads: the floor under everything."""
