import pytest

import fnn_functional as ff


@pytest.fixture
def on(engine):
    """`on(f)` is f itself on NumPy, and `ff.jit(f)` on the compiled engine."""
    return ff.jit if engine == "compiled" else lambda f: f
