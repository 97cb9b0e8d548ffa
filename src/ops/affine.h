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

// `Table` gives an AffineChannel for each index.
template <class Table>
struct AffineFormula {
  static constexpr int kInputs = 1, kSums = 0, kFactors = 2, kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  Table channels;

  double Center(int64_t channel) const { return channels[channel].center; }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, AffineFormula>& s) const {
    const AffineChannel given = channels[channel];
    const Total<A> lost_to_rounding = given.center - s.center;
    const Total<A> shift = given.shift - lost_to_rounding * given.scale;
    s.factors[0] = given.scale;
    s.factors[1] = shift;
    // Past these bounds a step can overflow although the result would not.
    const Total<A> bound = sqrt(std::numeric_limits<A>::max());
    return ReadyIf(Fits<A>(given.scale) & (abs(given.center) < bound) & (abs(shift) < bound));
  }

  template <class V>
  static V Map(const V* factors, V d, V) {
    return d * factors[0] + factors[1];
  }
};

}  // namespace mxop
