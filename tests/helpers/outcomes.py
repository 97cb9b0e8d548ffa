"""Runs generated programs, and keeps what each gave. Stock ends the process on some of them."""

import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

import mxnet as mx

from support import is_blocked


@dataclass
class Outcome:
    """What a program gave, in as many passes as it finished."""

    description: str = ""
    passes: list = field(default_factory=list)
    arrays: dict = field(default_factory=dict)  # by (pass, kind, name)
    types: dict = field(default_factory=dict)  # the dtype and the storage type of each
    blocked: set = field(default_factory=set)  # the outputs and gradients in an MKLDNN layout
    idle_states: set = field(default_factory=set)  # of the layers that have nothing to learn
    error: str = "the process was killed"

    def add(self, number, how, results):
        """`results` gives the kind, the name and the array of each."""
        results = {(number, kind, name): array for kind, name, array in results}
        mx.nd.waitall()  # executors do not tell the engine that they write auxiliary states
        for key, array in results.items():
            if key[1] != "state" and array.stype == "default" and is_blocked(array):
                self.blocked.add(key)
        self.arrays.update({key: array.asnumpy() for key, array in results.items()})
        self.types.update({key: (array.dtype, array.stype) for key, array in results.items()})
        self.passes.append(how)


def save_outcome(program_class, seed, attempt, path):
    """Returns whether the program ran to its end."""
    outcome = Outcome()
    path.write_bytes(pickle.dumps(outcome))
    try:
        with mx.name.NameManager():  # so that names do not depend on the programs before
            for _ in program_class(seed, attempt).run(outcome):
                path.write_bytes(pickle.dumps(outcome))
        outcome.error = ""
    except Exception as error:
        outcome.error = repr(error)
    path.write_bytes(pickle.dumps(outcome))
    return not outcome.error


def save_outcomes(program_class, seeds, attempt, folder):
    """The programs run in a fork. Another takes over where one fails, or where stock ends it."""
    paths = {seed: Path(folder, str(seed)) for seed in seeds}
    while left := [seed for seed in seeds if not paths[seed].exists()]:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        for seed in left:
            if not save_outcome(program_class, seed, attempt, paths[seed]):
                break
        os._exit(0)


def load_outcome(seed, folder):
    return pickle.loads(Path(folder, str(seed)).read_bytes())
