import mlx.core as mx
import pytest
from hypothesis import HealthCheck, settings
from support import DEFAULT_RULE, ON_GPU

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
def users_rule():
    """Each test starts with the cost rule that users have. A test that sets another is undone."""
    mx.random.seed(0)
    _ext.set_min_bytes(DEFAULT_RULE)


@pytest.fixture
def any_size(users_rule):
    """Makes `fuse` take the smallest regions too, for a test of the kernels that they become."""
    _ext.set_min_bytes(0)


@pytest.fixture(params=["default-rule", "any-size"])
def takes_all(request, users_rule):
    """Runs a test under both rules."""
    _ext.set_min_bytes(0 if request.param == "any-size" else DEFAULT_RULE)
    return request.param == "any-size"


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
