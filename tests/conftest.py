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
