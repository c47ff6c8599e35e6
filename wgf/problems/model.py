"""A problem that is a network in full space, and so can predict."""

from typing import Any

from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf.data.source import Source
from wgf.flow.architecture import Learner
from wgf.flow.problem import Problem
from wgf.flow.tangent import TangentKernel
from wgf.geometry.measures import Measure, as_measure


class Model(Problem):
    """A network or an ensemble, and the data that it learns."""

    @property
    def _network(self) -> Learner:
        assert self._flow.network is not None
        return self._flow.network

    @property
    def data(self) -> Source:
        """What the network learns."""
        return self._network.data

    @property
    def classes(self) -> Any:
        """The labels' classes as a sorted array, or None if the loss has none."""
        return self._network.coding.classes

    def predict(self, X: ArrayLike, measure: Measure) -> Array:
        """The outputs on inputs X with the neurons of any frame: shape (n,), or (n, K) for K."""
        return self._network.predictor(X, *self._neurons("predict", measure))

    def kernel(self, measure: Measure) -> TangentKernel:
        """The tangent kernel of these neurons, as a function of (X, Z=None) for `wgf.lazy`."""
        neurons = self._neurons("kernel", measure)
        return TangentKernel(self._network.predictor, self.space, self.birth_death, *neurons)

    def _neurons(self, what: str, measure: Measure) -> tuple[Array, Array]:
        if as_measure(measure).coordinates != self.space.size:
            raise ValueError(
                f"{what} needs real neurons with {self.space.size} coordinates, but the measure "
                f"has {measure.coordinates}. Solve the full problem with Particles, JKO or SGD."
            )
        return measure.on(self.space).nodes()
