#include "dispatch/gpu.h"

#include "src_cuda/backend/backend.h"
#include "src_cuda/backend/clip.h"
#include "src_cuda/cudnn/batch_norm.h"
#include "src_cuda/runtime/own_stream.h"
#include "src_cuda/selftest/proof.h"

namespace mxop::cuda {
namespace {

template <class Kernel>
void RunOne(const void* args, Backend& backend) {
  Kernel::Run(*static_cast<const typename Kernel::Args*>(args), backend);
}

template <class... Kernels>
auto FindKernel(KernelList<Kernels...>, int index) {
  static constexpr void (*kTable[])(const void*, Backend&) = {RunOne<Kernels>...};
  return kTable[index];
}

}  // namespace

Work ThroughCudnn(int index, const void* args, const Stream& stream) {
  const auto* batch_norm = static_cast<const BatchNormArgs*>(args);
  if (index == kIndexOf<BatchNormForward>) return CudnnForward(*batch_norm, stream);
  if (index == kIndexOf<BatchNormBackward>) return CudnnBackward(*batch_norm, stream);
  return {};
}

Work OwnWork(int index, const void* args) {
  return [=](Queue& queue) {
    Backend backend(queue);
    FindKernel(AllKernels(), index)(args, backend);
    return true;
  };
}

bool RunKernel(int index, const void* args, const Stream& stream) {
  Proof& proof = Proof::Of(stream.gpu, ScriptOf(index));
  const auto run = [&](const Work& work) {
    if (!work) return false;
    const Rehearsal rehearsal = Queue::Rehearse(work);
    return proof.Admits(rehearsal.launches, stream) && Queue::Run(work, stream, rehearsal);
  };
  if (proof.failed()) return false;
  Work through_cudnn;
  try {
    through_cudnn = ThroughCudnn(index, args, stream);
  } catch (const std::runtime_error& error) {
    proof.Fail(stream.gpu, error.what());
  }
  return run(through_cudnn) || run(OwnWork(index, args));
}

bool ProveClipping(Gpu& gpu) {
  static std::mutex mutex;
  static auto& proven = *new std::map<const Gpu*, bool>;
  const std::lock_guard lock(mutex);
  const auto [known, is_new] = proven.try_emplace(&gpu, false);
  if (!is_new) return known->second;
  Proof& proof = Proof::Of(gpu, kClippingScript);
  const Span spans[] = {
      {DType::kFloat16, nullptr, 1}, {DType::kFloat32, nullptr, 1}, {DType::kFloat64, nullptr, 1}};
  const Rehearsal rehearsal = Queue::Rehearse(Clipping({spans, 3, 1}, DType::kFloat32, nullptr));
  try {
    known->second = proof.Admits(rehearsal.launches, OwnStream(gpu).stream());
  } catch (const std::runtime_error& error) {
    proof.Fail(gpu, error.what());
  }
  return known->second;
}

}  // namespace mxop::cuda
