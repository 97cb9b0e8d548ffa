"""The trials that the library holds on a user's card, whatever the cache says of them."""

import functools
from collections import namedtuple

from gpu import library

Trial = namedtuple("Trial", "operators launches")


def listed():
    """Needs a Device."""
    trials = (text.split("\n  ") for text in library.call("list_trials").split("\n\n")[:-1])
    return [Trial(operators, launches) for operators, *launches in trials]


def _check(device, index):
    outcome = library.call("hold_trial", index)
    if outcome.startswith("ended"):
        raise RuntimeError(f"it {outcome}")
    assert outcome == "passed", f"it {outcome}"


def checks():
    for index, trial in enumerate(listed()):
        name = f"trial of {trial.operators}: {', '.join(trial.launches)}"
        yield name, functools.partial(_check, index=index)
