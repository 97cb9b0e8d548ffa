"""Shows L2Normalization on long float16 rows, before and after loading mxop."""

from __future__ import annotations

from typing import Any

import mxop  # first, or MXNet would not start under a new numpy

# isort: split
import mxnet as mx
import numpy as np

SHAPE = (512, 100_000)


def run_mxnet(x: Any) -> tuple[Any, Any]:
    loss = mx.sym.make_loss(mx.sym.L2Normalization(mx.sym.var("x")))
    executor = loss.simple_bind(mx.cpu(), x=x.shape, type_dict={"x": np.float16})
    (y,) = executor.forward(is_train=True, x=mx.nd.array(x, dtype="float16"))
    executor.backward()
    return y.asnumpy(), executor.grad_dict["x"].asnumpy()


def run_float64(x: Any) -> tuple[Any, Any]:
    x = x.astype(np.float64)
    norm = np.linalg.norm(x, axis=1, keepdims=True)
    y = x / norm
    return y, (1 - y * y.sum(axis=1, keepdims=True)) / norm


def main() -> None:
    x = (np.random.default_rng(0).random(SHAPE, np.float32) * 10 - 5).astype(np.float16)
    results = {"stock": run_mxnet(x)}
    mxop.load()
    results["mxop"] = run_mxnet(x)
    results["float64"] = run_float64(x)

    print(f"L2Normalization of uniform(-5, 5), shape {SHAPE}, float16")
    print(f"{'':24}" + "".join(f"{name:>12}" for name in results))
    for index, name in enumerate(["output", "gradient"]):
        arrays = [result[index] for result in results.values()]
        rows = {f"{name}[0, {i}]": [array[0, i] for array in arrays] for i in range(3)}
        rows[f"{name}, largest error"] = [np.abs(array - arrays[-1]).max() for array in arrays]
        for label, values in rows.items():
            print(f"{label:24}" + "".join(f"{value:12.7f}" for value in values))


if __name__ == "__main__":
    main()
