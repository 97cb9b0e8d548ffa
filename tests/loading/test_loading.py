import ctypes
import itertools
import operator
import shutil
import subprocess

import mxnet as mx
import pytest

import mxop
from mxop._library import open_library
from mxop._operators import REPLACEABLE_NAMES
from mxop._patches.optimizers import ModelStep
from mxop._patches.rewriting import GraphUse

from support import run_python
from table import RECORDS

LIBRARY = mxop.library_path()

# Prints which stock operators are ours, each told by an answer that only ours gives.
WHICH_ARE_OURS = """
def ours(call):
    try:
        return bool(call())
    except mx.MXNetError:
        return False

def batch_norm():
    x, one = mx.nd.array([[1e20], [-1e20]]), lambda: mx.nd.ones(1)
    with mx.autograd.train_mode():
        return mx.nd.BatchNorm(x, one(), one(), one(), one())[0].asscalar() == 2

def to_tensor():
    x = mx.nd.ones((1, 1, 1))
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.image.to_tensor(x)
    y.backward()
    return x.grad.asnumpy().item() < 0.01

x = mx.nd.array([[300, 400]], dtype="float16")
assert mx.nd.mxop_l2_normalization(x).asnumpy().all()
print(*[name for name, call in [
    ("l2", lambda: mx.nd.L2Normalization(x).asnumpy().all()),
    ("batch_norm", batch_norm),
    ("layer_norm", lambda: mx.nd.LayerNorm(x * 20, x[0], x[0]).asnumpy()[0, 0] == 0),
    ("normalize", lambda: mx.nd.image.normalize(mx.nd.ones((4, 1, 1)), 0, 1).size),
    ("to_tensor", to_tensor),
] if ours(call)])
"""
ALL = "l2 batch_norm layer_norm normalize to_tensor"
BARE_LOAD = "mx.library.load(sys.argv[1], verbose=False)\n"


@pytest.mark.parametrize(
    ("replace", "expected"),
    [
        ("", ALL),
        ("none", ""),
        ("_npx_batch_norm,_image_to_tensor", "batch_norm to_tensor"),
        ("_npx_layer_norm,InstanceNorm", "layer_norm"),
        ("L2Normalization, _image_normalize", "l2 normalize"),
        (" -batchnorm, - LayerNorm,-fusion", "l2 normalize to_tensor"),
    ],
)
def test_a_bare_load_replaces_what_is_asked(replace, expected):
    code = BARE_LOAD + WHICH_ARE_OURS
    assert run_python(code, LIBRARY, MXOP_REPLACE=replace).stdout.strip() == expected


def test_loading_many_times_and_from_two_copies(tmp_path):
    copy = shutil.copy(LIBRARY, tmp_path)
    code = "import mxop\n" + ("mxop.load()\n" + BARE_LOAD) * 4 + WHICH_ARE_OURS
    assert run_python(code, copy).stdout.strip() == ALL


def test_a_copy_that_is_loaded_first_is_the_one_that_python_talks_to(tmp_path):
    code = f"{BARE_LOAD}import mxop; mxop.load()\n{WHICH_ARE_OURS}\nassert mxop.status()['ran']"
    assert run_python(code, shutil.copy(LIBRARY, tmp_path)).stdout.strip() == ALL


def test_without_the_package_the_kernels_still_load():
    result = run_python("sys.modules['mxop'] = None\n" + BARE_LOAD + WHICH_ARE_OURS, LIBRARY)
    assert result.stdout.strip() == ALL and "cannot import the mxop package" in result.stderr


@pytest.mark.parametrize("load", [BARE_LOAD, "mxop.load()"])
@pytest.mark.parametrize("imports_first", [True, False])
def test_any_load_does_all_that_run_does(load, imports_first):
    imports = """
        from mxnet.gluon.utils import clip_global_norm as clip
        from gluonnlp.utils import clip_grad_global_norm
    """
    before, after = (imports, "") if imports_first else ("", imports)
    run_python(
        f"""
        import mxop
        {before}
        net = mx.gluon.nn.Dense(1, in_units=1)
        net.initialize()
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
        {load}
        {after}
        with mx.autograd.record():
            y = net(mx.nd.mxop_l2_normalization(mx.nd.ones((1, 1))))
        y.backward()
        clip([net.weight.grad()], 1), clip_grad_global_norm([net.weight], 1)
        trainer.step(1)
        ran = mxop.status()["ran"]
        assert (ran["clip_global_norm"], ran["Trainer.step"]) == (2, 1), ran
        """,
        LIBRARY,
    )


