# The native parts of the GPU checks. gpu/build.py runs this from the project's root. It is not part
# of CMakeLists.txt, so that a GPU machine with no package index needs only make and g++.
OUT ?= build/gpu
PYTHON ?= python3
HOST := tests/gpu/host
FLAGS := -std=c++17 -fPIC -Wall -Wextra -iquote src -iquote . $(CXXFLAGS)
HEADERS := $(shell find src/core src/ops src/kernels src_cuda $(HOST) -type f ! -name '*.cc')

LAUNCHERS := $(patsubst src_cuda/%.cc,$(OUT)/%.o,$(wildcard src_cuda/*/*.cc)) $(OUT)/device_code.o
LAUNCHERS += $(OUT)/table.o
STAND_INS := $(addprefix $(OUT)/host_,host.o threads.o driver.o runtime.o cudnn.o)

.SECONDARY:
.DELETE_ON_ERROR:

$(OUT)/libharness.so: tests/gpu/bindings.cc $(LAUNCHERS)
	$(CXX) $(FLAGS) -shared $^ -ldl -o $@

$(OUT)/%.o: src_cuda/%.cc $(HEADERS)
	mkdir -p $(@D)
	$(CXX) $(FLAGS) -O1 -c $< -o $@

$(OUT)/table.o: src/kernels/gpu.cc $(HEADERS)
	mkdir -p $(@D)
	$(CXX) $(FLAGS) -O1 -c $< -o $@

$(OUT)/device_code.o: scripts/embed_device_code.py $(HEADERS)
	$(PYTHON) $< > $(@:.o=.cc)
	$(CXX) $(FLAGS) -c $(@:.o=.cc) -o $@

# ---- The host back end

$(OUT)/host_%.o: $(HOST)/%.cc $(HEADERS)
	$(CXX) $(FLAGS) -O2 -mf16c -c $< -o $@

$(OUT)/libhost_cuda.so: $(STAND_INS)
	$(CXX) -shared $^ -Wl,-soname,$(@F) -ldl -pthread -o $@

$(OUT)/libhost_nvrtc.so: $(OUT)/host_nvrtc.o $(OUT)/libhost_cuda.so
	$(CXX) -shared $^ -Wl,-soname,$(@F) -o $@

$(OUT)/print_kernels: $(HOST)/print_kernels.cc $(LAUNCHERS)
	$(CXX) $(FLAGS) $^ -ldl -o $@

# Multiplies and adds are fused, as on a GPU. Stacks are left out of AddressSanitizer because threads
# are coroutines; the bounds check covers them.
KERNEL_FLAGS_plain := -O1 -fexpensive-optimizations -mfma -fvisibility-inlines-hidden
KERNEL_FLAGS_sanitized := $(KERNEL_FLAGS_plain) --param asan-stack=0 -fno-sanitize-recover=all \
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

$(OUT)/kernels_%.cc: $(OUT)/print_kernels
	$< '' $* $(words $(SHARDS)) > $@
