"""The heavy sums on a JAX device. They take and give NumPy arrays, as the numba kernels do.

Each of these modules imports JAX at once, and so is itself imported only when it is needed.
"""
