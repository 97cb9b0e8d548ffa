// y = (x - mean) * invstd * gamma + beta, where invstd = 1 / sqrt(var + eps)
// dbeta = sum(dy)
// dgamma = sum(dy * (x - mean)) * invstd
// dx = (dy - (dbeta + (x - mean) * invstd * dgamma) / count) * invstd * gamma
//
// With frozen statistics, mean and var are the moving ones and dx = dy * invstd * gamma.
//
// Below, P is the type of the per-channel arrays, and `Gamma` gives a P for each channel.
#pragma once

#include "core/affine.h"
#include "core/backend.h"
#include "kernels/normalization/standardization.h"

namespace mxop {

// The per-channel arrays have the Compute type of the data.
struct BatchNormArgs {
  Operands operands;
  double eps;
  double momentum;
  bool frozen;        // use the moving statistics, not the batch's
  bool cudnn;         // on a GPU, go through cuDNN unless the pass is beyond one of its limits
  const void* gamma;  // null counts as ones
  void* moving_mean;
  void* moving_var;
  void* mean;  // this and invstd go from the forward pass to the backward pass
  void* invstd;

  // Forward only.
  const void* beta;
  void* fixed_gamma;  // null, or an array to fill with ones
  bool unbiased;      // the moving variance takes the batch's unbiased one

  // Backward only.
  Output dgamma;
  Output dbeta;

  void* variance;  // null, or the batch's: written forward, and read for an update. Not by cuDNN

  double count() const { return operands.view.channel_size(); }
  bool wants_sums() const { return dgamma.wanted() || dbeta.wanted() || operands.activation; }

  // An empty batch has no statistics, and leaves the moving ones alone.
  bool uses_batch() const { return !frozen && count() > 0; }
};

// The statistics that a forward pass saves, and those that move.
template <class P>
struct Statistics {
  P* mean;
  P* invstd;
  P* moving_mean;
  P* moving_var;
  P* fixed_gamma;
  double momentum;

  explicit Statistics(const BatchNormArgs& args)
      : mean(static_cast<P*>(args.mean)),
        invstd(static_cast<P*>(args.invstd)),
        moving_mean(static_cast<P*>(args.moving_mean)),
        moving_var(static_cast<P*>(args.moving_var)),
        fixed_gamma(static_cast<P*>(args.fixed_gamma)),
        momentum(args.momentum) {}

  template <class S>
  void Save(int64_t channel, S channel_mean, S channel_invstd) const {
    mean[channel] = double(channel_mean);
    invstd[channel] = double(channel_invstd);
    if (fixed_gamma) fixed_gamma[channel] = 1;
  }

  // The batch's variance is `variance * unit`, which itself may be beyond the range of S.
  template <class S>
  void Move(int64_t channel, S batch_mean, S variance, S unit = S(1)) const {
    moving_mean[channel] = double(Average<S>(moving_mean[channel], batch_mean, S(1)));
    moving_var[channel] = double(Average<S>(moving_var[channel], variance, unit));
  }

 private:
  // A term with no weight is left out, so that it cannot turn an infinity into NaN.
  template <class S>
  S Average(S moving, S batch, S unit) const {
    return (momentum == 0 ? 0 : moving * momentum) +
           (momentum == 1 ? 0 : batch * (1 - momentum) * unit);
  }
};

template <class P, class Gamma>
struct BatchNormTraining {
  struct Formula {
    using Sums = SumMoments;
    using Map = MapAffine;
    static constexpr int kResults = 3;
    static constexpr Centering kCentering = Centering::kEstimated;
    Gamma gamma;
    const P* beta;
    double eps;
    double count;

    template <class A>
    SolveStatus Solve(int64_t channel, Solution<A, Formula>& s) const {
      const Moments<A> moments(s.sums, s.center, count, eps);
      const Total<A> scale = gamma[channel] * moments.invstd;
      s.results[kMean] = moments.mean;
      s.results[kVariance] = moments.variance;
      s.results[kInvstd] = moments.invstd;
      return moments.StatusIf(SetAffine(s.factors, scale, beta[channel] - moments.residue * scale) &
                              ProductIsNotFlushed<A>(Total<A>(gamma[channel]), moments.invstd));
    }
  };

