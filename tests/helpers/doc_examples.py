"""Runs the docs' Python examples.

Those of one page follow on from each other. A comment after an expression that starts with a list
or a number gives its value. An example that is one call, on names that nothing has defined, shows a
function's signature.
"""

import ast
import inspect
import json
import multiprocessing
import os
import re
from pydoc import locate

import numpy as np


def check_signature(example):
    name, _, parameters = example.strip().partition("(")
    shown = {}
    exec(f"def function({parameters}: pass", shown)
    documented, actual = (
        [(p.name, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (shown["function"], locate(name))
    )
    assert documented == actual, f"{name}: its parameters are {actual}"


def is_signature(statements, names):
    call = getattr(statements[0], "value", None)
    is_one_call = len(statements) == 1 and isinstance(statements[0], ast.Expr)
    arguments = getattr(call, "args", []) if is_one_call else []
    return any(isinstance(given, ast.Name) and given.id not in names for given in arguments)


def run_example(example, page, names):
    statements = ast.parse(example).body
    if is_signature(statements, names):
        return check_signature(example)
    for statement in statements:
        line = example.splitlines()[statement.end_lineno - 1]
        claim = re.search(r"  # (\[[-\d.,e \[\]]*\]|-?\d[\d.]*)(,|:|$)", line)
        if claim and isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), page, "eval"), names)
            value = value.asnumpy() if hasattr(value, "asnumpy") else value
            expected = ast.literal_eval(claim[1])
            np.testing.assert_allclose(np.ravel(value), np.ravel(expected), 5e-3, err_msg=line)
        else:
            exec(compile(ast.Module([statement], []), page, "exec"), names)


def run_page(page, examples):
    import mxnet as mx

    names = {"__name__": "__main__"}
    for example in examples:
        run_example(example, f"<an example in {page}>", names)
    mx.nd.waitall()


def run_pages(pages, folder):
    """Each page gets a fork of this process, in which mxop is not loaded yet."""
    os.chdir(folder)
    for page, examples in json.loads(pages).items():
        if examples:
            process = multiprocessing.Process(target=run_page, args=(page, examples))
            process.start()
            process.join()
            assert process.exitcode == 0, page
