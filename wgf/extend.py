"""What a new solver, space or term needs. docs/architecture.md has an example of each.

Of these classes' members, those that docs/reference.md lists are public.
"""

from wgf.flow.flow import Flow
from wgf.geometry.space import Space
from wgf.solvers.first_atoms import first_atoms
from wgf.stepping.controller import AdaptiveStepper, Attempt
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Frame, Stepper
from wgf.terms import Term, Traits

__all__ = [
    "AdaptiveStepper",
    "Attempt",
    "Flow",
    "Frame",
    "Solver",
    "Space",
    "Stepper",
    "Term",
    "Traits",
    "first_atoms",
]
