#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/sweep.h"

namespace mxop::cpu {
namespace {

template <class T>
using Gamma = Optional<Compute<T>, 1>;

template <class T>
using Beta = Optional<Compute<T>, 0>;

// Repeats the parameters, so that solving has no division to find a channel's.
template <class T>
class ByChannel {
 public:
  ByChannel(const void* parameters, const SampleNormArgs& args)
      : values_(parameters ? args.operands.view.channels() : 0) {
    for (int64_t c = 0, channels = values_.size(); c < channels; ++c) {
      values_[c] = c < args.parameters ? Convert<Compute<T>>(static_cast<const T*>(parameters)[c])
                                       : values_[c - args.parameters];
    }
  }

  const void* data() const { return values_.empty() ? nullptr : values_.data(); }

 private:
  std::vector<Compute<T>> values_;
};

template <class T>
void Forward(const SampleNormArgs& args, int threads) {
  using Formula = SampleNormForwardFormula<Gamma<T>, Beta<T>>;
  const View view = args.operands.view;
  T *means = static_cast<T*>(args.mean), *stds = static_cast<T*>(args.std);
  if (view.size() == 0) {
    for (T* moments : {means, stds}) std::fill_n(moments, view.channels(), T());
  }
  const ByChannel<T> gamma(args.gamma, args), beta(args.beta, args);
  const Formula formula{Gamma<T>(gamma.data()), Beta<T>(beta.data()), args.eps,
                        double(view.channel_size())};
  Sweep<T>(args.operands, formula, threads, [=](int64_t channel, const auto* results) {
    means[channel] = Convert<T>(results[Formula::kMean]);
    stds[channel] = Convert<T>(results[Formula::kStd]);
  });
}

template <class T>
void Put(const Output& out, int64_t index, long double value) {
  if (!out.wanted()) return;
  T& slot = static_cast<T*>(out.data)[index];
  slot = Convert<T>(out.adds() ? Convert<long double>(slot) + value : value);
}

template <class T>
void Backward(const SampleNormArgs& args, int threads) {
  using Formula = SampleNormBackwardFormula<Gamma<T>>;
  struct Share {
    double dgamma, dbeta;
  };
  const View view = args.operands.view;
  const bool weighted = args.operands.weights.gamma;
  const ByChannel<T> gamma(args.gamma, args);
  const Formula formula{Gamma<T>(gamma.data()), args.eps, double(view.channel_size())};
  std::vector<Share> shares(weighted ? 0 : view.channels());
  const auto keep = [weighted, to = shares.data()](int64_t channel, const auto* results) {
    if (weighted) return;
    to[channel] = {double(results[Formula::kDgamma]), double(results[Formula::kDbeta])};
  };
  WeightSums by_weight;
  Sweep<T>(args.operands, formula, threads, keep,
           weighted && args.wants_sums() ? &by_weight : nullptr);
  by_weight.Finish();

  for (int64_t index = 0; args.wants_sums() && index < args.parameters; ++index) {
    long double dgamma = by_weight.Sum(WeightSums::kDgamma, index);
    long double dbeta = by_weight.Sum(WeightSums::kDbeta, index);
    for (size_t channel = index; channel < shares.size(); channel += args.parameters) {
      dgamma += shares[channel].dgamma;
      dbeta += shares[channel].dbeta;
    }
    Put<T>(args.dgamma, index, dgamma);
    Put<T>(args.dbeta, index, dbeta);
  }
}

}  // namespace

void SampleNormForward(const SampleNormArgs& args, int threads) {
  VisitFloat(args.operands.dtype, [&](auto element) { Forward<decltype(element)>(args, threads); });
}

void SampleNormBackward(const SampleNormArgs& args, int threads) {
  if (!args.operands.out.wanted() && !args.wants_sums()) return;
  VisitFloat(args.operands.dtype,
             [&](auto element) { Backward<decltype(element)>(args, threads); });
}

}  // namespace mxop::cpu
