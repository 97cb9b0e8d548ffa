// Reads a panel a line at a time. Every line holds the same channels at the same positions, so
// sums are taken per position and then folded into channels.
#pragma once

#include <algorithm>

#include "cpu/line.h"
#include "cpu/parallel.h"
#include "cpu/plan.h"
#include "cpu/streams.h"

namespace mxop::cpu {

template <class T, class A, class Formula>
class Columns {
 public:
  using V = Vec<A>;
  using S = Total<A>;

  Columns(const Plan& plan, const Operands& operands) : plan_(plan), streams_(operands) {}

  void Prepare(const Panel& panel, const Coefficients<A, Formula>& by_channel, bool to_map) {
    panel_ = panel;
    line_ = {panel.groups, plan_.repeats(), panel.lanes};
    by_position_ = plan_.repeats() == 1 ? &by_channel : &repeated_;
    if (plan_.repeats() == 1) return;
    if (Formula::kCentering != Centering::kNone)
      Repeat(line_, by_channel.centers, repeated_.centers);
    for (int k = 0; to_map && k < Formula::kFactors; ++k) {
      Repeat(line_, by_channel.factors[k], repeated_.factors[k]);
    }
  }

  // Sum k of channel c goes to sums[k * stride + c].
  __attribute__((noinline)) void Sum(Slab slab, S* sums, int64_t stride) const {
    const Streams<T, A, Formula> streams = streams_;
    const A* centers = by_position_->centers;
    const int64_t line_stride = LineStride();
    alignas(64) PanelTable<S, kSums> totals;
    for (int k = 0; k < kSums; ++k) std::fill_n(totals[k], RoundUp(line_.width(), kLanes<A>), 0);
    ForEachTile<kSumLines>(slab, [&](int64_t base, auto lines, int width) MXOP_INLINE_LAMBDA {
      ForEachVector<A>(width, [&](int64_t position, auto extent) MXOP_INLINE_LAMBDA {
        const V center = Load<A>(centers + position, extent);
        V tile[kSums] = {};
        for (int line = 0; line < lines; ++line) {
          const int64_t index = base + line * line_stride + position;
          streams.PrefetchInputs(index + kSumLines * line_stride);
          streams.Accumulate(index, extent, center, tile);
        }
        for (int k = 0; k < kSums; ++k) AddToTotals<A>(totals[k] + position, tile[k]);
      });
    });
    for (int k = 0; k < kSums; ++k) {
      Fold(line_, totals[k], sums + k * stride);
    }
  }

  __attribute__((noinline)) void Map(Slab slab) const {
    const Streams<T, A, Formula> streams = streams_;
    const Coefficients<A, Formula>& coefficients = *by_position_;
    const int64_t line_stride = LineStride();
    const int64_t ahead = line_stride * DivideUp(kPrefetchAhead<T>, line_.width());
    ForEachTile<1>(slab, [&](int64_t base, auto, int width) MXOP_INLINE_LAMBDA {
      ForEachVector<A>(width, [&](int64_t position, auto extent) MXOP_INLINE_LAMBDA {
        V factors[Formula::kFactors];
        for (int k = 0; k < Formula::kFactors; ++k) {
          factors[k] = Load<A>(coefficients.factors[k] + position, extent);
        }
        const V center = Load<A>(coefficients.centers + position, extent);
        streams.PrefetchInputs(base + position + ahead);
        streams.PrefetchOutput(base + position + ahead);
        streams.Map(base + position, extent, center, factors);
      });
    });
  }

 private:
  static constexpr int kSums = Formula::kSums;
  static constexpr int kSumLines = 8;  // summed in registers before they reach the totals

  int64_t LineStride() const { return plan_.row_stride() * plan_.rows_per_line(); }

  // Calls visit(offset, lines, width) on up to kLines lines at a time. Rows that do not fill a
  // line come last, as one narrower line.
  template <int kLines, class Visitor>
  MXOP_INLINE void ForEachTile(Slab slab, Visitor&& visit) const {
    const int64_t line_stride = LineStride(), rows_per_line = plan_.rows_per_line();
    const int width = line_.width();
    plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
      int64_t base = panel_.offset + offset;
      for (; rows >= kLines * rows_per_line; rows -= kLines * rows_per_line) {
        visit(base, std::integral_constant<int, kLines>(), width);
        base += kLines * line_stride;
      }
      if (rows == 0) return;
      const int lines = rows / rows_per_line, spare_rows = rows % rows_per_line;
      if (kLines > 1 && lines > 0) visit(base, lines, width);
      if (spare_rows > 0) visit(base + lines * line_stride, 1, spare_rows * panel_.lanes);
    });
  }

  const Plan& plan_;
  Streams<T, A, Formula> streams_;
  Panel panel_{};
  Line line_{};
  const Coefficients<A, Formula>* by_position_ = nullptr;
  Coefficients<A, Formula> repeated_;
};

}  // namespace mxop::cpu
