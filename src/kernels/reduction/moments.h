// MXNet's `moments`, over n elements:
//
//   mean = sum(x) / n    var = sum((x - mean)^2) / n    dx = (dmean + 2 * dvar * (x - mean)) / n
//
// The backward pass starts again from x, since the stored mean is rounded by more than the spread
// of data that lies far from zero can bear.
#pragma once

#include "kernels/normalization/standardization.h"
#include "kernels/reduction/reduction.h"

namespace mxop {

template <class Number>
struct MeanAndVarianceFormula {
  using Sums = SumMoments;
  using Map = MapAffine;
  static constexpr int kResults = 2;
  static constexpr Centering kCentering = Centering::kEstimated;
  double count;
  const Number* dmean;  // both are null going forward
  const Number* dvar;

  template <class A>
  SolveStatus Solve(int64_t channel, Solution<A, MeanAndVarianceFormula>& s) const {
    using S = Total<A>;
    Moments<A> moments(s.sums, s.center, count, 0);
    moments.in_range |= (s.sums[0] == 0) & (s.sums[1] == 0);  // a constant channel
    s.results[0] = moments.mean;
    s.results[1] = moments.variance;
    s.factors[0] = s.factors[1] = s.factors[2] = 0;
    if (!dvar) return moments.StatusIf(true);
    const S head = dvar[channel], slope = head * (2 / count);
    const SplitScale<A> split(slope);
    s.factors[0] = split.first;
    s.factors[1] = split.second;
    s.factors[2] = S(dmean[channel]) / count - slope * moments.residue;
    return moments.StatusIf(IsMidRangeInTotal<A>(slope, head) & IsRepresentable<A>(split.second));
  }
};

template <class Number, class Sink>
struct MeanAndVariancePass {
  MeanAndVarianceFormula<Number> formula;
  Sink means;
  Sink variances;

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    means.Set(channel, results[0]);
    variances.Set(channel, results[1]);
  }
};

// Goes backward if it is given a dx.
struct MeanAndVariance {
  using Args = ReductionArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    Backend::VisitFloat(args.operands.dtype, [&](auto element) {
      using T = decltype(element);
      using Pass = MeanAndVariancePass<Compute<T>, typename Reduction<T, Backend>::Sink>;
      Reduction<T, Backend> reduction(args, backend);
      const double count = reduction.count();
      reduction.Sweep(
          args.operands.out.wanted()
              ? Pass{{count, reduction.HeadGradient(0), reduction.HeadGradient(1)}, {}, {}}
              : Pass{{count, nullptr, nullptr}, reduction.SinkOf(0), reduction.SinkOf(1)});
    });
  }
};

}  // namespace mxop
