"""ROIAlign, ROIPooling and box_nms with the arguments that their records lack."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from beside_stock import settle

from support import blocked, run_python

pytestmark = pytest.mark.kernels
contrib = mx.nd.contrib


def both_passes(label, function, x):
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
    y.backward(mx.nd.array(np.random.default_rng(1).normal(size=y.shape), dtype=y.dtype))
    yield from ((label, y), (label, x.grad))


def aligned_regions():
    rng = np.random.default_rng(0)
    for channels, count, ratio, is_aligned, is_sensitive in itertools.product(
        [4, 36], [1, 40], [-1, 3], *[[False, True]] * 2
    ):
        corners = np.sort(rng.uniform(-12, 70, (count, 2, 2)), 1).reshape(count, 4)
        regions = mx.nd.array(np.column_stack([rng.integers(0, 2, count), corners]))
        arguments = regions, (2, 2), 0.5, ratio, is_sensitive, is_aligned
        x = mx.nd.array(rng.normal(size=(2, channels, 25, 31)))
        yield from both_passes(
            arguments[1:], lambda x, given=arguments: contrib.ROIAlign(x, *given), x
        )
    yield "blocked", contrib.ROIAlign(blocked(x[:, :32]), regions, (3, 4), 0.5)
    yield "few blocked", contrib.ROIAlign(blocked(x[:, :8]), regions[:1], (3, 4), 0.5)


def pooled_regions():
    """There are ties, NaNs, and regions outside the image or the batch."""
    rng = np.random.default_rng(0)
    for channels, size in itertools.product([3, 36], [(7, 7), (1, 3)]):
        regions = np.column_stack([rng.integers(-1, 3, 60), rng.uniform(-20, 80, (60, 4))])
        arguments = mx.nd.array(regions), size, 0.37
        x = mx.nd.array(rng.choice([np.nan, -np.inf, *range(-9, 9)], (2, channels, 25, 31)))
        yield from both_passes(size, lambda x, given=arguments: mx.nd.ROIPooling(x, *given), x)
    yield "blocked", mx.nd.ROIPooling(blocked(x[:, :32].clip(-9, 9) > 2), *arguments)


def suppressed_boxes():
    """Many scores are equal, and many overlaps lie at the threshold."""
    rng = np.random.default_rng(0)
    choices = {
        "id_index": [-1, 0],
        "topk": [-1, 50],
        "force_suppress": [False, True],
        "in_format": ["corner", "center"],
        "out_format": ["corner", "center"],
    }
    for chosen, dtype in itertools.product(
        itertools.product(*choices.values()), ["float32", "float64"]
    ):
        boxes = rng.integers(0, 7, (2, 2, 300, 7)) * [0.5, 0.1, 0.3, 0.3, 0.3, 0.3, 1] + [
            -1,
            0,
            1,
            1,
            2,
            2,
            0,
        ]
        arguments = {**dict(zip(choices, chosen)), "valid_thresh": 0.1, "background_id": 1}
        yield arguments, contrib.box_nms(mx.nd.array(boxes, dtype=dtype), **arguments)


def test_they_are_stocks():
    run_python("""
        import beside_stock, mxop
        from ops.test_detection import aligned_regions, pooled_regions, suppressed_boxes
        both = lambda: [*aligned_regions(), *pooled_regions(), *suppressed_boxes()]
        for label, stock, ours in beside_stock.before_and_after(both):
            np.testing.assert_allclose(ours, stock, 0, 1e-5 * ("topk" not in label), err_msg=label)
        served = {"_contrib_ROIAlign backward", "ROIPooling backward", "_contrib_box_nms"}
        assert served <= mxop.status()["ran"].keys()
    """)


def test_a_box_beyond_the_left_edge_changes_its_format_in_both_passes():
    boxes = mx.nd.array([[0, 1, -2, 0, 4, 2], [0, 0, 1, 1, 2, 2]])
    boxes.attach_grad()
    with mx.autograd.record():
        y = contrib.box_nms(boxes, out_format="center")
    y.backward(mx.nd.array([[0, 0, 2, 0, 10, 0], [1] * 6]))
    assert y.asnumpy().tolist() == [[0, 1, 1, 1, 6, 2], [-1] * 6]
    assert boxes.grad.asnumpy().tolist() == [[0, 0, -9, 0, 11, 0], [0] * 6]


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ([2, 0, 0, 1, 1], "batch index 2"),
        ([np.nan, 0, 0, 1, 1], "batch index nan"),
        ([0, 0, 0, np.nan, 1], "corners that are not finite"),
        ([0, 0, 0, 1e20, 1], "far too wide apart"),
    ],
)
def test_bad_regions(region, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        contrib.ROIAlign(mx.nd.ones((2, 1, 4, 4)), mx.nd.array([region]), (2, 2), 1).wait_to_read()
    settle()


def test_an_aligned_region_of_no_size_is_zeros():
    y = contrib.ROIAlign(mx.nd.ones((1, 1, 4, 4)), mx.nd.ones((1, 5)) * 0, (2, 2), 1, aligned=True)
    assert not y.asnumpy().any()
