// The C entry point behind gluon_utils.clip_global_norm. It pushes one job to MXNet's engine for
// any number of arrays. A registered operator would infer shapes and copy each handle repeatedly.
#include <mxnet/c_api.h>

#include <algorithm>
#include <memory>

#include "cpu/kernels.h"
#include "mxnet/abi.h"
#include "mxnet/arguments.h"
#include "mxnet/arrays.h"

namespace mxop {
namespace {

using mxnet::NDArray;

struct Job {
  std::vector<NDArray> arrays;
  NDArray norm;
  double max_norm;
  bool shares_memory;
};

// The order of the elements does not matter, so blocked and sparse arrays are used as they are.
Span StoredValues(const NDArray& array) {
  if (array.storage_type() == mxnet::kDefaultStorage) {
    return {DTypeOf(array), DataOf(array), int64_t(array.shape().Size())};
  }
  if (!array.storage_initialized()) return {DTypeOf(array), nullptr, 0};
  return {DTypeOf(array), array.data().dptr_, int64_t(array.storage_shape().Size())};
}

// Leaves each element in one span only. The spans keep their order, and so does the sum.
void TrimOverlaps(std::vector<Span>& spans) {
  std::vector<Span*> by_address;
  for (Span& span : spans) by_address.push_back(&span);
  std::stable_sort(by_address.begin(), by_address.end(),
                   [](const Span* a, const Span* b) { return std::less()(a->data, b->data); });
  uintptr_t covered = 0;
  for (Span* span : by_address) {
    const auto begin = reinterpret_cast<uintptr_t>(span->data);
    const int64_t bytes = SizeOf(span->dtype);
    const int64_t repeated =
        covered > begin ? std::min<int64_t>((covered - begin) / bytes, span->size) : 0;
    covered = std::max<uintptr_t>(covered, begin + span->size * bytes);
    span->data = static_cast<char*>(span->data) + repeated * bytes;
    span->size -= repeated;
  }
}

void RunJob(void*, void* pointer) {
  const Job& job = *static_cast<Job*>(pointer);
  for (const NDArray& array : job.arrays) {
    // A slice of blocked memory is not contiguous.
    if (array.IsMKLDNNData() && Layout::Of(array).opaque()) abi::MakePlainInPlace(array);
  }
  ClipGlobalNormArgs args{{}, job.max_norm};
  args.spans.reserve(job.arrays.size());
  for (const NDArray& array : job.arrays) args.spans.push_back(StoredValues(array));
  if (job.shares_memory) TrimOverlaps(args.spans);
  const double norm = cpu::ActiveKernels().clip_global_norm(args, abi::ThreadCount());
  const Output out = OutputOf(job.norm, mxnet::kWriteTo);
  DTypeOf(job.norm) == DType::kFloat64 ? out.Put<double>(0, norm) : out.Put<float>(0, norm);
}

// Returns null, having done nothing, if an array is on a GPU.
NDArrayHandle PushJob(const NDArrayHandle* handles, size_t count, double max_norm, bool float64) {
  auto job = std::make_unique<Job>();
  job->max_norm = max_norm;
  job->arrays.reserve(count);
  std::vector<mxnet::engine::VarHandle> written, read;
  written.reserve(count + 1);
  for (size_t i = 0; i < count; ++i) {
    const NDArray& array = job->arrays.emplace_back(*static_cast<NDArray*>(handles[i]));
    if (array.is_none() || !mxnet::shape_is_known(array.shape())) {
      throw std::invalid_argument("arrays[" + std::to_string(i) + "] has no shape yet");
    }
    if (!IsFloat(DTypeOf(array))) {
      throw std::invalid_argument("arrays[" + std::to_string(i) +
                                  "] must have a floating-point dtype, but has dtype " +
                                  DTypeName(array.dtype()));
    }
    if (array.ctx().dev_mask() != mshadow::cpu::kDevMask) return nullptr;
    float64 |= DTypeOf(array) == DType::kFloat64;
    written.push_back(array.var());
  }
  mxnet::Engine::Get()->DeduplicateVarHandle(&read, &written);
  job->shares_memory = written.size() < count;

  const mxnet::Context context = mxnet::Context::CPU(job->arrays.front().ctx().dev_id);
  job->norm =
      NDArray(mxnet::TShape(1, 1), context, true, float64 ? mshadow::kFloat64 : mshadow::kFloat32);
  written.push_back(job->norm.var());
  auto norm = std::make_unique<NDArray>(job->norm);
  const auto delete_job = [](void* pointer) { delete static_cast<Job*>(pointer); };
  if (MXEnginePushSync(RunJob, job.release(), delete_job, &context, nullptr, 0, written.data(),
                       written.size(), nullptr, 0, "mxop_clip_global_norm") != 0) {
    throw std::runtime_error(MXGetLastError());
  }
  return norm.release();
}

}  // namespace
}  // namespace mxop

// Needs at least one array. Sets *norm to a new NDArray, or to null if an array is on a GPU. The
// norm is float64 if `float64` is set or an array is. Returns null, or the text of an error.
extern "C" const char* mxop_clip_global_norm(const NDArrayHandle* arrays, size_t count,
                                             double max_norm, int float64, NDArrayHandle* norm) {
  thread_local std::string message;
  try {
    mxop::abi::CheckBuild();
    mxop::cpu::ActiveKernels();
    *norm = mxop::PushJob(arrays, count, max_norm, float64);
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}
