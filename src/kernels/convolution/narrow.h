// Convolutions whose groups fit in a vector, as those of depthwise ones do.
//
// A group takes 2^n lanes. Lane i then meets each lane of its group as lane i ^ j, for each j below
// 2^n. So the convolution is that many depthwise ones, each followed by a shuffle of its sums.
#pragma once

#include <vector>

#include "cpu/planes.h"
#include "kernels/convolution/sides.h"

namespace mxop::narrow {

using namespace cpu;

inline constexpr int kMostColumns = 8;  // enough sums to hide the latency of each

using Offsets = std::vector<int64_t>;

MXOP_INLINE Pixel Exchange(Pixel pixel, int j) {
  return __builtin_shuffle(pixel, LaneNumbers<Vec<int32_t>>() ^ j);
}

// The outputs of a band that have the same taps, and where their inputs are in a padded copy.
struct Stencil {
  int64_t first_row, first_column;
  int64_t in_row_step, in_step, out_row_step, out_step;  // from one of them to the next
  Offsets taps, offsets;
};

struct Band {
  const Pixel* inputs;
  Pixel* outputs;         // the stencil's first
  int64_t rows, columns;  // of the stencil's outputs
};

// A thread's memory for one band after another. The zeros at its sides are written only once.
struct alignas(64) Padded {
  Pixel* pixels;
  bool has_zeros = false;
};

struct Weights {
  const Pixel* factors;  // as (j, tap)
  int lanes;             // of a group
  const Pixel* bias;
};

// It takes kColumns outputs at a time, and the last of a row overlap those before them. Meanwhile
// it prefetches from `ahead` on. A kStep of 0 stands for any.
template <int kColumns, int kStep>
void ApplyStencil(const Stencil& stencil, Band band, Weights weights, const char*& ahead) {
  constexpr int kLines = DivideUp(kColumns * kStep * kStep * sizeof(Pixel), 64);
  const int64_t step = kStep ? kStep : stencil.in_step, out_step = stencil.out_step;
  const int64_t *const offsets = stencil.offsets.data(), taps = stencil.offsets.size();
  for (; band.rows--; band.inputs += stencil.in_row_step, band.outputs += stencil.out_row_step) {
    for (int64_t at = 0; at < band.columns; at += kColumns, ahead += 64 * kLines) {
      Unrolled<kLines>([&](int line)
                           MXOP_INLINE_LAMBDA { __builtin_prefetch(ahead + 64 * line, 0, 2); });
      const int64_t first = std::min(at, band.columns - kColumns);
      Pixel* const to = band.outputs + first * out_step;
      for (int j = 0; j < weights.lanes; ++j) {
        Pixel sums[kColumns];
        Unrolled<kColumns>([&](int i) MXOP_INLINE_LAMBDA { sums[i] = Pixel{}; });
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Pixel *const from = band.inputs + first * step + offsets[tap],
                             factor = weights.factors[j * taps + tap];
          Unrolled<kColumns>([&](int i) MXOP_INLINE_LAMBDA { sums[i] += from[i * step] * factor; });
        }
        const Pixel bias = *weights.bias;
        if (j == 0) {
          Unrolled<kColumns>([&](int i) MXOP_INLINE_LAMBDA { to[i * out_step] = sums[i] + bias; });
        } else {
          Unrolled<kColumns>([&](int i)
                                 MXOP_INLINE_LAMBDA { to[i * out_step] += Exchange(sums[i], j); });
        }
      }
    }
  }
}

template <int kStep>
constexpr decltype(&ApplyStencil<1, 1>) kByColumns[kMostColumns] = {
    ApplyStencil<1, kStep>, ApplyStencil<2, kStep>, ApplyStencil<3, kStep>, ApplyStencil<4, kStep>,
    ApplyStencil<5, kStep>, ApplyStencil<6, kStep>, ApplyStencil<7, kStep>, ApplyStencil<8, kStep>};

