#include "src_cuda/runtime/compiler.h"

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace mxop::cuda {
namespace {

// The newest that NVRTC knows and the device can run.
int Target(const Nvrtc& nvrtc, int architecture) {
  int count = 0;
  nvrtc.Check(nvrtc.nvrtcGetNumSupportedArchs(&count), "list its targets");
  std::vector<int> known(count);
  nvrtc.Check(nvrtc.nvrtcGetSupportedArchs(known.data()), "list its targets");
  int best = 0;
  for (const int target : known) {
    if (target <= architecture) best = std::max(best, target);
  }
  if (best) return best;
  throw std::runtime_error("NVRTC cannot compile for sm_" + std::to_string(architecture));
}

std::string Fetch(const Nvrtc& nvrtc, Handle program, int (*get_size)(Handle, size_t*),
                  int (*get)(Handle, char*)) {
  size_t size = 0;
  nvrtc.Check(get_size(program, &size), "return its result");
  std::string result(size, '\0');
  nvrtc.Check(get(program, result.data()), "return its result");
  return result;
}

}  // namespace

std::string Compile(const Nvrtc& nvrtc, const Kernel& kernel, int architecture, std::string* ptx) {
  const int target = Target(nvrtc, architecture);
  const bool native = target == architecture;
  Handle program = nullptr;
  nvrtc.Check(nvrtc.nvrtcCreateProgram(&program, kernel.Source().c_str(), "mxop.cu", kDeviceHeaders,
                                       kDeviceHeaderTexts, kDeviceHeaderNames),
              "start");
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, nvrtc.nvrtcDestroyProgram);

  const std::string machine = (native ? "-arch=sm_" : "-arch=compute_") + std::to_string(target);
  // NVRTC 11.2 warns about every `if constexpr` that returns, which would bury an error.
  const char* options[] = {"-std=c++17", "-default-device", "-w", machine.c_str()};
  if (const int status = nvrtc.nvrtcCompileProgram(program, std::size(options), options)) {
    const std::string log =
        Fetch(nvrtc, program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
    throw std::runtime_error("NVRTC could not compile " + kernel.Name() + ": " +
                             nvrtc.nvrtcGetErrorString(status) + "\n" + log.c_str());
  }
  if (ptx) *ptx = Fetch(nvrtc, program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
  return native ? Fetch(nvrtc, program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
                : Fetch(nvrtc, program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX);
}

}  // namespace mxop::cuda
