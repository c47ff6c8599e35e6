"""The lazy regime: the neural tangent kernel, kernel ridge regression and its predicted error."""

from wgf.lazy._concentration import concentration
from wgf.lazy._network import Network
from wgf.lazy._ntk import NTK
from wgf.lazy._prediction import predicted_error
from wgf.lazy._ridge import KernelRidge
from wgf.lazy._spectrum import spectrum
from wgf.lazy._target import staircase

__all__ = [
    "NTK",
    "KernelRidge",
    "Network",
    "concentration",
    "predicted_error",
    "spectrum",
    "staircase",
]
