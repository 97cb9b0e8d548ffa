# Each target but gpu-check and wheel sets up .venv and builds the library first.
# PYTHON=... picks the interpreter, and NUMPY='numpy<2' its numpy.
BIN := .venv/bin
# Packages are installed without bytecode, which is quicker, so let Python keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
NATIVE := $(shell find src src_cuda -type f ! -name '*.map' ! -name '*.py*')
NATIVE_CHECKS := $(shell find tests examples -name '*.h' -o -name '*.cc' -o -name '*.c')
# A list of requirements in pyproject.toml, as words for pip.
requirements = $(shell sed -n 's/^$(1) = \[\(.*\)\]/\1/p' pyproject.toml | sed 's/", /" /g')
INSTALL := -m pip install --quiet --no-compile
IN_TESTS := cd tests && export PYTHONPATH=$(CURDIR):$(CURDIR)/tests/helpers &&
NUMPY ?= numpy
OLDEST_TESTS := tests/stored tests/loading/test_calls.py tests/loading/test_compatibility.py \
	tests/tools/test_check.py tests/training/test_clip_global_norm.py
CONDA ?= micromamba

.PHONY: demo test test-repeats test-packaging test-huge test-planted test-mxnet test-oldest test-cu112 gpu-check gpu-compile lint bench wheel clean

demo: .venv/built
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/python examples/float16_fault.py
	@echo
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/python examples/digits.py
	@printf '\nFine-tuning on a frozen backbone\nstock MXNet: '
	@MXNET_SUBGRAPH_VERBOSE=0 MXOP_REPLACE=none $(BIN)/mxop run examples/fine_tune.py build/fine_tune
	@printf 'mxop run:    '
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/mxop run examples/fine_tune.py build/fine_tune
	@printf '\nServing an exported ResNet-18\n'
	@MXNET_SUBGRAPH_VERBOSE=0 $(BIN)/python examples/latency.py

