// The gradients of the weights: sums of dy * u and of dy that run across channels. A panel's share
// is added while it is still in cache.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/plan.h"
#include "cpu/streams.h"

namespace mxop::cpu {

// Totals for each chunk, so that no two threads share one and the order of additions is fixed.
class WeightSums {
 public:
  enum Kind { kDgamma, kDbeta, kKinds };

  WeightSums() = default;
  WeightSums(int64_t chunks, int64_t weights, DType dtype)
      : chunks_(chunks),
        stride_(RoundUp(weights, kPadding)),
        totals_(chunks * kKinds * stride_),
        lost_(dtype == DType::kFloat64 ? totals_.size() : 0) {}

  // Adds the chunks by halves. Afterwards, Sum gives the totals.
  void Finish() {
    for (size_t i = 0; i < lost_.size(); ++i) totals_[i] += std::isfinite(lost_[i]) ? lost_[i] : 0;
    for (; chunks_ > 1; chunks_ = DivideUp(chunks_, 2)) {
      const int64_t count = Index(chunks_ / 2, kDgamma),
                    upper = Index(DivideUp(chunks_, 2), kDgamma);
      for (int64_t i = 0; i < count; ++i) totals_[i] += totals_[upper + i];
    }
  }

  double Sum(Kind kind, int64_t weight) const {
    return chunks_ ? totals_[Index(0, kind) + weight] : 0;
  }

  template <class T, class A, class Formula>
  void Add(const Plan& plan, const Operands& operands, const Panel& panel, Slab slab,
           const Coefficients<A, Formula>& coefficients) {
    const Terms<T, A, Formula> terms{Streams<T, A, Formula>::Of(operands), coefficients};
    const int64_t slot = Index(panel.chunk, kDgamma) + slab.inner;
    const int64_t first = panel.offset + slab.inner * plan.row_stride();
    plan.view().lanes == 1
        ? AddAlong(terms, first, slab.rows, panel.groups, plan.group_stride(), slot)
        : AddAcross(terms, first, slab.rows, panel.lanes, plan.row_stride(), slot);
  }

 private:
  static constexpr int kPadding = 16;  // whole vectors are added
  static constexpr int kSteps = 16;    // additions before a sum moves to its total

  template <class T, class A, class Formula>
  struct Terms {
    Streams<T, A, Formula> streams;
    const Coefficients<A, Formula>& coefficients;

    // spread(values) picks this vector's coefficients out of a table.
    template <class Extent, class Spread>
    MXOP_INLINE void Add(int64_t index, Extent extent, Spread&& spread, Vec<A>* sums) const {
      Vec<A> factors[Formula::kFactors];
      for (int k = 0; k < Formula::kFactors; ++k) factors[k] = spread(coefficients.factors[k]);
      const Vec<A> d = streams.Centered(index, extent, spread(coefficients.centers));
      const Vec<A> dy = Load<A>(streams.dy + index, extent);
      sums[kDgamma] += dy * Formula::Unit(factors, d);
      sums[kDbeta] += dy;
    }
  };

  struct Totals {
    double* sums;
    double* lost;
    int64_t stride;

    // Takes a double or a vector of them. For float64 data the totals are no wider than their
    // terms, so what each addition rounds away is kept beside them.
    template <class T, class Value>
    MXOP_INLINE void Add(int kind, int64_t weight, Value term) const {
      const int64_t at = kind * stride + weight;
      const Value before = Read<Value>(sums + at, Whole()), after = before + term;
      Write(sums + at, after, Whole());
      if constexpr (std::is_same_v<T, double>) {
        const Value taken = after - before, error = (before - (after - taken)) + (term - taken);
        Write(lost + at, Read<Value>(lost + at, Whole()) + error, Whole());
      }
    }
  };

  Totals TotalsFrom(int64_t slot) {
    return {&totals_[slot], lost_.empty() ? nullptr : &lost_[slot], stride_};
  }

  // A vector is several weights of one channel.
  template <class T, class A, class Formula>
  __attribute__((noinline)) void AddAlong(const Terms<T, A, Formula> terms, int64_t first,
                                          int64_t weights, int channels, int64_t channel_stride,
                                          int64_t slot) {
    const Totals totals = TotalsFrom(slot);
    for (int begin = 0; begin < channels; begin += kSteps) {
      const int end = std::min(channels, begin + kSteps);
      ForEachVector<A>(weights, [&](int64_t weight, auto extent) MXOP_INLINE_LAMBDA {
        Vec<A> sums[kKinds] = {};
        for (int c = begin; c < end; ++c) {
          const auto spread = [c](const A* values) { return Broadcast(values[c]); };
          terms.Add(first + c * channel_stride + weight, extent, spread, sums);
        }
        for (int kind = 0; kind < kKinds; ++kind) {
          if constexpr (kIsWide<A>) {
            totals.Add<T>(kind, weight, double(sums[kind]));
          } else if constexpr (std::is_same_v<A, double>) {
            totals.Add<T>(kind, weight, sums[kind]);
          } else {
            AddToTotals<A>(totals.sums + kind * totals.stride + weight, sums[kind]);
          }
        }
      });
    }
  }

  // A vector is several channels at one weight.
  template <class T, class A, class Formula>
  __attribute__((noinline)) void AddAcross(const Terms<T, A, Formula> terms, int64_t first,
                                           int64_t weights, int channels, int64_t weight_stride,
                                           int64_t slot) {
    const Totals totals = TotalsFrom(slot);
    constexpr int kStretch = kSteps * kLanes<A>;
    for (int64_t weight = 0; weight < weights; ++weight, first += weight_stride) {
      for (int begin = 0; begin < channels; begin += kStretch) {
        Vec<A> sums[kKinds] = {};
        const int count = std::min(kStretch, channels - begin);
        ForEachVector<A>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
          const auto spread = [&](const A* values) { return Load<A>(values + begin + i, extent); };
          terms.Add(first + begin + i, extent, spread, sums);
        });
        for (int kind = 0; kind < kKinds; ++kind) {
          if constexpr (kIsWide<A>) {
            totals.Add<T>(kind, weight, double(sums[kind]));
          } else {
            totals.Add<T>(kind, weight, SumLanes(sums[kind]));
          }
        }
      }
    }
  }

  int64_t Index(int64_t chunk, Kind kind) const { return (chunk * kKinds + kind) * stride_; }

  int64_t chunks_ = 0;
  int64_t stride_ = 0;
  std::vector<double> totals_;
  std::vector<double> lost_;
};

}  // namespace mxop::cpu
