import os

import matplotlib
import pytest
from hypothesis import settings

# POT would otherwise import JAX, in every process that the tests start.
os.environ.setdefault("POT_BACKEND_DISABLE_JAX", "1")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(scope="module")
def quick_compiling():
    """On the CPU nearly all of the time goes to compiling. A card gets the usual code."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", before)
