// Convolutions whose groups fit in a vector, as those of depthwise ones do.
//
// A group takes 2^n lanes. Lane i then meets each lane of its group as lane i ^ j, for each j below
// 2^n. So the convolution is that many depthwise ones, each followed by a shuffle of its sums.
//
// The backward pass reads dy as the forward pass reads x, and finds both gradients from that copy.
#include <vector>

#include "cpu/gemm/epilogue.h"
#include "cpu/huge_pages.h"
#include "cpu/planes.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/sides.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int kMostColumns = 8, kMostTaps = 9;  // enough sums to hide the latency of each
constexpr int64_t kBandBytes = 16 << 10;        // of the rows that a thread takes at once
constexpr int64_t kLeastTasks = 64;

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

// Adds to each total the sum of the band's outputs times its inputs at one tap.
template <int kTaps>
void AddTapGradients(const Stencil& stencil, const int64_t* offsets, Band band, Pixel* totals) {
  constexpr int64_t kTermsInASum = 192;  // since the error of a sum grows with its length
  const Pixel* from[kTaps];
  Unrolled<kTaps>([&](int i) MXOP_INLINE_LAMBDA { from[i] = band.inputs + offsets[i]; });
  const int64_t step = stencil.out_step;
  for (int64_t start = 0; band.rows;) {
    Pixel sums[kTaps];
    Unrolled<kTaps>([&](int i) MXOP_INLINE_LAMBDA { sums[i] = Pixel{}; });
    for (int64_t terms = 0; band.rows && terms < kTermsInASum; terms += band.columns, --band.rows) {
      const Pixel* x = band.outputs;
      for (int64_t at = start; at < start + band.columns; ++at, x += step) {
        Unrolled<kTaps>([&](int i) MXOP_INLINE_LAMBDA { sums[i] += from[i][at] * *x; });
      }
      start += stencil.in_row_step, band.outputs += stencil.out_row_step;
    }
    Unrolled<kTaps>([&](int i) MXOP_INLINE_LAMBDA { totals[i] += sums[i]; });
  }
}

constexpr decltype(&AddTapGradients<1>) kByTaps[kMostTaps] = {
    AddTapGradients<1>, AddTapGradients<2>, AddTapGradients<3>,
    AddTapGradients<4>, AddTapGradients<5>, AddTapGradients<6>,
    AddTapGradients<7>, AddTapGradients<8>, AddTapGradients<9>};

class Narrow {
 public:
  Narrow(const ConvolutionArgs& args, Context& context)
      : args_(args),
        context_(context),
        threads_(ThreadsFor(args.y.size() * args.taps() * lanes_ / 4, context.threads)) {
    const int64_t fitting = kBandBytes / sizeof(Pixel) / pitch_ / rows_.in_step;
    // The rows that bands share are copied for each, so a band is some times as high.
    const int64_t wanted = std::max(fitting, 3 * rows_.reach) * rows_.out_step;
    band_height_ = RoundUp(DivideUp(to_.height, DivideUp(to_.height, wanted)), rows_.out_step);
    bands_ = DivideUp(to_.height, band_height_);
    for (const Axis::Phase& down : rows_.phases) {
      for (const Axis::Phase& across : columns_.phases)
        stencils_.push_back(StencilOf(down, across));
    }
    padded_size_ = (rows_.InputsFor(band_height_) + is_three_by_three_) * pitch_;
    copy_size_ =
        std::max(rows_.InputsFor(band_height_) * from_.width, 2 * band_height_ * to_.width);
    scratch_ = context.Allocate<Pixel>(threads_ * (padded_size_ + copy_size_));
  }

