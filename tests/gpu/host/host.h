// A GPU made of host code: stand-ins for the driver, the runtime, NVRTC and cuDNN, which run the
// real kernel source, record each call and stop the process on any misuse.
//
// As on a GPU, queued work has not run until its stream is waited for. The environment sets it up:
//
//   HOST_KERNELS        the library with the kernels' host build
//   HOST_ARCHITECTURE   the devices' architecture (default 70)
//   HOST_FAIL           a function that is to fail, or one of these:
//                         results  a kernel's last block does not run, or cuDNN takes another eps
//                         context  a kernel faults, and every later call in that context fails
//                         crash    a launch ends the process
//                         hang     a launch never returns
//                         running  queued work is dropped, for a test that only reads the log
//                         cudnn    cuDNN does not support the call
//                         cudnn_error  cuDNN spoils its output, and reports an internal error
//   HOST_FAIL_IN        a part of the name of the kernels or cuDNN calls that are to fail
//   HOST_DRIVER         the driver's version (default 11020)
//   HOST_NVRTC_MINOR    the x of NVRTC 11.x (default 2)
//   HOST_CUDNN          the major version (default 8)
//   HOST_CUDNN_RESERVE  bytes of reserve that the persistent mode asks for (default 0)
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <string>

namespace host {

inline constexpr int kDevices = 2;
inline constexpr int kOutOfMemory = 2;

void Require(bool condition, const std::string& rule);
int Setting(const char* name, int fallback);
bool Fails(const char* function, const std::string& subject = "");

// Adds a line to what host_take_log returns.
void Log(const char* function, const void* stream = nullptr, const std::string& detail = "");

// ---- Devices

// The runtime's device and the driver's context are one thing. -1 if the thread has none.
int& CurrentDevice();

// Of the current context: 0, or the error of a kernel that has faulted.
int& StickyError();

void* Allocate(size_t bytes);  // on the current device, and full of NaNs
void Free(void* memory);
int DeviceOf(const void* memory, size_t bytes);  // -1 for the host

void* NewStream();
int DeviceOfStream(void* stream);
void Enqueue(void* stream, std::function<void()> work);
void Drain(void* stream);
void DrainAll();

// Between these two, the stream's work is only collected, and the thread must not wait or allocate.
using Graph = std::deque<std::function<void()>>;
void BeginCapture(void* stream);
Graph EndCapture(void* stream);

// ---- Kernels

struct Entry {
  void (*run)(const void* task);  // as one thread
  size_t task_bytes;
};

void RunGrid(const Entry& entry, const void* task, unsigned blocks, unsigned left_out = 0);

template <auto kKernel, class Task>
constexpr Entry EntryOf(void (*)(Task)) {
  return {[](const void* task) { kKernel(*static_cast<const Task*>(task)); }, sizeof(Task)};
}

}  // namespace host

#define HOST_ENTRY(kernel) \
  extern "C" const host::Entry entry_##kernel = host::EntryOf<kernel>(kernel)
