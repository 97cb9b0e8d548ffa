// BatchNorm's passes. P is the type of the per-channel arrays.
#pragma once

#include "ops/affine.h"
#include "ops/batch_norm.h"
#include "src_cuda/device/plan.h"

namespace mxop::cuda {

// Per-channel values that count as kMissing throughout if they are null.
template <class P, int kMissing>
struct Optional {
  const P* values;

  explicit Optional(const void* values) : values(static_cast<const P*>(values)) {}
  P operator[](int64_t channel) const { return values ? values[channel] : kMissing; }
};

template <class P>
using Gamma = Optional<P, 1>;

// What every forward pass leaves besides its output.
template <class P>
struct Saved {
  P* mean;
  P* invstd;
  P* fixed_gamma;

  explicit Saved(const BatchNormArgs& args)
      : mean(static_cast<P*>(args.mean)),
        invstd(static_cast<P*>(args.invstd)),
        fixed_gamma(static_cast<P*>(args.fixed_gamma)) {}

  template <class S>
  MXOP_DEVICE void Store(int64_t channel, S channel_mean, S channel_invstd) const {
    mean[channel] = Convert<P>(channel_mean);
    invstd[channel] = Convert<P>(channel_invstd);
    if (fixed_gamma) fixed_gamma[channel] = 1;
  }
};

template <class P>
struct BatchNormTraining {
  using Formula = BatchNormForwardFormula<P, Gamma<P>>;

  Formula formula;
  Saved<P> saved;
  P* moving_mean;
  P* moving_var;
  double momentum;
  double correction;  // of the variance

  explicit BatchNormTraining(const BatchNormArgs& args)
      : formula{Gamma<P>(args.gamma), static_cast<const P*>(args.beta), args.eps,
                double(args.operands.view.channel_size())},
        saved(args),
        moving_mean(static_cast<P*>(args.moving_mean)),
        moving_var(static_cast<P*>(args.moving_var)),
        momentum(args.momentum),
        correction(args.unbiased && formula.count > 1 ? formula.count / (formula.count - 1) : 1) {}

  template <class S>
  MXOP_DEVICE void Publish(int64_t c, const S* results) const {
    saved.Store(c, results[Formula::kMean], results[Formula::kInvstd]);
    moving_mean[c] =
        Convert<P>(MovingAverage<S>(moving_mean[c], results[Formula::kMean], momentum));
    const S variance = results[Formula::kVariance] * correction;
    moving_var[c] = Convert<P>(MovingAverage<S>(moving_var[c], variance, momentum));
  }
};

template <class P>
struct UpdateMoving {
  BatchNormArgs args;
  int64_t channels;

  MXOP_DEVICE void operator()() const {
    if (GridThread() < channels) UpdateFromSaved<P>(args, GridThread());
  }
};

// The moving one, or the one that the forward pass saved.
template <class P>
struct FrozenInvstd {
  const P* variance;
  const P* saved;
  double eps;

  explicit FrozenInvstd(const BatchNormArgs& args)
      : variance(static_cast<const P*>(args.moving_var)),
        saved(static_cast<const P*>(args.invstd)),
        eps(args.eps) {}

  MXOP_DEVICE double operator[](int64_t c) const {
    return variance ? InverseStd(variance[c] + eps) : saved[c];
  }
};

// With no moving statistics and no beta, this is also the gradient of the data.
template <class P>
struct BatchNormFrozen {
  struct Table {
    Optional<P, 0> mean;
    FrozenInvstd<P> invstd;
    Gamma<P> gamma;
    Optional<P, 0> beta;

    MXOP_DEVICE AffineChannel operator[](int64_t c) const {
      return {mean[c], gamma[c] * invstd[c], beta[c]};
    }
  };

  AffineFormula<Table> formula;
  Saved<P> saved;

  explicit BatchNormFrozen(const BatchNormArgs& args)
      : formula{{Optional<P, 0>(args.moving_mean), FrozenInvstd<P>(args), Gamma<P>(args.gamma),
                 Optional<P, 0>(args.beta)}},
        saved(args) {}

  MXOP_DEVICE void Publish(int64_t c, const void*) const {
    if (saved.mean)
      saved.template Store<double>(c, formula.channels.mean[c], formula.channels.invstd[c]);
  }
};

template <class P, bool kFrozen>
struct BatchNormGradient {
  using Formula = BatchNormBackwardFormula<P, kFrozen, Gamma<P>>;

  Formula formula;
  Output dgamma;
  Output dbeta;

  explicit BatchNormGradient(const BatchNormArgs& args)
      : formula{Gamma<P>(args.gamma), static_cast<const P*>(args.mean),
                static_cast<const P*>(args.invstd), double(args.operands.view.channel_size())},
        dgamma(args.dgamma),
        dbeta(args.dbeta) {}

  template <class S>
  MXOP_DEVICE void Publish(int64_t c, const S* results) const {
    const bool has_gamma = formula.gamma.values && formula.count > 0;
    dgamma.Put<P>(c, has_gamma ? Convert<P>(results[Formula::kDgamma]) : 0);
    dbeta.Put<P>(c, Convert<P>(results[Formula::kDbeta]));
  }
};

}  // namespace mxop::cuda
