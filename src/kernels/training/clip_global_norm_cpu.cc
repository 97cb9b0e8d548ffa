#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/many_tensors.h"
#include "cpu/sweep/runs.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/training/clip_global_norm.h"

namespace mxop {
namespace {

using namespace cpu;
using Order = ManyTensors::Order;

// Calls visit(element, span, index) for each segment.
template <class Visitor>
void ForEachSpan(const ClipGlobalNormArgs& args, const ManyTensors& tensors, int threads,
                 Order order, Visitor&& visit) {
  tensors.ForEach(threads, order, [&](const ManyTensors::Segment& segment) {
    const Span& whole = args.spans[segment.tensor];
    VisitFloat(whole.dtype, [&](auto element) {
      void* data = static_cast<decltype(element)*>(whole.data) + segment.begin;
      visit(element, Span{whole.dtype, data, segment.size}, segment.index);
    });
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

Wide GlobalNorm(const ClipGlobalNormArgs& args, const ManyTensors& tensors, int threads) {
  std::vector<Wide> squares(tensors.segment_count());
  const auto sum_of = [&](auto squares_of) {
    ForEachSpan(args, tensors, threads, Order::kForwards,
                [&](auto element, const Span& span, int64_t index) {
                  squares[index] = squares_of(element, span);
                });
    return std::accumulate(squares.begin(), squares.end(), Wide(0));
  };
  const Wide total = sum_of([](auto element, const Span& span) {
    using T = decltype(element);
    const double quick = SquaresOf<T, Compute<T>>(span);
    const bool overflowed = std::isinf(quick) && IsFinite<T>(span);
    return overflowed ? SquaresOf<T, Wide>(span) : quick;
  });
  // Underflow matters only if the whole sum is tiny.
  if (!(total < 1) || SquaresAreAccurate<float>(total)) return std::sqrt(total);
  return std::sqrt(sum_of(
      [](auto element, const Span& span) { return SquaresOf<decltype(element), Wide>(span); }));
}

void ScaleAll(const ClipGlobalNormArgs& args, const ManyTensors& tensors, Wide norm, int threads) {
  const Wide factor = ClipFactor(norm, args.max_norm);
  if (factor == 1) return;
  // Backwards, because what was summed last is the most likely to be in cache.
  ForEachSpan(args, tensors, threads, Order::kBackwards,
              [factor](auto element, const Span& span, int64_t) {
                using T = decltype(element);
                IsRepresentable<Compute<T>>(factor) ? Scale<T, Compute<T>>(span, factor)
                                                    : Scale<T, Wide>(span, factor);
              });
}

}  // namespace

void ClipGlobalNorm::Run(const Args& args, Context& context) {
  const ManyTensors tensors(args.clip.spans, args.clip.count);
  const Wide norm =
      args.norm_is_given ? *args.norm : GlobalNorm(args.clip, tensors, context.threads);
  ScaleAll(args.clip, tensors, norm, context.threads);
  *args.norm = norm;
}

MXOP_CPU_KERNEL(ClipGlobalNorm);

}  // namespace mxop
