// Convolutions whose groups fit in a vector, as those of depthwise ones do.
//
// A group takes 2^n lanes. Lane i then meets each lane of its group as lane i ^ j, for each j below
// 2^n. So the convolution is that many depthwise ones, each followed by a shuffle of its sums.
#include <vector>

#include "cpu/huge_pages.h"
#include "cpu/planes.h"
#include "dispatch/cpu_kernel.h"
#include "ops/convolution.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int kSums = 9;                  // at once: enough to hide the latency, and a 3 x 3 window
constexpr int64_t kBandBytes = 24 << 10;  // of the rows that a thread takes at once
constexpr int64_t kMostSlices = 8;

using Offsets = std::vector<int64_t>;

MXOP_INLINE Pixel Exchange(Pixel pixel, int j) {
  static constexpr int32_t kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return __builtin_shuffle(pixel, Read<Vec<int32_t>>(kIndices, Whole()) ^ j);
}

// sums[i] is the sum over k of band[starts[i] + offsets[k]] * factors[k].
MXOP_INLINE void Dot(const Pixel* band, const int64_t* starts, const int64_t* offsets,
                     const Pixel* factors, int64_t count, Pixel (&sums)[kSums]) {
  const char* from[kSums];
  Unrolled<kSums>([&](int i) MXOP_INLINE_LAMBDA {
    from[i] = reinterpret_cast<const char*>(band + starts[i]), sums[i] = Pixel{};
  });
  for (int64_t k = 0; k < count; ++k) {
    const int64_t offset = offsets[k] * sizeof(Pixel);
    Unrolled<kSums>([&](int i) MXOP_INLINE_LAMBDA {
      sums[i] += *reinterpret_cast<const Pixel*>(from[i] + offset) * factors[k];
    });
  }
}

// Along one axis: output o reads the inputs o * stride + tap * dilation - pad. The data's gradient
// turns that round, and its outputs then fall into `stride` phases, each with taps of its own.
struct Axis {
  struct Phase {
    int64_t first;  // output
    Offsets taps, offsets;
  };

  Axis(Window window, bool is_turned)
      : out_step(is_turned ? window.stride : 1), in_step(is_turned ? 1 : window.stride) {
    int64_t last = 0;
    for (int64_t first = 0; first < out_step; ++first) {
      Phase& phase = phases.emplace_back(Phase{first, {}, {}});
      for (int64_t tap = 0; tap < window.size; ++tap) {
        const int64_t shift = tap * window.dilation - window.pad;
        if ((first - shift) % out_step) continue;
        phase.taps.push_back(tap);
        phase.offsets.push_back(is_turned ? (first - shift) / out_step : shift);
        least = std::min(least, phase.offsets.back()), last = std::max(last, phase.offsets.back());
      }
    }
    reach = last - least + 1;
  }

  // How many inputs so many outputs read, padding included.
  int64_t InputsFor(int64_t outputs) const {
    return (DivideUp(outputs, out_step) - 1) * in_step + reach;
  }

  const int64_t out_step, in_step;
  std::vector<Phase> phases;
  int64_t least = 0, reach;
};

// The outputs of a band that have the same taps, and where their inputs are in a padded copy.
struct Stencil {
  Offsets outputs, starts;  // row by row
  Offsets taps, offsets;

