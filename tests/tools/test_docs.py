"""Runs the examples of the README and of docs/."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import mxnet as mx
import pytest

from mxop.__main__ import make_parser

from doc_examples import run_example
from project_copies import ROOT
from support import QUICK_IMPORT, run_python

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"(?ms)^```(?:{language})\n(.*?)^```$", page.read_text())


def runs_here(example):
    return "mx.gpu(" not in example or mx.context.num_gpus() > 0


def test_the_python_examples(tmp_path):
    pages = {str(page): list(filter(runs_here, blocks(page, "python|py"))) for page in PAGES}
    assert pages[str(ROOT / "README.md")]
    code = "import doc_examples; doc_examples.run_pages(*sys.argv[1:])"
    run_python(code, json.dumps(pages), tmp_path)


@pytest.mark.parametrize(
    ("example", "complaint"),
    [
        ("mx.nd.ones(2) * 2  # [2, 3], they say", "Not equal"),
        ("import mxop\nmxop.load(verbose)", "NameError"),
        ("gluon_utils.clip_global_norm(arrays, norm)", "its parameters are"),
    ],
)
def test_a_wrong_python_example_is_noticed(example, complaint):
    with pytest.raises(Exception) as failure:
        run_example(example, "page.md", {"mx": mx})
    assert complaint in failure.exconly()


def commands():
    text = "".join(block for page in PAGES for block in blocks(page, "sh|bash|shell"))
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return sorted({shlex.join(words) for words in lines if words})


def write_program(path):
    """In place of the user's own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(QUICK_IMPORT + "import mxop; assert mxop.status()['loaded']")


def check_pip(arguments):
    """test_packaging.py installs."""
    assert arguments[0] == "install"
    for extra in re.findall(r"\[([\w-]+)\]", " ".join(arguments)):
        assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize("command", commands())
def test_a_shell_example(tmp_path, monkeypatch, command):
    """What takes minutes is only checked for its spelling: make, pip and the benchmark."""
    words = shlex.split(command)
    while re.match(r"\w+=", words[0]):
        monkeypatch.setenv(*words.pop(0).split("=", 1))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    own = words[words.index("mxop") + 1 :] if "mxop" in words else []

    if words[0] == "make":
        monkeypatch.delenv("MAKEFLAGS", raising=False)
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True)
    elif words[0] == "pip":
        check_pip(words[1:])
    elif own[:1] == ["bench"]:
        make_parser().parse_args(own)
    else:
        if own[:1] == ["run"]:
            program = next(word for word in own[1:] if not word.startswith("-"))
            path = Path(program if program.endswith(".py") else program.replace(".", "/") + ".py")
            if not path.exists():
                write_program(path)
        subprocess.run(words, check=True, timeout=300)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_and_make_targets_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target
    rules = re.findall(r"(?m)^([\w -]+):(?!=)", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"`make ([a-z][\w-]*)", text)) <= set(" ".join(rules).split())
