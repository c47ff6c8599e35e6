"""Power series in the cosines between neurons and teachers, by Horner's rule."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel


@kernel
def teacher_sums(series: Array, c: Array, slopes: Array, t: Array) -> Array:
    """For each teacher and neuron: the series, and its derivatives in the cosine and the norm."""
    sums = np.zeros((3, t.shape[0], t.shape[1]))
    for j in range(len(t)):
        value, angular, radial, cosine = sums[0, j], sums[1, j], sums[2, j], t[j]
        for k in range(len(c) - 1, -1, -1):
            term = series[k, j]
            for i in range(len(cosine)):
                angular[i] = angular[i] * cosine[i] + value[i]
                value[i] = value[i] * cosine[i] + term * c[k, i]
                radial[i] = radial[i] * cosine[i] + term * slopes[k, i]
    return sums


@kernel
def power_sums(series: Array, t: Array) -> Array:
    """The same where every neuron has the same series: it, and its derivative in the cosine."""
    sums = np.zeros((2, t.shape[0], t.shape[1]))
    for j in range(len(t)):
        value, angular, cosine = sums[0, j], sums[1, j], t[j]
        for k in range(len(series) - 1, -1, -1):
            term = series[k, j]
            for i in range(len(cosine)):
                angular[i] = angular[i] * cosine[i] + value[i]
                value[i] = value[i] * cosine[i] + term
    return sums
