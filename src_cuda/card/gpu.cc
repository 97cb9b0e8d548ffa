#include "src_cuda/card/gpu.h"

#include <map>
#include <mutex>

#include "src_cuda/card/compiler.h"
#include "src_cuda/device/clip.h"

namespace mxop::cuda {

Gpu::Gpu(void* libraries, int ordinal)
    : driver(libraries), cudnn(libraries), nvrtc_(libraries), functions_(Kernel::All().size()) {
  int device = 0, major = 0, minor = 0;
  driver.Check(driver.cuInit(0), "start");
  driver.Check(driver.cuDeviceGet(&device, ordinal), "find the card");
  driver.Check(driver.cuDeviceGetAttribute(&major, Driver::kMajorAttribute, device), "describe it");
  driver.Check(driver.cuDeviceGetAttribute(&minor, Driver::kMinorAttribute, device), "describe it");
  architecture_ = major * 10 + minor;
  driver.Check(driver.cuDevicePrimaryCtxRetain(&context_, device), "open the card");
  const Scope scope(*this);
  Function(kKernelOf<TotalNorm>);  // any small kernel would do
}

Gpu::Scope::Scope(const Gpu& gpu) : driver_(gpu.driver) {
  driver_.Check(driver_.cuCtxPushCurrent_v2(gpu.context_), "select the card");
}

Gpu::Scope::~Scope() {
  Handle context;
  driver_.cuCtxPopCurrent_v2(&context);
}

Handle Gpu::Function(const Kernel& kernel) {
  std::atomic<Handle>& slot = functions_.at(kernel.index());
  if (const Handle function = slot.load()) return function;

  // Cards of one kind share the compiler's work.
  static std::mutex mutex;
  static auto& images = *new std::map<std::pair<size_t, int>, std::string>;
  const std::lock_guard lock(mutex);
  if (const Handle function = slot.load()) return function;
  std::string& image = images[{kernel.index(), architecture_}];
  if (image.empty()) image = Compile(nvrtc_, kernel, architecture_);
  Handle module = nullptr, function = nullptr;
  driver.Check(driver.cuModuleLoadData(&module, image.c_str()), "load a kernel");
  driver.Check(driver.cuModuleGetFunction(&function, module, kernel.Name().c_str()),
               "find a kernel");
  return slot = function;
}

}  // namespace mxop::cuda
