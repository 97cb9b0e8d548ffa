// A channel's mean and variance, from the sums of d and d^2, where d = x - center.
//
// The center must be close to the mean. Raw sums of x and x^2 would cancel when the mean is far
// above the spread.
#pragma once

#include "core/formula.h"

namespace mxop {

// A constant channel with eps = 0 normalizes to 0.
template <class S>
S InverseStd(S variance_plus_eps) {
  return variance_plus_eps == 0 ? S(0) : 1 / sqrt(variance_plus_eps);
}

template <class A>
struct Moments {
  using S = Total<A>;
  S offset;  // of the mean, from the center that the sums were taken around
  S mean;
  S residue;  // what the mean loses in becoming the new center
  S variance;
  S padded;  // the variance plus eps
  S invstd;
  bool in_range;

  // Moves the center to the mean.
  Moments(const S* sums, A& center, double count, double eps) {
    offset = sums[0] / count;
    const S difference = sums[1] * (1 / count) - offset * offset;
    variance = difference < 0 ? 0 : difference;
    padded = variance + eps;
    invstd = InverseStd(padded);
    const S old_center = center;
    mean = old_center + offset;
    center = mean;
    residue = offset - (center - old_center);
    in_range = SquaresAreAccurate<A>(padded) & NoUnderflowInTotal<A>(offset, sums[0]);
  }

  SolveStatus StatusIf(bool others_fit) const {
    // A center within two standard deviations costs the variance about two bits.
    const SolveStatus centered =
        offset * offset > 4 * variance ? SolveStatus::kRecenter : SolveStatus::kReady;
    return in_range & others_fit ? centered : SolveStatus::kWiden;
  }
};

// What a backward pass takes from dy, given the sums of dy and of dy * Lifted(d):
// dx = (dy - shift - (x - mean) * slope) * invstd * gamma
template <class A>
struct Projection {
  using S = Total<A>;
  S dgamma;
  S shift;
  S tilt;
  S slope;
  bool held;      // whether the sums stayed in range, so that dgamma and dbeta are right
  bool moderate;  // whether A also holds the shift and the slope

  // `offset` is the mean of d.
  Projection(S dbeta, S lifted_products, S offset, S invstd, double count) {
    const S lifted = lifted_products - offset * kLift<A> * dbeta;
    dgamma = lifted * (invstd * (1 / kLift<A>));
    shift = dbeta / count;
    tilt = dgamma * (1 / count);
    slope = tilt * invstd;
    moderate =
        IsMidRange<A>(shift, dbeta) & IsMidRange<A>(tilt, lifted) & IsMidRange<A>(slope, lifted);
    held =
        std::is_same_v<A, float> ? IsRepresentable<S>(shift) & IsRepresentable<S>(tilt) : moderate;
  }

  // Sets the factors of MapGradient, and says whether A holds them.
  bool SetGradient(A* factors, S scale, S offset, S invstd) const {
    const bool is_huge =
        !(SquareIsFinite<A>(shift) & SquareIsFinite<A>(tilt) & SquareIsFinite<A>(slope));
    SplitScale<A> split(scale, is_huge);
    bool fits = true;
    if constexpr (std::is_same_v<A, float>) {
      // If dy may be denormal, a large scale must come before anything is rounded.
      const S larger = abs(scale) > 1 ? scale : split.first,
              rest = abs(scale) > 1 ? 1 : split.second;
      const bool is_tiny = !is_huge & (abs(shift) < 0x1p-118);
      split.first = is_tiny ? larger : split.first;
      split.second = is_tiny ? rest : split.second;
      // A slope that underflows loses nothing that matters, unless d is huge.
      fits = SquareIsFinite<A>(tilt * split.first) & SquareIsFinite<A>(slope * split.first) &
             IsRepresentable<A>(split.first) &
             ((invstd > 0x1p-24) | IsRepresentable<A>(slope * split.first));
    }
    const S lift = split.first * MapGradient::kFactorLift<A>;
    factors[0] = split.first;
    factors[1] = (shift - offset * slope) * lift;
    factors[2] = slope * lift;
    factors[3] = split.second;
    return fits & IsRepresentable<A>(split.second);
  }
};

}  // namespace mxop
