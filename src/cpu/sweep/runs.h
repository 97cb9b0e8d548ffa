// Reads a panel a plane at a time. A run is contiguous, and every vector of it meets the same
// channels: one channel in all lanes, or one channel per lane.
#pragma once

#include "cpu/sweep/elements.h"
#include "cpu/sweep/plan.h"

namespace mxop::cpu {

inline constexpr int kUnroll = 4;       // vectors in a step
inline constexpr int kChainSteps = 16;  // steps in A before a sum moves to the wider total
inline constexpr int64_t kLongRunBytes = 32 << 10;

// For at most kChainSteps vectors.
template <class T, class A, class Step, class Weighting>
MXOP_INLINE void SumShortRun(const Elements<T, A, Step, Weighting>& elements, int64_t index,
                             int64_t count, const GivenOrCenter<A, Step>& given, Vec<A>* sums) {
  ForEachVector<A>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    elements.Accumulate(index + i, extent, given.Within(extent), sums);
  });
}

// Adds `count` elements from `index` on to totals[sum][lane].
template <class T, class A, class Step, class Weighting>
MXOP_INLINE void SumRun(const Elements<T, A, Step, Weighting>& elements, int64_t index,
                        int64_t count, const GivenOrCenter<A, Step>& given,
                        Total<A> (*totals)[kLanes<A>]) {
  // Independent sums hide the latency of an addition, as far as there are registers for them.
  constexpr int kChains = Step::kCount < 4 ? kUnroll : kUnroll / 2;
  constexpr int kStep = kUnroll * kLanes<A>;
  const auto prefetch = [&](int64_t begin, int64_t length) MXOP_INLINE_LAMBDA {
    for (int64_t i = 0; i < length; i += elements.kLine) {
      elements.PrefetchInputs(begin + i + kPrefetchAhead<T>);
    }
  };
  // A long run is read in four places at once, which the hardware prefetches faster than one.
  const bool is_long = count * int64_t{sizeof(T)} >= kLongRunBytes;
  const int64_t all_steps = count / kStep, rest = index + all_steps * kStep;
  const int64_t spread = is_long ? all_steps * kLanes<A> : kLanes<A>;
  for (int64_t steps_left = all_steps; steps_left > 0; steps_left -= kChainSteps) {
    Vec<A> chains[kUnroll][Step::kCount] = {};
    for (int steps = std::min<int64_t>(kChainSteps, steps_left); steps > 0; --steps) {
      if (!is_long) prefetch(index, kStep);
      for (int i = 0; i < kUnroll; ++i) {
        elements.Accumulate(index + i * spread, Whole(), given, chains[i % kChains]);
      }
      index += is_long ? kLanes<A> : kStep;
    }
    for (int k = 0; k < Step::kCount; ++k) {
      AddToTotals<A>(totals[k], (chains[0][k] + chains[1][k]) + (chains[2][k] + chains[3][k]));
    }
  }
  if (count % kStep == 0) return;
  prefetch(rest, count % kStep);
  Vec<A> last[Step::kCount] = {};
  SumShortRun(elements, rest, count % kStep, given, last);
  for (int k = 0; k < Step::kCount; ++k) AddToTotals<A>(totals[k], last[k]);
}

template <class T, class A, class Step, class Weighting>
MXOP_INLINE void MapRun(const Elements<T, A, Step, Weighting>& elements, int64_t index,
                        int64_t count, const GivenOrCenter<A, Step>& given, const Vec<A>* factors,
                        bool streaming = false, int64_t ahead = kPrefetchAhead<T>) {
  const auto same = [&](int64_t, auto, Vec<A>* copy) MXOP_INLINE_LAMBDA {
    for (int k = 0; k < Step::kFactors; ++k) copy[k] = factors[k];
    return given;
  };
  elements.MapPiece(index, count, ahead, streaming, same);
}

template <class T, class Step>
class Runs {
 public:
  using A = Compute<T>;

  static void Sum(const PanelWork<A>& work, Slab slab, double* sums, int64_t stride) {
    Runs(work).SumSlab(slab, sums, stride);
  }

  static void Map(const PanelWork<A>& work, Slab slab) { Runs(work).MapSlab(slab); }

 private:
  using V = Vec<A>;
  using S = Total<A>;

  explicit Runs(const PanelWork<A>& work)
      : plan_(work.plan),
        elements_(Elements<T, A, Step>::Of(work.operands)),
        panel_(work.panel),
        coefficients_(&work.coefficients) {}

