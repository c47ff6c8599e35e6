"""Terms of an energy, to be listed in ``Problem(terms=[...])``."""

from wgf.terms.cap import Cap
from wgf.terms.cross import Cross
from wgf.terms.driven import Driven
from wgf.terms.fit import Fit
from wgf.terms.interaction import Interaction
from wgf.terms.internal import Internal
from wgf.terms.local import Dirichlet, Joint
from wgf.terms.potential import Potential
from wgf.terms.radial import DotProduct, Power, Radial
from wgf.terms.term import Term
from wgf.terms.traits import Traits

__all__ = [
    "Cap",
    "Cross",
    "Dirichlet",
    "DotProduct",
    "Driven",
    "Fit",
    "Interaction",
    "Internal",
    "Joint",
    "Potential",
    "Power",
    "Radial",
    "Term",
    "Traits",
]
