"""Short trainings on given gradients, which test_trainer.py runs with and without `mxop run`."""

import pickle
import warnings
from functools import partial
from pathlib import Path

import gluonnlp
import mxnet as mx
import numpy as np
from mxnet.contrib.amp.loss_scaler import LossScaler

import mxop

from support import blocked, to_mx

SIZES = [(1,), (3, 5), (16,), (33,), (2, 20_011)]  # the last is cut into segments and shared

# Stock's AdamW loses digits of the variance if beta2 is near 1.
OPTIMIZERS = {
    "sgd": {"momentum": 0.9},
    "nag": {"momentum": 0.9},
    "adam": {},
    "bertadam": {"beta2": 0.75},
    "rmsprop": {},
    "adagrad": {},
    "adadelta": {},
    "adamax": {},
}
CPUS = [mx.cpu(0), mx.cpu(1)]


def make_parameters(dtypes=("float32",), contexts=None, sparse=()):
    rng, made = np.random.default_rng(1), []
    for k, shape in enumerate(SIZES * 2):
        dtype, storage = dtypes[k % len(dtypes)], "row_sparse" if k in sparse else "default"
        parameter = mx.gluon.Parameter(f"p{k}", shape=shape, dtype=dtype, grad_stype=storage)
        parameter.initialize(init="zeros", ctx=contexts)
        for weight in parameter.list_data():
            weight[:] = rng.normal(size=shape).astype(dtype)
        parameter.lr_mult, parameter.wd_mult = 1 + k / 4, k % 3
        made.append(parameter)
    made[2].grad_req = "null"
    return made


def give_gradients(parameters, seed):
    """As a backward pass would."""
    rng = np.random.default_rng(seed)
    for parameter in (each for each in parameters if each.grad_req != "null"):
        for weight, gradient in zip(parameter.list_data(), parameter.list_grad()):
            values = rng.uniform(1, 4, weight.shape) * rng.choice([-1, 1], weight.shape)
            if gradient.stype != "default":
                values[seed % 2] = 0
            to_mx(values, weight.dtype).tostype(gradient.stype).copyto(gradient.as_nd_ndarray())
            weight._fresh_grad = True


def values_in(nested):
    if isinstance(nested, mx.nd.NDArray):
        return [nested.asnumpy()]
    return [values for part in nested or () for values in values_in(part)]


def results_of(trainer):
    states = [[each.states[k] for k in sorted(each.states)] for each in trainer._updaters]
    weights = [parameter.list_data() for parameter in trainer._params]
    gradients = [each.list_grad() for each in trainer._params if each.grad_req != "null"]
    return [*values_in([weights, states, gradients]), np.array(trainer.optimizer.num_update)]


def make_trainer(parameters, optimizer, kind=mx.gluon.Trainer, on_kvstore=False, **settings):
    settings = {"learning_rate": 0.05, "wd": 0.01, **OPTIMIZERS.get(optimizer, {}), **settings}
    return kind(parameters, optimizer, settings, update_on_kvstore=on_kvstore or None)


def train(optimizer, dtypes=("float32",), sparse=(), batch_size=2, **settings):
    parameters = make_parameters(dtypes, sparse=sparse)
    trainer = make_trainer(parameters, optimizer, **settings)
    for seed in range(3):
        give_gradients(parameters, seed)
        trainer.step(batch_size)
    return results_of(trainer)


def scheduled(optimizer):
    """This scheduler keeps a state, and the parameters fall out of step."""
    parameters = make_parameters()
    scheduler = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.05, warmup_steps=2)
    trainer = make_trainer(parameters, optimizer, lr_scheduler=scheduler)
    for seed in range(5):
        give_gradients(parameters[6:] if seed % 2 else parameters, seed)
        trainer.step(2, ignore_stale_grad=True)
    return results_of(trainer)