  MXOP_INLINE void SumSlab(Slab slab, S* sums, int64_t stride) const {
    if (HasShortRows()) return SumShortRows(sums, stride);
    const Elements<T, A, Step> elements = elements_;
    const Panel panel = panel_;
    for (int plane = 0; plane < panel.planes; ++plane) {
      const int64_t base = panel.offset + plane * plan_.plane_stride();
      const auto given = GivenFor(plane);
      S totals[Step::kCount][kLanes<A>] = {};
      plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
        SumRun(Along(elements, base), base + offset, rows * panel.lanes, given, totals);
      });
      for (int k = 0; k < Step::kCount; ++k) {
        if (panel.lanes == 1) {
          sums[k * stride + plane] = SumTotals<A>(totals[k]);
        } else {
          std::memcpy(sums + k * stride + plane * kLanes<A>, totals[k], sizeof totals[k]);
        }
      }
    }
  }

  MXOP_INLINE void MapSlab(Slab slab) const {
    const bool fill_vectors = plan_.view().inner >= kLanes<A>;
    if (plan_.has_sums() && HasShortRows() && fill_vectors && !plan_.streaming())
      return MapShortRows();
    const Elements<T, A, Step> elements = elements_;
    const Panel panel = panel_;
    const int64_t plane_stride = plan_.plane_stride();
    const bool streaming = plan_.streaming();
    const int64_t ahead = Ahead();
    plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
      for (int plane = 0; plane < panel.planes; ++plane) {
        V factors[Step::kFactors];
        for (int k = 0; k < Step::kFactors; ++k) {
          factors[k] = ForPlane(coefficients_->factors[k], plane);
        }
        const int64_t base = panel.offset + plane * plane_stride;
        MapRun(Along(elements, base), base + offset, rows * panel.lanes, GivenFor(plane), factors,
               streaming, ahead);
      }
    });
  }

  static MXOP_INLINE auto Along(const Elements<T, A, Step>& elements, int64_t first) {
    return elements.template Weighted<GammaBetaAlong>(first);
  }

  int64_t Ahead() const { return plan_.next_panel() ? plan_.next_panel() : kPrefetchAhead<T>; }

  // Whether each channel is one short run. The panel is then a single slab.
  bool HasShortRows() const {
    const View& view = plan_.view();
    return view.outer == 1 && view.lanes == 1 && view.inner <= kChainSteps * kLanes<A>;
  }

  // A row's last vector overlaps the one before, which costs less than storing part of a vector.
  void MapShortRows() const {
    const Elements<T, A, Step> elements = elements_;
    const Coefficients<A>& coefficients = *coefficients_;
    const int64_t length = plan_.view().inner, ahead = Ahead();
    int64_t base = panel_.offset, fetched = base;
    for (int row = 0, rows = panel_.planes; row < rows; ++row, base += length) {
      for (; fetched < base + length; fetched += elements.kLine)
        Prefetch(elements.out, fetched + ahead);
      V factors[Step::kFactors];
      for (int k = 0; k < Step::kFactors; ++k) factors[k] = Broadcast(coefficients.factors[k][row]);
      const auto result = [&, given = GivenForRow(row)](int64_t index) MXOP_INLINE_LAMBDA {
        return Along(elements, base).Result(index, Whole(), given, factors);
      };
      const int64_t last = base + length - kLanes<A>;
      const V last_result = result(last);  // first, since the output may be an input
      for (int64_t i = base; i < last; i += kLanes<A>) Store<A>(elements.out + i, result(i));
      Store<A>(elements.out + last, last_result);
    }
  }

  // Wider totals would cost more than the sum itself.
  void SumShortRows(S* sums, int64_t stride) const {
    const Elements<T, A, Step> elements = elements_;
    const Panel panel = panel_;
    const int64_t length = plan_.view().inner;
    const int64_t ahead = Ahead();
    const bool streaming = plan_.streaming();  // then Map prefetches
    int64_t base = panel.offset, fetched = base;
    for (int row = 0; row < panel.planes; ++row, base += length) {
      for (; !streaming && fetched < base + length; fetched += elements.kLine) {
        elements.PrefetchInputs(fetched + ahead);
      }
      V lanes[Step::kCount] = {};
      SumShortRun(Along(elements, base), base, length, GivenForRow(row), lanes);
      for (int k = 0; k < Step::kCount; ++k) sums[k * stride + row] = SumLanes(lanes[k]);
    }
  }

  MXOP_INLINE V ForPlane(const A* values, int plane) const {
    return panel_.lanes == 1 ? Broadcast(values[plane]) : Load<A>(values + plane * kLanes<A>);
  }

  MXOP_INLINE Given<A, Step> GivenFor(int plane) const {
    return Given<A, Step>::From(*coefficients_, [&](const A* values) MXOP_INLINE_LAMBDA {
      return ForPlane(values, plane);
    });
  }

  MXOP_INLINE Given<A, Step> GivenForRow(int row) const {
    return Given<A, Step>::From(
        *coefficients_, [&](const A* values) MXOP_INLINE_LAMBDA { return Broadcast(values[row]); });
  }

  const Plan& plan_;
  Elements<T, A, Step> elements_;
  Panel panel_;
  const Coefficients<A>* coefficients_;
};

}  // namespace mxop::cpu