  enum Result { kMean, kVariance, kInvstd };
  Formula formula;
  Statistics<P> statistics;
  P* variance;
  double correction;  // of the variance

  BatchNormTraining(const BatchNormArgs& args, Gamma gamma)
      : formula{gamma, static_cast<const P*>(args.beta), args.eps, args.count()},
        statistics(args),
        variance(static_cast<P*>(args.variance)),
        correction(args.unbiased && args.count() > 1 ? args.count() / (args.count() - 1) : 1) {}

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    statistics.Save(channel, results[kMean], results[kInvstd]);
    if (variance) variance[channel] = double(results[kVariance]);
    statistics.Move(channel, results[kMean], S(results[kVariance] * correction));
  }
};

template <class P, class Gamma>
struct BatchNormInference {
  struct Formula {
    using Sums = NoSums;
    using Map = MapAffine;
    static constexpr int kResults = 1;
    static constexpr Centering kCentering = Centering::kGiven;
    Gamma gamma;
    const P* beta;
    const P* mean;
    const P* variance;
    double eps;

    P Center(int64_t channel) const { return mean[channel]; }
    double Invstd(int64_t channel) const { return InverseStd(variance[channel] + eps); }

    template <class A>
    SolveStatus Solve(int64_t c, Solution<A, Formula>& s) const {
      const double invstd = Invstd(c);
      s.results[0] = invstd;
      return SolveAffine({mean[c], invstd, beta[c], gamma[c]}, s.center, s.factors);
    }
  };

  Formula formula;
  Statistics<P> statistics;

  BatchNormInference(const BatchNormArgs& args, Gamma gamma)
      : formula{gamma, static_cast<const P*>(args.beta), static_cast<const P*>(args.moving_mean),
                static_cast<const P*>(args.moving_var), args.eps},
        statistics(args) {}

  template <class S>
  void Publish(int64_t channel, const S* invstd) const {
    statistics.template Save<S>(channel, formula.mean[channel], *invstd);
  }
};

template <class P, class Gamma, bool kFrozen>
struct BatchNormGradient {
  struct Formula {
    using Sums = SumGradients;
    using Map = std::conditional_t<kFrozen, MapScaledGradient, MapGradient>;
    static constexpr int kResults = 2;
    static constexpr Centering kCentering = Centering::kGiven;
    Gamma gamma;
    const P* mean;
    const P* invstd;
    double count;

    P Center(int64_t channel) const { return mean[channel]; }

    template <class A>
    SolveStatus Solve(int64_t channel, Solution<A, Formula>& s) const {
      using S = Total<A>;
      // The saved mean was rounded to P, and the sum of d says by how much.
      const S offset = kFrozen ? S(0) : s.sums[2] / count, inverse = invstd[channel];
      const Projection<A> projection(s.sums[0], s.sums[1], offset, inverse, count);
      const S scale = gamma[channel] * inverse;
      s.results[kDgamma] = projection.dgamma;
      s.results[kDbeta] = s.sums[0];
      bool fits = IsMidRangeInTotal<A>(inverse * inverse, inverse) & IsRepresentable<A>(inverse) &
                  projection.held & ProductIsNotFlushed<A>(S(gamma[channel]), inverse);
      if constexpr (kFrozen) {
        const SplitScale<A> split(scale);
        s.factors[0] = split.first;
        s.factors[1] = split.second;
        fits &= IsRepresentable<A>(split.second);
      } else {
        fits &= NoUnderflowInTotal<A>(offset, s.sums[2]) & SquareIsFinite<A>(offset * inverse) &
                projection.SetGradient(s.factors, scale, offset, inverse);
      }
      return ReadyIf(fits);
    }
  };

  enum Result { kDgamma, kDbeta };
  Formula formula;
  Output dgamma;
  Output dbeta;
  bool has_gamma;

