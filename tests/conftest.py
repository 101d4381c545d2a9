import importlib.util

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fnn_functional as ff

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(params=["numpy", "compiled"])
def engine(request):
    if request.param == "compiled" and not importlib.util.find_spec("llvmlite"):
        pytest.skip("needs the extra 'fast'")
    return request.param


@pytest.fixture
def on(engine):
    """`on(f)` is f itself on NumPy, and `ff.jit(f)` on the compiled engine."""
    return ff.jit if engine == "compiled" else lambda f: f


@pytest.fixture
def scaled():
    """An activation with a setting that can change, and no hash."""

    class Scaled:
        __hash__ = None
        factor = 1.0

        def __call__(self, z):
            return self.factor * np.tanh(z)

    return Scaled()
