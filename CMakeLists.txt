# Builds libmxop.so. setup.py runs this, and passes MXNET_FOLDER and PYTHON.
cmake_minimum_required(VERSION 3.26)
project(mxop CXX)

set(MXNET_FOLDER "" CACHE PATH "The folder of Python's mxnet package")
set(PYTHON python3 CACHE FILEPATH "Any Python 3")
set(USER_FLAGS "" CACHE STRING "Flags for everything, after our own")
set(INSTRUCTION_SETS avx512 avx2 baseline CACHE STRING "The copies of the CPU kernels")

set(CMAKE_CXX_FLAGS "")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# libmxnet.so is whichever one the process has loaded.
set(CMAKE_SKIP_RPATH ON)
separate_arguments(USER_FLAGS UNIX_COMMAND "${USER_FLAGS}")
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=0)
add_compile_options(-Wall -Wextra -iquote${CMAKE_SOURCE_DIR}/src -iquote${CMAKE_SOURCE_DIR})
add_link_options(${USER_FLAGS})

# ---- CPU kernels. No flag here changes a result. Anything like -ffast-math would.

set(cpu_flags -O3 -fopenmp -fno-math-errno -fno-trapping-math)
# These copies of loops would only slow the build.
list(APPEND cpu_flags -fno-ipa-cp-clone -fno-split-loops -fno-version-loops-for-strides
  --param=vect-epilogues-nomask=0)
set(avx2_flags -mavx2 -mfma -mf16c -mtune=skylake)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
# It moves elements as integers of their size.
set_source_files_properties(src/kernels/image/images_cpu.cc PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)