// The commonest depthwise window, 3 × 3 with a padding of 1, keeps its weights in registers and
// needs no padded copy. `inputs` starts with the row `top`, and `zeros` stands for a row of
// padding.
template <int kStride>
void ApplyThreeByThree(const Pixel* inputs, int64_t top, const Image& from, const Pixel* zeros,
                       Weights weights, Range rows, int64_t columns, Pixel* to) {
  Pixel factors[9];
  Unrolled<9>([&](int tap) MXOP_INLINE_LAMBDA { factors[tap] = weights.factors[tap]; });
  const Pixel bias = *weights.bias;
  const int64_t width = from.width, inner = (width - 2) / kStride + 1;
  for (int64_t row = rows.begin; row < rows.end; ++row, to += columns) {
    const Pixel* lines[3];
    Unrolled<3>([&](int r) MXOP_INLINE_LAMBDA {
      const int64_t source = row * kStride + r - 1;
      lines[r] = source < 0 || source >= from.height ? zeros : inputs + (source - top) * width;
    });
    const auto apply = [&](int64_t j, bool has_left, bool has_right) MXOP_INLINE_LAMBDA {
      // Small planes follow each other in memory, and end before the processor would fetch ahead.
      for (int r = 3 - kStride; r < 3; ++r) __builtin_prefetch(lines[r] + j * kStride + 64);
      __builtin_prefetch(to + j + 64, 1);
      Pixel sums[3];
      Unrolled<3>([&](int r) MXOP_INLINE_LAMBDA {
        const Pixel* const middle = lines[r] + j * kStride;
        sums[r] = *middle * factors[3 * r + 1];
        if (has_left) sums[r] += middle[-1] * factors[3 * r];
        if (has_right) sums[r] += middle[1] * factors[3 * r + 2];
      });
      to[j] = (sums[0] + sums[1]) + (sums[2] + bias);
    };
    apply(0, false, true);
    for (int64_t j = 1; j < inner; ++j) apply(j, true, true);
    if (inner < columns) apply(inner, true, false);
  }
}

// Cuts the output into bands of rows, and convolves one vector of channels in one of them.
class Bands {
 public:
  // A band has at most `height` rows. With 0, it has as many as suit the nearest cache.
  Bands(const ConvolutionArgs& args, int64_t height) : args_(args) {
    constexpr int64_t kBandBytes = 16 << 10;
    const int64_t fitting = kBandBytes / sizeof(Pixel) / pitch_ / rows_.in_step;
    // The rows that bands share are copied for each, so a band is some times as high.
    if (!height) height = std::max(fitting, 3 * rows_.reach) * rows_.out_step;
    band_height_ = RoundUp(DivideUp(to_.height, DivideUp(to_.height, height)), rows_.out_step);
    for (const Axis::Phase& down : rows_.phases) {
      for (const Axis::Phase& across : columns_.phases)
        stencils_.push_back(StencilOf(down, across));
    }
  }

  int64_t count() const { return DivideUp(to_.height, band_height_); }
  int64_t most_inputs() const { return rows_.InputsFor(band_height_) * from_.width; }
  int64_t most_outputs() const { return band_height_ * to_.width; }
  int64_t padded_size() const { return (rows_.InputsFor(band_height_) + 1) * pitch_; }

  // The pixels that a band reads.
  Range InputsOf(int64_t band) const {
    const int64_t top = TopOf(band), first = std::clamp<int64_t>(top, 0, from_.height);
    const int64_t last = std::clamp(top + rows_.InputsFor(band_height_), first, from_.height);
    return {first * from_.width, last * from_.width};
  }

  Range OutputsOf(int64_t band) const {
    return {band * most_outputs(), std::min((band + 1) * most_outputs(), to_.pixels())};
  }

  // False if one is not finite. The caller puts a bias after them.
  bool PackWeights(int64_t vector, Pixel* factors) const {
    std::fill_n(factors, lanes_ * args_.taps(), Pixel{});
    if (lanes_ == 1 && !is_turned_) {
      const int64_t first = vector * kPixelLanes, taps = args_.taps();
      TransposeRows(args_.weight + first * taps, taps, args_.groups - first, taps, factors);
    } else {
      ForEachWeight(vector, [&](int64_t index, int64_t packed, int lane) {
        factors[packed][lane] = args_.weight[index];
      });
    }
    return AreFinite(reinterpret_cast<float*>(factors), lanes_ * args_.taps() * kPixelLanes);
  }

  // Copies a band's inputs between zeros. The commonest window needs just a row of those.
  void Pad(int64_t band, const Pixel* inputs, Padded& copy) const {
    Pixel* padded = copy.pixels;
    const int64_t top = TopOf(band), width = from_.width, rows = rows_.InputsFor(band_height_);
    if (!std::exchange(copy.has_zeros, true))
      std::fill_n(padded, is_three_by_three_ ? width : rows * pitch_, Pixel{});
    if (is_three_by_three_) return;
    const int64_t left = std::min(-columns_.least, pitch_), kept = std::min(width, pitch_ - left);
    for (int64_t row = top; row < top + rows; ++row, padded += pitch_) {
      if (row >= 0 && row < from_.height) {
        // The empty asm keeps it a loop, since a call of memcpy takes longer than a short row.
        for (int64_t i = 0; i < kept; ++i) {
          padded[left + i] = inputs[i];
          asm("");
        }
        inputs += width;
      } else if (band_height_ < to_.height) {  // another band may have had inputs there
        std::fill_n(padded, pitch_, Pixel{});
      }
    }
  }

