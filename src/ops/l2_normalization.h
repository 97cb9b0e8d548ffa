// y = x / n, where n = sqrt(sum(x^2) + eps)
// dx = dy / n - x * sum(dy * x) / n^3
//
// The backward pass starts again from x. In float16, n can overflow and y has lost digits.
#pragma once

#include "core/formula.h"
#include "core/view.h"

namespace mxop {

struct L2NormalizationArgs {
  Operands operands;
  double eps;
  void* norm;  // forward only: one per channel, in the data's dtype
};

struct L2ForwardFormula {
  static constexpr int kInputs = 1, kSums = 1, kFactors = 1, kResults = 1;
  static constexpr Centering kCentering = Centering::kNone;
  double eps;

  template <class V>
  static void Accumulate(V* sums, V x, V) {
    sums[0] += x * x;
  }

  template <class A>
  Verdict Solve(int64_t, Solution<A, L2ForwardFormula>& s) const {
    const auto squares = s.sums[0] + eps;
    const auto norm = sqrt(squares);
    s.factors[0] = 1 / norm;
    s.results[0] = norm;
    return ReadyIf(SoundSquares<A>(squares) & Fits<A>(1 / norm));
  }

  template <class V>
  static V Map(const V* factors, V x, V) {
    return x * factors[0];
  }
};

struct L2BackwardFormula {
  static constexpr int kInputs = 2, kSums = 2, kFactors = 2, kResults = 0;
  static constexpr Centering kCentering = Centering::kNone;
  double eps;

  template <class V>
  static void Accumulate(V* sums, V x, V dy) {
    sums[0] += x * x;
    sums[1] += dy * Lifted(x);
  }

  template <class A>
  Verdict Solve(int64_t, Solution<A, L2BackwardFormula>& s) const {
    const auto squares = s.sums[0] + eps;
    const auto scale = 1 / sqrt(squares);
    const auto along = s.sums[1] * (scale * (1 / kLift<A>));  // dy's length in x's direction
    const auto slope = along * scale * scale;
    s.factors[0] = scale;
    s.factors[1] = slope;
    return ReadyIf(SoundSquares<A>(squares) & Fits<A>(scale) & Moderate<A>(along, s.sums[1]) &
                   Moderate<A>(slope, s.sums[1]));
  }

  template <class V>
  static V Map(const V* factors, V x, V dy) {
    return dy * factors[0] - x * factors[1];
  }
};

}  // namespace mxop
