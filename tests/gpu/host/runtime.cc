// The part of libcudart that MXNet needs to hold arrays. MXNet's own kernels do nothing.
#include <cstdlib>
#include <cstring>

#include "host.h"

using namespace host;

namespace {

int RuntimeDevice() { return CurrentDevice() < 0 ? CurrentDevice() = 0 : CurrentDevice(); }

int Copy(const char* function, void* to, size_t to_pitch, const void* from, size_t from_pitch,
         size_t width, size_t height, void* stream) {
  const auto side = [&](const void* memory) {
    return DeviceOf(memory, width) < 0 ? "host" : "gpu";
  };
  RuntimeDevice();
  Log(function, stream, std::string(side(from)) + " to " + side(to));
  Enqueue(stream, [=] {
    for (size_t row = 0; row < height; ++row) {
      std::memmove(static_cast<char*>(to) + row * to_pitch,
                   static_cast<const char*>(from) + row * from_pitch, width);
    }
  });
  if (DeviceOf(to, width) < 0 || DeviceOf(from, width) < 0) Drain(stream);
  return StickyError();
}

}  // namespace

extern "C" {

int cuDeviceGetAttribute(int* value, int attribute, int device);

int cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return 0;
}

int cudaGetDevice(int* device) {
  *device = RuntimeDevice();
  return 0;
}

int cudaSetDevice(int device) {
  CurrentDevice() = device;
  return 0;
}

int cudaDriverGetVersion(int* version) {
  *version = 11020;
  return 0;
}

int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}

int cudaGetDeviceProperties(void* properties, int) {
  constexpr size_t kBytesInCuda11 = 728;
  std::memset(properties, 0, kBytesInCuda11);
  return 0;
}

const char* cudaGetErrorString(int) { return "an error of the host back end"; }

int cudaMemGetInfo(size_t* available, size_t* total) {
  *available = *total = size_t(16) << 30;
  return 0;
}

int cudaMalloc(void** memory, size_t bytes) {
  RuntimeDevice();
  Log(__func__);
  if (StickyError()) return StickyError();
  if (Fails(__func__)) return kOutOfMemory;
  *memory = Allocate(bytes);
  return 0;
}

int cudaMallocPitch(void** memory, size_t* pitch, size_t width, size_t height) {
  *pitch = width;
  return cudaMalloc(memory, width * height);
}

int cudaFree(void* memory) {
  Free(memory);
  return 0;
}

int cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  return posix_memalign(memory, 256, bytes);
}

int cudaFreeHost(void* memory) {
  std::free(memory);
  return 0;
}

int cudaStreamCreate(void** stream) {
  RuntimeDevice();
  *stream = NewStream();
  return 0;
}

int cudaStreamSynchronize(void* stream) {
  RuntimeDevice();
  Log(__func__, stream);
  Drain(stream);
  return StickyError();
}

int cudaDeviceSynchronize() {
  Log(__func__);
  DrainAll();
  return StickyError();
}

int cudaPeekAtLastError() { return StickyError(); }

// ---- CUDA graphs. An executable graph is a copy.

int cudaStreamBeginCapture(void* stream, int) { return BeginCapture(stream), 0; }
int cudaStreamEndCapture(void* stream, Graph** graph) {
  return *graph = new Graph(EndCapture(stream)), 0;
}
int cudaGraphInstantiate(Graph** executable, Graph* graph) {
  return *executable = new Graph(*graph), 0;
}
int cudaGraphExecUpdate(Graph* executable, Graph* graph, void**, int* failure) {
  return *executable = *graph, *failure = 0;
}
int cudaGraphDestroy(Graph* graph) { return delete graph, 0; }
int cudaGraphExecDestroy(Graph* executable) { return delete executable, 0; }

int cudaGraphLaunch(Graph* executable, void* stream) {
  Log(__func__, stream, std::to_string(executable->size()));
  for (const auto& work : *executable) Enqueue(stream, work);
  return StickyError();
}

// ---- Copies, and MXNet's own kernels

int cudaMemcpy(void* to, const void* from, size_t bytes, int) {
  Copy(__func__, to, 0, from, 0, bytes, 1, nullptr);
  Drain(nullptr);
  return 0;
}

int cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, void* stream) {
  return Copy(__func__, to, 0, from, 0, bytes, 1, stream);
}

int cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, void* stream) {
  return Copy(__func__, to, 0, from, 0, bytes, 1, stream);
}

int cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                      size_t height, int, void* stream) {
  return Copy(__func__, to, to_pitch, from, from_pitch, width, height, stream);
}

int cudaMemsetAsync(void* memory, int value, size_t bytes, void* stream) {
  Enqueue(stream, [=] { std::memset(memory, value, bytes); });
  return 0;
}

thread_local void* configured_stream;

// The two dim3 take four registers.
int __cudaPushCallConfiguration(long, int, long, int, size_t, void* stream) {
  configured_stream = stream;
  return 0;
}

int cudaLaunchKernel() {
  Log(__func__, configured_stream);
  return StickyError();
}
}
