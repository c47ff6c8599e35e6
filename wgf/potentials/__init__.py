"""The potentials V and U, compiled."""
