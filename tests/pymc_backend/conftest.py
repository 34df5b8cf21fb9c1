import pytensor
import pytest


@pytest.fixture(autouse=True)
def select_mode(request):
    """Evaluate graphs in PyTensor's Python mode, which needs no compilation, unless ``long``."""
    mode = "NUMBA" if request.node.get_closest_marker("long") else "FAST_COMPILE"
    with pytensor.config.change_flags(mode=mode):
        yield
