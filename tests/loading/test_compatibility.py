"""Under any numpy and Python, MXNet does what it did under numpy 1.23."""

import json
import pickle
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest

from support import run_python

IS_OLD = np.lib.NumpyVersion(np.__version__) < "1.24.0"
SHAPE = tuple(np.array([2, 3]))  # of numpy's integers
PROGRAM = """
import numpy as np
assert np.float is float and np.int is int and np.Inf > 1e308
import mxnet as mx
assert mx.nd.ones((2, 3)).transpose(tuple(np.array([1, 0]))).shape == (3, 2)
"""


@pytest.mark.parametrize(
    "start",
    [
        ["-m", "mxop", "run", "-c", PROGRAM],
        ["-c", f"import mxop{PROGRAM}"],
        ["-c", f"import numpy, gluon_utils{PROGRAM}"],
        ["-c", f"import mxop; mxop.load(){PROGRAM}"],
    ],
    ids=["run", "import", "gluon_utils", "load"],
)
def test_each_way_to_start(monkeypatch, start):
    monkeypatch.setenv("MXOP_REPLACE", "none")
    subprocess.run([sys.executable, *start], check=True, timeout=120)


def test_no_name_of_numpys_changes():
    code = """
import sys, numpy
before = dict(vars(numpy))
import mxop
assert "mxnet" not in sys.modules
assert all(vars(numpy)[name] is value for name, value in before.items())
print(*sorted(name for name in vars(numpy).keys() - before.keys() if name[0] != "_"))
"""
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert added == [] if IS_OLD else "float" in added


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("module", [np, mx.np])
def test_restored_functions(module):
    x = module.array([[3.0, 1.0], [2.0, 0.0]])
    assert module.msort(x).tolist() == [[2, 0], [3, 1]]
    assert module.in1d(x, module.array([1, 2])).tolist() == [False, True, True, False]
    assert module.trapz(x).tolist() == [2, 1]
    assert not module.alltrue(x)
    assert np.sometrue(x) and np.product(x + 1, axis=0).tolist() == [12, 2]
    assert type(np.round_(x / 3)) is type(np.round(x / 3)) is type(x)


def test_a_fallback_with_several_results():
    q, r = mx.np.linalg.qr(mx.np.array([[3.0, 0], [4, 5]]))
    np.testing.assert_allclose(mx.np.dot(q, r).asnumpy(), [[3, 0], [4, 5]], atol=1e-6)


def test_arguments_that_hold_numpys_scalars():
    assert mx.nd.zeros(SHAPE).shape == mx.nd.random.normal(shape=SHAPE).shape == (2, 3)
    assert mx.nd.ones((4, 4))[: SHAPE[0], 1 : SHAPE[1]].shape == (2, 2)
    image = mx.nd.image.normalize(mx.nd.ones((3, 1, 1)), mean=list(np.float32([0.5, -1, 1e-5])))
    np.testing.assert_allclose(image.asnumpy().ravel(), [0.5, 2, 1 - 1e-5])
    pooled = mx.sym.Pooling(mx.sym.var("x", shape=(1, 1, *SHAPE)), kernel=SHAPE, name="np.int64(1)")
    x, pooling = json.loads(pooled.tojson())["nodes"]
    assert x["attrs"]["__shape__"] == "(1, 1, 2, 3)" and pooling["attrs"]["kernel"] == "(2, 3)"
    assert pooling["name"] == "np.int64(1)"


@pytest.mark.filterwarnings("ignore:NumPy will stop allowing")
@pytest.mark.parametrize("module", [mx.nd, mx.np])
def test_integers_beyond_the_range_wrap(module):
    assert module.array([-1, 300], dtype="uint8").asnumpy().tolist() == [255, 44]


def test_numpys_scalars_without_mxops_kernels():
    run_python("assert mx.nd.tile(mx.nd.ones(1), reps=tuple(np.array([2, 3]))).shape == (2, 3)")


def test_a_layer_of_computed_sizes():
    layer = mx.gluon.nn.Conv2D(SHAPE[0], SHAPE, in_channels=SHAPE[1])
    layer.initialize(mx.init.Xavier())
    layer.hybridize()
    assert layer(mx.nd.ones((1, 3, 4, 4))).shape == (1, 2, 3, 2)


@pytest.mark.parametrize("metric", ["loss", "mae"])
def test_a_metric_sums_in_float64(metric):
    metric, values = mx.metric.create(metric), mx.nd.full((1, 1), 1001, dtype="float16")
    for _ in range(100):
        metric.update([values * 0], [values])
    assert pickle.loads(pickle.dumps(metric)).get()[1] == metric.get_global()[1] == 1001


def test_records_with_several_labels():
    header, data = mx.recordio.unpack(mx.recordio.pack((0, [1.5, 2], 7, 0), b"data"))
    assert (header.label.tolist(), header.id, data) == ([1.5, 2], 7, b"data")


def test_records_of_images():
    pytest.importorskip("cv2")
    image = np.arange(48, dtype="uint8").reshape(4, 4, 3)
    header, back = mx.recordio.unpack_img(mx.recordio.pack_img((0, 3, 7, 0), image, 1, ".png"))
    assert header.label == 3 and (back == image).all()


def test_workers_inherit_what_cannot_be_pickled():
    run_python("""
        data = mx.gluon.data.SimpleDataset(list(range(8))).transform(lambda x: 2 * x)
        batches = mx.gluon.data.DataLoader(data, 4, num_workers=2)
        assert [batch.sum().asscalar() for batch in batches] == [12, 44]
    """)


def test_a_program_may_still_choose_how_processes_start():
    run_python("import multiprocessing; multiprocessing.set_start_method('spawn')")
