// Moves values between the channels of a panel and the positions of a line.
#pragma once

#include <algorithm>

#include "cpu/simd.h"
#include "cpu/sweep/sweep.h"

namespace mxop::cpu {

// For a line with one lane. Very short loops vectorize only if their lengths are constants.
template <class Visitor>
MXOP_INLINE void ForEachPosition(Line line, Visitor&& visit) {
  const auto unrolled = [&](auto repeats) MXOP_INLINE_LAMBDA {
    for (int plane = 0; plane < line.planes; ++plane) {
      Unrolled<repeats>([&](int repeat)
                            MXOP_INLINE_LAMBDA { visit(plane * repeats + repeat, plane); });
    }
  };
  if (line.repeats == 2) return unrolled(std::integral_constant<int, 2>());
  if (line.repeats == 3) return unrolled(std::integral_constant<int, 3>());
  if (line.repeats == 4) return unrolled(std::integral_constant<int, 4>());
  for (int plane = 0; plane < line.planes; ++plane) {
    for (int repeat = 0; repeat < line.repeats; ++repeat)
      visit(plane * line.repeats + repeat, plane);
  }
}

// Both tables must have room for a vector beyond their end.
template <class Value>
[[gnu::flatten]] void Repeat(Line line, const Value* __restrict by_channel,
                             Value* __restrict by_position) {
  if (line.lanes == 1) {
    return ForEachPosition(
        line, [&](int position, int channel) { by_position[position] = by_channel[channel]; });
  }
  // Whole vectors: what one row spills into the next is then overwritten.
  for (int plane = 0; plane < line.planes; ++plane, by_channel += line.lanes) {
    for (int repeat = 0; repeat < line.repeats; ++repeat, by_position += line.lanes) {
      for (int lane = 0; lane < line.lanes; lane += kLanes<Value>) {
        const Vec<Value> values = Load<Value>(by_channel + lane);
        asm("" : : "v"(values));  // or the loop becomes a call to memcpy
        Store<Value>(by_position + lane, values);
      }
    }
  }
}

[[gnu::noinline, gnu::flatten]] inline void Fold(Line line, const double* __restrict by_position,
                                                 double* __restrict by_channel) {
  if (line.lanes == 1 && line.repeats < 2 * kLanes<double>) {
    std::fill_n(by_channel, line.planes, 0);
    return ForEachPosition(
        line, [&](int position, int channel) { by_channel[channel] += by_position[position]; });
  }
  // The compiler may not reorder a sum, so it would add these one by one.
  for (int plane = 0; plane < line.planes; ++plane, by_position += line.repeats * line.lanes) {
    if (line.lanes == 1) {
      Vec<double> sum{};
      ForEachVector<double>(line.repeats, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
        sum += Load<double>(by_position + i, extent);
      });
      by_channel[plane] = SumLanes(sum);
      continue;
    }
    ForEachVector<double>(line.lanes, [&](int64_t lane, auto extent) MXOP_INLINE_LAMBDA {
      Vec<double> sum{};
      for (int row = 0; row < line.repeats; ++row)
        sum += Load<double>(by_position + row * line.lanes + lane, extent);
      Store<double>(by_channel + plane * line.lanes + lane, sum, extent);
    });
  }
}

// A line's sums by position: recent ones in A, and the others in float64.
template <class A>
class LineSums {
 public:
  alignas(64) PanelTable<A, kMostSums> recent;

  [[gnu::noinline]] LineSums(Line line, int kinds)
      : line_(line), kinds_(kinds), padded_width_(RoundUp(line.width(), kLanes<A>)) {
    for (int k = 0; k < kinds; ++k) std::fill_n(recent[k], padded_width_, 0);
  }

  [[gnu::noinline]] void Flush() {
    for (int k = 0; k < kinds_; ++k) {
      if (!flushed_) std::fill_n(totals_[k], padded_width_, 0);
      for (int position = 0, end = padded_width_; position < end; position += kLanes<A>) {
        AddToTotals<A>(totals_[k] + position, Load<A>(recent[k] + position));
        Store<A>(recent[k] + position, Vec<A>{});
      }
    }
    flushed_ = true;
  }

  // Sum k of channel c goes to sums[k * stride + c].
  [[gnu::noinline]] void Finish(double* sums, int64_t stride) {
    for (int k = 0; k < kinds_; ++k) {
      // With few rows, every step here costs as much as the sum itself.
      double* widened = line_.repeats == 1 ? sums + k * stride : totals_[k];
      const int width = line_.width();
      if (flushed_) {
        for (int i = 0; i < width; ++i) widened[i] = totals_[k][i] + recent[k][i];
      } else {
        for (int i = 0; i < width; ++i) widened[i] = recent[k][i];
      }
      if (line_.repeats > 1) Fold(line_, widened, sums + k * stride);
    }
  }

 private:
  alignas(64) PanelTable<double, kMostSums> totals_;  // unset until the first flush
  const Line line_;
  const int kinds_;
  const int padded_width_;
  bool flushed_ = false;
};

}  // namespace mxop::cpu
