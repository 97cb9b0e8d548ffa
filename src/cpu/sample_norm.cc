#include <algorithm>
#include <vector>

#include "cpu/affine.h"
#include "cpu/kernels.h"
#include "cpu/sweep.h"
#include "ops/group_norm.h"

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
double ValueAt(const void* parameters, int64_t index) {
  return Convert<Compute<T>>(static_cast<const T*>(parameters)[index]);
}

// The moments go to `instances` if there are any, and otherwise to the arguments' arrays.
template <class T>
void SweepForward(const SampleNormArgs& args, int threads, InstanceMoments* instances) {
  using Formula = SampleNormForwardFormula<const Compute<T>*, const Compute<T>*>;
  const View view = args.operands.view;
  T *means = static_cast<T*>(args.mean), *spreads = static_cast<T*>(args.spread);
  if (view.size() == 0) {
    for (T* moments : {means, spreads}) std::fill_n(moments, view.channels(), T());
  }
  const int64_t period = PeriodOf(args);
  const auto gamma = Repeated<T>(args.gamma, 1, period, view);
  const auto beta = Repeated<T>(args.beta, 0, period, view);
  const Formula formula{gamma.data(), beta.data(), args.eps, double(view.channel_size()),
                        args.spread_is_variance};
  const auto store = [=](int64_t channel, const auto* results) {
    if (instances) {
      instances[channel] = InstanceMoments::Of<Formula>(results);
    } else {
      means[channel] = Convert<T>(Formula::Mean(results));
      spreads[channel] = Convert<T>(results[Formula::kSpread]);
    }
  };
  Sweep<T>(args.operands, formula, threads, store, {period});
}

template <class T>
void Forward(const SampleNormArgs& args, int threads) {
  if (!args.group_size) return SweepForward<T>(args, threads, nullptr);
  const int64_t count = args.operands.view.channels(), size = args.group_size;
  std::vector<InstanceMoments> instances(count);
  std::vector<AffineChannel> affine(count);
  SweepForward<T>(WithoutOutput(args), threads, instances.data());
  for (int64_t first = 0; first < count; first += size) {
    const GroupMoments group(&instances[first], size);
    static_cast<T*>(args.mean)[first / size] = Convert<T>(group.mean());
    static_cast<T*>(args.spread)[first / size] = Convert<T>(group.std());
    for (int64_t i = 0, channel = first % args.parameters; i < size; ++i, ++channel) {
      affine[first + i] =
          group.Forward(ValueAt<T>(args.gamma, channel), ValueAt<T>(args.beta, channel));
    }
  }
  Affine(args.operands, affine, threads);
}

template <class T>
void Put(const Output& out, int64_t index, long double value) {
  if (!out.wanted()) return;
  T& slot = static_cast<T*>(out.data)[index];
  slot = Convert<T>(out.adds() ? Convert<long double>(slot) + value : value);
}

// Each table is null, or has a place for each channel.
template <class T>
WeightSums SweepBackward(const SampleNormArgs& args, int threads, GradientShare* shares,
                         InstanceMoments* instances) {
  using Formula = SampleNormBackwardFormula<const Compute<T>*>;
  const View view = args.operands.view;
  const int64_t period = PeriodOf(args);
  const auto gamma = Repeated<T>(args.gamma, 1, period, view);
  const Formula formula{gamma.data(), args.eps, double(view.channel_size())};
  const auto keep = [=](int64_t channel, const auto* results) {
    if (!shares) return;
    shares[channel] = {double(results[Formula::kDgamma]), double(results[Formula::kDbeta])};
    if (instances) instances[channel] = InstanceMoments::Of<Formula>(results);
  };
  WeightSums by_weight;
  Sweep<T>(args.operands, formula, threads, keep,
           {period, args.operands.weights.gamma && args.wants_sums() ? &by_weight : nullptr});
  by_weight.Finish();
  return by_weight;
}

template <class T>
void BackwardByGroup(const SampleNormArgs& args, int threads, GradientShare* shares) {
  const View view = args.operands.view;
  std::vector<InstanceMoments> instances(view.channels());
  std::vector<InstanceGradient> factors(view.channels());
  SweepBackward<T>(WithoutOutput(args), threads, shares, instances.data());
  for (int64_t first = 0; first < view.channels(); first += args.group_size) {
    const int64_t channel = first % args.parameters;
    const auto gamma = [&](int64_t i) { return ValueAt<T>(args.gamma, channel + i); };
    GroupMoments(&instances[first], args.group_size)
        .Backward(gamma, view.channel_size(), &shares[first], &factors[first]);
  }
  if (!args.operands.out.wanted()) return;
  Sweep<T>(args.operands, InstanceGradientFormula{factors.data()}, threads);
}

template <class T>
void Backward(const SampleNormArgs& args, int threads) {
  const bool weighted = args.operands.weights.gamma;
  std::vector<GradientShare> shares(weighted ? 0 : args.operands.view.channels());
  WeightSums by_weight;
  if (args.group_size) {
    BackwardByGroup<T>(args, threads, shares.data());
  } else {
    by_weight = SweepBackward<T>(args, threads, weighted ? nullptr : shares.data(), nullptr);
  }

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
