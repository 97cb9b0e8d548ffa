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

Gpu::Gpu(Libraries libraries, int ordinal, std::mutex* allocation_mutex)
    : ordinal(ordinal),
      driver(libraries.driver),
      nvrtc(libraries.nvrtc),
      cudnn(CudnnIfPresent(libraries.cudnn)),
      allocation_mutex_(allocation_mutex),
      functions_(Kernel::All().size()) {
  int device = 0, major = 0, minor = 0;
  char name[256] = {};
  driver.Check(driver.cuInit(0), "start");
  driver.Check(driver.cuDeviceGet(&device, ordinal), "find the device");
  driver.Check(driver.cuDeviceGetAttribute(&major, Driver::kMajorAttribute, device), "describe it");
  driver.Check(driver.cuDeviceGetAttribute(&minor, Driver::kMinorAttribute, device), "describe it");
  driver.Check(driver.cuDeviceGetName(name, sizeof name - 1, device), "describe it");
  architecture_ = major * 10 + minor;
  toolchain_ = std::string(kSourceDigest) + '\n' + nvrtc.Build() + '\n' + driver.Build() + "\nsm_" +
               std::to_string(architecture_) + '\n';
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

const std::string& Gpu::Image(const Kernel& kernel) const {
  // Cards of one kind share the compiler's work, even if the disk keeps nothing.
  static std::mutex mutex;
  static auto& images = *new std::map<std::string, std::string>;
  const std::lock_guard lock(mutex);
  const std::string key = toolchain_ + kernel.Source();
  std::string& image = images[key];
  if (image.empty()) image = cache.Read(key).value_or("");
  if (image.empty()) {
    image = Compile(nvrtc, kernel, architecture_);
    cache.Write(key, image);
  }
  return image;
}

Handle Gpu::Function(const Kernel& kernel) {
  std::atomic<Handle>& slot = functions_.at(kernel.index());
  if (const Handle function = slot.load()) return function;
  const std::string& image = Image(kernel);
  std::unique_lock<std::mutex> lock;
  if (allocation_mutex_) lock = std::unique_lock(*allocation_mutex_);
  Handle module = nullptr, function = slot.load();
  if (function) return function;
  driver.Check(driver.cuModuleLoadData(&module, image.c_str()), "load a kernel");
  driver.Check(driver.cuModuleGetFunction(&function, module, kernel.Name().c_str()),
               "find a kernel");
  return slot = function;
}

}  // namespace mxop::cuda