def stale():
    parameters = make_parameters()
    trainer = make_trainer(parameters, "adam")
    give_gradients(parameters, 0)
    trainer.step(1)
    give_gradients(parameters[:4], 1)
    try:
        trainer.step(1)
    except UserWarning as error:
        assert "`p4` on context cpu(0) has not been updated" in str(error)
        return results_of(trainer)


def loss_scaling():
    parameters = make_parameters()
    trainer = make_trainer(parameters, "sgd")
    trainer._amp_loss_scaler = LossScaler()  # as amp.init_trainer does, which needs amp.init
    for seed in range(3):
        give_gradients(parameters, seed)
        if seed == 1:
            parameters[3].grad()[0] = np.inf
        trainer.step(2)
    return [*results_of(trainer), np.array(trainer._amp_loss_scaler.loss_scale)]


def two_devices(on_kvstore):
    parameters = make_parameters(contexts=CPUS)
    settings = {"learning_rate": 0.05}
    trainer = mx.gluon.Trainer(parameters, "adam", settings, update_on_kvstore=on_kvstore)
    for seed in range(3):
        give_gradients(parameters, seed)
        trainer.step(2)
    return results_of(trainer)


def numpy_mode():
    with mx.util.np_shape(), mx.util.np_array():
        return train("adam")


def blocked_weights():
    parameter = mx.gluon.Parameter("weight", shape=(2, 32, 3, 3))
    parameter.initialize()
    parameter._data[0] = blocked(mx.nd.arange(576).reshape(parameter.shape) / 100)
    parameter._grad[0] = blocked(mx.nd.arange(576).reshape(parameter.shape) / 50)
    parameter.data().attach_grad()
    parameter.data()._fresh_grad = True
    trainer = make_trainer([parameter], "sgd")
    trainer.step(1)
    return results_of(trainer)


@mx.optimizer.register
class Halved(mx.optimizer.Adam):
    def update(self, index, weight, grad, state):
        super().update(index, weight, grad / 2, state)


class OwnTrainer(mx.gluon.Trainer):
    """As Horovod's is."""


def replaced_method():
    optimizer, parameters = mx.optimizer.Adam(), make_parameters()
    optimizer._get_lr = lambda index: index / 16
    trainer = mx.gluon.Trainer(parameters, optimizer)
    give_gradients(parameters, 0)
    trainer.step(1)
    return results_of(trainer)


def module(optimizer):
    layer = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="dense")
    model = mx.mod.Module(mx.sym.SoftmaxOutput(layer, name="softmax"))
    batches = mx.io.NDArrayIter(np.cos(np.arange(24)).reshape(6, 4), np.arange(6) % 3, 2)
    settings = {"learning_rate": 0.1, "wd": 0.1, **OPTIMIZERS.get(optimizer, {})}
    start = mx.init.Constant(0.1)
    model.fit(
        batches, optimizer=optimizer, optimizer_params=settings, initializer=start, num_epoch=1
    )
    return values_in(model.get_params()[0].values())


def clipped_by_gluonnlp(max_norm, check_isfinite=True, **options):
    parameters = make_parameters(**options)
    give_gradients(parameters, 0)
    trainer = mx.gluon.Trainer(parameters, "sgd", update_on_kvstore=False)
    trainer.allreduce_grads()
    norm = gluonnlp.utils.clip_grad_global_norm(parameters, max_norm, check_isfinite)
    return values_in([norm, [each.list_grad() for each in parameters if each.grad_req != "null"]])


def gluonnlp_warns():
    parameters = make_parameters()
    parameters[0].grad()[:] = np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gluonnlp.utils.clip_grad_global_norm(parameters, 1)
    return [np.array([(str(each.message), each.filename) for each in caught])]


