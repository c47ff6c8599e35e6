"""Time: what a solver is to a run, one controller of steps, and the way from frame to frame."""
