"""The solvers, and the protocol through which the driver steps them."""
