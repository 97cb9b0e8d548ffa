// src_cuda for ctypes, with no MXNet. Each function returns a text that lasts until the next call:
// its result, or an error after a '!'.
#include <dlfcn.h>

#include <sstream>

#include "arguments.h"
#include "dispatch/gpu_kernel.h"
#include "src_cuda/backend/clip.h"
#include "src_cuda/cudnn/batch_norm.h"
#include "src_cuda/runtime/compiler.h"
#include "src_cuda/selftest/self_test.h"

using namespace mxop;

namespace {

// All work goes to the default stream, as PyTorch's does.
struct Session {
  cuda::Gpu gpu;
  cuda::Handle cudnn;
  void* (*workspace)(size_t);
};

Session* session;

const char* Answer(const std::function<std::string()>& work) {
  static std::string text;
  try {
    text = work();
  } catch (const std::exception& error) {
    text = std::string("!") + error.what();
  }
  return text.c_str();
}

cuda::Stream DefaultStream() { return {session->gpu, nullptr, session->cudnn, session->workspace}; }

const cuda::Kernel& KernelAt(int index) { return *cuda::Kernel::All().at(index); }

std::optional<DType> DTypeOf(int number) {
  return number < 0 ? std::nullopt : std::optional(DType(number));
}

// Also checks that the call's self-test launches all that the call does, or it would prove nothing.
template <class Kernel>
std::string RunUntested(const typename Kernel::Args& args) {
  using namespace cuda;
  const Stream stream = DefaultStream();
  if constexpr (std::is_same_v<Kernel, BatchNormForward> ||
                std::is_same_v<Kernel, BatchNormBackward>) {
    const Work work = CudnnWork(Kernel(), args, stream);
    if (work && Queue::Run(work, stream)) return "cudnn";
  }
  static std::map<TestAndDType, std::set<const cuda::Kernel*>> tested;
  const TestAndDType test = TestOf<Kernel>(args);
  if (!tested.count(test)) tested[test] = test.first->Kernels(stream, test.second);
  for (const cuda::Kernel* kernel : Queue::DryRunOf(OwnWork<Kernel>(args)).kernels) {
    if (!tested[test].count(kernel)) return "!its self-test does not launch " + kernel->Name();
  }
  Queue::Run(OwnWork<Kernel>(args), stream);
  return "own";
}

}  // namespace

extern "C" {

// ---- These need no GPU.

const char* kernel_names() {
  return Answer([] {
    std::string names;
    for (const cuda::Kernel* kernel : cuda::Kernel::All()) names += kernel->Name() + '\n';
    return names;
  });
}

const char* kernel_source(int index) {
  return Answer([&] { return KernelAt(index).Source(); });
}

// Returns the PTX. What the driver would be given lasts until the next call.
const char* compile(int index, int architecture, const char** image, size_t* size) {
  return Answer([&] {
    static std::string result;
    std::string ptx;
    result = cuda::Compile(cuda::Nvrtc(RTLD_DEFAULT), KernelAt(index), architecture, &ptx);
    *image = result.data(), *size = result.size();
    return ptx;
  });
}

// ---- The others need this first.

const char* start(int ordinal, cuda::Handle cudnn, void* (*workspace)(size_t)) {
  return Answer([&] {
    session = new Session{{{RTLD_DEFAULT, RTLD_DEFAULT, RTLD_DEFAULT}, ordinal}, cudnn, workspace};
    return session->gpu.identity();
  });
}

const char* load(int index) {
  return Answer([&] {
    DefaultStream().gpu.Function(KernelAt(index));
    return "";
  });
}

// `numbers` is names and numbers in turn. If `tested`, as under MXNet, the result is "served" or
// "refused". If not, no self-test is held, and the result is "cudnn" or "own".
const char* run(const char* name, const char* numbers, bool tested) {
  return Answer([&] {
    Given given;
    std::istringstream words(numbers);
    for (std::string key, number; words >> key >> number;) {
      given.numbers[key] = std::strtod(number.c_str(), nullptr);
    }
    std::string result = "!there is no such kernel";
    ForEachNamedKernel([&](const std::string& known, auto kernel) {
      if (known != name) return;
      using Kernel = decltype(kernel);
      typename Kernel::Args args{};
      Fill(args, given);
      result = !tested                                    ? RunUntested<Kernel>(args)
               : cuda::Run<Kernel>(args, DefaultStream()) ? "served"
                                                          : "refused";
    });
    return result;
  });
}

// `arrays` holds the dtype, address and size of each.
const char* clip_global_norm(const int64_t (*arrays)[3], int count, double max_norm,
                             DType norm_dtype, void* norm) {
  return Answer([&] {
    std::vector<Span> spans;
    for (int i = 0; i < count; ++i) {
      spans.push_back({DType(arrays[i][0]), reinterpret_cast<void*>(arrays[i][1]), arrays[i][2]});
    }
    cuda::QueueClipping({spans.data(), count, max_norm}, norm_dtype, norm, DefaultStream());
    return "";
  });
}

const char* clipping_passes() {
  return Answer([] { return cuda::ClippingPasses(session->gpu) ? "served" : "refused"; });
}

// A line for each.
const char* self_test_names() {
  return Answer([] {
    std::string names;
    for (const cuda::SelfTest* test : cuda::SelfTest::All()) (names += test->operators) += '\n';
    return names;
  });
}

// These take an index into that list, and a dtype or -1.

const char* self_test_kernels(int index, int dtype) {
  return Answer([&] {
    std::string names;
    for (auto* kernel : cuda::SelfTest::All().at(index)->Kernels(DefaultStream(), DTypeOf(dtype))) {
      names += kernel->Name() + '\n';
    }
    return names;
  });
}

// In this process, and whatever the cache says.
const char* run_self_test(int index, int dtype) {
  return Answer([&] {
    return cuda::SelfTest::All().at(index)->Outcome(DefaultStream(), DTypeOf(dtype), [] {});
  });
}
}
