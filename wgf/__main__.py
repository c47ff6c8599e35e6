"""``python -m wgf``."""

from wgf.cli import program

program()
