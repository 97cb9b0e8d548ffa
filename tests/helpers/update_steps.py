"""One step of any of the optimizers' operators, for programs that run with and without mxop."""

import mxnet as mx

from mxop._opinfo.training.updates import RECORDS, SETTINGS

UPDATES = {record.name: record for record in RECORDS}


def run_operator(name, weight, gradient, wd=0.25):
    """From float32 arrays and states of 1. Returns the new weight, in float32."""
    record, weight = UPDATES[name], weight.copy()
    inputs = [a.astype("float16") if record.has_master else a for a in (weight, gradient)]
    inputs += [mx.nd.ones(weight.shape) for _ in record.states] + [weight] * record.has_master
    arguments = {"lr": 0.125, "wd": 0 if record.rule == "adagrad" else wd, "eta": 1, "t": 2}
    if record.rule == "adamw":
        inputs.append(mx.nd.ones(1))
    arguments = {name: arguments[key] for key, name in record.own_names.items()}
    if record.is_multi:
        arguments = {record.count_name: 1, **{key: [value] for key, value in arguments.items()}}
    record.stock_function(mx.nd)(*inputs, out=inputs[0], **arguments, **SETTINGS[record.rule])
    return weight
