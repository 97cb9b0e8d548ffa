"""Runs pytest under mxnet-cu112. Without a GPU, the host back end stands in for CUDA."""

import collections
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

from gpu import build

FOLDER = build.OUT / "stand_ins"
NVRTC = "libnvrtc.so.11.2"


def _symbols(library, kind):
    return subprocess.check_output(["nm", "-D", kind, library], text=True).split()


def _needed_functions():
    """By the soname that libmxnet expects each in."""
    libmxnet = Path(importlib.util.find_spec("mxnet").origin).with_name("libmxnet.so")
    needed = collections.defaultdict(list)
    for symbol in _symbols(libmxnet, "--undefined-only"):
        name, _, version = symbol.partition("@")
        if re.match("lib(cu|nv)", version):
            needed[version].append(name)
        elif re.match("cu[A-Z]|nccl", name):
            needed["libcuda.so.1" if name.startswith("cu") else "libnccl.so.2"].append(name)
    return needed


def make_stand_ins():
    """One library for each soname. What the host back end lacks does nothing, and succeeds."""
    FOLDER.mkdir(exist_ok=True)
    for soname, names in _needed_functions().items():
        host = build.OUT / ("libhost_nvrtc.so" if soname == NVRTC else "libhost_cuda.so")
        missing = sorted(set(names) - set(_symbols(host, "--defined-only")))
        source = "".join(f"int {name}() {{ return 0; }}\n" for name in missing)
        flags = f"-Wl,-soname,{soname},--default-symver,--no-as-needed"
        command = ["gcc", "-shared", "-fPIC", flags, host, "-xc", "-", "-o", FOLDER / soname]
        subprocess.run(command, input=source, text=True, check=True)


def main():
    environment = dict(os.environ)
    if not Path("/dev/nvidiactl").exists():
        print("There is no GPU, so CUDA is the host back end.", flush=True)
        environment["HOST_KERNELS"] = str(build.host_back_end(sanitized=False))
        environment["XDG_CACHE_HOME"] = str(build.OUT / "cache")
        make_stand_ins()
        environment["LD_LIBRARY_PATH"] = f"{FOLDER}:{build.OUT}"
        environment["MXNET_USE_FUSION"] = "0"  # which would compile kernels of MXNet's own
    os.chdir(build.ROOT)
    os.execve(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
