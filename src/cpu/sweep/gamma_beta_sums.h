// Adds a panel's share to the gradients of gamma and beta, while it is still in cache.
#pragma once

#include "cpu/sweep/elements.h"

namespace mxop::cpu {

template <class T>
class GammaBetaSums {
 public:
  using A = Compute<T>;

  static void Add(const PanelWork<A>& work, Slab slab, ChannelRange range,
                  GammaBetaTotals& totals) {
    const GammaBetaSums sums{Elements<T, A, Map>::Of(work.operands), work.coefficients,
                             totals.From(work.panel.chunk, slab.inner)};
    const Plan& plan = work.plan;
    const int64_t first = work.panel.offset + slab.inner * plan.row_stride();
    plan.view().lanes == 1 ? sums.AddAlong(first, slab.rows, range, plan.plane_stride())
                           : sums.AddAcross(first, slab.rows, range, plan.row_stride());
  }

  const Elements<T, A, MapWeightedGradient> elements;
  const Coefficients<A>& coefficients;
  const GammaBetaTotals::Cursor totals;

 private:
  using Map = MapWeightedGradient;
  static constexpr int kKinds = GammaBetaTotals::kKinds;
  static constexpr int kSteps = 16;  // additions before a sum moves to its total
  static constexpr bool kCompensated = std::is_same_v<T, double>;

  // spread(values) picks this vector's coefficients out of a table.
  template <class Extent, class Spread>
  MXOP_INLINE void AddTerms(int64_t index, Extent extent, Spread&& spread, Vec<A>* sums) const {
    Vec<A> factors[Map::kFactors];
    for (int k = 0; k < Map::kFactors; ++k) factors[k] = spread(coefficients.factors[k]);
    const Vec<A> d = elements.Centered(index, extent, spread(coefficients.centers));
    const Vec<A> dy = Load<A>(elements.dy + index, extent);
    sums[GammaBetaTotals::kDgamma] += dy * Map::Unit(factors, d);
    sums[GammaBetaTotals::kDbeta] += dy;
  }

  // A vector is several parameters of one channel.
  MXOP_INLINE void AddAlong(int64_t first, int64_t parameters, ChannelRange range,
                            int64_t channel_stride) const {
    for (int begin = range.begin; begin < range.end; begin += kSteps) {
      const int end = std::min(range.end, begin + kSteps);
      ForEachVector<A>(parameters, [&](int64_t parameter, auto extent) MXOP_INLINE_LAMBDA {
        Vec<A> sums[kKinds] = {};
        for (int c = begin; c < end; ++c) {
          const auto spread = [c](const A* values) { return Broadcast(values[c]); };
          AddTerms(first + c * channel_stride + parameter, extent, spread, sums);
        }
        for (int kind = 0; kind < kKinds; ++kind) {
          if constexpr (kCompensated) {
            totals.Add<true>(kind, parameter, sums[kind]);
          } else {
            AddToTotals<A>(totals.sums + kind * totals.stride + parameter, sums[kind]);
          }
        }
      });
    }
  }

  // A vector is several channels at one parameter.
  MXOP_INLINE void AddAcross(int64_t first, int64_t parameters, ChannelRange range,
                             int64_t parameter_stride) const {
    constexpr int kStretch = kSteps * kLanes<A>;
    for (int64_t parameter = 0; parameter < parameters; ++parameter, first += parameter_stride) {
      for (int begin = range.begin; begin < range.end; begin += kStretch) {
        Vec<A> sums[kKinds] = {};
        const int count = std::min(kStretch, range.end - begin);
        ForEachVector<A>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
          const auto spread = [&](const A* values) { return Load<A>(values + begin + i, extent); };
          AddTerms(first + begin + i, extent, spread, sums);
        });
        for (int kind = 0; kind < kKinds; ++kind) {
          totals.Add<kCompensated>(kind, parameter, double(SumLanes(sums[kind])));
        }
      }
    }
  }
};

}  // namespace mxop::cpu
