"""The two kernels of a wide two-layer network: of its inner weights, and of its outer ones."""

import numpy as np

from wgf._base.checks import Array
from wgf.lazy._neurons import OverNeurons


class NTK(OverNeurons):
    """K(x, x') = (<x, x'> / d) * mean over unit w of sigma'(<w, x>) sigma'(<w, x'>).

    Call it on two arrays of inputs, of any norm, to get their kernel matrix.

    At infinite width it is good to 1e-13 for ReLU and its kin, 1e-10 for other piecewise linear
    activations, and 1e-12 for smooth ones, whose series has at most 4,096 terms. A curved one with
    a kink, such as ELU, is good to 1e-9, or 1e-6 for nearly parallel inputs.

    Parameters
    ----------
    activation
        A name, a `Hermite` or a continuous NumPy function.
    dim
        The dimension d of the inputs.
    width
        The number m of neurons in the mean. The second half copies the first, as in `Network`.
        By default the mean is over the whole sphere, exactly at this d.
    seed
        Chooses the neurons at finite width.

    Attributes
    ----------
    weights
        The neurons, shape (m, d), or None at infinite width. Assign others, such as a trained
        network's, to get their kernel. Assigning to a parameter is the same as `set_params`.
    """

    _tangent = True

    def _vanishes(self, X: Array) -> Array:
        return np.count_nonzero(X, axis=1) == 0


class RandomFeatures(OverNeurons):
    """K(x, x') = mean over unit w of sigma(<w, x>) sigma(<w, x'>).

    Ridge regression with it trains the outer weights alone. The parameters and `weights` are those
    of `NTK`, but at a finite `width` all the neurons are independent.
    """

    _tangent = False
