#include "mxnet/binding/gpu.h"

#include <dlfcn.h>
#include <mxnet/storage.h>

#include <cstdio>
#include <map>
#include <mutex>
#include <set>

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
  if (UseOfGpus() == GpuSetting::kOff) return nullptr;
  try {
    void* const libraries = MxnetLibraries();
    return new cuda::Gpu({libraries, libraries, libraries}, ordinal,
                         &mxnet::Storage::Get()->GetMutex(mxnet::Context::kGPU));
  } catch (const std::runtime_error& error) {
    if (reported.insert(error.what()).second) {
      std::fprintf(stderr, "mxop: its GPU kernels cannot start, so stock MXNet's stay in use: %s\n",
                   error.what());
    }
    return nullptr;
  }
}

}  // namespace

cuda::Gpu* StartedGpu(const mxnet::Context& context) {
  // Never freed, since the engine's threads outlive static objects.
  static auto& gpus = *new std::map<int, cuda::Gpu*>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto known = gpus.find(context.dev_id);
  return known != gpus.end() ? known->second : gpus[context.dev_id] = Start(context.dev_id);
}

const char* WhyStockServes(const mxnet::Context& context,
                           const std::function<bool(cuda::Gpu&)>& passes) {
  if (UseOfGpus() == GpuSetting::kOff) return "MXOP_GPU is off";
  cuda::Gpu* gpu = StartedGpu(context);
  if (!gpu) return "mxop's GPU kernels cannot start";
  return !passes || passes(*gpu) ? nullptr : kFailedSelfTest;
}

cuda::Stream StreamOf(cuda::Gpu& gpu, const mxnet::RunContext& run,
                      const mxnet::Resource& temp_space) {
  const abi::GpuStream& stream = abi::GpuStreamOf(run);
  return {gpu, stream.stream, stream.cudnn,
          [&temp_space](size_t bytes) { return abi::TempSpace(temp_space, bytes); }};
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
