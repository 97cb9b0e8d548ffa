// src_cuda for ctypes, with no MXNet. Each function returns null, or the text of an error.
#include <dlfcn.h>

#include <stdexcept>

#include "kernels/kernels.h"
#include "src_cuda/backend/clip.h"
#include "src_cuda/card/compiler.h"

using namespace mxop;

namespace {

// All work goes to the default stream, as PyTorch's does.
struct Session {
  cuda::Gpu gpu;
  cuda::Handle cudnn;
  void* (*workspace)(size_t);
};

Session* session;

template <class Work>
const char* Try(Work&& work) {
  static std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

cuda::Stream DefaultStream() { return {session->gpu, nullptr, session->cudnn, session->workspace}; }

// A kernel of ops/all.h, by its name. The size of its arguments shows a caller that is out of date.
template <class... Kernels>
void RunNamed(KernelList<Kernels...>, const std::string& name, const void* args, size_t bytes,
              const cuda::Stream& stream) {
  const std::string mangled = "N4mxop" + std::to_string(name.size()) + name + "E";
  int index = 0;
  for (const auto& [type, size] :
       {std::pair(&typeid(Kernels), sizeof(typename Kernels::Args))...}) {
    if (type->name() == mangled && size == bytes) return cuda::RunKernel(index, args, stream);
    ++index;
  }
  throw std::invalid_argument("no kernel " + name + " takes arguments of this size");
}

}  // namespace

extern "C" {

const char* start(cuda::Handle cudnn, void* (*workspace)(size_t)) {
  return Try([&] { session = new Session{{RTLD_DEFAULT, 0}, cudnn, workspace}; });
}

// Null after the last.
const char* kernel_name(size_t index) {
  static std::string name;
  return index < cuda::Kernel::All().size() ? (name = cuda::Kernel::All()[index]->Name()).c_str()
                                            : nullptr;
}

// Needs only NVRTC. The image is valid until the thread's next call.
const char* compile(size_t index, int architecture, const char** image, size_t* size) {
  thread_local std::string result;
  try {
    result = cuda::Compile(cuda::Nvrtc(RTLD_DEFAULT), *cuda::Kernel::All().at(index), architecture);
    *image = result.data(), *size = result.size();
    return nullptr;
  } catch (const std::exception& error) {
    return (result = error.what()).c_str();
  }
}

const char* run(const char* name, const void* args, size_t bytes) {
  return Try([&] { RunNamed(AllKernels(), name, args, bytes, DefaultStream()); });
}

const char* clip_global_norm(const ClipGlobalNormArgs* args, DType norm_dtype, void* norm) {
  return Try([&] { cuda::ClipGlobalNorm(*args, norm_dtype, norm, DefaultStream()); });
}
}