def test_a_program_may_choose_the_engine_after_the_load():
    code = """
        import mxop, os
        mxop.load()
        os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
        mx.nd.ones(1).wait_to_read()
    """
    assert "start using engine: NaiveEngine" in run_python(code).stderr


def test_a_load_waits_for_work_that_is_queued():
    code = """
        import mxop
        y = mx.nd.random.normal(mx.nd.zeros(1), -mx.nd.ones(1)) + mx.nd.random.normal(0, -1, 1)
        try:
            mxop.load()
        except mx.MXNetError as error:
            print(error)
    """
    assert "an earlier operation failed" in run_python(code).stdout


def test_load_prints_nothing():
    result = run_python("import mxop; mxop.load(); mxop.load()")
    assert result.stdout + result.stderr == run_python("").stderr


def test_load_leaves_amp_in_place():
    run_python("""
        import mxop
        from mxnet.contrib import amp
        amp.init("bfloat16")
        wrapped = mx.nd.Convolution
        mxop.load()
        assert mx.nd.Convolution is wrapped
    """)


def test_explicit_operators_have_stocks_arguments():
    explicit_records = [record for record in RECORDS if record.has_explicit_name]
    for record, api in itertools.product(explicit_records, [mx.nd, mx.sym]):
        explicit = getattr(api, f"mxop_{record.name}")
        stock = operator.attrgetter(record.stock or "image.normalize")(api)
        assert (
            explicit.__doc__.partition("Parameters")[2] == stock.__doc__.partition("Parameters")[2]
        )
        assert "data :" in explicit.__doc__


REFUSED = """
try:
    mx.library.load(sys.argv[1])
except mx.MXNetError as error:
    print(error)
assert not mx.nd.L2Normalization(mx.nd.array([[300, 400]], dtype="float16")).asnumpy().any()
"""


@pytest.mark.parametrize(
    ("variable", "valid"),
    [
        ("MXOP_CPU", "baseline, avx2, avx512"),
        ("MXOP_GPU", "on, off, all"),
        ("MXOP_SELF_TEST_TIMEOUT", "a number of seconds"),
        ("MXOP_MOVING_STATISTICS", "forward, stock"),
        ("MXOP_SYNC_TIMEOUT", "a number of seconds"),
        ("MXOP_REPLACE", ", ".join(["all", "none", *sorted(REPLACEABLE_NAMES)[:4]])),
    ],
)
def test_an_unknown_setting_lists_the_valid_ones(variable, valid):
    message = run_python(REFUSED, LIBRARY, **{variable: "Nothing"}).stdout
    assert all(part in message for part in (variable, "'Nothing'", valid))


FEATURES = """
struct Feature { const char* name; bool on; };
Feature features[] = {{"MKLDNN", %d}, {"INT64_TENSOR_SIZE", %d}};
int MXLibInfoFeatures(Feature** list, long* size) { *list = features; *size = 2; return 0; }
"""
NEWER_MAPS = """
void* node[64]; void* entry[] = {node}; void* symbol[] = {entry};
int MXSymbolCreateVariable(const char*, void** out) { node[2] = &node[8]; *out = symbol; return 0; }
int MXSymbolFree(void*) { return 0; }
"""


