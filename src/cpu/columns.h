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

  Columns(const Plan& plan, const Operands& operands)
      : plan_(plan), streams_(Streams<T, A, Formula>::Of(operands)) {}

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
    const int64_t ahead = LineStride() * LinesAhead();
    const int padded_width = RoundUp(line_.width(), kLanes<A>);
    alignas(64) PanelTable<S, kSums> totals;  // unset until the first flush
    alignas(64) PanelTable<A, kSums> recent;
    for (int k = 0; k < kSums; ++k) std::fill_n(recent[k], padded_width, 0);
    int tiles = 0;
    const auto flush = [&]() MXOP_INLINE_LAMBDA {
      for (int k = 0; tiles == kRecentTiles && k < kSums; ++k)
        std::fill_n(totals[k], padded_width, 0);
      for (int position = 0; position < padded_width; position += kLanes<A>) {
        for (int k = 0; k < kSums; ++k) {
          AddToTotals<A>(totals[k] + position, Load<A>(recent[k] + position));
          Store<A>(recent[k] + position, V{});
        }
      }
    };
    ForEachTile<kSumLines>(slab, [&](Tile tile, auto lines) MXOP_INLINE_LAMBDA {
      const int64_t row = RowAt(tile.offset), spread = tile.spacing * LineStride();
      ForEachVector<A>(tile.width, [&](int64_t position, auto extent) MXOP_INLINE_LAMBDA {
        const V center = Load<A>(centers + position, extent);
        V added[kSums] = {};
        for (int line = 0; line < lines; ++line) {
          const int64_t index = tile.offset + line * spread + position;
          streams.PrefetchInputs(index + ahead);
          Across(streams, row + line * tile.spacing).Accumulate(index, extent, center, added);
        }
        for (int k = 0; k < kSums; ++k) {
          Store<A>(recent[k] + position, Load<A>(recent[k] + position) + added[k]);
        }
      });
      if (++tiles % kRecentTiles == 0) flush();
    });
    for (int k = 0; k < kSums; ++k) {
      // With few rows, every step here costs as much as the sum itself.
      S* widened = plan_.repeats() == 1 ? sums + k * stride : totals[k];
      const bool flushed = tiles >= kRecentTiles;
      for (int position = 0, width = line_.width(); position < width; ++position) {
        widened[position] =
            flushed ? totals[k][position] + recent[k][position] : recent[k][position];
      }
      if (plan_.repeats() > 1) Fold(line_, widened, sums + k * stride);
    }
  }

  __attribute__((noinline)) void Map(Slab slab) const {
    const Streams<T, A, Formula> streams = streams_;
    const Coefficients<A, Formula>& coefficients = *by_position_;
    const int64_t ahead = plan_.next_panel() ? plan_.next_panel() : LineStride() * LinesAhead();
    const bool streaming = plan_.streaming();
    const auto by_position = [&](int64_t position, auto extent, V* factors) MXOP_INLINE_LAMBDA {
      for (int k = 0; k < Formula::kFactors; ++k) {
        factors[k] = Load<A>(coefficients.factors[k] + position, extent);
      }
      return Load<A>(coefficients.centers + position, extent);
    };
    ForEachTile<1>(slab, [&](Tile tile, auto) MXOP_INLINE_LAMBDA {
      Across(streams, RowAt(tile.offset))
          .MapPiece(tile.offset, tile.width, ahead, streaming, by_position);
    });
  }

 private:
  struct Tile {
    int64_t offset;   // of its first line
    int64_t spacing;  // of its lines, in lines
    int width;
  };

  static constexpr int kSums = Formula::kSums;
  // Lines that are summed in registers. More would evict each other where rows are 4 KB apart.
  static constexpr int kSumLines = 4;
  static constexpr int kRecentTiles = 8;  // summed in A before they reach the wider totals

  int64_t LineStride() const { return plan_.row_stride() * plan_.rows_per_line(); }
  int64_t LinesAhead() const { return DivideUp(kPrefetchAhead<T>, line_.width()); }

  // Only weights need this, and with them a line is one row.
  int64_t RowAt(int64_t index) const { return (index - panel_.offset) / plan_.row_stride(); }

  static MXOP_INLINE auto Across(const Streams<T, A, Formula>& streams, int64_t row) {
    return streams.template Weighted<WeightsAcross>(row);
  }

  // Calls visit(tile, lines) on up to kLines lines at a time. They lie far apart, because several
  // streams read memory faster than one. Rows that do not fill a line come last, as a narrower one.
  template <int kLines, class Visitor>
  MXOP_INLINE void ForEachTile(Slab slab, Visitor&& visit) const {
    const int64_t line_stride = LineStride(), rows_per_line = plan_.rows_per_line();
    const int width = line_.width();
    plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
      int64_t base = panel_.offset + offset;
      const int64_t tiles = rows / (kLines * rows_per_line);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        visit(Tile{base + tile * line_stride, tiles, width}, std::integral_constant<int, kLines>());
      }
      base += tiles * kLines * line_stride;
      rows -= tiles * kLines * rows_per_line;
      if (rows == 0) return;
      const int lines = rows / rows_per_line, spare_rows = rows % rows_per_line;
      if (kLines > 1 && lines > 0) visit(Tile{base, 1, width}, lines);
      if (spare_rows > 0) visit(Tile{base + lines * line_stride, 1, spare_rows * panel_.lanes}, 1);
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
