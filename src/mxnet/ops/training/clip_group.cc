#include "mxnet/ops/training/clip_group.h"

#include <algorithm>

#include "mxnet/abi/abi.h"
#include "mxnet/binding/call.h"
#include "mxnet/binding/gpu.h"
#include "mxnet/binding/jobs.h"
#include "src_cuda/backend/clip.h"

namespace mxop {

using mxnet::NDArray;
using mxnet::RunContext;
using mxnet::engine::VarHandle;

namespace {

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

double ValueOf(const MaxNorm& max_norm) {
  if (max_norm.array.is_none()) return max_norm.number;
  const double value = *static_cast<const double*>(DataOf(max_norm.array));
  if (value >= 0) return value;
  throw std::invalid_argument("max_norm must be a number that is zero or more, but is " +
                              std::to_string(value));
}

bool BorrowsMemory(const NDArray& array) {
  const abi::Memory memory = abi::MemoryOf(array);
  return memory.address && !memory.owner;
}

}  // namespace

struct ClipGroup::Members {
  std::vector<NDArray> arrays;
  std::vector<VarHandle> variables;

  // Only for use in a job: until then, layouts and sparse sizes may change.
  std::vector<Span> Spans() const {
    for (const NDArray& array : arrays) {
      // A slice of blocked memory is not contiguous.
      if (!LayoutOf(array)) abi::MakePlainInPlace(array);
    }
    std::vector<Span> spans;
    spans.reserve(arrays.size());
    for (const NDArray& array : arrays) spans.push_back(StoredValues(array));
    // Slices of one array share its variable. DLPack's aliases do not, but they borrow.
    const bool may_overlap = variables.size() < arrays.size() ||
                             std::any_of(arrays.begin(), arrays.end(), BorrowsMemory);
    if (may_overlap) TrimOverlaps(spans);
    return spans;
  }
};

ClipGroup::ClipGroup(mxnet::Context context, std::vector<NDArray> arrays) : context_(context) {
  std::vector<VarHandle> written, read;
  written.reserve(arrays.size());
  for (const NDArray& array : arrays) written.push_back(array.var());
  mxnet::Engine::Get()->DeduplicateVarHandle(&read, &written);
  members_ = std::make_shared<Members>(Members{std::move(arrays), std::move(written)});
}

template <class OnCpu, class OnGpu>
void ClipGroup::Push(const NDArray& norm, const MaxNorm& max_norm, OnCpu on_cpu,
                     OnGpu on_gpu) const {
  std::vector<VarHandle> written = members_->variables;
  written.push_back(norm.var());
  cuda::Gpu* gpu = context_.dev_mask() == mshadow::gpu::kDevMask ? StartedGpu(context_) : nullptr;
  mxnet::Resource temp_space;
  if (gpu) {
    temp_space =
        mxnet::ResourceManager::Get()->Request(context_, mxnet::ResourceRequest::kTempSpace);
    written.push_back(temp_space.var);
  }
  std::vector<VarHandle> read;
  if (!max_norm.array.is_none()) read.push_back(max_norm.array.var());
  const auto job = [=, members = members_](const RunContext& run) {
    const std::vector<Span> spans = members->Spans();
    const ClipGlobalNormArgs args{spans.data(), int64_t(spans.size()), ValueOf(max_norm)};
    if (!gpu) return on_cpu(args, norm);
    on_gpu(args, norm, StreamOf(*gpu, run, temp_space));
    FinishGpuJob(run);
  };
  PushJob("mxop_clip_global_norm", context_, std::move(read), std::move(written), job);
}

NDArray ClipGroup::Clip(const MaxNorm& max_norm, int norm_dtype) const {
  const NDArray result(mxnet::TShape(1, 1), context_, true, norm_dtype);
  const auto on_cpu = [](const ClipGlobalNormArgs& args, const NDArray& norm) {
    double value;
    cpu::Context context = CpuContext();
    cpu::Run<ClipGlobalNorm>({args, &value, false}, context);
    const Output out = PlainOutput(norm, mxnet::kWriteTo);
    DTypeOf(norm) == DType::kFloat64 ? out.Put<double>(0, value) : out.Put<float>(0, value);
  };
  const auto on_gpu = [](const auto& args, const NDArray& norm, const cuda::Stream& stream) {
    cuda::QueueClipping(args, DTypeOf(norm), DataOf(norm), stream);
  };
  Push(result, max_norm, on_cpu, on_gpu);
  return result;
}

void ClipGroup::ClipBy(const NDArray& given, const MaxNorm& max_norm) const {
  const auto on_cpu = [](const ClipGlobalNormArgs& args, const NDArray& norm) {
    cpu::Context context = CpuContext();
    cpu::Run<ClipGlobalNorm>({args, static_cast<double*>(DataOf(norm)), true}, context);
  };
  const auto on_gpu = [](const auto& args, const NDArray& norm, const cuda::Stream& stream) {
    cuda::ClipByNorm(args, static_cast<const double*>(DataOf(norm)), stream);
  };
  Push(given, max_norm, on_cpu, on_gpu);
}

}  // namespace mxop
