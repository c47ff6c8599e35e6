"""The library version."""

VERSION = "0.2.0"