@pytest.mark.parametrize(
    ("answers", "found"),
    [
        ("int MXGetVersion(int* out) { *out = 20000; return 0; }", "MXNet 2.0.0,"),
        (FEATURES % (0, 0), "without MKLDNN"),
        (FEATURES % (1, 1), "with INT64_TENSOR_SIZE"),
        (NEWER_MAPS, "with a compiler newer than GCC 4.8"),
    ],
    ids=["version", "no MKLDNN", "int64", "newer compiler"],
)
def test_another_build_is_refused(tmp_path, answers, found):
    """A preloaded library answers mxop's questions as another libmxnet would."""
    stand_in = tmp_path / "other_build.so"
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", stand_in]
    subprocess.run(command, input=f'extern "C" {{ {answers} }}', text=True, check=True)
    message = run_python(REFUSED, LIBRARY, LD_PRELOAD=str(stand_in)).stdout
    assert found in message
    assert "versions 1.9.0 and 1.9.1" in message


def test_another_version_is_refused_before_the_library_is_opened(monkeypatch):
    monkeypatch.setattr(mx, "__version__", "1.8.0")
    with pytest.raises(mx.MXNetError, match=r"found MXNet 1\.8\.0.*1\.9\.0 and 1\.9\.1"):
        mxop.load()


def test_loading_in_the_middle_of_a_step_is_an_error_where_the_passes_do_not_fit():
    run_python("""
        import mxop, pytest
        x, ones = mx.nd.ones((2, 16, 3, 3)), lambda: [mx.nd.ones(16) for _ in range(4)]
        layers = {
            "L2Normalization": mx.nd.L2Normalization,
            "SyncBatchNorm": lambda x: mx.nd.contrib.SyncBatchNorm(x, *ones(), key="k"),
            "BatchNormWithReLU": lambda x: mx.nd.contrib.BatchNormWithReLU(x, *ones()),
        }

        def forward(name):
            data = x.copy()
            data.attach_grad()
            with mx.autograd.record():
                return data, layers[name](data)

        outputs = {name: forward(name) for name in layers}
        mxop.load()
        for name, (_, y) in outputs.items():
            with pytest.raises(mx.MXNetError, match=f"{name}.*: mxop was loaded between"):
                y.backward(), mx.nd.waitall()
        for name in layers:
            forward(name)[1].backward(), mx.nd.waitall()
    """)


@pytest.mark.parametrize("operator", ["l2_normalization", "instance_norm"])
def test_a_graph_that_was_differentiated_before_the_load_goes_on_working(operator):
    """Stock's kernels for these two keep a state from the forward pass to the backward pass."""
    run_python(f"""
        import mxop
        from operators import make_case
        case = make_case({operator!r}, (2, 3, 4))
        x, expected = case.inputs["x"], case.expected()
        graph = mx.nd.CachedOp(case.symbol(), [("inline_limit", 0)])
        x.attach_grad()
        for _ in range(2):
            with mx.autograd.record():
                y = graph(*case.inputs.values())
            mxop.load()
            y.backward(case.dy)
            np.testing.assert_allclose(x.grad.asnumpy(), expected["dx"].value, atol=1e-6)
    """)


def test_pythons_copies_of_the_librarys_structs_have_their_sizes():
    for name, copy in ("model_step", ModelStep), ("graph_use", GraphUse):
        size = ctypes.c_size_t.in_dll(open_library(), f"mxop_size_of_{name}")
        assert ctypes.sizeof(copy) == size.value


@pytest.mark.parametrize("flags", ["{}", "dict(static_alloc=True, static_shape=True)"])
def test_a_hybridized_block_that_has_run_gets_the_new_kernels(flags):
    code = f"""
        net = mx.gluon.nn.HybridLambda(lambda F, x: -F.L2Normalization(-F.image.to_tensor(-(-x))))
        net.hybridize(**{flags})
        x = mx.nd.array([[[3e22], [4e22]]])
        x.attach_grad()
        with mx.autograd.record():
            assert not net(x).asnumpy().any()
        mx.library.load(sys.argv[1], verbose=False)
        with mx.autograd.record():
            y = net(x)
        y.backward()
        np.testing.assert_allclose(y.asnumpy().ravel(), [0.6, 0.8], 1e-6)
        np.testing.assert_allclose(x.grad.asnumpy().ravel(), [0.032e-22, -0.024e-22], 1e-5)
    """
    run_python(code, LIBRARY)
