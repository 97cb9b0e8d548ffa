// Compiles kernels where they are used, with the NVRTC that MXNet has loaded. So installing needs
// no CUDA toolkit, and each device gets code of its own.
#pragma once

#include <string>

#include "src_cuda/runtime/kernel.h"
#include "src_cuda/runtime/libraries.h"

namespace mxop::cuda {

// The headers of device code. scripts/embed_device_code.py defines these.
extern const int kDeviceHeaders;
extern const char* const kDeviceHeaderNames[];
extern const char* const kDeviceHeaderTexts[];
extern const char kSourceDigest[];  // of those, and of all the code that compiles and launches them

// `architecture` is as in sm_86. The result is machine code, which even a driver older than NVRTC
// loads, or PTX for a device that NVRTC does not know. `ptx`, if given, gets the PTX either way.
std::string Compile(const Nvrtc& nvrtc, const Kernel& kernel, int architecture,
                    std::string* ptx = nullptr);

}  // namespace mxop::cuda
