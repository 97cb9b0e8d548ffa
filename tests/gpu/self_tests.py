"""The self-tests that the library runs on a user's device, whatever the cache says of them."""

import functools
from collections import namedtuple

from gpu import library

TestCase = namedtuple("TestCase", "operators launches")


def listed():
    """Needs a Device."""
    cases = (text.split("\n  ") for text in library.call("list_self_tests").split("\n\n")[:-1])
    return [TestCase(operators, launches) for operators, *launches in cases]


def _check(device, index):
    outcome = library.call("run_self_test", index)
    if outcome.startswith("ended"):
        raise RuntimeError(f"it {outcome}")
    assert outcome == "passed", f"it {outcome}"


def checks():
    for index, case in enumerate(listed()):
        name = f"self-test of {case.operators}: {', '.join(case.launches)}"
        yield name, functools.partial(_check, index=index)