  // After Pad. Meanwhile it prefetches from `ahead` on.
  void Convolve(int64_t band, const Pixel* inputs, const Pixel* padded, const Pixel* factors,
                Pixel* results, const char* ahead) const {
    const Range pixels = OutputsOf(band);
    const Pixel* const bias = factors + lanes_ * args_.taps();
    if (is_three_by_three_) {
      return (rows_.in_step == 1
                  ? ApplyThreeByThree<1>
                  : ApplyThreeByThree<2>)(inputs, std::max<int64_t>(TopOf(band), 0), from_, padded,
                                          {factors, 1, bias},
                                          {pixels.begin / to_.width, pixels.end / to_.width},
                                          to_.width, results);
    }
    for (const Stencil& stencil : stencils_) {
      const Band own = BandOf(stencil, padded, results, pixels.size());
      const auto* apply = stencil.in_step == 1   ? kByColumns<1>
                          : stencil.in_step == 2 ? kByColumns<2>
                                                 : kByColumns<0>;
      if (own.columns > 0) {
        apply[DivideUp(own.columns, DivideUp(own.columns, kMostColumns)) - 1](
            stencil, own, {factors, lanes_, bias}, ahead);
      }
      factors += lanes_ * stencil.taps.size();
    }
  }

 protected:
  static int LanesOfGroup(const ConvolutionArgs& args) {
    int lanes = 1;
    while (lanes * args.groups < std::max(args.x.channels, args.y.channels)) lanes *= 2;
    return lanes;
  }

  bool IsThreeByThree() const {
    const auto suits = [&](Window window) {
      return window.size == 3 && window.pad == 1 && window.dilation == 1 && window.stride <= 2 &&
             window.stride == args_.rows.stride;
    };
    return lanes_ == 1 && !is_turned_ && !args_.dweight.wanted() && from_.width > 1 &&
           suits(args_.rows) && suits(args_.columns);
  }

  // The first row that a band reads, which may be padding.
  int64_t TopOf(int64_t band) const {
    return band * band_height_ / rows_.out_step * rows_.in_step + rows_.least;
  }

  Stencil StencilOf(const Axis::Phase& down, const Axis::Phase& across) const {
    Stencil stencil{down.first,
                    across.first,
                    rows_.in_step * pitch_,
                    columns_.in_step,
                    rows_.out_step * to_.width,
                    columns_.out_step,
                    {},
                    {}};
    for (size_t r = 0; r < down.taps.size(); ++r) {
      for (size_t s = 0; s < across.taps.size(); ++s) {
        stencil.taps.push_back(down.taps[r] * args_.columns.size + across.taps[s]);
        stencil.offsets.push_back((down.offsets[r] - rows_.least) * pitch_ + across.offsets[s] -
                                  columns_.least);
      }
    }
    return stencil;
  }

  // Calls visit(index, packed, lane) for each weight of a vector. They are packed as
  // (stencil, j, tap), where a lane of what is read meets lane ^ j of what is written.
  template <class Visitor>
  void ForEachWeight(int64_t vector, Visitor&& visit) const {
    for (int lane = 0; lane < kPixelLanes; ++lane) {
      const int64_t group = (vector * kPixelLanes + lane) / lanes_;
      for (int j = 0; j < lanes_ && group < args_.groups; ++j) {
        const int input = (is_turned_ ? lane ^ j : lane) & (lanes_ - 1), output = input ^ j;
        if (input >= of_x_.width || output >= of_y_.width) continue;
        const int64_t first = ((group * of_y_.width + output) * of_x_.width + input) * args_.taps();
        int64_t packed = 0;
        for (const Stencil& stencil : stencils_) {
          const int64_t taps = stencil.taps.size();
          for (int64_t t = 0; t < taps; ++t)
            visit(first + stencil.taps[t], packed + j * taps + t, lane);
          packed += lanes_ * taps;
        }
      }
    }
  }

  Band BandOf(const Stencil& stencil, const Pixel* padded, const Pixel* outputs,
              int64_t pixels) const {
    return {padded,
            const_cast<Pixel*>(outputs) + stencil.first_row * to_.width + stencil.first_column,
            DivideUp(pixels / to_.width - stencil.first_row, rows_.out_step),
            DivideUp(to_.width - stencil.first_column, columns_.out_step)};
  }

  const ConvolutionArgs& args_;
  const bool is_turned_ = args_.is_backward;
  const Image &from_ = is_turned_ ? args_.y : args_.x, &to_ = is_turned_ ? args_.x : args_.y;
  const int lanes_ = LanesOfGroup(args_);
  const Grouping of_x_{args_.groups, args_.x.channels / args_.groups, lanes_};
  const Grouping of_y_{args_.groups, args_.y.channels / args_.groups, lanes_};
  const Axis rows_{args_.rows, is_turned_}, columns_{args_.columns, is_turned_};
  const int64_t pitch_ = columns_.InputsFor(to_.width);
  const bool is_three_by_three_ = IsThreeByThree();
  int64_t band_height_;
  std::vector<Stencil> stencils_;
};

}  // namespace mxop::narrow
