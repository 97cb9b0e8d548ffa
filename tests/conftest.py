import os

# Before MXNet starts. An odd count shares work unevenly, whatever the machine has.
os.environ.setdefault("OMP_NUM_THREADS", "3")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")
os.environ.setdefault("MXOP_GPU", "all")
# Memory that mxop hands out holds NaN, which shows any result that a kernel does not write.
os.environ.setdefault("_MXOP_POISON", "1")
# This shortens MXNet's import, which many tests pay for again in a process of their own.
os.environ.setdefault("MXNET_USE_OPERATOR_TUNING", "0")

import mxop  # first, or MXNet would not start under a new numpy

# isort: split
import mxnet as mx
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support", "operators")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
mxop.load()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """xdist cuts the list into equal parts. Each gets some slow tests, and starts with them."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    slow = [item for item in items if item.get_closest_marker("slow")]
    ordered = [item for item in items if not item.get_closest_marker("slow")]
    for worker in range(workers):
        start = -(-worker * len(items) // workers)
        ordered[start:start] = slow[worker::workers]
    items[:] = ordered


@pytest.fixture
def rng():
    mx.random.seed(0)
    return np.random.default_rng(0)


@pytest.fixture(params=["cpu", *["gpu"] * (mx.context.num_gpus() > 0)])
def context(request):
    """Runs a test on the CPU, and on mx.gpu(0) if there is one."""
    on_stand_ins = request.param == "gpu" and "HOST_KERNELS" in os.environ
    if on_stand_ins and request.node.get_closest_marker("stock_kernels"):
        pytest.skip("the host back end does not run MXNet's own kernels")
    with mx.Context(request.param) as default:
        yield default
