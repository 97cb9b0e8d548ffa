#include "mxnet/binding/gpu.h"

#include <dlfcn.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <set>

#include "dispatch/gpu.h"
#include "mxnet/abi/abi.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

// Finds the CUDA libraries that MXNet uses, even if another framework has brought its own.
void* MxnetLibraries() {
  static void* const handle = dlopen("libmxnet.so", RTLD_LAZY | RTLD_NOLOAD);
  return handle;
}

cuda::Gpu* Start(int ordinal) {
  static auto& reported = *new std::set<std::string>;
  if (!UsesGpus()) return nullptr;
  try {
    return new cuda::Gpu(MxnetLibraries(), ordinal);
  } catch (const std::runtime_error& error) {
    if (reported.insert(error.what()).second) {
      std::fprintf(stderr, "mxop: its GPU kernels cannot start, so stock MXNet's stay in use: %s\n",
                   error.what());
    }
    return nullptr;
  }
}

bool ReadGpuSetting() {
  const std::string word = SettingWord("MXOP_GPU");
  for (const char* on : {"", "on", "1", "true", "yes"}) {
    if (word == on) return true;
  }
  for (const char* off : {"off", "0", "false", "no"}) {
    if (word == off) return false;
  }
  throw std::runtime_error(std::string("MXOP_GPU is '") + std::getenv("MXOP_GPU") +
                           "'; valid values: on, off");
}

}  // namespace

bool UsesGpus() {
  static const bool is_on = ReadGpuSetting();
  return is_on;
}

cuda::Gpu* StartedGpu(const mxnet::Context& context) {
  // Never freed, since the engine's threads outlive static objects.
  static auto& gpus = *new std::map<int, cuda::Gpu*>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto known = gpus.find(context.dev_id);
  return known != gpus.end() ? known->second : gpus[context.dev_id] = Start(context.dev_id);
}

bool CanClip(const mxnet::Context& context) {
  cuda::Gpu* gpu = StartedGpu(context);
  return gpu && cuda::ClippingPasses(*gpu);
}

cuda::Stream StreamOf(cuda::Gpu& gpu, const mxnet::RunContext& run,
                      const mxnet::Resource& temp_space) {
  const abi::GpuStream& stream = abi::GpuStreamOf(run);
  return {gpu, stream.stream, stream.cudnn,
          [&temp_space](size_t bytes) { return temp_space.get_space_internal(bytes); }};
}

void FinishGpuJob(const mxnet::RunContext& run) {
  if (run.is_bulk) return;  // MXNet waits at the end of the bulk
  static const auto wait =
      reinterpret_cast<int (*)(void*)>(dlsym(MxnetLibraries(), "cudaStreamSynchronize"));
  if (const int status = wait(abi::GpuStreamOf(run).stream)) {
    throw std::runtime_error("the GPU failed with CUDA error " + std::to_string(status));
  }
}

}  // namespace mxop
