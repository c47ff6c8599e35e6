import gc
import os

import pytest
from hypothesis import settings

# POT would otherwise import JAX, in every process that the tests start.
os.environ.setdefault("POT_BACKEND_DISABLE_JAX", "1")
os.environ["MPLBACKEND"] = "Agg"
# Two workers share the cores, and a BLAS thread that waits would spin on the other's.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiled code leaves millions of objects, which the collector would go through again and again.
gc.set_threshold(50_000, 20, 100)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def short_scan(monkeypatch):
    """For a driven flow with no brief pulse, where the search for one is most of the cost."""
    monkeypatch.setattr("wgf.flow.timeline._SCAN", 2048)


@pytest.fixture(scope="module")
def quick_compiling():
    """On the CPU nearly all of the time goes to compiling. A card gets the usual code."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", before)
