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
  SolveStatus Solve(int64_t, Solution<A, L2ForwardFormula>& s) const {
    const auto squares = s.sums[0] + eps;
    const auto norm = sqrt(squares);
    s.factors[0] = 1 / norm;
    s.results[0] = norm;
    return ReadyIf(SquaresAreAccurate<A>(squares) & IsRepresentable<A>(1 / norm));
  }
};

struct L2BackwardFormula {
  using Sums = SumSquaresAndProducts;
  using Map = MapRejection;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kNone;
  double eps;

  template <class A>
  SolveStatus Solve(int64_t, Solution<A, L2BackwardFormula>& s) const {
    const auto squares = s.sums[0] + eps;
    const auto scale = 1 / sqrt(squares);
    const auto along = s.sums[1] * (scale * (1 / kLift<A>));  // dy's length in x's direction
    const auto slope = along * scale * scale;
    s.factors[0] = scale;
    bool held;
    if constexpr (std::is_same_v<A, float>) {
      // A denormal slope would lose digits, so x * slope is then taken as (x * scale) * length. If
      // the length is denormal too, a factor of 2^16 moves from the scale to it.
      const double least = std::numeric_limits<A>::min(), length = along * scale;
      const bool splits = abs(slope) < least, lifts = abs(length) < least;
      const double first = scale * (lifts ? 0x1p-16 : 1), second = length * (lifts ? 0x1p16 : 1);
      s.factors[1] = splits ? first : slope;
      s.factors[2] = splits ? second : 1;
      // Up to this length, x * slope is below the last digit of any dy * scale that overflows.
      held = (abs(length) <= 0x1p102) & (abs(slope) <= std::numeric_limits<A>::max()) &
             IsRepresentable<A>(first);
    } else {
      s.factors[1] = slope;
      s.factors[2] = 1;
      held = IsMidRange<A>(along, s.sums[1]) & IsMidRange<A>(slope, s.sums[1]);
    }
    return ReadyIf(SquaresAreAccurate<A>(squares) & IsRepresentable<A>(scale) & held);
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
