#include "src_cuda/runtime/libraries.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <climits>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace mxop::cuda {
namespace {

template <class Function>
void Find(void* library, const char* owner, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (!function) throw std::runtime_error(std::string(name) + " was not found; it needs " + owner);
}

// NVIDIA's names end in the full version.
std::string NameAndSize(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return path.substr(path.rfind('/')) + ' ' + std::to_string(status.st_size);
}

}  // namespace

std::string PathOf(const void* function) {
  Dl_info found{};
  char path[PATH_MAX];
  return dladdr(function, &found) && realpath(found.dli_fname, path) ? path : "";
}

#define MXOP_FIND(name) Find(library, owner, #name, name)

Driver::Driver(void* library) {
  const char* owner = "NVIDIA's driver";
  MXOP_FIND(cuInit);
  MXOP_FIND(cuGetErrorName);
  MXOP_FIND(cuDriverGetVersion);
  MXOP_FIND(cuDeviceGet);
  MXOP_FIND(cuDeviceGetName);
  MXOP_FIND(cuDeviceGetAttribute);
  MXOP_FIND(cuDevicePrimaryCtxRetain);
  MXOP_FIND(cuCtxPushCurrent_v2);
  MXOP_FIND(cuCtxPopCurrent_v2);
  MXOP_FIND(cuModuleLoadData);
  MXOP_FIND(cuModuleGetFunction);
  MXOP_FIND(cuLaunchKernel);
  MXOP_FIND(cuMemcpyDtoDAsync_v2);
  MXOP_FIND(cuMemcpyHtoD_v2);
  MXOP_FIND(cuMemcpyDtoH_v2);
  MXOP_FIND(cuMemsetD2D32Async);
  MXOP_FIND(cuMemAlloc_v2);
  MXOP_FIND(cuMemFree_v2);
  MXOP_FIND(cuStreamSynchronize);
}

std::string Driver::Build() const {
  int version = 0;
  Check(cuDriverGetVersion(&version), "give its version");
  return "driver " + std::to_string(version) + ' ' + NameAndSize(PathOf(cuInit));
}

void Driver::Check(int status, const char* action) const {
  if (status == 0) return;
  const char* name = nullptr;
  cuGetErrorName(status, &name);
  throw std::runtime_error(std::string("the CUDA driver could not ") + action + ": " +
                           (name ? name : "error " + std::to_string(status)));
}

Nvrtc::Nvrtc(void* library) {
  const char* owner = "NVRTC 11.2 or later";
  MXOP_FIND(nvrtcGetErrorString);
  MXOP_FIND(nvrtcVersion);
  MXOP_FIND(nvrtcGetNumSupportedArchs);
  MXOP_FIND(nvrtcGetSupportedArchs);
  MXOP_FIND(nvrtcCreateProgram);
  MXOP_FIND(nvrtcDestroyProgram);
  MXOP_FIND(nvrtcCompileProgram);
  MXOP_FIND(nvrtcGetProgramLogSize);
  MXOP_FIND(nvrtcGetProgramLog);
  MXOP_FIND(nvrtcGetCUBINSize);
  MXOP_FIND(nvrtcGetCUBIN);
  MXOP_FIND(nvrtcGetPTXSize);
  MXOP_FIND(nvrtcGetPTX);
}

std::string Nvrtc::Build() const {
  int major = 0, minor = 0;
  Check(nvrtcVersion(&major, &minor), "give its version");
  return "NVRTC " + std::to_string(major) + '.' + std::to_string(minor) + ' ' +
         NameAndSize(PathOf(nvrtcVersion));
}

void Nvrtc::Check(int status, const char* action) const {
  if (status == 0) return;
  throw std::runtime_error(std::string("NVRTC could not ") + action + ": " +
                           nvrtcGetErrorString(status));
}

Cudnn::Cudnn(void* library) {
  const char* owner = "cuDNN 8 or 9";
  MXOP_FIND(cudnnCreate);
  MXOP_FIND(cudnnGetVersion);
  MXOP_FIND(cudnnCreateTensorDescriptor);
  MXOP_FIND(cudnnDestroyTensorDescriptor);
  MXOP_FIND(cudnnSetTensor4dDescriptor);
  MXOP_FIND(cudnnDeriveBNTensorDescriptor);
  MXOP_FIND(cudnnGetBatchNormalizationTrainingExReserveSpaceSize);
  MXOP_FIND(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize);
  MXOP_FIND(cudnnGetBatchNormalizationBackwardExWorkspaceSize);
  MXOP_FIND(cudnnBatchNormalizationForwardInference);
  MXOP_FIND(cudnnBatchNormalizationForwardTrainingEx);
  MXOP_FIND(cudnnBatchNormalizationBackwardEx);
}

}  // namespace mxop::cuda
