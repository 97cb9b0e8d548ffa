#include "src_cuda/backend/clip.h"

#include "src_cuda/device/clip.h"

#include "src_cuda/backend/visit.h"

namespace mxop::cuda {
namespace {

// Calls visit(table, chunks) with as few tables as hold all the arrays.
template <class Visitor>
void ForEachTable(const ClipGlobalNormArgs& args, Visitor&& visit) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    VisitGpuFloat(dtype, [&](auto element) {
      using T = decltype(element);
      ArrayTable<T> table{};
      uint32_t chunks = 0;
      for (const Span& span : args) {
        if (span.dtype != dtype || span.size == 0) continue;
        chunks += DivideUp(span.size, kChunkElements<T>);
        const uint32_t last_size = (span.size - 1) % kChunkElements<T> + 1;
        table.entries[table.count++] = {static_cast<T*>(span.data), chunks, last_size};
        if (table.count < ArrayTable<T>::kMost) continue;
        visit(table, chunks);
        table.count = chunks = 0;
      }
      if (table.count) visit(table, chunks);
    });
  }
}

template <class T>
void LaunchNorms(const ArrayTable<T>& table, int64_t chunks, double* norms, const Stream& stream) {
  stream.Launch(chunks, ChunkNorms<T>{table, norms});
}

template <class T>
void LaunchScale(const ArrayTable<T>& table, int64_t chunks, const double* norm, double max_norm,
                 const Stream& stream) {
  stream.Launch(chunks, ScaleChunks<T>{table, norm, max_norm});
}

}  // namespace

void ClipGlobalNorm(const ClipGlobalNormArgs& args, DType norm_dtype, void* norm,
                    const Stream& stream) {
  int64_t count = 0;
  ForEachTable(args, [&](const auto&, int64_t chunks) { count += chunks; });
  const bool rounds = norm_dtype == DType::kFloat32;
  Scratch scratch(stream);
  const auto norms = scratch.Add<double>(count), exact = scratch.Add<double>(rounds);

  double* next = scratch.At(norms);
  ForEachTable(args, [&](const auto& table, int64_t chunks) {
    LaunchNorms(table, chunks, next, stream);
    next += chunks;
  });
  double* total = rounds ? scratch.At(exact) : static_cast<double*>(norm);
  float* rounded = rounds ? static_cast<float*>(norm) : nullptr;
  stream.Launch(1, TotalNorm{{scratch.At(norms), count}, total, rounded});
  ClipByNorm(args, total, stream);
}

void ClipByNorm(const ClipGlobalNormArgs& args, const double* norm, const Stream& stream) {
  if (std::isinf(args.max_norm)) return;
  ForEachTable(args, [&](const auto& table, int64_t chunks) {
    LaunchScale(table, chunks, norm, args.max_norm, stream);
  });
}

}  // namespace mxop::cuda
