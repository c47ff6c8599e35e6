"""A run's error, from other runs of the same problem."""
