"""A gradient flow before any discretisation: its energy, its metric and its start."""
