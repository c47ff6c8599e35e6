"""scikit-learn's habits for a regressor, without depending on it."""

import copy
import inspect
import sys
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.data.source import require_same_rows


class NotFitted(ValueError, AttributeError):
    """An estimator was used before `fit`. Where scikit-learn is loaded, its own error is raised."""


class Regressor(ABC):
    """The constructor keeps its arguments as given, so that scikit-learn can clone it."""

    n_features_in_: int
    #: Whether `fit` takes labels of shape (n, K), and weights.
    several_outputs = False

    @abstractmethod
    def predict(self, X: ArrayLike) -> Array:
        """The fitted function at the rows of X, shape (n,)."""

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination, 1 - sum (y - f)^2 / sum (y - mean y)^2.

        For several outputs it is the mean of theirs.
        """
        require_same_rows(X, y)
        require_same_rows(X, sample_weight, "sample_weight")
        values, labels = self.predict(X), checks.array(y, "y")
        if labels.shape not in (values.shape, (*values.shape, 1)):
            raise ValueError(
                f"y must have shape {values.shape}, one value for each row of X, "
                f"but it has shape {labels.shape}."
            )
        weights = None if sample_weight is None else checks.array(sample_weight, "sample_weight")
        labels, values = (x.reshape(len(x), -1) for x in (labels, values))
        mean = partial(np.average, axis=0, weights=weights)
        missed, spread = mean((labels - values) ** 2), mean((labels - mean(labels)) ** 2)
        return float(np.mean([1 - m / s if s else m == 0 for m, s in zip(missed, spread)]))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments; if `deep`, also theirs, as in ``kernel__width``."""
        own = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        nested = [(name, v) for name, v in own.items() if deep and hasattr(v, "get_params")]
        return own | {f"{n}__{k}": x for n, v in nested for k, x in v.get_params().items()}

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments. They take effect at the next `fit`."""
        own = self.get_params(deep=False) | {k: v for k, v in params.items() if "__" not in k}
        for name, value in own.items():
            prefix = f"{name}__"
            inner = {k.removeprefix(prefix): v for k, v in params.items() if k.startswith(prefix)}
            if inner and hasattr(value, "set_params"):  # Others may share the kernel.
                own[name] = copy.copy(value).set_params(**inner)
        nested = lambda key: hasattr(own.get(key.partition("__")[0]), "set_params") and "__" in key
        known = self.get_params()
        if unknown := sorted(key for key in params if key not in known and not nested(key)):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}. It has: {list(known)}."
            )
        vars(self).update(type(self)(**own).get_params(deep=False))
        return self

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.get_params(False).items())
        return f"{type(self).__name__}({listed})"

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so it is installed.
        from sklearn.utils import RegressorTags, Tags, TargetTags

        target = TargetTags(required=True, multi_output=self.several_outputs)
        return Tags("regressor", target, regressor_tags=RegressorTags())

    def get_metadata_routing(self) -> Any:
        """What scikit-learn may pass on: the weights of the rows, and nothing else."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        if self.several_outputs:
            request.fit.add_request(param="sample_weight", alias=True)
        return request

    def _require_fit(self) -> None:
        if not hasattr(self, "n_features_in_"):
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFitted)
            raise error(f"This {type(self).__name__} is not fitted yet. Call fit(X, y) first.")
