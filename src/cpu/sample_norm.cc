#include <algorithm>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/sweep.h"

namespace mxop::cpu {
namespace {

// Parameters that start again after each period, written out for as far as one panel can reach.
template <class T>
std::vector<Compute<T>> Repeated(const void* parameters, int missing, int64_t period, View view) {
  std::vector<Compute<T>> values(std::min(period + kMaxWidth, view.channels()), missing);
  for (int64_t c = 0, count = values.size(); parameters && c < count; ++c) {
    values[c] =
        c < period ? Convert<Compute<T>>(static_cast<const T*>(parameters)[c]) : values[c - period];
  }
  return values;
}

// LayerNorm's channels all have a gamma of 1 and a beta of 0.
int64_t PeriodOf(const SampleNormArgs& args) { return args.gamma ? args.parameters : 1; }

template <class T>
void Forward(const SampleNormArgs& args, int threads) {
  using Formula = SampleNormForwardFormula<const Compute<T>*, const Compute<T>*>;
  const View view = args.operands.view;
  T *means = static_cast<T*>(args.mean), *stds = static_cast<T*>(args.std);
  if (view.size() == 0) {
    for (T* moments : {means, stds}) std::fill_n(moments, view.channels(), T());
  }
  const int64_t period = PeriodOf(args);
  const auto gamma = Repeated<T>(args.gamma, 1, period, view);
  const auto beta = Repeated<T>(args.beta, 0, period, view);
  const Formula formula{gamma.data(), beta.data(), args.eps, double(view.channel_size())};
  const auto store = [=](int64_t channel, const auto* results) {
    means[channel] = Convert<T>(results[Formula::kMean]);
    stds[channel] = Convert<T>(results[Formula::kStd]);
  };
  Sweep<T>(args.operands, formula, threads, store, {period});
}

template <class T>
void Put(const Output& out, int64_t index, long double value) {
  if (!out.wanted()) return;
  T& slot = static_cast<T*>(out.data)[index];
  slot = Convert<T>(out.adds() ? Convert<long double>(slot) + value : value);
}

template <class T>
void Backward(const SampleNormArgs& args, int threads) {
  using Formula = SampleNormBackwardFormula<const Compute<T>*>;
  struct Share {
    double dgamma, dbeta;
  };
  const View view = args.operands.view;
  const bool weighted = args.operands.weights.gamma;
  const int64_t period = PeriodOf(args);
  const auto gamma = Repeated<T>(args.gamma, 1, period, view);
  const Formula formula{gamma.data(), args.eps, double(view.channel_size())};
  std::vector<Share> shares(weighted ? 0 : view.channels());
  const auto keep = [weighted, to = shares.data()](int64_t channel, const auto* results) {
    if (weighted) return;
    to[channel] = {double(results[Formula::kDgamma]), double(results[Formula::kDbeta])};
  };
  WeightSums by_weight;
  Sweep<T>(args.operands, formula, threads, keep,
           {period, weighted && args.wants_sums() ? &by_weight : nullptr});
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
