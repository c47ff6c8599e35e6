"""Runs: the one driver, what it returns, its check, and its files."""
