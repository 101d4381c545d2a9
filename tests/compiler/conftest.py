import pytest

pytest.importorskip("llvmlite")

from tests.compiler.rigs import VARIANTS, can_run  # noqa: E402


@pytest.fixture(params=VARIANTS)
def variant(request):
    """Each instruction set that this machine can run."""
    if not can_run(VARIANTS[request.param]):
        pytest.skip(f"this CPU lacks {request.param}")
    return VARIANTS[request.param]
