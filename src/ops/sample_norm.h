// LayerNorm, InstanceNorm and GroupNorm, which normalize parts of one sample by their own moments.
// Each such part is a channel of the view.
//
// y = u * gamma + beta, where u = (x - mean) / sqrt(var + eps)
// dbeta = sum(dy) and dgamma = sum(dy * u), over the elements that share a gamma
// dx = (w - mean(w) - u * mean(w * u)) / sqrt(var + eps), where w = dy * gamma
//
// The backward pass takes the moments again, in the same reading as its other sums. Those that the
// forward pass returns have the data's dtype, and in float16 they have lost too much.
#pragma once

#include "core/formula.h"
#include "core/view.h"
#include "ops/moments.h"

namespace mxop {

// All arrays have the data's dtype. LayerNorm's gamma and beta are the operands' weights.
struct SampleNormArgs {
  Operands operands;
  double eps;
  int64_t parameters;  // the length of gamma
  // Zero, or how many neighbouring channels of the view share their moments (ops/group_norm.h).
  int64_t group_size;

  // The other two operators: channel c takes element c % parameters.
  const void* gamma;
  const void* beta;

  // Forward only: one for each set of moments.
  void* mean;
  void* spread;  // sqrt(var + eps), or else var
  bool spread_is_variance;

  // Backward only.
  Output dgamma;
  Output dbeta;

  bool wants_sums() const { return dgamma.wanted() || dbeta.wanted(); }
};

// A part of one parameter's gradients.
struct GradientShare {
  double dgamma;
  double dbeta;
};

// A channel's moments, with all their digits. The mean is center + residue.
struct InstanceMoments {
  double center;
  double residue;
  double std;  // sqrt(var + eps)

  template <class Formula, class S>
  static InstanceMoments Of(const S* results) {
    const S center = results[Formula::kCenter], invstd = results[Formula::kInvstd];
    const double rounded = double(center);
    return {rounded, double(center - rounded + results[Formula::kResidue]),
            invstd == 0 ? 0 : double(1 / invstd)};
  }
};

// `Gamma` and `Beta` give a value for each channel.
template <class Gamma, class Beta>
struct SampleNormForwardFormula {
  static constexpr int kInputs = 1, kSums = 2, kFactors = 2, kResults = 4;
  static constexpr Centering kCentering = Centering::kEstimated;
  enum Result { kCenter, kResidue, kInvstd, kSpread };
  Gamma gamma;
  Beta beta;
  double eps;
  double count;
  bool spread_is_variance;

  template <class S>
  static S Mean(const S* results) {
    const S center = results[kCenter], mean = center + results[kResidue];
    return mean == mean ? mean : center;  // an infinite center leaves a residue of NaN
  }

  template <class V>
  static void Accumulate(V* sums, V d, V) {
    sums[0] += d;
    sums[1] += d * d;
  }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, SampleNormForwardFormula>& s) const {
    const Moments<A> moments(s.sums, s.center, count, eps);
    const Total<A> scale = gamma[channel] * moments.invstd;
    s.factors[0] = scale;
    s.factors[1] = beta[channel] - moments.residue * scale;
    s.results[kCenter] = s.center;
    s.results[kResidue] = moments.residue;
    s.results[kInvstd] = moments.invstd;
    s.results[kSpread] = spread_is_variance ? moments.variance : moments.padded * moments.invstd;
    return moments.VerdictIf(Fits<A>(scale));
  }

  template <class V>
  static V Map(const V* factors, V d, V) {
    return d * factors[0] + factors[1];
  }
};

template <class Gamma>
struct SampleNormBackwardFormula {
  static constexpr int kInputs = 2, kSums = 4, kFactors = 4, kResults = 5;
  static constexpr Centering kCentering = Centering::kEstimated;
  // The first two are the channel's share of the gradients, if it has one gamma.
  enum Result { kDgamma, kDbeta, kCenter, kResidue, kInvstd };
  Gamma gamma;
  double eps;
  double count;

  template <class V>
  static void Accumulate(V* sums, V d, V dy) {
    sums[0] += d;
    sums[1] += d * d;
    sums[2] += dy;
    sums[3] += dy * Lifted(d);
  }

  template <class A>
  Verdict Solve(int64_t channel, Solution<A, SampleNormBackwardFormula>& s) const {
    using S = Total<A>;
    const Moments<A> moments(s.sums, s.center, count, eps);
    const Projection<A> projection(s.sums[2], s.sums[3], moments.offset, moments.invstd, count);
    const S scale = gamma[channel] * moments.invstd;
    s.factors[0] = scale;
    s.factors[1] = projection.slope;
    s.factors[2] = projection.shift - moments.residue * projection.slope;
    s.factors[3] = moments.residue * moments.invstd;
    s.results[kDgamma] = projection.dgamma;
    s.results[kDbeta] = s.sums[2];
    s.results[kCenter] = s.center;
    s.results[kResidue] = moments.residue;
    s.results[kInvstd] = moments.invstd;
    return moments.VerdictIf(projection.in_range & Fits<A>(scale));
  }

  template <class V>
  static V Map(const V* factors, V d, V dy) {
    return (dy - factors[2] - d * factors[1]) * factors[0];
  }

  // u, if the channel's own gamma is 1.
  template <class V>
  static V Unit(const V* factors, V d) {
    return d * factors[0] - factors[3];
  }
};

template <class Gamma, class Beta>
constexpr bool kTakesWeights<SampleNormForwardFormula<Gamma, Beta>> = true;

template <class Gamma>
constexpr bool kTakesWeights<SampleNormBackwardFormula<Gamma>> = true;

}  // namespace mxop
