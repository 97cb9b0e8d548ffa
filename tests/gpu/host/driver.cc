// libcuda
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "host.h"

using namespace host;

namespace {

constexpr int kInvalidDevice = 101, kNoBinaryForGpu = 209, kNotFound = 500, kIllegalAddress = 700;

struct Function {
  const Entry* entry;
  std::string name;
  int device;
};

int contexts[kDevices] = {0, 1};
thread_local std::vector<int> pushed;

int Architecture() { return Setting("HOST_ARCHITECTURE", 70); }

// A cubin names its architecture in its ELF flags, and PTX in its text.
bool RunsHere(const char* image) {
  if (std::memcmp(image, "\177ELF", 4) == 0) return image[48] == Architecture();
  const char* target = std::strstr(image, ".target sm_");
  return target && std::atoi(target + std::strlen(".target sm_")) <= Architecture();
}

void RequireDeviceMemory(const void* memory, size_t bytes) {
  Require(DeviceOf(memory, bytes) == CurrentDevice(), "a copy must stay within its allocation");
}

}  // namespace

extern "C" {

int cuInit(unsigned) {
  Log(__func__);
  return 0;
}

int cuGetErrorName(int status, const char** name) {
  *name = status == kNoBinaryForGpu ? "CUDA_ERROR_NO_BINARY_FOR_GPU" : nullptr;
  return !*name;
}

int cuDriverGetVersion(int* version) {
  *version = Setting("HOST_DRIVER", 11020);
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < kDevices ? 0 : kInvalidDevice;
}

int cuDeviceGetName(char* name, int size, int) {
  std::strncpy(name, "the host back end", size);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute == 75 ? Architecture() / 10 : attribute == 76 ? Architecture() % 10 : 64;
  return 0;
}

int cuDevicePrimaryCtxRetain(int** context, int device) {
  *context = &contexts[device];
  return 0;
}

int cuCtxPushCurrent_v2(int* context) {
  pushed.push_back(CurrentDevice());
  CurrentDevice() = *context;
  return 0;
}

int cuCtxPopCurrent_v2(int** context) {
  Require(!pushed.empty(), "a context must be pushed before it is popped");
  *context = &contexts[CurrentDevice()];
  CurrentDevice() = pushed.back();
  pushed.pop_back();
  return 0;
}

int cuModuleLoadData(int** module, const char* image) {
  Require(CurrentDevice() >= 0, "loading a module needs a context");
  Log(__func__, nullptr, image[0] == '\177' ? "cubin" : "ptx");
  if (StickyError()) return StickyError();
  *module = &contexts[CurrentDevice()];
  return RunsHere(image) && !Fails(__func__) ? 0 : kNoBinaryForGpu;
}

int cuModuleGetFunction(Function** function, int* module, const char* name) {
  static void* const kernels = dlopen(std::getenv("HOST_KERNELS"), RTLD_NOW);
  Require(kernels, "HOST_KERNELS must name a library that loads");
  const void* entry = dlsym(kernels, (std::string("entry_") + name).c_str());
  *function = new Function{static_cast<const Entry*>(entry), name, *module};
  return entry && !Fails(__func__, name) ? 0 : kNotFound;
}

int cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, void** arguments, void** extra) {
  Require(function->device == CurrentDevice() && DeviceOfStream(stream) == CurrentDevice(),
          "a kernel and its stream must belong to the current context");
  Require(grid_x > 0 && grid_x <= INT32_MAX && grid_y * grid_z == 1, "the grid must be a line");
  Require(block_x == 256 && block_y * block_z == 1 && !shared_bytes && !extra,
          "a block must be as the kernels were compiled for");
  Require(function->entry->task_bytes <= 4096, "a kernel's arguments must fit in 4 KB");
  Log(__func__, stream, function->name + ' ' + std::to_string(grid_x));
  if (StickyError()) return StickyError();
  if (Fails(__func__, function->name)) return 1;
  if (Fails("crash", function->name)) std::raise(SIGSEGV);
  while (Fails("hang", function->name)) pause();
  if (Fails("context", function->name)) StickyError() = kIllegalAddress;
  const char* task = static_cast<const char*>(arguments[0]);
  Enqueue(stream, [=, copy = std::vector<char>(task, task + function->entry->task_bytes)] {
    RunGrid(*function->entry, copy.data(), grid_x, Fails("results", function->name));
  });
  return 0;
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream) {
  RequireDeviceMemory(to, bytes);
  RequireDeviceMemory(from, bytes);
  Log(__func__, stream);
  Enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  return 0;
}

int cuMemsetD2D32Async(char* to, size_t pitch, unsigned value, size_t width, size_t height,
                       void* stream) {
  Require(width == 1 && pitch % 4 == 0, "the stand-in sets one word in each row");
  RequireDeviceMemory(to, pitch * (height - 1) + 4);
  Log(__func__, stream);
  Enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row) std::memcpy(to + row * pitch, &value, 4);
  });
  return StickyError();
}

int cuStreamSynchronize(void* stream) {
  Log(__func__, stream);
  Drain(stream);
  return StickyError();
}

int cuMemAlloc_v2(void** memory, size_t bytes) {
  Require(bytes > 0, "an allocation must not be empty");
  Log(__func__);
  if (StickyError()) return StickyError();
  if (Fails(__func__)) return kOutOfMemory;
  *memory = Allocate(bytes);
  return 0;
}

int cuMemFree_v2(void* memory) {
  Free(memory);
  return 0;
}

int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) {
  RequireDeviceMemory(to, bytes);
  Drain(nullptr);
  std::memcpy(to, from, bytes);
  return 0;
}

int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) {
  RequireDeviceMemory(from, bytes);
  Log(__func__);
  Drain(nullptr);
  std::memcpy(to, from, bytes);
  return StickyError();
}

// ---- Only the harness calls these.

int cuCtxSynchronize() {
  DrainAll();
  return StickyError();
}

using Event = std::chrono::steady_clock::time_point;

int cuEventCreate(Event** event, unsigned) {
  *event = new Event;
  return 0;
}

int cuEventRecord(Event* event, void* stream) {
  Enqueue(stream, [event] { *event = std::chrono::steady_clock::now(); });
  return 0;
}

int cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count();
  return 0;
}
}
