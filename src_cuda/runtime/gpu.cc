#include "src_cuda/runtime/gpu.h"

#include <stdexcept>

#include "src_cuda/device/clip.h"
#include "src_cuda/runtime/compiler.h"

namespace mxop::cuda {
namespace {

std::optional<Cudnn> CudnnIfPresent(void* libraries) {
  try {
    return Cudnn(libraries);
  } catch (const std::runtime_error&) {
    return {};
  }
}

}  // namespace

Gpu::Gpu(void* libraries, int ordinal)
    : ordinal(ordinal),
      driver(libraries),
      cudnn(CudnnIfPresent(libraries)),
      nvrtc_(libraries),
      functions_(Kernel::All().size()) {
  int device = 0, major = 0, minor = 0;
  char name[256] = {};
  driver.Check(driver.cuInit(0), "start");
  driver.Check(driver.cuDeviceGet(&device, ordinal), "find the device");
  driver.Check(driver.cuDeviceGetAttribute(&major, Driver::kMajorAttribute, device), "describe it");
  driver.Check(driver.cuDeviceGetAttribute(&minor, Driver::kMinorAttribute, device), "describe it");
  driver.Check(driver.cuDeviceGetName(name, sizeof name - 1, device), "describe it");
  architecture_ = major * 10 + minor;
  toolchain_ = std::string(kSourceDigest) + '\n' + nvrtc_.Build() + '\n' + driver.Build() +
               "\nsm_" + std::to_string(architecture_) + '\n';
  identity_ =
      toolchain_ + name + "\ncuDNN " + std::to_string(cudnn ? cudnn->cudnnGetVersion() : 0) + '\n';
  driver.Check(driver.cuDevicePrimaryCtxRetain(&context_, device), "open the device");
  // If no kernel can be had, one message then speaks for all operators.
  const Scope scope(*this);
  Function(kKernelOf<TotalNorm>);
}

Gpu::Scope::Scope(const Gpu& gpu) : driver_(gpu.driver) {
  driver_.Check(driver_.cuCtxPushCurrent_v2(gpu.context_), "select the device");
}

Gpu::Scope::~Scope() {
  Handle context;
  driver_.cuCtxPopCurrent_v2(&context);
}

Handle Gpu::Load(const Kernel& kernel, const std::string& image) const {
  Handle module = nullptr, function = nullptr;
  driver.Check(driver.cuModuleLoadData(&module, image.c_str()), "load a kernel");
  driver.Check(driver.cuModuleGetFunction(&function, module, kernel.Name().c_str()),
               "find a kernel");
  return function;
}

Handle Gpu::Function(const Kernel& kernel) {
  std::atomic<Handle>& slot = functions_.at(kernel.index());
  if (const Handle function = slot.load()) return function;

  // Cards of one kind share the compiler's work, even if the disk keeps nothing.
  static std::mutex mutex;
  static auto& images = *new std::map<std::string, std::string>;
  const std::lock_guard lock(mutex);
  if (const Handle function = slot.load()) return function;
  const std::string key = toolchain_ + kernel.Source();
  std::string& image = images[key];
  if (image.empty()) image = cache.Read(key).value_or("");
  if (image.empty()) {
    image = Compile(nvrtc_, kernel, architecture_);
    cache.Write(key, image);
  }
  return slot = Load(kernel, image);
}

void* Gpu::KeptFor(Handle stream, const void* start, size_t bytes) {
  const std::lock_guard lock(kept_mutex_);
  const auto [entry, is_new] = kept_.try_emplace({stream, start}, nullptr);
  void* memory = nullptr;
  if (is_new && driver.cuMemAlloc_v2(&memory, bytes) == 0 &&
      driver.cuMemcpyHtoDAsync_v2(memory, start, bytes, stream) == 0) {
    entry->second = memory;
  }
  return entry->second;
}

}  // namespace mxop::cuda
