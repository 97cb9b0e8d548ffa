#include "cpu/clip.h"

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/runs.h"

namespace mxop::cpu {
namespace {

constexpr int64_t kSegmentElements = 1 << 15;

struct Segment {
  Span span;
  int64_t start;  // the number of elements in all earlier segments
  Wide squares;
};

std::vector<Segment> CutIntoSegments(const ClipGlobalNormArgs& args) {
  std::vector<Segment> segments;
  segments.reserve(args.count);
  int64_t start = 0;
  for (const Span& span : args) {
    for (int64_t done = 0; done < span.size; done += kSegmentElements) {
      char* data = static_cast<char*>(span.data) + done * SizeOf(span.dtype);
      const int64_t size = std::min(kSegmentElements, span.size - done);
      segments.push_back({{span.dtype, data, size}, start, 0});
      start += size;
    }
  }
  return segments;
}

// Calls visit(element, segment). Threads get equal numbers of elements, not of segments.
template <class Visitor>
void ForEachSegment(std::vector<Segment>& segments, int threads, bool backwards, Visitor&& visit) {
  const int64_t size = segments.back().start + segments.back().span.size;
  const auto first_from = [&](int64_t element) {
    return std::partition_point(segments.begin(), segments.end(),
                                [&](const Segment& segment) { return segment.start < element; });
  };
  ParallelFor(size, ThreadsFor(size, threads), [&](int64_t begin, int64_t end) {
    const auto first = first_from(begin), last = first_from(end);
    for (int64_t i = 0; i < last - first; ++i) {
      Segment& segment = backwards ? last[-1 - i] : first[i];
      VisitFloat(segment.span.dtype, [&](auto element) { visit(element, segment); });
    }
  });
}

template <class T, class A, class Step>
Elements<T, A, Step> InPlace(const Span& span) {
  const Operands operands{span.dtype, {}, span.data, span.data, {span.data, Request::kWrite}};
  return Elements<T, A, Step>::Of(operands);
}

template <class T, class A>
Total<A> SquaresOf(const Span& span) {
  Total<A> totals[1][kLanes<A>] = {};
  SumRun(InPlace<T, A, SumSquares>(span), 0, span.size, Vec<A>{}, totals);
  return SumTotals<A>(totals[0]);
}

template <class T, class A>
void Scale(const Span& span, A factor) {
  const Vec<A> factors[] = {Broadcast(factor)};
  MapRun(InPlace<T, A, MapScale>(span), 0, span.size, Vec<A>{}, factors);
}

template <class T>
bool IsFinite(const Span& span) {
  const T* data = static_cast<const T*>(span.data);
  return std::all_of(data, data + span.size,
                     [](T value) { return std::isfinite(Convert<Compute<T>>(value)); });
}

Wide TotalSquares(const std::vector<Segment>& segments) {
  Wide total = 0;
  for (const Segment& segment : segments) total += segment.squares;
  return total;
}

Wide GlobalNorm(std::vector<Segment>& segments, int threads) {
  ForEachSegment(segments, threads, false, [](auto element, Segment& segment) {
    using T = decltype(element);
    const double squares = SquaresOf<T, Compute<T>>(segment.span);
    const bool overflowed = std::isinf(squares) && IsFinite<T>(segment.span);
    segment.squares = overflowed ? SquaresOf<T, Wide>(segment.span) : squares;
  });
  // Underflow matters only if the whole sum is tiny.
  const Wide total = TotalSquares(segments);
  if (!(total < 1) || SoundSquares<float>(total)) return std::sqrt(total);
  ForEachSegment(segments, threads, false, [](auto element, Segment& segment) {
    segment.squares = SquaresOf<decltype(element), Wide>(segment.span);
  });
  return std::sqrt(TotalSquares(segments));
}

void ScaleSegments(std::vector<Segment>& segments, Wide factor, int threads) {
  if (factor == 1) return;
  // Backwards, because what was summed last is the most likely to be in cache.
  ForEachSegment(segments, threads, true, [factor](auto element, const Segment& segment) {
    using T = decltype(element);
    Fits<Compute<T>>(factor) ? Scale<T, Compute<T>>(segment.span, factor)
                             : Scale<T, Wide>(segment.span, factor);
  });
}

}  // namespace

double ClipGlobalNorm(const ClipGlobalNormArgs& args, int threads) {
  std::vector<Segment> segments = CutIntoSegments(args);
  if (segments.empty()) return 0;
  const Wide norm = GlobalNorm(segments, threads);
  ScaleSegments(segments, ClipFactor(norm, args.max_norm), threads);
  return norm;
}

void ClipByNorm(const ClipGlobalNormArgs& args, double norm, int threads) {
  std::vector<Segment> segments = CutIntoSegments(args);
  if (!segments.empty()) ScaleSegments(segments, ClipFactor<Wide>(norm, args.max_norm), threads);
}

}  // namespace mxop::cpu
