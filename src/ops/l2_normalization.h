// y = x / n, where n = sqrt(sum(x^2) + eps)
// dx = dy / n - x * sum(dy * x) / n^3
//
// The backward pass starts again from x. In float16, n can overflow and y has lost digits.
#pragma once

#include "core/backend.h"
#include "core/formula.h"

namespace mxop {

struct L2NormalizationArgs {
  Operands operands;
  double eps;
  void* norm;  // forward only: one per channel, in the data's dtype
};

struct L2ForwardFormula {
  using Sums = SumSquares;
  using Map = MapScale;
  static constexpr int kResults = 1;
  static constexpr Centering kCentering = Centering::kNone;
  double eps;

  template <class A>
  Verdict Solve(int64_t, Solution<A, L2ForwardFormula>& s) const {
    const auto squares = s.sums[0] + eps;
    const auto norm = sqrt(squares);
    s.factors[0] = 1 / norm;
    s.results[0] = norm;
    return ReadyIf(SoundSquares<A>(squares) & Fits<A>(1 / norm));
  }
};

struct L2BackwardFormula {
  using Sums = SumSquaresAndProducts;
  using Map = MapRejection;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kNone;
  double eps;

  template <class A>
  Verdict Solve(int64_t, Solution<A, L2BackwardFormula>& s) const {
    const auto squares = s.sums[0] + eps;
    const auto scale = 1 / sqrt(squares);
    const auto along = s.sums[1] * (scale * (1 / kLift<A>));  // dy's length in x's direction
    const auto slope = along * scale * scale;
    // A denormal slope is applied in two steps, of which the first gives y.
    const bool splits = std::is_same_v<A, float> & (abs(slope) < std::numeric_limits<A>::min());
    s.factors[0] = scale;
    s.factors[1] = splits ? Total<A>(scale) : Total<A>(slope);
    s.factors[2] = splits ? along * scale : Total<A>(1);
    return ReadyIf(SoundSquares<A>(squares) & Fits<A>(scale) & Held<A>(along, s.sums[1]) &
                   Held<A>(slope, s.sums[1]));
  }
};

template <class Results>
struct L2ForwardPass {
  L2ForwardFormula formula;
  Results norms;

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    norms.Set(channel, results[0]);
  }
};

struct L2NormalizationForward {
  using Args = L2NormalizationArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    Backend::VisitFloat(args.operands.dtype, [&](auto element) {
      using T = decltype(element);
      using Pass = L2ForwardPass<typename Backend::template Results<T>>;
      backend.template Sweep<T>(args.operands, Pass{{args.eps}, {static_cast<T*>(args.norm)}});
    });
  }
};

struct L2NormalizationBackward {
  using Args = L2NormalizationArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    if (!args.operands.out.wanted()) return;
    Backend::VisitFloat(args.operands.dtype, [&](auto element) {
      const MapOnly<L2BackwardFormula> pass{{args.eps}};
      backend.template Sweep<decltype(element)>(args.operands, pass);
    });
  }
};

}  // namespace mxop
