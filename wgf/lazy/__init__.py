"""The lazy regime: the neural tangent kernel, kernel ridge regression and its predicted error."""

from wgf.lazy._alignment import alignment
from wgf.lazy._concentration import concentration
from wgf.lazy._curve import learning_curve
from wgf.lazy._flow import KernelFlow
from wgf.lazy._network import Network
from wgf.lazy._ntk import NTK, RandomFeatures
from wgf.lazy._prediction import predicted_error
from wgf.lazy._ridge import KernelRidge
from wgf.lazy._spectrum import spectrum
from wgf.lazy._target import staircase

__all__ = [
    "NTK",
    "KernelFlow",
    "KernelRidge",
    "Network",
    "RandomFeatures",
    "alignment",
    "concentration",
    "learning_curve",
    "predicted_error",
    "spectrum",
    "staircase",
]
