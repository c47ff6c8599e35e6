"""scikit-learn's habits for a regressor, without depending on it."""

import inspect
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array


class NotFitted(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class Regressor(ABC):
    """The constructor keeps its arguments as given, so that scikit-learn can clone it."""

    n_features_in_: int

    @abstractmethod
    def predict(self, X: ArrayLike) -> Array:
        """The fitted function at the rows of X, shape (n,)."""

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """The coefficient of determination, 1 - sum (y - f)^2 / sum (y - mean y)^2."""
        values, labels = self.predict(X), checks.array(y, "y")
        if labels.shape not in (values.shape, (len(values), 1)):
            raise ValueError(
                f"y must have shape {values.shape}, one value for each row of X, "
                f"but it has shape {labels.shape}."
            )
        missed, spread = np.mean((labels.ravel() - values) ** 2), labels.var()
        return float(1 - missed / spread if spread else missed == 0)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments. They take effect at the next `fit`."""
        known = self.get_params()
        if unknown := sorted(set(params) - set(known)):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}. It has: {list(known)}."
            )
        vars(self).update(type(self)(**known | params).get_params())
        return self

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"{type(self).__name__}({listed})"

    def __sklearn_tags__(self) -> Any:
        # Only scikit-learn calls this, so it is installed.
        from sklearn.utils import RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())

    def _require_fit(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit(X, y) first.")
