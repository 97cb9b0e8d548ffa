# Each target but gpu-check sets up .venv and builds the library first. PYTHON=... picks the interpreter.
BIN := .venv/bin
# Packages are installed without bytecode, which is quicker, so let Python keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
NATIVE := $(shell find src src_cuda -type f ! -name '*.map' ! -name '*.py*')
NATIVE_CHECKS := $(shell find tests benchmarks examples -name '*.h' -o -name '*.cc' -o -name '*.c')

.PHONY: demo test test-packaging test-huge test-planted test-cu112 gpu-check lint bench bench-limits limits clean

demo: .venv/built
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/python examples/float16_fault.py
	@echo
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/python examples/digits.py
	@printf '\nFine-tuning on a frozen backbone\nstock MXNet: '
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/python examples/fine_tune.py build/fine_tune
	@printf 'mxop run:    '
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/mxop run examples/fine_tune.py build/fine_tune

test: .venv/built
	$(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

test-packaging test-huge test-planted: test-%: .venv/built
	$(BIN)/python -m pytest -q -m $* $(ARGS)

# The suite under the real mxnet-cu112 wheel: on a GPU if there is one, or else on stand-ins.
test-cu112: build/cu112/built
	cd tests && ../build/cu112/bin/python -m gpu.cu112 -q -m 'not (packaging or huge or planted or without_mxnet)' --ignore tests/test_sanitizers.py $(ARGS)

# Needs a GPU, numpy, g++ and NVIDIA's libraries, but no MXNet and no .venv.
gpu-check:
	cd tests && PYTHONPATH=.. $(or $(PYTHON),python3) -m gpu $(ARGS)

lint: .venv/linters limits
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(NATIVE_CHECKS)
	$(BIN)/mypy

# PyTorch gets an environment of its own, free of MXNet's numpy pin.
bench: .venv/built build/torch/installed
	$(BIN)/python -m mxop bench --torch-python $(CURDIR)/build/torch/bin/python $(ARGS)

bench-limits: limits
	build/cmake/limits $(ARGS)

clean:
	rm -rf .venv build dist *.egg-info mxop/*.so

$(BIN)/python:
	python=$$(scripts/find-python "$(PYTHON)") && "$$python" -m venv .venv

# In .venv, so that each build finds MXNet's headers where the last one did.
.venv/tools: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --upgrade 'pip>=22' wheel \
		$(shell sed -n 's/^requires = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)
	touch $@

.venv/built: pyproject.toml setup.py CMakeLists.txt $(NATIVE) src/mxnet/exports.map $(wildcard scripts/*.py src/python/*.py) mxop/_enqueue.pyx | .venv/tools
	@echo "Building mxop. The first time takes about two minutes."
	$(BIN)/python -m pip install --quiet --no-compile --no-build-isolation --editable '.[cpu,test]'
	touch $@

# Asking pip for '.[lint]' would install the project again.
.venv/linters: .venv/built
	$(BIN)/python -m pip install --quiet $(shell sed -n 's/^lint = \[\(.*\)\]/\1/p' pyproject.toml | tr -d ,)
	touch $@

limits: .venv/built
	$(BIN)/ninja --quiet -C build/cmake limits

build/cu112/built: .venv/built
	$(BIN)/python -m venv build/cu112
	build/cu112/bin/python -m pip install --quiet --upgrade 'pip>=22'
	build/cu112/bin/python -m pip install --quiet --editable '.[cu112,test]'
	touch $@

build/torch/installed: | $(BIN)/python
	$(BIN)/python -m venv build/torch
	build/torch/bin/python -m pip install --quiet 'torch<=2.13.0' numpy
	touch $@
