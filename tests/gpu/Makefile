# The native parts of the GPU checks. gpu/build.py runs this from the project's root. It is not part
# of CMakeLists.txt, so that a GPU machine with no package index needs only make and g++.
OUT := build/gpu
PYTHON ?= python3
HOST := tests/gpu/host
FLAGS := -std=c++17 -fPIC -Wall -Wextra -iquote src -iquote . -MMD -MP $(CXXFLAGS)

MAKEFLAGS += --no-builtin-rules
.SECONDARY:
.DELETE_ON_ERROR:

# One compiler run for many files, which then read their headers once.
unity = printf '\#include "%s"\n' $(1) | $(CXX) $(FLAGS) -MT $@ -MF $(@:.o=.d) $(2) -xc++ -c - -o $@

# The CPU kernels are what the trials compare with.
OPERATORS := $(wildcard src/ops/*_gpu.cc)
CPU_SOURCES := $(wildcard src/cpu/*.cc src/cpu/*/*.cc) $(OPERATORS:_gpu.cc=_cpu.cc) tests/gpu/cpu.cc
CPU_KERNELS := $(CPU_SOURCES:%.cc=$(OUT)/%.o)

$(OUT)/libharness.so: $(OUT)/launchers.o $(OUT)/device_code.o $(CPU_KERNELS)
	$(CXX) -shared $^ -ldl -fopenmp -o $@

LAUNCHERS := $(wildcard src_cuda/*/*.cc src/dispatch/gpu*.cc) $(OPERATORS) tests/gpu/bindings.cc
$(OUT)/launchers.o: $(LAUNCHERS)
	$(call unity,$(LAUNCHERS),-Og)

$(OUT)/device_code.o: scripts/embed_device_code.py $(OUT)/launchers.o $(wildcard src_cuda/device/std/*)
	$(PYTHON) $< > $(@:.o=.cc)
	$(CXX) $(FLAGS) -c $(@:.o=.cc) -o $@

$(CPU_KERNELS): $(OUT)/%.o: %.cc
	mkdir -p $(@D)
	$(CXX) $(FLAGS) -DMXOP_INSTRUCTION_SET=baseline -fopenmp -c $< -o $@

# ---- The host back end

STAND_INS := $(addprefix $(HOST)/,host.cc threads.cc driver.cc runtime.cc cudnn.cc)
$(OUT)/host_cuda.o: $(STAND_INS)
	$(call unity,$(STAND_INS),-O1 -mf16c)

$(OUT)/libhost_cuda.so: $(OUT)/host_cuda.o
	$(CXX) -shared $^ -Wl,-soname,$(@F) -ldl -pthread -o $@

$(OUT)/libhost_nvrtc.so: $(HOST)/nvrtc.cc $(OUT)/libhost_cuda.so
	$(CXX) $(FLAGS) -shared $< $(OUT)/libhost_cuda.so -Wl,-soname,$(@F) -o $@

# Multiplies and adds are fused, as on a GPU. Stacks are left out of AddressSanitizer because threads
# are coroutines; the bounds check covers them. Traps and calls compile faster than inline reports.
KERNEL_FLAGS_plain := -O1 -fexpensive-optimizations -mfma -fvisibility-inlines-hidden
KERNEL_FLAGS_sanitized := $(KERNEL_FLAGS_plain) --param asan-stack=0 -fsanitize-undefined-trap-on-error \
	--param asan-instrumentation-with-call-threshold=0 \
	-fsanitize=address,alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero
SHARDS := 0 1

define KERNELS
$$(OUT)/$(1)_%.o: $$(OUT)/kernels_%.cc
	$$(CXX) $$(FLAGS) $$(KERNEL_FLAGS_$(1)) -c $$< -o $$@

$$(OUT)/libkernels_$(1).so: $$(SHARDS:%=$$(OUT)/$(1)_%.o) $$(OUT)/libhost_cuda.so
	$$(CXX) $$(KERNEL_FLAGS_$(1)) -shared $$^ -o $$@
endef

$(eval $(call KERNELS,plain))
$(eval $(call KERNELS,sanitized))

# The file keeps its date unless the list of kernels has changed.
$(OUT)/kernels_%.cc: $(OUT)/libharness.so
	cd tests && PYTHONPATH=helpers $(PYTHON) -m gpu.library $* $(words $(SHARDS)) > ../$@.new
	cmp -s $@.new $@ || cp $@.new $@

-include $(wildcard $(OUT)/*.d $(CPU_KERNELS:.o=.d))
