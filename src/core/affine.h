// y = (x - center) * scale * gamma + shift, with given values per channel.
#pragma once

#include "core/formula.h"

namespace mxop {

struct AffineChannel {
  double center;
  double scale;
  double shift;
  double gamma = 1;  // apart from the scale, since their product may leave the range
};

// Sets the factors of MapAffine, and says whether A holds the scale.
template <class A, class S>
bool SetAffine(A* factors, S scale, S shift) {
  const SplitScale<A> split(scale);
  factors[0] = split.first;
  factors[1] = split.second;
  factors[2] = shift;
  return Fits<A>(split.second);
}

template <class A>
Verdict SolveAffine(const AffineChannel& given, A center, A* factors) {
  using S = Total<A>;
  const S lost_to_rounding = given.center - center;
  const S scale = S(given.scale) * given.gamma, shift = given.shift - lost_to_rounding * scale;
  const bool fits = SetAffine(factors, scale, shift) & Survives<A>(given.scale, given.gamma);
  // Past these bounds a step can overflow although the result would not. No type mends a NaN.
  const double any = given.center + given.scale * given.gamma + given.shift;
  return ReadyIf((fits & Bounded<A>(S(given.center)) & Bounded<A>(shift)) | (any != any));
}

// `Table` gives an AffineChannel for each index.
template <class Table>
struct AffineFormula {
  using Sums = NoSums;
  using Map = MapAffine;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  Table channels;

  double Center(int64_t channel) const { return channels[channel].center; }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, AffineFormula>& s) const {
    return SolveAffine(channels[channel], s.center, s.factors);
  }
};

}  // namespace mxop
