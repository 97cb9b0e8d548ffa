// y = (x - center) * scale + shift, with given values per channel. This is normalize in both
// directions, and BatchNorm on its moving statistics.
#pragma once

#include "core/formula.h"

namespace mxop {

struct AffineChannel {
  double center;
  double scale;
  double shift;
};

struct AffineFormula {
  static constexpr int kInputs = 1, kSums = 0, kFactors = 2, kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  const AffineChannel* channels;

  double Center(int64_t channel) const { return channels[channel].center; }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, AffineFormula>& s) const {
    const AffineChannel& given = channels[channel];
    const Total<A> lost_to_rounding = given.center - s.center;
    const Total<A> shift = given.shift - lost_to_rounding * given.scale;
    s.factors[0] = given.scale;
    s.factors[1] = shift;
    // Past these bounds a step can overflow although the result would not.
    const double bound = std::sqrt(std::numeric_limits<A>::max());
    return ReadyIf(Fits<A>(given.scale) & (std::abs(given.center) < bound) &
                   (std::abs(shift) < bound));
  }

  template <class V>
  static V Map(const V* factors, V d, V) {
    return d * factors[0] + factors[1];
  }
};

}  // namespace mxop
