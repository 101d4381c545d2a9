from importlib.util import find_spec

import pytest


def pytest_runtest_setup(item):
    """The extra `dev` leaves out PyTorch, which the doctests of its bridge need."""
    if item.nodeid.startswith("fnn_functional/interop/torch.py") and not find_spec("torch"):
        pytest.skip("needs the extra 'torch'")
