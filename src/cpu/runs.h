// Reads a panel a group at a time. A run is contiguous, and every vector of it meets the same
// channels: one channel in all lanes, or one channel per lane.
#pragma once

#include "cpu/plan.h"
#include "cpu/streams.h"

namespace mxop::cpu {

inline constexpr int kUnroll = 4;       // vectors in a step
inline constexpr int kChainSteps = 16;  // steps in A before a sum moves to the wider total

// For at most kChainSteps vectors.
template <class T, class A, class Formula, class Weighting>
MXOP_INLINE void SumShortRun(const Streams<T, A, Formula, Weighting>& streams, int64_t index,
                             int64_t count, Vec<A> center, Vec<A>* sums) {
  ForEachVector<A>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    streams.PrefetchInputs(index + i + kPrefetchAhead<T>);
    streams.Accumulate(index + i, extent, ZeroBeyond(center, extent), sums);
  });
}

// Adds `count` elements from `index` on to totals[sum][lane].
template <class T, class A, class Formula, class Weighting>
MXOP_INLINE void SumRun(const Streams<T, A, Formula, Weighting>& streams, int64_t index,
                        int64_t count, Vec<A> center, Total<A> (*totals)[kLanes<A>]) {
  // Independent sums hide the latency of an addition, as far as there are registers for them.
  constexpr int kChains = Formula::kSums < 4 ? kUnroll : kUnroll / 2;
  constexpr int kStep = kUnroll * kLanes<A>;
  const int64_t end = index + count;
  while (end - index >= kStep) {
    Vec<A> chains[kUnroll][Formula::kSums] = {};
    const int64_t steps = std::min<int64_t>(kChainSteps, (end - index) / kStep);
    for (int64_t step = 0; step < steps; ++step, index += kStep) {
      for (int i = 0; i < kUnroll; ++i) {
        streams.PrefetchInputs(index + i * kLanes<A> + kPrefetchAhead<T>);
        streams.Accumulate(index + i * kLanes<A>, Whole(), center, chains[i % kChains]);
      }
    }
    for (int k = 0; k < Formula::kSums; ++k) {
      AddToTotals<A>(totals[k], (chains[0][k] + chains[1][k]) + (chains[2][k] + chains[3][k]));
    }
  }
  if (index == end) return;
  Vec<A> rest[Formula::kSums] = {};
  SumShortRun(streams, index, end - index, center, rest);
  for (int k = 0; k < Formula::kSums; ++k) AddToTotals<A>(totals[k], rest[k]);
}

template <class T, class A, class Formula, class Weighting>
MXOP_INLINE void MapRun(const Streams<T, A, Formula, Weighting>& streams, int64_t index,
                        int64_t count, Vec<A> center, const Vec<A>* factors,
                        bool streaming = false) {
  const auto same = [&](int64_t, auto, Vec<A>* copy) MXOP_INLINE_LAMBDA {
    for (int k = 0; k < Formula::kFactors; ++k) copy[k] = factors[k];
    return center;
  };
  streams.MapPiece(index, count, kPrefetchAhead<T>, streaming, same);
}

template <class T, class A, class Formula>
class Runs {
 public:
  using V = Vec<A>;
  using S = Total<A>;

  Runs(const Plan& plan, const Operands& operands)
      : plan_(plan), streams_(Streams<T, A, Formula>::Of(operands)) {}

  void Prepare(const Panel& panel, const Coefficients<A, Formula>& coefficients, bool /*to_map*/) {
    panel_ = panel;
    coefficients_ = &coefficients;
  }

  // Sum k of channel c goes to sums[k * stride + c].
  __attribute__((noinline)) void Sum(Slab slab, S* sums, int64_t stride) const {
    const View& view = plan_.view();
    if (view.outer == 1 && view.lanes == 1 && view.inner <= kChainSteps * kLanes<A>) {
      return SumShortRows(sums, stride);
    }
    const Streams<T, A, Formula> streams = streams_;
    const Panel panel = panel_;
    for (int group = 0; group < panel.groups; ++group) {
      const int64_t base = panel.offset + group * plan_.group_stride();
      const V center = ForGroup(coefficients_->centers, group);
      S totals[Formula::kSums][kLanes<A>] = {};
      plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
        SumRun(Along(streams, base), base + offset, rows * panel.lanes, center, totals);
      });
      for (int k = 0; k < Formula::kSums; ++k) {
        if (panel.lanes == 1) {
          sums[k * stride + group] = SumTotals<A>(totals[k]);
        } else {
          std::memcpy(sums + k * stride + group * kLanes<A>, totals[k], sizeof totals[k]);
        }
      }
    }
  }

  __attribute__((noinline)) void Map(Slab slab) const {
    const Streams<T, A, Formula> streams = streams_;
    const Panel panel = panel_;
    const int64_t group_stride = plan_.group_stride();
    const bool streaming = plan_.streaming();
    plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
      for (int group = 0; group < panel.groups; ++group) {
        V factors[Formula::kFactors];
        for (int k = 0; k < Formula::kFactors; ++k) {
          factors[k] = ForGroup(coefficients_->factors[k], group);
        }
        const int64_t base = panel.offset + group * group_stride;
        MapRun(Along(streams, base), base + offset, rows * panel.lanes,
               ForGroup(coefficients_->centers, group), factors, streaming);
      }
    });
  }

 private:
  static MXOP_INLINE auto Along(const Streams<T, A, Formula>& streams, int64_t first) {
    return streams.template Weighted<WeightsAlong>(first);
  }

  // Each channel is one short run, so wider totals would cost more than the sum itself.
  void SumShortRows(S* sums, int64_t stride) const {
    const Streams<T, A, Formula> streams = streams_;
    const Panel panel = panel_;
    const A* centers = coefficients_->centers;
    const int64_t length = plan_.view().inner;
    for (int row = 0; row < panel.groups; ++row) {
      V lanes[Formula::kSums] = {};
      const int64_t base = panel.offset + row * length;
      SumShortRun(Along(streams, base), base, length, Broadcast(centers[row]), lanes);
      for (int k = 0; k < Formula::kSums; ++k) sums[k * stride + row] = SumLanes(lanes[k]);
    }
  }

  MXOP_INLINE V ForGroup(const A* values, int group) const {
    return panel_.lanes == 1 ? Broadcast(values[group]) : Load<A>(values + group * kLanes<A>);
  }

  const Plan& plan_;
  Streams<T, A, Formula> streams_;
  Panel panel_{};
  const Coefficients<A, Formula>* coefficients_ = nullptr;
};

}  // namespace mxop::cpu