  // Writes `out` and dweight, if they are wanted. False if a weight or dweight is not finite. The
  // batch is cut into slices by the shape alone, and their gradients are added in order.
  bool Run(const Image& out, const Output& dweight) const {
    const int64_t slices = std::min(to_.batch * bands_, DivideUp(kLeastTasks, vectors_));
    const int64_t each = lanes_ * args_.taps();
    Pixel* const factors = context_.Allocate<Pixel>(threads_ * (each + 1));
    Pixel* const totals =
        dweight.wanted() ? context_.Allocate<Pixel>(slices * vectors_ * each) : nullptr;
    std::atomic<bool> is_finite = true;
    ForEachTask(slices * vectors_, threads_, [&](int64_t task, int thread) {
      const int64_t vector = task % vectors_;
      Pixel *const padded = ScratchOf(thread), *const copy = padded + padded_size_;
      Pixel* const own_factors = factors + thread * (each + 1);
      const Finisher::Channels channels = finisher_.ChannelsOf(vector);
      if (out.data) {
        PackWeights(vector, own_factors);
        own_factors[each] = finisher_.only_shifts() ? channels.shift : Pixel{};
        if (!AreFinite(reinterpret_cast<float*>(own_factors), each * kPixelLanes))
          is_finite = false;
      }
      if (totals) std::fill_n(totals + task * each, each, Pixel{});
      const Range bands = Range::Part(to_.batch * bands_, slices, task / vectors_);
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        const int64_t image = band / bands_;
        const Range pixels = PixelsOf(band % bands_);
        const char* ahead =
            is_three_by_three_ ? nullptr : ReadBand(image, vector, band % bands_, padded, copy);
        if (out.data) {
          const Plane plane(out, is_turned_ ? of_x_ : of_y_, image, vector);
          Pixel* const results = plane.Place(pixels.begin, copy);
          is_three_by_three_ ? ConvolveUnpadded(image, vector, pixels, own_factors, padded, results)
                             : Convolve(padded, own_factors, results, pixels.size(), ahead);
          finisher_.only_shifts() ? plane.Write(pixels.begin, pixels.size(), results)
                                  : finisher_.Write(out, image, channels, pixels.begin,
                                                    pixels.size(), results, copy + copy_size_ / 2);
        }
        if (!totals) continue;
        const Pixel* x =
            Plane(args_.x, of_x_, image, vector).Read(pixels.begin, pixels.size(), copy);
        AddGradients(padded, x, pixels.size(), copy + copy_size_ / 2, totals + task * each);
      }
    });
    if (!totals || !is_finite) return is_finite;
    for (int64_t slice = 1; slice < slices; ++slice) {
      for (int64_t i = 0; i < vectors_ * each; ++i)
        totals[i] += totals[slice * vectors_ * each + i];
    }
    if (!AreFinite(reinterpret_cast<float*>(totals), vectors_ * each * kPixelLanes)) return false;
    ParallelFor(vectors_, threads_, [&](int64_t vector, int64_t end) {
      for (; vector < end; ++vector) {
        ForEachWeight(vector, [&](int64_t index, int64_t packed, int lane) {
          dweight.Put(index, totals[vector * each + packed][lane]);
        });
      }
    });
    return true;
  }

 private:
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

  Pixel* ScratchOf(int64_t thread) const { return scratch_ + thread * (padded_size_ + copy_size_); }

  Range PixelsOf(int64_t band) const {
    return {band * band_height_ * to_.width,
            std::min((band + 1) * band_height_, to_.height) * to_.width};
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

  void PackWeights(int64_t vector, Pixel* factors) const {
    std::fill_n(factors, lanes_ * args_.taps(), Pixel{});
    if (lanes_ == 1 && !is_turned_) {
      const int64_t first = vector * kPixelLanes, taps = args_.taps();
      TransposeRows(args_.weight + first * taps, taps, args_.groups - first, taps, factors);
    } else {
      ForEachWeight(vector, [&](int64_t index, int64_t packed, int lane) {
        factors[packed][lane] = args_.weight[index];
      });
    }
  }

  // Copies a band's inputs between the zeros at the sides. Returns where the next band's are likely
  // to be.
  const char* ReadBand(int64_t image, int64_t vector, int64_t band, Pixel* padded,
                       Pixel* copy) const {
    const int64_t top = band * band_height_ / rows_.out_step * rows_.in_step + rows_.least;
    const int64_t first = std::clamp<int64_t>(top, 0, from_.height), height = padded_size_ / pitch_;
    const int64_t last = std::clamp(top + height, first, from_.height), width = from_.width;
    const Pixel* pixels = Plane(from_, is_turned_ ? of_y_ : of_x_, image, vector)
                              .Read(first * width, (last - first) * width, copy);
    const int64_t left = std::min(-columns_.least, pitch_), kept = std::min(width, pitch_ - left);
    for (int64_t row = top; row < top + height; ++row, padded += pitch_) {
      if (row < first || row >= last) {
        std::fill_n(padded, pitch_, Pixel{});
      } else {
        const Pixel* const line = pixels + (row - first) * width;
        for (int64_t i = 0; i < pitch_; ++i) {
          padded[i] = uint64_t(i - left) < uint64_t(kept) ? line[i - left] : Pixel{};
        }
      }
    }
    const bool is_last = band + 1 == bands_;
    return reinterpret_cast<const char*>(from_.At(image + is_last, vector * kPixelLanes) +
                                         !is_last * last * width * from_.block);
  }

  Band BandOf(const Stencil& stencil, const Pixel* padded, const Pixel* outputs,
              int64_t pixels) const {
    return {padded,
            const_cast<Pixel*>(outputs) + stencil.first_row * to_.width + stencil.first_column,
            DivideUp(pixels / to_.width - stencil.first_row, rows_.out_step),
            DivideUp(to_.width - stencil.first_column, columns_.out_step)};
  }

  void Convolve(const Pixel* padded, const Pixel* factors, Pixel* results, int64_t pixels,
                const char* ahead) const {
    const Pixel* const bias = factors + lanes_ * args_.taps();
    for (const Stencil& stencil : stencils_) {
      const Band band = BandOf(stencil, padded, results, pixels);
      const auto* apply = stencil.in_step == 1   ? kByColumns<1>
                          : stencil.in_step == 2 ? kByColumns<2>
                                                 : kByColumns<0>;
      if (band.columns > 0) {
        apply[DivideUp(band.columns, DivideUp(band.columns, kMostColumns)) - 1](
            stencil, band, {factors, lanes_, bias}, ahead);
      }
      factors += lanes_ * stencil.taps.size();
    }
  }

  // `scratch` has room for the band's inputs and a row of zeros.
  void ConvolveUnpadded(int64_t image, int64_t vector, Range pixels, const Pixel* factors,
                        Pixel* scratch, Pixel* results) const {
    const Range rows{pixels.begin / to_.width, pixels.end / to_.width};
    const int64_t stride = rows_.in_step, width = from_.width;
    const int64_t top = std::max<int64_t>(rows.begin * stride - 1, 0);
    const int64_t end = std::min((rows.end - 1) * stride + 2, from_.height);
    std::fill_n(scratch, width, Pixel{});
    const Pixel* const inputs =
        Plane(from_, of_x_, image, vector).Read(top * width, (end - top) * width, scratch + width);
    (stride == 1 ? ApplyThreeByThree<1> : ApplyThreeByThree<2>)(inputs, top, from_, scratch,
                                                                {factors, 1, factors + 9}, rows,
                                                                to_.width, results);
  }

  void AddGradients(const Pixel* padded, const Pixel* x, int64_t pixels, Pixel* exchanged,
                    Pixel* totals) const {
    for (int j = 0; j < lanes_; ++j) {
      for (int64_t i = 0; j && i < pixels; ++i) exchanged[i] = Exchange(x[i], j);
      Pixel* own = totals;
      for (const Stencil& stencil : stencils_) {
        const int64_t taps = stencil.taps.size();
        for (int64_t tap = 0; tap < taps; tap += kMostTaps) {
          kByTaps[std::min<int64_t>(taps - tap, kMostTaps) - 1](
              stencil, &stencil.offsets[tap], BandOf(stencil, padded, j ? exchanged : x, pixels),
              own + j * taps + tap);
        }
        own += lanes_ * taps;
      }
    }
  }

  const ConvolutionArgs& args_;
  Context& context_;
  const bool is_turned_ = args_.is_backward;
  const Image &from_ = is_turned_ ? args_.y : args_.x, &to_ = is_turned_ ? args_.x : args_.y;
  const int lanes_ = LanesOfGroup(args_);
  const Grouping of_x_{args_.groups, args_.x.channels / args_.groups, lanes_};
  const Grouping of_y_{args_.groups, args_.y.channels / args_.groups, lanes_};
  const Finisher finisher_{args_.epilogue, is_turned_ ? of_x_ : of_y_};
  const int64_t vectors_ = of_x_.vectors();
  const Axis rows_{args_.rows, is_turned_}, columns_{args_.columns, is_turned_};
  const int64_t pitch_ = columns_.InputsFor(to_.width);
  const bool is_three_by_three_ = IsThreeByThree();
  const int threads_;
  int64_t band_height_, bands_, padded_size_, copy_size_;
  std::vector<Stencil> stencils_;
  Pixel* scratch_;
};

}  // namespace

void NarrowConvolution::Run(const Args& args, cpu::Context& context) {
  const Image& out = args.is_backward ? args.dx : args.y;
  AdviseHugePages(out);
  const Narrow narrow(args, context);
  // Until dweight is known to be finite, nothing may be added to dx.
  const bool is_in_two = out.adds && args.dweight.wanted();
  *args.has_given_up = (out.adds && !AreFinite(args.weight, args.weight_size())) ||
                       !(is_in_two ? narrow.Run({}, args.dweight) && narrow.Run(out, {})
                                   : narrow.Run(out, args.dweight));
}

MXOP_CPU_KERNEL(NarrowConvolution);

}  // namespace mxop
