"""The library version."""

VERSION = "0.1.0"
