#include "src_cuda/backend/clip.h"

#include "src_cuda/backend/visit.h"
#include "src_cuda/device/clip.h"

namespace mxop::cuda {
namespace {

// Calls visit(table, segments) with as few tables as hold all the arrays.
template <class Visitor>
void ForEachTable(const ClipGlobalNormArgs& args, Visitor&& visit) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    VisitGpuFloat(dtype, [&](auto element) {
      using T = decltype(element);
      ArrayTable<T> table{};
      uint32_t segments = 0;
      for (const Span& span : args) {
        if (span.dtype != dtype || span.size == 0) continue;
        segments += DivideUp(span.size, kSegmentElements<T>);
        const uint32_t last_size = (span.size - 1) % kSegmentElements<T> + 1;
        table.entries[table.count++] = {static_cast<T*>(span.data), segments, last_size};
        if (table.count < ArrayTable<T>::kMost) continue;
        visit(table, segments);
        table.count = segments = 0;
      }
      if (table.count) visit(table, segments);
    });
  }
}

template <class T>
void LaunchNorms(const ArrayTable<T>& table, int64_t segments, double* norms, Queue& queue) {
  queue.Launch(segments, SegmentNorms<T>{table, norms});
}

template <class T>
void LaunchScale(const ArrayTable<T>& table, int64_t segments, const double* norm, double max_norm,
                 Queue& queue) {
  queue.Launch(segments, ScaleSegments<T>{table, norm, max_norm});
}

void Scale(const ClipGlobalNormArgs& args, const double* norm, Queue& queue) {
  if (std::isinf(args.max_norm)) return;
  ForEachTable(args, [&](const auto& table, int64_t segments) {
    LaunchScale(table, segments, norm, args.max_norm, queue);
  });
}

}  // namespace

Work Clipping(const ClipGlobalNormArgs& args, DType norm_dtype, void* norm) {
  return [=](Queue& queue) {
    int64_t count = 0;
    ForEachTable(args, [&](const auto&, int64_t segments) { count += segments; });
    const bool rounds = norm_dtype == DType::kFloat32;
    double* const norms = queue.Allocate<double>(count);
    double* next = norms;
    ForEachTable(args, [&](const auto& table, int64_t segments) {
      LaunchNorms(table, segments, next, queue);
      next += segments;
    });
    double* total = rounds ? queue.Allocate<double>(1) : static_cast<double*>(norm);
    float* rounded = rounds ? static_cast<float*>(norm) : nullptr;
    queue.Launch(1, TotalNorm{{norms, count}, total, rounded});
    Scale(args, total, queue);
    return true;
  };
}

void QueueClipping(const ClipGlobalNormArgs& args, DType norm_dtype, void* norm,
                   const Stream& stream) {
  Queue::Run(Clipping(args, norm_dtype, norm), stream);
}

void ClipByNorm(const ClipGlobalNormArgs& args, const double* norm, const Stream& stream) {
  const Work work = [&](Queue& queue) { return Scale(args, norm, queue), true; };
  Queue::Run(work, stream, nullptr);
}

}  // namespace mxop::cuda