# Each with the reason for which the report says that stock took part, or None.
TRAININGS = {
    "stale": (stale, "a gradient is stale"),
    "loss scaling": (loss_scaling, None),
    "two devices": (partial(two_devices, False), None),
    "on the kvstore": (partial(two_devices, True), "the kvstore does the update"),
    "numpy mode": (numpy_mode, None),
    "blocked weights": (blocked_weights, None),
    "no momentum": (partial(train, "sgd", momentum=0), None),
    "float64": (partial(train, "adam", ("float64", "float32")), None),
    "a scale in an array": (lambda: train("bertadam", batch_size=mx.nd.array([4])), None),
    "sparse": (partial(train, "adam", sparse=(1, 4)), "an array is sparse or on a GPU"),
    "a subclass": (partial(train, "halved"), "its optimizer is Halved"),
    "another trainer": (partial(train, "sgd", kind=OwnTrainer), "its trainer is OwnTrainer"),
    "a replaced method": (replaced_method, "a method of the optimizer was replaced"),
    "module": (partial(module, "adam"), None),
    "module with another optimizer": (partial(module, "nadam"), "its optimizer is Nadam"),
    "module with adadelta": (partial(module, "adadelta"), None),
    "centered": (
        partial(train, "rmsprop", centered=True),
        "RMSProp is centered, or clips the weights",
    ),
    "ftrl": (partial(train, "ftrl", clip_gradient=1), "its optimizer is Ftrl"),
    "ftml": (partial(train, "ftml", clip_gradient=1, beta2=0.75), "its optimizer is FTML"),
    "lamb": (partial(train, "lamb", upper_bound=4, beta2=0.75), "its optimizer is LAMB"),
    "clipped weights": (
        partial(train, "rmsprop", clip_weights=0.5),
        "RMSProp is centered, or clips the weights",
    ),
    "clipped to zero": (
        partial(train, "adagrad", clip_gradient=0),
        "clip_gradient is not positive",
    ),
    "sparse adagrad": (
        partial(train, "adagrad", sparse=(1, 4), wd=0),
        "an array is sparse or on a GPU",
    ),
    "gluonnlp clips": (partial(clipped_by_gluonnlp, 1), None),
    "gluonnlp need not clip": (partial(clipped_by_gluonnlp, 1e4), None),
    "gluonnlp on two devices": (partial(clipped_by_gluonnlp, 2, False, contexts=CPUS), None),
    "gluonnlp turned off": (partial(clipped_by_gluonnlp, -1), "only GluonNLP takes its arguments"),
    "gluonnlp warns": (gluonnlp_warns, None),
}
for name in OPTIMIZERS:
    mixed = partial(train, name, ("float16", "float32"), multi_precision=True)
    TRAININGS[name] = partial(train, name, clip_gradient=1), None
    TRAININGS[f"{name} scheduled"] = partial(scheduled, name), None
    TRAININGS[f"{name} in mixed precision"] = mixed, None


def resumed(states, optimizer):
    """Saves the states if the file is new, and takes a step from what it holds."""
    parameters = make_parameters(("float16", "float32"))
    trainer = make_trainer(parameters, optimizer, multi_precision=True)
    give_gradients(parameters, 0)
    trainer.step(1)
    if not states.exists():
        trainer.save_states(str(states))
    trainer = make_trainer(parameters, optimizer)
    trainer.load_states(str(states))
    give_gradients(parameters, 1)
    trainer.step(1)
    return results_of(trainer)


def counts():
    status = mxop.status()
    by_reason = [each for reasons in status["stock"].values() for each in reasons.items()]
    names = "Trainer.step", "Module.update", "clip_global_norm"
    return {*by_reason, ("ran", sum(status["ran"].get(name, 0) for name in names))}


def save_outcomes(path):
    """For each training, its results and the lines of the report that it added to."""
    outcomes, trainings = {}, {name: run for name, (run, _) in TRAININGS.items()}
    for name in OPTIMIZERS:
        trainings[f"{name} resumed"] = partial(resumed, Path(f"{path}.{name}"), name)
        trainings[f"{name} from stock"] = partial(
            resumed, Path(path).with_name(f"stock.{name}"), name
        )
    for name, run in trainings.items():
        before = counts()
        outcomes[name] = run(), {line for line, _ in counts() - before}
    Path(path).write_bytes(pickle.dumps(outcomes))