test: .venv/built
	$(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

test-repeats: .venv/built
	$(BIN)/python -m pytest -q --numprocesses=2 -m repeats $(ARGS)

test-packaging test-huge test-planted: test-%: .venv/built
	$(BIN)/python -m pytest -q -m $* $(ARGS)

# MXNET=... names a checkout of Apache MXNet.
test-mxnet: .venv/nose
	$(BIN)/python scripts/run_mxnet_tests.py "$(MXNET)" $(ARGS)

# A short part of the suite on the oldest Python and numpy. The same libmxop.so serves them.
test-oldest: .venv/built build/oldest/installed
	build/oldest/bin/cythonize --quiet --inplace -3 mxop/*.pyx && rm mxop/_*.c
	build/oldest/bin/python -m pytest -q --numprocesses=2 $(OLDEST_TESTS) $(ARGS)

# The suite under the real mxnet-cu112 wheel: on a GPU if there is one, or else on stand-ins.
test-cu112: .venv/built build/cu112/installed
	$(IN_TESTS) PYTHONPATH=$(CURDIR)/build/cu112:$$PYTHONPATH ../$(BIN)/python -m gpu.cu112 -q -m 'not (packaging or huge or planted or repeats or without_mxnet)' $(ARGS)

# Needs a GPU, numpy, g++ and NVIDIA's libraries, but no MXNet and no .venv.
gpu-check:
	$(or $(PYTHON),python3) tests/gpu $(ARGS)

# Every kernel, with the NVRTC that mxnet-cu112 uses and with the newest. Needs micromamba.
gpu-compile: .venv/built build/cuda-11.2/lib
	$(BIN)/python -m pip install --quiet --upgrade --target build/newest-nvrtc nvidia-cuda-nvrtc
	$(BIN)/python -m pip install --quiet --upgrade --target build/ptxas nvidia-cuda-nvcc-cu12
	$(IN_TESTS) ../$(BIN)/python -m gpu.compile ../build/cuda-11.2/lib --ptxas ../build/ptxas/nvidia/cuda_nvcc/bin/ptxas $(ARGS)
	$(IN_TESTS) ../$(BIN)/python -m gpu.compile ../build/newest-nvrtc/nvidia/*/lib $(ARGS)

lint: .venv/linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(NATIVE_CHECKS)
	$(BIN)/mypy

# PyTorch gets an environment of its own, since only the benchmark needs it. OpenVINO comes without
# its dependencies, which are numpy and its telemetry.
bench: .venv/built build/torch/installed
	@$(BIN)/python $(INSTALL) --no-deps openvino
	$(BIN)/python -m mxop bench --torch-python $(CURDIR)/build/torch/bin/python $(ARGS)

wheel: build/wheel/tools build/wheel/toolchain
	build/wheel/bin/python scripts/build_wheel.py build/wheel/toolchain

clean:
	rm -rf .venv build dist *.egg-info mxop/*.so

$(BIN)/python:
	python=$$(scripts/find-python "$(PYTHON)") && "$$python" -m venv .venv

# In .venv, so that each build finds MXNet's headers where the last one did.
.venv/tools: pyproject.toml | $(BIN)/python
	@echo "Installing MXNet and the build tools into .venv"
	@$(BIN)/python $(INSTALL) --upgrade 'pip>=22.3' wheel $(call requirements,requires)
	@$(BIN)/python $(INSTALL) --no-deps mxnet==1.9.1
	@touch $@

# pip uses one core, so it works beside the compiler.
.venv/built: pyproject.toml setup.py CMakeLists.txt $(NATIVE) src/mxnet/load/exports.map $(wildcard scripts/*.py mxop/*.pyx) | .venv/tools
	@$(MAKE) --no-print-directory $(if $(findstring -j,$(MAKEFLAGS)),,--jobs=2) .venv/installed
	@touch $@

# Not through pip, which would hide the progress.
.PHONY: compile
compile:
	@echo "Compiling mxop. The first time takes a few minutes."
	@$(BIN)/python setup.py --quiet build_ext --inplace

.venv/packages: .venv/tools
	@$(BIN)/python $(INSTALL) --no-warn-conflicts "$(NUMPY)" $(foreach each,any-numpy bench test,$(call requirements,$(each)))
	@touch $@

.venv/installed: .venv/packages | compile
	@$(BIN)/python -W ignore $(INSTALL) --no-build-isolation --no-deps --editable .
	@touch $@

.venv/linters: .venv/built
	$(BIN)/python $(INSTALL) --no-warn-conflicts $(call requirements,lint)
	@touch $@

.venv/nose: .venv/built
	$(BIN)/python $(INSTALL) --no-warn-conflicts pynose
	@touch $@

# Only the package, which then hides the one in .venv. The same libmxop.so serves both.
build/cu112/installed: | .venv/tools
	$(BIN)/python $(INSTALL) --no-deps --upgrade --target $(@D) mxnet-cu112==1.9.1
	touch $@

# PyPI has no NVRTC this old.
build/cuda-11.2/lib:
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge cudatoolkit=11.2.2

build/oldest/installed:
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$(@D) --override-channels --channel conda-forge python=3.8 pip
	$(@D)/bin/python $(INSTALL) numpy==1.17.3 mxnet==1.9.1 Cython hypothesis pytest pytest-xdist
	echo $(CURDIR) > $(@D)/lib/python3.8/site-packages/mxop.pth
	touch $@

build/torch/installed: | $(BIN)/python
	$(BIN)/python -m venv build/torch
	build/torch/bin/python -m pip install --quiet 'torch<=2.13.0' numpy
	touch $@

build/wheel/tools: pyproject.toml
	python=$$(scripts/find-python "$(PYTHON)") && "$$python" -m venv build/wheel
	build/wheel/bin/python $(INSTALL) $(call requirements,requires) 'Cython>=3.1,<3.3' auditwheel build patchelf wheel
	@touch $@

build/wheel/toolchain: | build/wheel/tools
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge \
		gxx_linux-64=12 sysroot_linux-64=2.17
