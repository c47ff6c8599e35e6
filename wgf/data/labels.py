"""Labels as users have them, and the targets that a loss makes of them."""

import numbers
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array

#: What a user's function is called here; and the losses whose targets are the labels themselves.
CUSTOM = "custom"
_OF_NUMBERS = "square", "huber", CUSTOM


def as_raw_labels(y: Any, count: int, name: str = "y") -> Array:
    """Numbers, Booleans or text, with shape (n,) or (n, K). A single column counts as (n,)."""
    if np.ma.is_masked(y):
        y = np.ma.filled(y.astype(object), None)
    try:
        labels = np.array(y)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}.") from None
    if labels.ndim not in (1, 2) or len(labels) != count or not labels.size:
        raise ValueError(
            f"{name} must have shape ({count},), or ({count}, K) for K outputs, to match the "
            f"{count} rows of X, but it has shape {labels.shape}."
        )
    if labels.dtype.kind in "OSTU":  # NumPy would turn a NaN among text into "nan".
        labels = _from_objects(np.array(y, dtype=object), name)
    if labels.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Turn them into numbers or strings.")
    if not is_text(labels):
        checks.array(labels, name)
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def _from_objects(labels: Array, name: str) -> Array:
    """An array of text or of numbers, from objects that must all be of one of those kinds."""
    items = labels.ravel().tolist()
    texts = [isinstance(item, str | bytes) for item in items]
    if all(texts):
        return np.array(items).astype(str).reshape(labels.shape)
    for place, (item, text) in enumerate(zip(items, texts)):
        if not text and (any(texts) or not _is_number(item)):
            raise ValueError(
                f"{name} has {item!r} at row {place * len(labels) // len(items)}, but labels must "
                "be all text or all numbers, with none missing. Remove or replace it."
            )
    plain = all(isinstance(item, int | np.integer | np.bool_) for item in items)
    return np.array(items, None if plain else float).reshape(labels.shape)


def _is_number(item: Any) -> bool:
    return isinstance(item, numbers.Real | Decimal | np.bool_)


def is_text(labels: Array) -> bool:
    """Whether raw labels are strings."""
    return labels.dtype.kind == "U"


def as_numbers(labels: Array) -> Array | None:
    """Raw labels as floats, or None for text that does not spell finite numbers."""
    try:
        return checks.array(labels, "y")
    except ValueError:
        return None


def _some(values: Array) -> str:
    return ", ".join(map(repr, values[:5].tolist())) + ", ..." * (len(values) > 5)


@dataclass(frozen=True, eq=False)
class Coding:
    """How labels become the targets of a loss, which have shape (n, `outputs`).

    Attributes
    ----------
    classes
        In sorted order, or None if the labels are the targets themselves. Of two classes under the
        logistic, exponential or hinge loss, the larger is +1. Softmax has an output for each.
    width
        The number of columns of the labels.
    """

    loss: str = "square"
    classes: Array | None = None
    width: int = 1

    @classmethod
    def of(cls, loss: str, labels: Array) -> "Coding":
        """The coding that fits these raw labels, or an error that says why none does."""
        width = labels[0].size
        if loss in _OF_NUMBERS or (loss == "softmax" and width > 1):
            return cls(loss, None, width)
        classes = np.unique(labels)
        found = f"y has {len(classes)}: {_some(classes)}."
        if len(classes) == 1:
            raise ValueError(f"The {loss} loss needs at least two classes, but {found}")
        fractional = not is_text(classes) and np.any(classes.astype(float) % 1)
        if fractional and len(classes) > max(2, min(len(labels) / 2, 50)):
            raise ValueError(
                f"The {loss} loss needs classes, but the labels look continuous, with "
                f'{len(classes)} values: {_some(classes)}. Use loss="square", or cut them into '
                "classes."
            )
        if loss != "softmax" and len(classes) > 2:
            raise ValueError(
                f'The {loss} loss needs two classes, but {found} Use loss="softmax" for more '
                'classes, or loss="square" for real values.'
            )
        return cls(loss, classes, width)

    @property
    def outputs(self) -> int:
        """The number of the network's outputs."""
        if self.loss == "softmax" and self.classes is not None:
            return len(self.classes)
        return self.width

    def targets(self, labels: Array, name: str = "y") -> Array:
        """The targets of raw labels."""
        if labels[0].size != self.width:
            raise ValueError(
                f"{name} has {labels[0].size} values in each row, but the training labels have "
                f"{self.width}. Give both in one form."
            )
        labels = labels.reshape(len(labels), -1)
        if self.classes is None:
            return self._as_given(labels, name)
        alike = is_text(labels) == is_text(self.classes)
        known = np.isin(labels, self.classes) if alike else np.zeros(labels.shape, bool)
        if not known.all():
            raise ValueError(
                f"{name} has unseen classes: {_some(np.unique(labels[~known]))}. Those of the "
                f"training data are {_some(self.classes)}. Leave those rows out, or train on every "
                "class."
            )
        codes = self.classes.searchsorted(labels)
        return (
            1.0 * (codes == np.arange(self.outputs)) if self.loss == "softmax" else 2.0 * codes - 1
        )

    def _as_given(self, labels: Array, name: str) -> Array:
        targets = as_numbers(labels)
        if self.loss in _OF_NUMBERS and targets is None:
            raise ValueError(
                f"The {self.loss} loss needs real numbers, but {name} has the strings "
                f'{_some(np.unique(labels))}. For classes, use loss="logistic" or "softmax".'
            )
        if self.loss == "softmax" and (
            targets is None or targets.min() < 0 or np.abs(targets.sum(1) - 1).max() > 1e-5
        ):
            raise ValueError(
                f"The softmax loss needs one class for each row, or a row of probabilities, but "
                f"{name} has {self.width} columns that do not sum to 1. For a yes or no in each "
                'column, use loss="logistic".'
            )
        assert targets is not None
        return targets / targets.sum(1, keepdims=True) if self.loss == "softmax" else targets