# These round as stock's kernels do.
set_source_files_properties(src/kernels/image/colour_cpu.cc src/kernels/image/detection_cpu.cc
  src/kernels/image/resize_picture_cpu.cc src/kernels/training/random_cpu.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

file(GLOB kernel_sources CONFIGURE_DEPENDS src/kernels/*/*_cpu.cc)
list(PREPEND kernel_sources src/cpu/sweep/shared_loops.cc src/cpu/rows/rows.cc src/cpu/gemm/gemm.cc
  src/cpu/gemm/product.cc src/cpu/gemm/epilogue.cc src/cpu/planes.cc src/cpu/strided/instructions.cc)

# Makes `name`.o. Further arguments are compiler flags.
function(add_kernels name instruction_set)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${kernel_sources})
  target_compile_definitions(${name} PRIVATE MXOP_INSTRUCTION_SET=${instruction_set})
  target_compile_options(${name} PRIVATE
    ${cpu_flags} -fno-gnu-unique ${${instruction_set}_flags} ${USER_FLAGS} ${ARGN})
  # All but cpu::Entry becomes private. Otherwise the linker keeps one copy of each inline function,
  # and the baseline kernels might call the one that was compiled for AVX-512.
  add_custom_command(OUTPUT ${name}.o
    COMMAND ${CMAKE_LINKER} --relocatable --force-group-allocation $<TARGET_OBJECTS:${name}> -o ${name}.o
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=_ZN4mxop3cpu5EntryI* ${name}.o
    DEPENDS ${name} $<TARGET_OBJECTS:${name}> COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

foreach(name IN LISTS INSTRUCTION_SETS)
  if(NOT name MATCHES "^(avx512|avx2|baseline)$")
    message(FATAL_ERROR "Unknown instruction set '${name}'; valid values: baseline, avx2, avx512")
  endif()
  add_kernels(${name} ${name})
  list(APPEND sealed ${CMAKE_BINARY_DIR}/${name}.o)
endforeach()

set(cpu_sources
  src/core/tensor.cc src/cpu/context.cc src/cpu/copy.cc src/cpu/sweep/plan.cc src/cpu/sweep/sweep.cc src/dispatch/cpu.cc)
add_library(cpu OBJECT ${cpu_sources})
list(JOIN INSTRUCTION_SETS , built)
target_compile_definitions(cpu PRIVATE MXOP_BUILT_INSTRUCTION_SETS="${built}")
target_compile_options(cpu PRIVATE ${cpu_flags} ${USER_FLAGS})

# ---- GPU kernels. They are compiled on the user's machine, so the library carries their source.

file(GLOB gpu_sources CONFIGURE_DEPENDS src_cuda/*/*.cc)
file(GLOB_RECURSE device_code CONFIGURE_DEPENDS src/core/* src/kernels/* src/dispatch/gpu* src_cuda/*)
add_custom_command(OUTPUT device_code.cc
  COMMAND ${PYTHON} ${CMAKE_SOURCE_DIR}/scripts/embed_device_code.py > device_code.cc
  DEPENDS scripts/embed_device_code.py ${device_code})
add_library(gpu OBJECT ${gpu_sources} ${CMAKE_BINARY_DIR}/device_code.cc)
target_compile_options(gpu PRIVATE -O1 ${USER_FLAGS})
list(FILTER gpu_sources EXCLUDE REGEX "src_cuda/operators/")
set_source_files_properties(${gpu_sources} PROPERTIES UNITY_GROUP backend)
set_target_properties(gpu PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# ---- The binding to MXNet

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS src/mxnet/*.cc)
add_library(binding OBJECT ${binding_sources} ${MXNET_FOLDER}/src/lib_api.cc)
target_include_directories(binding SYSTEM PRIVATE ${MXNET_FOLDER}/include ${MXNET_FOLDER}/include/mkldnn)
# As libmxnet was built, wherever it matters to the layout of a class.
target_compile_definitions(binding PRIVATE MXNET_USE_MKLDNN=1 MSHADOW_USE_CUDA=0 MSHADOW_USE_MKL=0
  MSHADOW_USE_CBLAS=0 MSHADOW_STAND_ALONE=1 MSHADOW_USE_F16C=0 DMLC_LOG_STACK_TRACE=0)
# MXNet's Tuple swaps its unused slots.
target_compile_options(binding PRIVATE -O2 -Wno-uninitialized -Wno-maybe-uninitialized ${USER_FLAGS})
target_precompile_headers(binding PRIVATE <mxnet/c_api.h> <mxnet/ndarray.h> <mxnet/op_attr_types.h>)
set_source_files_properties(src/mxnet/abi/abi.cc PROPERTIES COMPILE_OPTIONS -fno-access-control)
set_source_files_properties(${MXNET_FOLDER}/src/lib_api.cc PROPERTIES
  COMPILE_OPTIONS "-w;-O0" SKIP_PRECOMPILE_HEADERS ON)

# MXNet's headers cost each file over a second, even when precompiled. So the files that all operators
# share are compiled as one, and so are those for graphs and for repairs. An operator's file is not, and may use any
# private names.
file(GLOB shared src/mxnet/*.cc src/mxnet/load/*.cc src/mxnet/binding/*.cc src/mxnet/operands/*.cc)
set_source_files_properties(${shared} PROPERTIES UNITY_GROUP shared)
file(GLOB rewrites src/mxnet/graph/*.cc)
list(FILTER rewrites EXCLUDE REGEX "/(fused_|mkldnn_|statistics_)[^/]*$")
set_source_files_properties(${rewrites} PROPERTIES UNITY_GROUP rewrites)
file(GLOB repairs src/mxnet/repairs/*.cc)
set_source_files_properties(${repairs} PROPERTIES UNITY_GROUP repairs)
set_target_properties(binding PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

# ---- The library

# Further arguments are the objects of its CPU kernels.
function(add_plugin name)
  add_library(${name} SHARED ${ARGN})
  # Binding is lazy so that an unsupported build gets as far as our own check, and MXNet's registry
  # points into the library until the process ends. The entry point is for child_process.h.
  set(exports ${CMAKE_SOURCE_DIR}/src/mxnet/load/exports.map)
  target_link_options(${name} PRIVATE -fopenmp
    LINKER:-z,lazy,-z,nodelete,--entry=start_child_process,--version-script=${exports})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} NO_SONAME ON)
  target_link_directories(${name} PRIVATE ${MXNET_FOLDER})
  target_link_libraries(${name} PRIVATE binding gpu mxnet dl)
endfunction()

add_plugin(mxop ${sealed} $<TARGET_OBJECTS:cpu>)

# ---- For tests/ops/test_sanitizers.py. The masked loads and stores of the other instruction sets are
# hidden from AddressSanitizer.

set(sanitizers -Og -w -fsanitize=address,undefined -fno-sanitize-recover=all)
add_kernels(sanitized_baseline baseline ${sanitizers})
add_plugin(sanitized ${CMAKE_BINARY_DIR}/sanitized_baseline.o ${cpu_sources})
target_compile_definitions(sanitized PRIVATE MXOP_BUILT_INSTRUCTION_SETS="baseline")
target_compile_options(sanitized PRIVATE ${cpu_flags} ${sanitizers})
set_target_properties(sanitized PROPERTIES EXCLUDE_FROM_ALL ON)
