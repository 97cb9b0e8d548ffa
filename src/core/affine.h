// y = (x - center) * scale * gamma + shift, with given values per channel.
#pragma once

#include "core/formula.h"

namespace mxop {

template <class W>
struct AffineChannelIn {
  W center;
  W scale;
  W shift;
  double gamma = 1;  // apart from the scale, since their product may leave the range
};

using AffineChannel = AffineChannelIn<double>;

// Sets the factors of MapAffine, and says whether A holds the scale.
template <class A, class S>
bool SetAffine(A* factors, S scale, S shift) {
  const SplitScale<A> split(scale);
  factors[0] = split.first;
  factors[1] = split.second;
  factors[2] = shift;
  return IsRepresentable<A>(split.second);
}

template <class A, class W = double>
SolveStatus SolveAffine(const AffineChannelIn<W>& given, A center, A* factors) {
  using S = decltype(Total<A>() + W());
  const S lost_to_rounding = given.center - center;
  const S scale = S(given.scale) * given.gamma, shift = given.shift - lost_to_rounding * scale;
  const bool fits = SetAffine(factors, Total<A>(scale), Total<A>(shift)) &
                    ProductIsNotFlushed<A>(given.scale, W(given.gamma)) &
                    (std::is_same_v<S, Total<A>> || IsRepresentable<A>(scale));
  // Past these bounds a step can overflow although the result would not. No type mends a NaN.
  const W any = given.center + given.scale * given.gamma + given.shift;
  return ReadyIf((fits & SquareIsFinite<A>(S(given.center)) & SquareIsFinite<A>(shift)) |
                 !(any == any));
}

// `Table` gives an AffineChannel for each index.
template <class Table>
struct AffineFormula {
  using Sums = NoSums;
  using Map = MapAffine;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;
  Table channels;

  double Center(int64_t channel) const { return double(channels[channel].center); }

  template <class A>
  SolveStatus Solve(int64_t channel, Solution<A, AffineFormula>& s) const {
    return SolveAffine(channels[channel], s.center, s.factors);
  }
};

}  // namespace mxop
