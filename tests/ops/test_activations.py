"""clip, leaky ReLU and PReLU by themselves, beyond their records."""

import pickle
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest

import mxop

from chains import Chain, assert_agree, reference, run
from support import blocked, is_blocked, run_python

SPECIAL = np.tile([np.nan, np.inf, -np.inf, 0, -0.0, -0.25, 1.5, 1, -1, 2], (2, 3, 1))
BESIDE_STOCK = [
    Chain(None, kind, shape=x.shape, dtype=dtype, given={"x": x}, **more)
    for dtype in ("float16", "float32", "float64")
    for x in (SPECIAL, SPECIAL.reshape(2, 3, 1, 1, 1, 10))
    for kind, more in [
        ("clip", {}),
        ("clip", {"bounds": (1, -1)}),
        ("clip", {"bounds": (-np.inf, 0.1)}),
        ("leaky", {}),
        ("leaky", {"slope": 0}),
        ("prelu", {}),
    ]
]


@pytest.mark.parametrize("kind", ["clip", "leaky", "prelu"])
@pytest.mark.parametrize("front_end", ["imperative", "static", "bind"])
def test_blocked_data(kind, front_end):
    for one_slope in False, True:
        chain = Chain(None, kind, shape=(2, 32, 3, 3), blocked=True, one_slope=one_slope)
        assert_agree(run(chain, front_end), reference(chain), chain.dtype)


def test_the_slopes_gradient_alone():
    chain = Chain(None, "prelu", requests={"x": "null"})
    for varied in chain, replace(chain, one_slope=True, shape=(9,), axis=0):
        assert_agree(run(varied, "bind"), reference(varied), chain.dtype)


def test_the_slopes_gradient_when_dx_overwrites_dy():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.HybridLambda(lambda F, x: x * 1), mx.gluon.nn.PReLU())
    net.add(mx.gluon.nn.HybridLambda(lambda F, x: x * 2))
    net.initialize()
    net.hybridize()
    x = -mx.nd.ones((2, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = net(x)
    y.backward()
    assert net[1].alpha.grad().asscalar() == -12


def test_special_values_go_as_in_stock(tmp_path):
    code = """
        import chains, pickle
        given = pickle.load(open(sys.argv[1], "rb"))
        pickle.dump([chains.run(chain, "imperative") for chain in given], open(sys.argv[1], "wb"))
    """
    path = tmp_path / "chains"
    path.write_bytes(pickle.dumps(BESIDE_STOCK))
    run_python(code, path)
    for chain, expected in zip(BESIDE_STOCK, pickle.loads(path.read_bytes())):
        # Stock's PReLU multiplies in float32 at best.
        if chain.slope == 0:  # MKLDNN turns NaN into 0
            expected["y"][np.isnan(chain.given["x"])] = np.nan
        assert_agree(run(chain, "imperative"), expected, chain.dtype.replace("64", "32"))


def test_clip_gives_a_plain_array_and_works_in_place():
    x = blocked(mx.nd.arange(64).reshape(2, 16, 2, 1))
    assert not is_blocked(x.clip(1, 6))
    mx.nd.clip(x, 1, 6, out=x)
    np.testing.assert_array_equal(x.asnumpy().ravel(), np.arange(64).clip(1, 6))


def test_clip_takes_scalars_and_empty_arrays():
    with mx.np_shape():
        assert mx.np.clip(mx.np.array(7.0), 0, 6) == 6
        assert mx.np.clip(mx.np.ones((0, 3)), 0, 6).asnumpy().shape == (0, 3)


def test_the_rest_goes_to_stock():
    before = mxop.status()["ran"]
    assert mx.nd.array([-3, 9], dtype="int32").clip(0, 6).asnumpy().tolist() == [0, 6]
    sparse = mx.nd.array([[0, 9]]).tostype("csr").clip(0, 6)
    assert (sparse.stype, sparse.asnumpy().tolist()) == ("csr", [[0, 6]])
    x = -mx.nd.ones((2, 3))
    np.testing.assert_allclose(
        mx.nd.LeakyReLU(x.astype("float64"), act_type="elu", slope=1).asnumpy(), np.expm1(-1), 1e-6
    )
    by_row = mx.nd.LeakyReLU(x, mx.nd.array([1, 2]), act_type="prelu")
    assert by_row.asnumpy().tolist() == [[-1] * 3, [-2] * 3]
    after = mxop.status()["ran"]
    assert all(after.get(name) == before.get(name) for name in ("clip", "LeakyReLU"))


@pytest.mark.parametrize("train", [True, False])
def test_rrelu_draws_its_slopes_only_in_training(train):
    x = mx.nd.array([-2, 3] * 500)
    x.attach_grad()
    with mx.autograd.record(train_mode=train):
        y, slopes = mx.nd.LeakyReLU(x, act_type="rrelu", lower_bound=0.25, upper_bound=0.5)
    y.backward(train_mode=train)
    slopes = slopes.asnumpy()
    assert slopes.min() >= 0.25 and slopes.max() <= 0.5
    assert slopes.mean() == pytest.approx(0.375, abs=0.01)
    assert slopes.std() == pytest.approx(train * 0.25 / 12**0.5, abs=0.005)
    np.testing.assert_array_equal(x.grad.asnumpy(), np.where(x.asnumpy() > 0, 1, slopes))
    np.testing.assert_array_equal(y.asnumpy(), (x * x.grad).asnumpy())
