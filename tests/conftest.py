import os

# Before MXNet starts. An odd count shares work unevenly, whatever the machine has.
os.environ.setdefault("OMP_NUM_THREADS", "3")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

import mxnet as mx
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import mxop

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


@pytest.fixture
def rng():
    mx.random.seed(0)
    return np.random.default_rng(0)