  // In a band of fewer pixels.
  int64_t CountBelow(int64_t pixels) const {
    return std::lower_bound(outputs.begin(), outputs.end(), pixels) - outputs.begin();
  }
};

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
    padded_size_ = rows_.InputsFor(band_height_) * pitch_;
    copy_size_ =
        std::max(rows_.InputsFor(band_height_) * from_.width, 2 * band_height_ * to_.width);
    scratch_ = context.Allocate<Pixel>(threads_ * (padded_size_ + copy_size_));
  }

  // The forward pass, or the data's gradient.
  void Convolve() const {
    const int64_t each = lanes_ * args_.taps() + 1, planes = to_.batch * vectors_;
    Pixel* const factors = context_.Allocate<Pixel>(vectors_ * each);
    ParallelFor(vectors_, threads_, [&](int64_t vector, int64_t end) {
      for (; vector < end; ++vector) PackWeights(vector, factors + vector * each);
    });
    ParallelFor(threads_, threads_, [&](int64_t thread, int64_t) {
      Pixel *const padded = ScratchOf(thread), *const copy = padded + padded_size_;
      const Range tasks = Range::Part(planes * bands_, threads_, thread);
      for (int64_t task = tasks.begin; task < tasks.end; ++task) {
        const int64_t image = task / bands_ / vectors_, vector = task / bands_ % vectors_;
        const Range pixels = PixelsOf(task % bands_);
        const char* ahead = ReadBand(image, vector, task % bands_, padded, copy);
        const Plane out(to_, is_turned_ ? of_x_ : of_y_, image, vector);
        Pixel* const results = out.Place(pixels.begin, copy);
        const Pixel *own = factors + vector * each, bias = own[each - 1];
        for (const Stencil& stencil : stencils_) {
          ApplyStencil(stencil, stencil.CountBelow(pixels.size()), padded, own, bias, results,
                       ahead);
          own += lanes_ * stencil.taps.size();
        }
        out.Write(pixels.begin, pixels.size(), results);
      }
    });
  }

  // False if it is not finite. The batch is cut into slices by its size alone, which are added in
  // order.
  bool FindWeightGradient() const {
    const Stencil& stencil = stencils_.front();
    const int64_t slices =
        std::min(to_.batch * bands_, DivideUp(kMostSlices * kMostSlices, vectors_));
    const int64_t taps = RoundUp(args_.taps(), kSums), each = lanes_ * taps;
    Offsets offsets = stencil.offsets;
    offsets.resize(taps, offsets.back());
    Pixel* const totals = context_.Allocate<Pixel>(slices * vectors_ * each);
    ForEachTask(slices * vectors_, threads_, [&](int64_t task, int thread) {
      Pixel *const padded = ScratchOf(thread), *const copy = padded + padded_size_;
      Pixel *const own = totals + task * each, *const exchanged = copy + copy_size_ / 2;
      std::fill_n(own, each, Pixel{});
      const Range bands = Range::Part(to_.batch * bands_, slices, task / vectors_);
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        const Range pixels = PixelsOf(band % bands_);
        ReadBand(band / bands_, task % vectors_, band % bands_, padded, copy);
        const Pixel* dy = Plane(to_, of_y_, band / bands_, task % vectors_)
                              .Read(pixels.begin, pixels.size(), copy);
        for (int j = 0; j < lanes_; ++j) {
          for (int64_t i = 0; j && i < pixels.size(); ++i) exchanged[i] = Exchange(dy[i], j);
          for (int64_t tap = 0; tap < taps; tap += kSums) {
            Pixel sums[kSums];
            Dot(padded, &offsets[tap], stencil.starts.data(), j ? exchanged : dy, pixels.size(),
                sums);
            Unrolled<kSums>([&](int i) MXOP_INLINE_LAMBDA { own[j * taps + tap + i] += sums[i]; });
          }
        }
      }
    });
    for (int64_t slice = 1; slice < slices; ++slice) {
      for (int64_t i = 0; i < vectors_ * each; ++i)
        totals[i] += totals[slice * vectors_ * each + i];
    }
    if (!AreFinite(reinterpret_cast<float*>(totals), vectors_ * each * kPixelLanes)) return false;
    ParallelFor(vectors_, threads_, [&](int64_t vector, int64_t end) {
      for (; vector < end; ++vector) {
        ForEachPair(vector, [&](int j, int lane, int64_t first) {
          for (int64_t tap = 0; tap < args_.taps(); ++tap) {
            args_.weight.Put(first + tap, totals[vector * each + j * taps + tap][lane]);
          }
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

  Pixel* ScratchOf(int64_t thread) const { return scratch_ + thread * (padded_size_ + copy_size_); }

  Range PixelsOf(int64_t band) const {
    return {band * band_height_ * to_.width,
            std::min((band + 1) * band_height_, to_.height) * to_.width};
  }

  Stencil StencilOf(const Axis::Phase& down, const Axis::Phase& across) const {
    Stencil stencil;
    for (int64_t row = down.first, in_row = 0; row < band_height_;
         row += rows_.out_step, in_row += rows_.in_step) {
      for (int64_t column = across.first, in = in_row * pitch_; column < to_.width;
           column += columns_.out_step, in += columns_.in_step) {
        stencil.outputs.push_back(row * to_.width + column);
        stencil.starts.push_back(in);
      }
    }
    stencil.starts.resize(stencil.starts.size() + kSums);  // which the last sums read, in vain
    for (size_t r = 0; r < down.taps.size(); ++r) {
      for (size_t s = 0; s < across.taps.size(); ++s) {
        stencil.taps.push_back(down.taps[r] * args_.columns.size + across.taps[s]);
        stencil.offsets.push_back((down.offsets[r] - rows_.least) * pitch_ + across.offsets[s] -
                                  columns_.least);
      }
    }
    return stencil;
  }

  // Calls visit(j, lane, first) for each lane of what is read that meets a lane ^ j of what is
  // written. `first` is the index of that pair's first weight.
  template <class Visitor>
  void ForEachPair(int64_t vector, Visitor&& visit) const {
    for (int lane = 0; lane < kPixelLanes; ++lane) {
      const int64_t group = (vector * kPixelLanes + lane) / lanes_;
      for (int j = 0; j < lanes_ && group < args_.groups; ++j) {
        const int input = (is_turned_ ? lane ^ j : lane) & (lanes_ - 1), output = input ^ j;
        if (input >= of_x_.width || output >= of_y_.width) continue;
        visit(j, lane, ((group * of_y_.width + output) * of_x_.width + input) * args_.taps());
      }
    }
  }

  // As (stencil, j, tap), and then the bias.
  void PackWeights(int64_t vector, Pixel* factors) const {
    std::fill_n(factors, lanes_ * args_.taps() + 1, Pixel{});
    const float* const weights = static_cast<const float*>(args_.weight.data);
    for (const Stencil& stencil : stencils_) {
      const int64_t taps = stencil.taps.size();
      ForEachPair(vector, [&](int j, int lane, int64_t first) {
        for (int64_t t = 0; t < taps; ++t)
          factors[j * taps + t][lane] = weights[first + stencil.taps[t]];
      });
      factors += lanes_ * taps;
    }
    for (int lane = 0; args_.bias && lane < kPixelLanes; ++lane) {
      const int64_t channel = of_y_.ChannelOf(vector * kPixelLanes + lane);
      if (channel >= 0) (*factors)[lane] = args_.bias[channel];
    }
  }

  // Copies a band's inputs, with zeros around them. Returns where the next band's are likely to be.
  const char* ReadBand(int64_t image, int64_t vector, int64_t band, Pixel* padded,
                       Pixel* copy) const {
    const int64_t top = band * band_height_ / rows_.out_step * rows_.in_step + rows_.least;
    const int64_t first = std::clamp<int64_t>(top, 0, from_.height), height = padded_size_ / pitch_;
    const int64_t last = std::clamp(top + height, first, from_.height), width = from_.width;
    const Pixel* pixels = Plane(from_, is_turned_ ? of_y_ : of_x_, image, vector)
                              .Read(first * width, (last - first) * width, copy);
    const int64_t left = std::min(-columns_.least, pitch_), kept = std::min(width, pitch_ - left);
    for (int64_t row = top; row < top + height; ++row, padded += pitch_) {
      const bool is_inside = first <= row && row < last;
      for (int64_t i = 0; i < left; ++i) padded[i] = Pixel{};
      for (int64_t i = 0; i < kept; ++i)
        padded[left + i] = is_inside ? pixels[(row - first) * width + i] : Pixel{};
      for (int64_t i = left + kept; i < pitch_; ++i) padded[i] = Pixel{};
    }
    return reinterpret_cast<const char*>(pixels + (last - first) * width);
  }

  void ApplyStencil(const Stencil& stencil, int64_t count, const Pixel* padded,
                    const Pixel* factors, Pixel bias, Pixel* results, const char*& ahead) const {
    const int64_t taps = stencil.taps.size();
    const int64_t lines =
        DivideUp(kSums * sizeof(Pixel) * rows_.in_step * columns_.in_step, 64 * stencils_.size());
    for (int64_t at = 0; at < count; at += kSums) {
      for (int64_t line = 0; line < lines; ++line, ahead += 64) __builtin_prefetch(ahead, 0, 2);
      const int64_t *const starts = &stencil.starts[at], *const outputs = &stencil.outputs[at];
      const int64_t left = count - at;
      for (int j = 0; j < lanes_; ++j) {
        Pixel sums[kSums];
        Dot(padded, starts, stencil.offsets.data(), factors + j * taps, taps, sums);
        Unrolled<kSums>([&](int i) MXOP_INLINE_LAMBDA {
          if (i >= left) return;
          Pixel& result = results[outputs[i]];
          result = j ? result + Exchange(sums[i], j) : bias + sums[i];
        });
      }
    }
  }

  const ConvolutionArgs& args_;
  Context& context_;
  const bool is_turned_ = args_.pass == ConvolutionPass::kDataGradient;
  const Image &from_ = is_turned_ ? args_.y : args_.x, &to_ = is_turned_ ? args_.x : args_.y;
  const int lanes_ = LanesOfGroup(args_);
  const Grouping of_x_{args_.groups, args_.x.channels / args_.groups, lanes_};
  const Grouping of_y_{args_.groups, args_.y.channels / args_.groups, lanes_};
  const int64_t vectors_ = of_x_.vectors();
  const Axis rows_{args_.rows, is_turned_}, columns_{args_.columns, is_turned_};
  const int64_t pitch_ = columns_.InputsFor(to_.width);
  const int threads_;
  int64_t band_height_, bands_, padded_size_, copy_size_;
  std::vector<Stencil> stencils_;
  Pixel* scratch_;
};

}  // namespace

void NarrowConvolution::Run(const Args& args, cpu::Context& context) {
  const Narrow narrow(args, context);
  if (args.pass == ConvolutionPass::kWeightGradient) {
    *args.has_given_up = !narrow.FindWeightGradient();
    return;
  }
  *args.has_given_up = !AreFinite(static_cast<float*>(args.weight.data), args.weight_size());
  AdviseHugePages(args.pass == ConvolutionPass::kForward ? args.y : args.x);
  if (!*args.has_given_up) narrow.Convolve();
}

MXOP_CPU_KERNEL(NarrowConvolution);

}  // namespace mxop
