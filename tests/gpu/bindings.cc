// src_cuda for ctypes, with no MXNet. Each function returns null, or the text of an error.
#include <dlfcn.h>

#include "src_cuda/compiler.h"
#include "src_cuda/kernels.h"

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

template <class Operator, class... Arguments>
const char* Queue(Operator* op, const Arguments&... arguments) {
  return Try([&] {
    op(arguments..., cuda::Stream(session->gpu, nullptr, session->cudnn, session->workspace));
  });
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

const char* l2_normalization(const L2NormalizationArgs* args, bool backward) {
  return Queue(backward ? cuda::L2NormalizationBackward : cuda::L2NormalizationForward, *args);
}

const char* batch_norm(const BatchNormArgs* args, bool backward, bool cudnn) {
  return Queue(backward ? cuda::BatchNormBackward : cuda::BatchNormForward, *args, cudnn);
}

const char* sample_norm(const SampleNormArgs* args, bool backward) {
  return Queue(backward ? cuda::SampleNormBackward : cuda::SampleNormForward, *args);
}

const char* normalize(const Operands* operands, const double* mean, int means, const double* std,
                      int stds) {
  return Queue(cuda::Normalize, NormalizeArgs{*operands, {mean, mean + means}, {std, std + stds}});
}

const char* to_tensor(const ToTensorArgs* args, bool backward) {
  return Queue(backward ? cuda::ToTensorBackward : cuda::ToTensorForward, *args);
}

const char* to_normalized_tensor(const ToTensorArgs* image, bool backward, const double* mean,
                                 int means, const double* std, int stds) {
  return Queue(backward ? cuda::ToNormalizedTensorBackward : cuda::ToNormalizedTensorForward,
               ToNormalizedTensorArgs{*image, {mean, mean + means}, {std, std + stds}});
}

const char* clip_global_norm(const ClipGlobalNormArgs* args, DType norm_dtype, void* norm) {
  return Queue(cuda::ClipGlobalNorm, *args, norm_dtype, norm);
}
}
