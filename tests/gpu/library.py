"""The functions of bindings.cc. As a program, prints the kernels' host build in two parts."""

import ctypes
import functools

from gpu import build


@functools.lru_cache(maxsize=None)
def _library():
    return ctypes.CDLL(str(build.OUT / "libharness.so"))


def call(name, *arguments):
    function = getattr(_library(), name)
    function.restype = ctypes.c_char_p
    text = function(*arguments).decode()
    if text.startswith("!"):
        raise RuntimeError(text[1:])
    return text


def kernel_names():
    return call("kernel_names").split()


def host_source(indices):
    names = kernel_names()
    kernels = (f"{call('kernel_source', index)}HOST_ENTRY({names[index]});\n" for index in indices)
    return '#include "tests/gpu/host/host.h"\n' + "".join(kernels)


if __name__ == "__main__":
    count = len(kernel_names())
    print(host_source(range(count // 2)), host_source(range(count // 2, count)), sep="\f")