  BatchNormGradient(const BatchNormArgs& args, Gamma gamma)
      : formula{gamma, static_cast<const P*>(args.mean), static_cast<const P*>(args.invstd),
                args.count()},
        dgamma(args.dgamma),
        dbeta(args.dbeta),
        has_gamma(args.gamma && args.count() > 0) {}

  template <class S>
  void Publish(int64_t channel, const S* results) const {
    dgamma.Put<P>(channel, has_gamma ? double(results[kDgamma]) : 0);
    dbeta.Put<P>(channel, double(results[kDbeta]));
  }
};

// With frozen statistics, dx alone needs no sums and no x.
template <class P, class Gamma>
struct FrozenGradientChannels {
  Gamma gamma;
  const P* invstd;

  AffineChannel operator[](int64_t c) const { return {0, invstd[c], 0, gamma[c]}; }
};

// Calls visit(T(), P(), gamma).
template <class Backend, class Visitor>
void VisitBatchNorm(const BatchNormArgs& args, Backend& backend, Visitor&& visit) {
  Backend::VisitFloat(args.operands.dtype, [&](auto element) {
    using P = Compute<decltype(element)>;
    const int64_t channels = args.operands.view.channels();
    visit(element, P(), backend.template Read<P>(args.gamma, channels, channels, 1));
  });
}

struct BatchNormForward {
  using Args = BatchNormArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    VisitBatchNorm(args, backend, [&](auto element, auto parameter, auto gamma) {
      using T = decltype(element);
      using P = decltype(parameter);
      using Gamma = decltype(gamma);
      if (args.uses_batch()) {
        backend.template Sweep<T>(args.operands, BatchNormTraining<P, Gamma>(args, gamma));
      } else {
        backend.template Sweep<T>(args.operands, BatchNormInference<P, Gamma>(args, gamma));
      }
    });
  }
};

struct BatchNormBackward {
  using Args = BatchNormArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    if (!args.operands.out.wanted() && !args.wants_sums()) return;
    VisitBatchNorm(args, backend, [&](auto element, auto parameter, auto gamma) {
      using T = decltype(element);
      using P = decltype(parameter);
      using Gamma = decltype(gamma);
      if (args.uses_batch()) {
        backend.template Sweep<T>(args.operands, BatchNormGradient<P, Gamma, false>(args, gamma));
      } else if (args.wants_sums()) {
        backend.template Sweep<T>(args.operands, BatchNormGradient<P, Gamma, true>(args, gamma));
      } else {
        Operands only_dy = args.operands;
        only_dy.x = only_dy.dy;
        using Pass = MapOnly<AffineFormula<FrozenGradientChannels<P, Gamma>>>;
        backend.template Sweep<T>(only_dy, Pass{{{gamma, static_cast<const P*>(args.invstd)}}});
      }
    });
  }
};

// Updates the moving statistics from the saved ones, as stock's backward pass does.
struct BatchNormUpdate {
  using Args = BatchNormArgs;

  template <class P>
  struct Task {
    Statistics<P> statistics;
    const P* exact;
    double eps;

    // invstd has lost the digits of a variance far below eps, but holds one beyond the range of P.
    void operator()(int64_t channel) const {
      const double mean = statistics.mean[channel], invstd = statistics.invstd[channel];
      if (exact && std::isfinite(exact[channel])) {
        return statistics.template Move<double>(channel, mean, exact[channel]);
      }
      // The variance is std^2 - eps, and std^2 alone may overflow.
      const double std = invstd == 0 ? 0 : 1 / invstd, factor = std - eps * invstd;
      statistics.template Move<double>(channel, mean, factor < 0 ? 0 : factor, std);
    }
  };

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    if (args.count() == 0) return;
    Backend::VisitFloat(args.operands.dtype, [&](auto element) {
      using P = Compute<decltype(element)>;
      backend.ForEach(args.operands.view.channels(),
                      Task<P>{Statistics<P>(args), static_cast<const P*>(args.variance), args.eps});
    });
  }
};

}  // namespace mxop
