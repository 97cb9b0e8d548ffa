"""Describe this installation, and check every operator against float64 on every device."""

from __future__ import annotations

import argparse
import platform
import sys
import textwrap
import warnings
from typing import TYPE_CHECKING, Any, NoReturn

from mxop import _library
from mxop._cli.doctor.remedies import installed_version, remedy
from mxop._load import load
from mxop._patches.numpy_names import restored
from mxop._status import read_status
from mxop._version import __version__

if TYPE_CHECKING:
    from mxop._cli.doctor.checks import Outcome


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=run)


def run(_: argparse.Namespace) -> None:
    _report("mxop", __version__)
    _report("Python", f"{platform.python_version()}, {sys.executable}")
    _report("numpy", installed_version("numpy") or "not installed")
    warnings.simplefilter("ignore")  # MXNet's own, at import and on the hard data
    try:
        import mxnet as mx
    except Exception as error:
        _give_up(f"import mxnet fails with {type(error).__name__}: {error}", remedy(error))
    if names := restored(sys.modules.get("numpy")):
        _report("Restored", f"\n{'':17}".join(textwrap.wrap(f"numpy's {', '.join(names)}", 83)))
    devices = _describe_mxnet(mx)

    try:
        _library.open_library()
        from mxop._cli.doctor import checks
        from mxop._operators import REPLACEABLE_NAMES

        before = {outcome.subject: outcome for outcome in checks.run_all(devices, ours=False)}
        load()
    except (mx.MXNetError, ImportError, OSError) as error:
        _give_up(f"mxop does not load: {error}")
    _report("Instruction set", _library.instruction_set())
    precision = "bfloat16" if _library.rounds_products() else "float32"
    has = "this processor has" if _library.has_bfloat16() else "this instruction set lacks"
    _report("Products", f"in {precision}; {has} AVX512-BF16")
    _report("Threads", _library.thread_count())
    taken = list(filter(_library.is_replaced, REPLACEABLE_NAMES))
    _report("Taken over", ", ".join(taken) if 0 < len(taken) <= 8 else f"{len(taken)} operators")
    _report("Turned off", ", ".join(read_status()["turned_off"]) or "nothing")

    ours = list(checks.run_all(devices, ours=True))
    stock = [before[outcome.subject] for outcome in ours]
    _print_table(ours, stock)
    wrong = [outcome for outcome in ours if not outcome.right]
    if wrong:
        refusals = sorted({outcome.refusal for outcome in wrong} - {""})
        _give_up(f"mxop fails {len(wrong)} of {len(ours)} checks.", *refusals)
    if missed := set(taken) - read_status()["ran"].keys():
        _give_up(f"No check reached mxop's {', '.join(sorted(missed))}.")
    comparable = [outcome.right for outcome in stock if _stock_has(outcome)]
    print(
        f"\nmxop passes all {len(ours)} checks, which ran each operator that it has taken over.\n"
        f"Stock MXNet has operators for {len(comparable)} of them, and passes {sum(comparable)}."
    )


def _stock_has(outcome: Outcome) -> bool:
    """A check goes by the name of stock's operator if there is one."""
    return not outcome.operator.startswith("mxop_")


def _report(topic: str, finding: object) -> None:
    print(f"{topic + ':':17}{finding}", flush=True)


def _give_up(*lines: str) -> NoReturn:
    print("", *(line.strip() for line in lines), sep="\n")
    raise SystemExit(1)


def _describe_mxnet(mx: Any) -> list[Any]:
    """Returns the devices."""
    # Which features exist depends on the version, and the oldest have no list of them.
    features = mx.runtime.feature_list() if hasattr(mx, "runtime") else []
    enabled = {feature.name for feature in features if feature.enabled}
    built_with = [name for name in ("MKLDNN", "CUDA", "CUDNN") if name in enabled]
    _report("MXNet", f"{mx.__version__} with {', '.join(built_with) or 'neither MKLDNN nor CUDA'}")
    try:
        gpus = [mx.gpu(index) for index in range(mx.context.num_gpus())]
        memory = (mx.context.gpu_memory_info(gpu.device_id)[1] / 2**30 for gpu in gpus)
        found = ", ".join(f"{gpu} with {size:.0f} GiB" for gpu, size in zip(gpus, memory))
    except mx.MXNetError as error:
        gpus, found = [], f"none usable: {str(error).strip().splitlines()[-1]}"
    _report("GPUs", found or ("none" if "CUDA" in built_with else "none, as this MXNet lacks CUDA"))
    _report("cuDNN", mx.base._LIB.cudnnGetVersion() if "CUDNN" in built_with else "none")
    return [mx.cpu(), *gpus]


def _print_table(ours: list[Outcome], stock: list[Outcome]) -> None:
    print("\nThe largest relative error of the outputs and the gradients, where any fails:\n")
    row = "{:27}{!s:21}{:8}{!s:13}{}".format
    print(row("operator", "data", "device", "mxop", "stock"))
    for mine, theirs in zip(ours, stock):
        beside = theirs if _stock_has(theirs) else "has none"
        if not mine.right or (_stock_has(theirs) and not theirs.right):
            print(row(mine.operator, mine.data, mine.device, mine, beside))
