// y = (x - mean) * invstd * gamma + beta, where invstd = 1 / sqrt(var + eps)
// dbeta = sum(dy)
// dgamma = sum(dy * (x - mean)) * invstd
// dx = (dy - (dbeta + (x - mean) * invstd * dgamma) / count) * invstd * gamma
//
// With frozen statistics, mean and var are the moving ones and dx = dy * invstd * gamma.
#pragma once

#include "core/formula.h"
#include "core/view.h"
#include "ops/moments.h"

namespace mxop {

// The per-channel arrays have the Compute type of the data.
struct BatchNormArgs {
  Operands operands;
  double eps;
  double momentum;
  bool frozen;        // use the moving statistics, not the batch's
  const void* gamma;  // null counts as ones
  void* moving_mean;
  void* moving_var;
  void* mean;  // this and invstd go from the forward pass to the backward pass
  void* invstd;

  // Forward only.
  const void* beta;
  void* fixed_gamma;  // null, or an array to fill with ones
  bool unbiased;      // on a GPU: the moving variance takes the batch's unbiased one

  // Backward only.
  Output dgamma;
  Output dbeta;
  bool updates_moving;  // from mean and invstd
};

// A term with no weight is left out, so that it cannot turn an infinity into NaN.
template <class S>
S MovingAverage(S moving, S batch, double momentum) {
  return (momentum == 0 ? 0 : moving * momentum) + (momentum == 1 ? 0 : batch * (1 - momentum));
}

template <class P>
void UpdateFromSaved(const BatchNormArgs& args, int64_t channel) {
  const double mean = static_cast<const P*>(args.mean)[channel];
  const double invstd = static_cast<const P*>(args.invstd)[channel];
  const double variance = invstd == 0 ? 0 : 1 / invstd / invstd - args.eps;
  P& moving_mean = static_cast<P*>(args.moving_mean)[channel];
  P& moving_var = static_cast<P*>(args.moving_var)[channel];
  moving_mean = MovingAverage<double>(moving_mean, mean, args.momentum);
  moving_var = MovingAverage<double>(moving_var, variance < 0 ? 0 : variance, args.momentum);
}

// `Gamma` gives a P for each index.
template <class P, class Gamma = const P*>
struct BatchNormForwardFormula {
  static constexpr int kInputs = 1, kSums = 2, kFactors = 2, kResults = 3;
  static constexpr Centering kCentering = Centering::kEstimated;
  enum Result { kMean, kVariance, kInvstd };
  Gamma gamma;
  const P* beta;
  double eps;
  double count;

  template <class V>
  static void Accumulate(V* sums, V d, V) {
    sums[0] += d;
    sums[1] += d * d;
  }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, BatchNormForwardFormula>& s) const {
    const Moments<A> moments(s.sums, s.center, count, eps);
    const Total<A> scale = gamma[channel] * moments.invstd;
    s.factors[0] = scale;
    s.factors[1] = beta[channel] - moments.residue * scale;
    s.results[kMean] = moments.mean;
    s.results[kVariance] = moments.variance;
    s.results[kInvstd] = moments.invstd;
    return moments.VerdictIf(Fits<A>(scale));
  }

  template <class V>
  static V Map(const V* factors, V d, V) {
    return d * factors[0] + factors[1];
  }
};

template <class P, bool kFrozen, class Gamma = const P*>
struct BatchNormBackwardFormula {
  static constexpr int kInputs = 2, kSums = 3, kFactors = 3, kResults = 2;
  static constexpr Centering kCentering = Centering::kGiven;
  enum Result { kDgamma, kDbeta };
  Gamma gamma;
  const P* mean;
  const P* invstd;
  double count;

  P Center(int64_t channel) const { return mean[channel]; }

  template <class V>
  static void Accumulate(V* sums, V d, V dy) {
    sums[0] += dy;
    sums[1] += dy * Lifted(d);
    if constexpr (!kFrozen) sums[2] += d;
  }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, BatchNormBackwardFormula>& s) const {
    using S = Total<A>;
    // The saved mean was rounded to P, and the sum of d says by how much.
    const S offset = s.sums[2] / count;
    const S inverse = invstd[channel];
    const Projection<A> projection(s.sums[0], s.sums[1], offset, inverse, count);
    const S scale = gamma[channel] * inverse;
    s.factors[0] = scale;
    s.factors[1] = projection.slope;
    s.factors[2] = projection.shift - offset * projection.slope;
    s.results[kDgamma] = projection.dgamma;
    s.results[kDbeta] = s.sums[0];
    return ReadyIf(projection.in_range & Moderate<A>(offset, s.sums[2]) & Fits<A>(scale) &
                   Moderate<A>(inverse * inverse, inverse));
  }

  template <class V>
  static V Map(const V* factors, V d, V dy) {
    return (kFrozen ? dy : dy - factors[2] - d * factors[1]) * factors[0];
  }
};

}  // namespace mxop
