import mlx.core as mx
import pytest
from hypothesis import HealthCheck, settings
from support import ON_GPU

from mlx_strided import _ext

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_report_header():
    return f"mlx-strided: {mx.default_device()}, CPU kernels {_ext.instruction_set()}"


@pytest.fixture(autouse=True)
def default_min_bytes():
    """Makes `fuse` lower the smallest regions too. Its value is the threshold that users have."""
    mx.random.seed(0)
    default = _ext.set_min_bytes(0)
    yield default
    _ext.set_min_bytes(default)


@pytest.fixture(params=["rows", "tiles", "rows-64", "tiles-64"])
def map_kind(request):
    """Forces each kind of map kernel, with 32-bit and with 64-bit indices."""
    kind, _, wide = request.param.partition("-")
    if wide and not ON_GPU:
        pytest.skip("the CPU has one index width")
    _ext.override(kind, bool(wide))
    yield kind
    _ext.override(None, False)


@pytest.fixture(params=[32, 64])
def index_bits(request):
    if request.param == 64 and not ON_GPU:
        pytest.skip("the CPU has one index width")
    _ext.override(None, request.param == 64)
    yield
    _ext.override(None, False)
