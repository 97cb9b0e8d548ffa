// Reads a panel a line at a time. Every line holds the same channels at the same positions, so
// sums are taken per position and then folded into channels.
#pragma once

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/sweep/elements.h"
#include "cpu/sweep/line.h"
#include "cpu/sweep/plan.h"

namespace mxop::cpu {

template <class T, class Step>
class Columns {
 public:
  using A = Compute<T>;

  static void Sum(const PanelWork<A>& work, Slab slab, double* sums, int64_t stride) {
    Columns(work).SumSlab(slab, sums, stride);
  }

  static void Map(const PanelWork<A>& work, Slab slab) { Columns(work).MapSlab(slab); }

 private:
  using V = Vec<A>;
  using S = Total<A>;

  explicit Columns(const PanelWork<A>& work)
      : plan_(work.plan),
        elements_(Elements<T, A, Step>::Of(work.operands)),
        panel_(work.panel),
        line_(work.plan.LineOf(work.panel)),
        by_position_(&work.coefficients) {}

  MXOP_INLINE void SumSlab(Slab slab, S* sums, int64_t stride) const {
    constexpr int kSums = Step::kCount;
    const Elements<T, A, Step> elements = elements_;
    const Coefficients<A>& coefficients = *by_position_;
    const int64_t ahead = LineStride() * LinesAhead();
    LineSums<A> line_sums(line_, kSums);
    auto& recent = line_sums.recent;
    int bands = 0;
    ForEachBand(slab, [&](Band band, auto lines) MXOP_INLINE_LAMBDA {
      const int64_t row = RowAt(band.offset), spread = band.spacing * LineStride();
      ForEachVector<A>(band.width, [&](int64_t position, auto extent) MXOP_INLINE_LAMBDA {
        const auto given = GivenAt(coefficients, position, extent);
        V added[kSums] = {};
        for (int line = 0; line < lines; ++line) {
          const int64_t index = band.offset + line * spread + position;
          elements.PrefetchInputs(index + ahead);
          Across(elements, row + line * band.spacing).Accumulate(index, extent, given, added);
        }
        for (int k = 0; k < kSums; ++k) {
          Store<A>(recent[k] + position, Load<A>(recent[k] + position) + added[k]);
        }
      });
      if (++bands % kRecentBands == 0) line_sums.Flush();
    });
    line_sums.Finish(sums, stride);
  }

  MXOP_INLINE void MapSlab(Slab slab) const {
    const Elements<T, A, Step> elements = elements_;
    const Coefficients<A>& coefficients = *by_position_;
    const int64_t ahead = plan_.next_panel() ? plan_.next_panel() : LineStride() * LinesAhead();
    const bool streaming = plan_.streaming();
    const auto by_position = [&](int64_t position, auto extent, V* factors) MXOP_INLINE_LAMBDA {
      for (int k = 0; k < Step::kFactors; ++k) {
        factors[k] = Load<A>(coefficients.factors[k] + position, extent);
      }
      return GivenAt(coefficients, position, extent);
    };
    const int64_t rows_per_line = plan_.rows_per_line(), line_stride = LineStride();
    plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
      for (int64_t at = panel_.offset + offset; rows > 0;
           rows -= rows_per_line, at += line_stride) {
        const int width = rows < rows_per_line ? rows * panel_.lanes : line_.width();
        Across(elements, RowAt(at)).MapPiece(at, width, ahead, streaming, by_position);
      }
    });
  }

  template <class Extent>
  static MXOP_INLINE auto GivenAt(const Coefficients<A>& coefficients, int64_t position,
                                  Extent extent) {
    return Given<A, Step>::From(coefficients, [&](const A* values) MXOP_INLINE_LAMBDA {
      return Load<A>(values + position, extent);
    });
  }

  // Lines that are read together.
  struct Band {
    int64_t offset;   // of its first line
    int64_t spacing;  // of its lines, in lines
    int width;
  };

  // Lines that are summed in registers. More would evict each other where rows are 4 KB apart.
  static constexpr int kSumLines = 4;
  static constexpr int kRecentBands = 8;  // summed in A before they reach the wider totals

  int64_t LineStride() const { return plan_.row_stride() * plan_.rows_per_line(); }
  int64_t LinesAhead() const { return DivideUp(kPrefetchAhead<T>, line_.width()); }

  // Only parameters need this, and with them a line is one row.
  int64_t RowAt(int64_t index) const { return (index - panel_.offset) / plan_.row_stride(); }

  static MXOP_INLINE auto Across(const Elements<T, A, Step>& elements, int64_t row) {
    return elements.template Weighted<GammaBetaAcross>(row);
  }

  // Calls visit(band, lines) on up to kSumLines lines at a time. They lie far apart, because
  // several streams read memory faster than one. Rows that do not fill a line come last, as a
  // narrower one.
  template <class Visitor>
  MXOP_INLINE void ForEachBand(Slab slab, Visitor&& visit) const {
    const int64_t line_stride = LineStride(), rows_per_line = plan_.rows_per_line();
    const int width = line_.width();
    plan_.ForEachStretch(slab, [&](int64_t offset, int64_t rows) MXOP_INLINE_LAMBDA {
      int64_t base = panel_.offset + offset;
      const int64_t bands = rows / (kSumLines * rows_per_line);
      for (int64_t band = 0; band < bands; ++band) {
        visit(Band{base + band * line_stride, bands, width},
              std::integral_constant<int, kSumLines>());
      }
      base += bands * kSumLines * line_stride;
      rows -= bands * kSumLines * rows_per_line;
      while (rows > 0) {
        const int lines = rows / rows_per_line;
        visit(Band{base, 1, lines ? width : int(rows) * panel_.lanes}, std::max(lines, 1));
        base += lines * line_stride;
        rows = lines ? rows % rows_per_line : 0;
      }
    });
  }

  const Plan& plan_;
  Elements<T, A, Step> elements_;
  Panel panel_;
  Line line_;
  const Coefficients<A>* by_position_;
};

}  // namespace mxop::cpu
