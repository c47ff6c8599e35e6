"""Estimators that learn the hidden direction of a single-index target from about d samples."""

from wgf.estimators._single_neuron import SingleNeuron
from wgf.estimators._two_step import TwoStep

__all__ = ["SingleNeuron", "TwoStep"]
