// order 1   y = sum(|x|)          dx = dy * sign(x)
// order 2   y = sqrt(sum(x^2))    dx = dy * x / y, or 0 where y is
//
// The backward pass starts again from x, since the stored y may have overflowed or lost digits.
#pragma once

#include "core/formula.h"
#include "kernels/reduction/reduction.h"

namespace mxop {

struct NormArgs {
  ReductionArgs reduction;
  int order;
};

// Order 2 needs both: only the magnitudes tell zeros from squares that have underflowed.
struct SumMagnitudesAndSquares : Step<1, false> {
  static constexpr int kCount = 2;

  template <class V>
  static void Add(V* sums, V x, V) {
    // Here and below, a choice between copies keeps a GPU's wide numbers in its registers.
    const V negated = 0 - x;
    sums[0] += x > negated ? V(x) : V(negated);
    sums[1] += x * x;
  }
};

struct MapSign : Step<1, false> {
  static constexpr int kFactors = 1;

  template <class V>
  static V Of(const V* factors, V x, V) {
    const V zero = {};
    return factors[0] * (x > 0 ? zero + 1 : x < 0 ? zero - 1 : zero);
  }
};

// Both forward passes, and order 2's backward pass.
template <class Number>
struct NormFormula {
  using Sums = SumMagnitudesAndSquares;
  using Map = MapScale;
  static constexpr int kResults = 1;
  static constexpr Centering kCentering = Centering::kNone;
  int order;
  const Number* dy;  // null going forward

  template <class A>
  SolveStatus Solve(int64_t channel, Solution<A, NormFormula>& s) const {
    using S = Total<A>;
    const S magnitudes = s.sums[0], length = sqrt(s.sums[1]);
    const bool is_zero = magnitudes == 0, is_sound = is_zero | SquaresAreAccurate<A>(s.sums[1]);
    s.results[0] = order == 1 ? S(magnitudes) : S(length);
    s.factors[0] = 0;
    if (order == 1) return ReadyIf(magnitudes <= std::numeric_limits<S>::max());
    if (!dy) return ReadyIf(is_sound);
    const S head = dy[channel], scale = is_zero ? S(0) : head / length;
    s.factors[0] = scale;
    return ReadyIf(is_sound & IsRepresentable<A>(scale) & (is_zero | (head == 0) | !(scale == 0)));
  }
};

template <class Number>
struct SignFormula {
  using Sums = NoSums;
  using Map = MapSign;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kNone;
  const Number* dy;

  template <class A>
  SolveStatus Solve(int64_t channel, Solution<A, SignFormula>& s) const {
    s.factors[0] = dy[channel];
    return SolveStatus::kReady;
  }
};

template <class Number, class Sink>
struct NormPass {
  NormFormula<Number> formula;
  Sink norms;

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    norms.Set(channel, results[0]);
  }
};

// Goes backward if it is given a dx.
struct Norm {
  using Args = NormArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    Backend::VisitFloat(args.reduction.operands.dtype, [&](auto element) {
      using T = decltype(element);
      using Pass = NormPass<Compute<T>, typename Reduction<T, Backend>::Sink>;
      Reduction<T, Backend> reduction(args.reduction, backend);
      if (!args.reduction.operands.out.wanted()) {
        reduction.Sweep(Pass{{args.order, nullptr}, reduction.SinkOf(0)});
      } else if (args.order == 2) {
        reduction.Sweep(Pass{{args.order, reduction.HeadGradient(0)}, {}});
      } else {
        reduction.Sweep(MapOnly<SignFormula<Compute<T>>>{{reduction.HeadGradient(0)}});
      }
    });
  }
};

}  // namespace mxop
