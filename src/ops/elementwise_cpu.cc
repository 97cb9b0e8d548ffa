#include "ops/elementwise.h"

#include <algorithm>

#include "cpu/huge_pages.h"
#include "cpu/math.h"
#include "cpu/parallel.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using V = Vec<float>;

constexpr uint32_t kSignBit = 0x80000000;

MXOP_INLINE V Magnitude(V x) { return V(Bits32(x) & ~kSignBit); }
MXOP_INLINE V Exp(V d) { return VectorMath<float>::Exp(d); }

// The constant term comes first.
template <int kTerms>
MXOP_INLINE V Polynomial(const float (&terms)[kTerms], V x) {
  V sum = Broadcast(terms[kTerms - 1]);
  Unrolled<kTerms - 1>([&](int k) MXOP_INLINE_LAMBDA { sum = sum * x + terms[kTerms - 2 - k]; });
  return sum;
}

template <bool kIsBackward>
MXOP_INLINE V Gelu(V x) {
  // Phi(-a) = exp(-a^2 / 2) * t * P(t). P is a fit with the least relative error, of 0.6 epsilons.
  static constexpr float kTail[] = {0.0997886437f, 0.0986629547f, 0.102730668f,
                                    0.0368140121f, 0.192800334f,  -0.193012983f,
                                    0.285101975f,  -0.147534263f, 0.0246486246f};
  constexpr float kEnd = 15;  // from where the tail is zero
  const V size = Magnitude(x), a = size > kEnd ? Broadcast(kEnd) : size;
  const V t = 1 - a / (4 + a);  // which is 1 / (1 + a / 4), with less rounding near zero
  const V bell = Exp(a * a * -0.5f), ratio = t * Polynomial(kTail, t);
  if (!kIsBackward) return (x > 0 ? x : V{}) - a * ratio * bell;
  const V on_the_left = (ratio - a * 0.398942280f) * bell;  // that is 1 / sqrt(2 pi)
  return x < 0 ? on_the_left : 1 - on_the_left;
}

MXOP_INLINE V Sigmoid(V x) {
  const V small = Exp(-Magnitude(x));
  return (x < 0 ? small : Broadcast(1.f)) / (1 + small);
}

MXOP_INLINE V Tanh(V x) {
  // Near zero, where 1 - exp would cancel, tanh(a) = a + a^3 * P(a^2).
  static constexpr float kNearZero[] = {-0.333333289f, 0.133327699f, -0.0538509251f, 0.0209972267f,
                                        -0.00609675115f};
  const V a = Magnitude(x), small = Exp(-2 * a), square = a * a;
  const V size =
      a < 0.625f ? a + a * square * Polynomial(kNearZero, square) : (1 - small) / (1 + small);
  return V(Bits32(size) | (Bits32(x) & kSignBit));
}

template <class Extent>
MXOP_INLINE void Put(Output out, int64_t index, V value, Extent extent) {
  float* const to = static_cast<float*>(out.data) + index;
  Store<float>(to, out.adds() ? value + Load<float>(to, extent) : value, extent);
}

template <class Function>
void Map(const Operands& operands, int threads, Function function) {
  const int64_t size = operands.view.size(), vectors = DivideUp(size, kLanes<float>);
  AdviseHugePages(operands.out, size * sizeof(float));
  ParallelFor(vectors, ThreadsFor(size, threads), [&](int64_t first, int64_t last) {
    const int64_t begin = first * kLanes<float>, end = std::min(last * kLanes<float>, size);
    const float* const x = static_cast<const float*>(operands.x) + begin;
    const float* const dy = static_cast<const float*>(operands.dy) + begin;
    const Output out = operands.out;
    ForEachVector<float>(end - begin, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      Put(out, begin + i, function(Load<float>(x + i, extent), Load<float>(dy + i, extent)),
          extent);
    });
  });
}

// ---- Broadcasting. One thread sums each channel, in float64 and in order.

using BroadcastArgs = BroadcastBackward::Args;

constexpr int64_t kPanelLanes = 512;

// Writes one vector of dlarge, and adds its terms of dsmall to the totals.
template <class Extent>
MXOP_INLINE void Spread(const BroadcastArgs& args, int64_t index, Extent extent, V factor,
                        double* totals) {
  const V dy = Load<float>(args.dy + index, extent);
  if (args.dsmall.wanted()) {
    AddToTotals<float>(totals, args.large ? dy * Load<float>(args.large + index, extent) : dy);
  }
  if (args.dlarge.wanted()) Put(args.dlarge, index, dy * factor, extent);
}

// For a view of one lane.
void SpreadPlane(const BroadcastArgs args, int64_t plane) {
  const View view = args.view;
  const V factor = Broadcast(args.small ? args.small[plane] : args.large_sign);
  double totals[kLanes<float>] = {};
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    const int64_t start = (outer * view.planes + plane) * view.inner;
    ForEachVector<float>(view.inner, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      Spread(args, start + i, extent, factor, totals);
    });
  }
  args.dsmall.Put<float>(plane, args.small_sign * SumTotals<float>(totals));
}

void SpreadPanel(const BroadcastArgs args, int64_t plane, int64_t lane) {
  const View view = args.view;
  const int64_t width = std::min(kPanelLanes, view.lanes - lane), first = plane * view.lanes + lane;
  double totals[kPanelLanes];
  std::fill_n(totals, RoundUp(width, kLanes<float>), 0.0);
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    for (int64_t inner = 0; inner < view.inner; ++inner) {
      const int64_t start =
          ((outer * view.planes + plane) * view.inner + inner) * view.lanes + lane;
      ForEachVector<float>(width, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
        const V factor =
            args.small ? Load<float>(args.small + first + i, extent) : Broadcast(args.large_sign);
        Spread(args, start + i, extent, factor, totals + i);
      });
    }
  }
  for (int64_t i = 0; i < width; ++i)
    args.dsmall.Put<float>(first + i, args.small_sign * totals[i]);
}

}  // namespace

void MapUnary::Run(const Args& args, cpu::Context& context) {
  const auto map = [&](auto forward, auto backward) {
    args.is_backward ? Map(args.operands, context.threads, backward)
                     : Map(args.operands, context.threads, forward);
  };
  if (args.op == UnaryOp::kGelu) {
    map([](V x, V) { return Gelu<false>(x); }, [](V x, V dy) { return dy * Gelu<true>(x); });
  } else if (args.op == UnaryOp::kSigmoid) {
    map([](V x, V) { return Sigmoid(x); }, [](V y, V dy) { return dy * (y * (1 - y)); });
  } else {
    map([](V x, V) { return Tanh(x); }, [](V y, V dy) { return dy * ((1 - y) * (1 + y)); });
  }
}

void BroadcastBackward::Run(const Args& args, cpu::Context& context) {
  const View view = args.view;
  const int64_t panels = DivideUp(view.lanes, kPanelLanes);
  AdviseHugePages(args.dlarge, view.size() * sizeof(float));
  ParallelFor(view.planes * panels, ThreadsFor(view.size(), context.threads),
              [&](int64_t at, int64_t end) {
                for (; at < end; ++at) {
                  view.lanes == 1 ? SpreadPlane(args, at)
                                  : SpreadPanel(args, at / panels, at % panels * kPanelLanes);
                }
              });
}

MXOP_CPU_KERNEL(MapUnary);
MXOP_CPU_KERNEL(BroadcastBackward);

}  // namespace mxop
