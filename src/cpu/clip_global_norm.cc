#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/runs.h"

namespace mxop::cpu {
namespace {

constexpr int64_t kChunkElements = 1 << 15;

struct Chunk {
  Span span;
  int64_t start;  // the number of elements in all earlier chunks
  Wide squares;
};

std::vector<Chunk> CutIntoChunks(const ClipGlobalNormArgs& args) {
  std::vector<Chunk> chunks;
  chunks.reserve(args.count);
  int64_t start = 0;
  for (const Span& span : args) {
    for (int64_t done = 0; done < span.size; done += kChunkElements) {
      char* data = static_cast<char*>(span.data) + done * SizeOf(span.dtype);
      const int64_t size = std::min(kChunkElements, span.size - done);
      chunks.push_back({{span.dtype, data, size}, start, 0});
      start += size;
    }
  }
  return chunks;
}

// Calls visit(element, chunk). Threads get equal numbers of elements, not of chunks.
template <class Visitor>
void ForEachChunk(std::vector<Chunk>& chunks, int threads, bool backwards, Visitor&& visit) {
  const int64_t size = chunks.back().start + chunks.back().span.size;
  const auto first_from = [&](int64_t element) {
    return std::partition_point(chunks.begin(), chunks.end(),
                                [&](const Chunk& chunk) { return chunk.start < element; });
  };
  ParallelFor(size, ThreadsFor(size, threads), [&](int64_t begin, int64_t end) {
    const auto first = first_from(begin), last = first_from(end);
    for (int64_t i = 0; i < last - first; ++i) {
      Chunk& chunk = backwards ? last[-1 - i] : first[i];
      VisitFloat(chunk.span.dtype, [&](auto element) { visit(element, chunk); });
    }
  });
}

template <class T, class A>
Streams<T, A, ClipFormula> InPlace(const Span& span) {
  const Operands operands{span.dtype, {}, span.data, span.data, {span.data, Request::kWrite}};
  return Streams<T, A, ClipFormula>::Of(operands);
}

template <class T, class A>
Total<A> SumSquares(const Span& span) {
  Total<A> totals[1][kLanes<A>] = {};
  SumRun(InPlace<T, A>(span), 0, span.size, Vec<A>{}, totals);
  return SumTotals<A>(totals[0]);
}

template <class T, class A>
void Scale(const Span& span, A factor) {
  const Vec<A> factors[] = {Broadcast(factor)};
  MapRun(InPlace<T, A>(span), 0, span.size, Vec<A>{}, factors);
}

template <class T>
bool IsFinite(const Span& span) {
  const T* data = static_cast<const T*>(span.data);
  return std::all_of(data, data + span.size,
                     [](T value) { return std::isfinite(Convert<Compute<T>>(value)); });
}

Wide TotalSquares(const std::vector<Chunk>& chunks) {
  Wide total = 0;
  for (const Chunk& chunk : chunks) total += chunk.squares;
  return total;
}

Wide GlobalNorm(std::vector<Chunk>& chunks, int threads) {
  ForEachChunk(chunks, threads, false, [](auto element, Chunk& chunk) {
    using T = decltype(element);
    const double squares = SumSquares<T, Compute<T>>(chunk.span);
    const bool overflowed = std::isinf(squares) && IsFinite<T>(chunk.span);
    chunk.squares = overflowed ? SumSquares<T, Wide>(chunk.span) : squares;
  });
  // Underflow matters only if the whole sum is tiny.
  const Wide total = TotalSquares(chunks);
  if (!(total < 1) || SoundSquares<float>(total)) return std::sqrt(total);
  ForEachChunk(chunks, threads, false, [](auto element, Chunk& chunk) {
    chunk.squares = SumSquares<decltype(element), Wide>(chunk.span);
  });
  return std::sqrt(TotalSquares(chunks));
}

void ScaleChunks(std::vector<Chunk>& chunks, Wide factor, int threads) {
  if (factor == 1) return;
  // Backwards, because what was summed last is the most likely to be in cache.
  ForEachChunk(chunks, threads, true, [factor](auto element, const Chunk& chunk) {
    using T = decltype(element);
    Fits<Compute<T>>(factor) ? Scale<T, Compute<T>>(chunk.span, factor)
                             : Scale<T, Wide>(chunk.span, factor);
  });
}

}  // namespace

double ClipGlobalNorm(const ClipGlobalNormArgs& args, int threads) {
  std::vector<Chunk> chunks = CutIntoChunks(args);
  if (chunks.empty()) return 0;
  const Wide norm = GlobalNorm(chunks, threads);
  ScaleChunks(chunks, ClipFactor(norm, args.max_norm), threads);
  return norm;
}

void ClipByNorm(const ClipGlobalNormArgs& args, double norm, int threads) {
  std::vector<Chunk> chunks = CutIntoChunks(args);
  if (!chunks.empty()) ScaleChunks(chunks, ClipFactor<Wide>(norm, args.max_norm), threads);
}

}  // namespace mxop::cpu
