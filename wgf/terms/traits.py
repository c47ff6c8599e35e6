"""What a term is like. Solvers and checks choose their ways from this, and never from its class."""

import math
from collections.abc import Callable, Sequence
from typing import Any


class Traits:
    """Facts about a term F. A `Term` declares them as attributes of its class or of itself.

    Attributes
    ----------
    convex
        F is convex along mixtures of measures. `certify` takes your word.
    quadratic
        F is int V + (1/2) iint U. Cells then keep U as a matrix, and `certify` tests its sign.
    driven
        F depends on time. The methods of a `Term` then get the time as their last argument.
    smooth
        The force is continuous, as high-order steps need. Unless you say, it is probed.
    nearly_smooth
        Its jumps are small or rare, so that a tight tolerance is affordable.
    steep, singular
        The force between two points is infinite where they meet; and so is their energy.
    sticky
        Two points on a line attract with a force that jumps where they meet, so they stay together.
    pair_width
        The width of the narrowest feature of U away from x = y, which cells and steps must resolve.
    pairwise
        The cost grows as the square of the number of points. A `Term` is taken to be so.
    costly
        Each pair costs a call of NumPy or Python, so defaults take fewer atoms and cells. Unless
        you say, a pairwise `Term` is.
    in_python
        Python is called once for each point, so scans for narrow features are sparser.
    pitfall
        If F has its own way of not being finite, the cause and the way out, for the message.
    """

    convex = quadratic = driven = False
    smooth, nearly_smooth = True, False
    steep = singular = sticky = False
    pair_width = math.inf
    pairwise = costly = in_python = False
    pitfall = ""

    def take_traits(self, terms: "Sequence[Traits]") -> None:
        """Take those of a sum of terms."""
        for name, combined in _OF_A_SUM.items():
            setattr(self, name, combined([getattr(term, name) for term in terms]))
        self.nearly_smooth = all(term.smooth or term.nearly_smooth for term in terms)

    def declares(self, name: str) -> bool:
        """Whether a trait has been set, and not just left as it is by default."""
        owners = (self, *type(self).__mro__)
        return next(owner for owner in owners if name in vars(owner)) is not Traits


_OF_A_SUM: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(["convex", "quadratic", "smooth"], all),
    **dict.fromkeys(["driven", "steep", "singular", "sticky"], any),
    **dict.fromkeys(["pairwise", "costly", "in_python"], any),
    "pair_width": min,
    "pitfall": lambda texts: " ".join(filter(None, texts)),
}
