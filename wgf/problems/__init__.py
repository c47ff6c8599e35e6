"""Ready problems: two-layer networks, and flows with exact solutions."""

from wgf.problems.ensembles import ensemble
from wgf.problems.exact import double_well, gaussian, kuramoto, porous_medium
from wgf.problems.gaussians import isotropic_gaussians
from wgf.problems.latent import latent_network
from wgf.problems.networks import network, single_index
from wgf.problems.symmetric import symmetric_network

__all__ = [
    "double_well",
    "ensemble",
    "gaussian",
    "isotropic_gaussians",
    "kuramoto",
    "latent_network",
    "network",
    "porous_medium",
    "single_index",
    "symmetric_network",
]
