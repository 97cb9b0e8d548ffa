// Finds the results that Winograd's method would spoil, so that they can be summed directly.
//
// The transforms mix all the pixels of a tile and all the taps of a filter. So a result's rounding
// error grows with the largest of them, even with one that the direct sum multiplies by zero or
// leaves out. A tile's inputs show most such cases before any work is done, and its products show
// the rest, in which the zeros are weights or gradients.
#pragma once

#include "kernels/convolution/winograd_tiles.h"

namespace mxop::winograd {

// A tile is summed directly if its largest input is over so many times that of one of its windows.
inline constexpr float kMostContrast = 16;
// A result is faint if its products are over so many times as large. They usually are 5 times, so
// about one result in 16 is faint by chance.
inline constexpr float kMostCancellation = 64;

using Sizes = Vec<int32_t>;  // magnitudes as integers, among which NaN is the largest

MXOP_INLINE Sizes SizesOf(Pixel pixel) { return Sizes(pixel) & 0x7fffffff; }

MXOP_INLINE Sizes Larger(Sizes sizes, Pixel pixel) {
  const Sizes own = SizesOf(pixel);
  return own > sizes ? own : sizes;
}

inline float Largest(Sizes sizes) {
  int32_t largest = 0;
  for (int lane = 0; lane < kPixelLanes; ++lane) largest = std::max(largest, sizes[lane]);
  return BitCast<float>(largest);
}

// For TransformSquare: reads products, and keeps the largest in `sizes`. The points at +-b mix the
// same values as those at +-a, and so need no look.
template <int kInputs, class Read>
MXOP_INLINE auto Measuring(Read read, Sizes& sizes) {
  return [read, &sizes](int row, int column) MXOP_INLINE_LAMBDA {
    const Pixel product = read(row, column);
    const auto counts = [](int point) { return point < 3 || point == kInputs - 1; };
    if (counts(row) && counts(column)) sizes = Larger(sizes, product);
    return product;
  };
}

// Results of these products are faint below this size.
MXOP_INLINE Sizes FaintBelow(Sizes of_products) {
  return Sizes(Pixel(of_products) * (1 / kMostCancellation));
}

// A bit for each output that is faint in most of the first `lanes` channels. In any one channel,
// that happens by chance.
template <int kCount>
MXOP_INLINE uint32_t FaintOutputs(const Pixel (&outputs)[kCount], Sizes of_products, int lanes) {
  const Sizes bound = FaintBelow(of_products) & FirstLanes<Sizes>(lanes);
  const int half = CountLess(Sizes{}, bound) / 2;  // a filter of zeros has no say
  uint32_t faint = 0;
  Unrolled<kCount>([&](int i) MXOP_INLINE_LAMBDA {
    faint |= uint32_t(CountLess(SizesOf(outputs[i]), bound) > half) << i;
  });
  return faint;
}

// What the inputs of one tile show.
template <int kOutputs>
struct Contrast {
  static constexpr int kInputs = kOutputs + 2, kPoints = kInputs * kInputs;

  // Over all channels: the tile's largest input, and those of four pixels near its centre. Every
  // window has one of the four, so they mostly show that no window is faint.
  Sizes largest = {}, central[4] = {};
  bool is_too_high = false;
  uint16_t empty_windows = 0;  // a bit for each output whose window is all zeros

  template <class Read>
  MXOP_INLINE void MeasureCentre(Read&& read, const Square& outputs) {
    const auto middle = [](Range side, int second) {
      return side.end == kOutputs ? kOutputs / 2 + second : std::min<int>(side.end, kOutputs / 2);
    };
    Unrolled<4>([&](int i) MXOP_INLINE_LAMBDA {
      central[i] =
          Larger(central[i], read(middle(outputs.rows, i / 2), middle(outputs.columns, i % 2)));
    });
  }

  // read_patch() gives the tile's inputs, as (vector, pixel).
  template <class ReadPatch>
  void Judge(const Square& outputs, int64_t vectors, ReadPatch&& read_patch) {
    const Sizes faint = Sizes(Broadcast(Largest(largest) / kMostContrast));
    const auto is_clear = [&](Sizes sizes) { return CountLess(sizes, faint) < kPixelLanes; };
    if (std::all_of(central, central + 4, is_clear)) return;
    const Pixel* patch = read_patch();
    Sizes sizes[kPoints] = {};
    for (; vectors--; patch += kPoints) {
      for (int i = 0; i < kPoints; ++i) sizes[i] = Larger(sizes[i], patch[i]);
    }
    for (int row = 0; row < outputs.rows.end; ++row) {
      for (int column = 0; column < outputs.columns.end; ++column) {
        Sizes window = {};
        for (int tap = 0; tap < kWindow; ++tap) {
          window =
              Larger(window, Pixel(sizes[(row + tap / kTaps) * kInputs + column + tap % kTaps]));
        }
        const bool is_empty = CountLess(Sizes{}, window) == 0;
        empty_windows |= is_empty << (row * kOutputs + column);
        is_too_high |= !is_empty && !is_clear(window);
      }
    }
  }
};

}  // namespace mxop::winograd
