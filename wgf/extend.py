"""What a new solver, space or term needs. docs/architecture.md has an example of each.

Of these classes' members, those that the page lists are public.
"""

from wgf.geometry.space import Space
from wgf.problems.flow import Flow
from wgf.solvers.first_atoms import first_atoms
from wgf.solvers.protocol import Solver
from wgf.solvers.stepper import Frame, Stepper
from wgf.terms import Term

__all__ = ["Flow", "Frame", "Solver", "Space", "Stepper", "Term", "first_atoms"]
