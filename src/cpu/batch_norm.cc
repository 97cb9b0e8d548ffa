#include <algorithm>
#include <vector>

#include "cpu/affine.h"
#include "cpu/kernels.h"
#include "cpu/sweep.h"

namespace mxop::cpu {
namespace {

template <class T>
class BatchNorm {
 public:
  BatchNorm(const BatchNormArgs& args, int threads)
      : args_(args),
        threads_(threads),
        channels_(args.operands.view.channels()),
        count_(args.operands.view.channel_size()),
        ones_(args.gamma ? 0 : channels_, 1),
        gamma_(args.gamma ? static_cast<const P*>(args.gamma) : ones_.data()) {}

  // An empty batch has no statistics, and leaves the moving ones alone.
  void Forward() const {
    if (args_.fixed_gamma) std::fill_n(static_cast<P*>(args_.fixed_gamma), channels_, 1);
    args_.frozen || count_ == 0 ? FrozenForward() : TrainingForward();
  }

  void Backward() const {
    for (int64_t c = 0; args_.updates_moving && count_ > 0 && c < channels_; ++c) {
      UpdateFromSaved<P>(args_, c);
    }
    if (count_ == 0) {
      for (int64_t c = 0; c < channels_; ++c) PutGradients(args_, c, 0, 0);
    } else if (args_.frozen) {
      FrozenBackward();
    } else if (args_.operands.out.wanted() || WantsSums()) {
      SweepBackward<false>();
    }
  }

 private:
  using P = Compute<T>;

  static void PutGradients(const BatchNormArgs& args, int64_t channel, P dgamma, P dbeta) {
    args.dgamma.Put<P>(channel, args.gamma ? dgamma : 0);
    args.dbeta.Put<P>(channel, dbeta);
  }

  bool WantsSums() const { return args_.dgamma.wanted() || args_.dbeta.wanted(); }

  void TrainingForward() const {
    using Formula = BatchNormForwardFormula<P>;
    const auto store = [this, momentum = args_.momentum](int64_t c, const auto* results) {
      using S = std::decay_t<decltype(*results)>;
      mean_[c] = results[Formula::kMean];
      invstd_[c] = results[Formula::kInvstd];
      moving_mean_[c] = MovingAverage<S>(moving_mean_[c], results[Formula::kMean], momentum);
      moving_var_[c] = MovingAverage<S>(moving_var_[c], results[Formula::kVariance], momentum);
    };
    Sweep<T>(args_.operands, Formula{gamma_, beta_, args_.eps, count_}, threads_, store);
  }

  void FrozenForward() const {
    std::vector<AffineChannel> affine(channels_);
    for (int64_t c = 0; c < channels_; ++c) {
      const double invstd = InverseStd(moving_var_[c] + args_.eps);
      affine[c] = {moving_mean_[c], gamma_[c] * invstd, beta_[c]};
      mean_[c] = moving_mean_[c];
      invstd_[c] = invstd;
    }
    Affine(args_.operands, affine, threads_);
  }

  void FrozenBackward() const {
    if (WantsSums()) return SweepBackward<true>();
    std::vector<AffineChannel> affine(channels_);
    for (int64_t c = 0; c < channels_; ++c) affine[c] = {0, gamma_[c] * double(invstd_[c]), 0};
    Operands only_dy = args_.operands;
    only_dy.x = only_dy.dy;
    Affine(only_dy, affine, threads_);
  }

  template <bool kFrozen>
  void SweepBackward() const {
    using Formula = BatchNormBackwardFormula<P, kFrozen>;
    const auto store = [args = args_](int64_t channel, const auto* results) {
      PutGradients(args, channel, results[Formula::kDgamma], results[Formula::kDbeta]);
    };
    Sweep<T>(args_.operands, Formula{gamma_, mean_, invstd_, count_}, threads_, store);
  }

  const BatchNormArgs& args_;
  const int threads_;
  const int64_t channels_;
  const double count_;
  const std::vector<P> ones_;
  const P* const gamma_;
  const P* const beta_ = static_cast<const P*>(args_.beta);
  P* const moving_mean_ = static_cast<P*>(args_.moving_mean);
  P* const moving_var_ = static_cast<P*>(args_.moving_var);
  P* const mean_ = static_cast<P*>(args_.mean);
  P* const invstd_ = static_cast<P*>(args_.invstd);
};

}  // namespace

void BatchNormForward(const BatchNormArgs& args, int threads) {
  VisitFloat(args.operands.dtype,
             [&](auto element) { BatchNorm<decltype(element)>(args, threads).Forward(); });
}

void BatchNormBackward(const BatchNormArgs& args, int threads) {
  VisitFloat(args.operands.dtype,
             [&](auto element) { BatchNorm<decltype(element)>(args, threads).Backward(); });
}

}  // namespace mxop::cpu
