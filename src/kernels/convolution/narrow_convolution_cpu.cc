// The backward pass reads dy as the forward pass reads x, and finds both gradients from that copy.
#include "cpu/gemm/epilogue.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/narrow.h"

namespace mxop {
namespace {

using namespace narrow;

constexpr int kMostTaps = 9;  // enough sums to hide the latency of each
constexpr int64_t kLeastTasks = 64;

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

class Narrow : Bands {
 public:
  Narrow(const ConvolutionArgs& args, Context& context) : Bands(args, 0), context_(context) {
    const int64_t each = padded_size_ + copy_size_ + lanes_ * args.taps() + 1;
    for (int thread = 0; thread < threads_; ++thread)
      scratch_.push_back({context.AllocateFor<Pixel>(thread, each)});
  }

  // Writes `out` and dweight, if they are wanted. False if a weight or dweight is not finite. The
  // batch is cut into slices by the shape alone, and their gradients are added in order.
  bool Run(const Image& out, const Output& dweight) {
    const int64_t slices = std::min(to_.batch * bands_, DivideUp(kLeastTasks, vectors_));
    const int64_t each = lanes_ * args_.taps();
    Pixel* const totals =
        dweight.wanted() ? context_.Allocate<Pixel>(slices * vectors_ * each) : nullptr;
    std::atomic<bool> is_finite = true;
    ForEachTask(slices * vectors_, threads_, [&](int64_t task, int thread) {
      const int64_t vector = task % vectors_;
      Pixel *const padded = scratch_[thread].pixels, *const copy = padded + padded_size_;
      Pixel* const own_factors = copy + copy_size_;
      const Finisher::Channels channels = finisher_.ChannelsOf(vector);
      if (out.data) {
        if (!PackWeights(vector, own_factors)) is_finite = false;
        own_factors[each] = finisher_.only_shifts() ? channels.shift : Pixel{};
      }
      if (totals) std::fill_n(totals + task * each, each, Pixel{});
      const Range bands = Range::Part(to_.batch * bands_, slices, task / vectors_);
      for (int64_t band = bands.begin; band < bands.end; ++band) {
        const int64_t image = band / bands_;
        const Range read = InputsOf(band % bands_), pixels = OutputsOf(band % bands_);
        // Unless the inputs are padded, they have to outlast the results in `copy`.
        const Pixel* const inputs =
            Plane(from_, is_turned_ ? of_y_ : of_x_, image, vector)
                .Read(read.begin, read.size(), is_three_by_three_ ? padded + from_.width : copy);
        Pad(band % bands_, inputs, scratch_[thread]);
        if (out.data) {
          const Plane plane(out, is_turned_ ? of_x_ : of_y_, image, vector);
          Pixel* const results = plane.Place(pixels.begin, copy);
          Convolve(band % bands_, inputs, padded, own_factors, results,
                   InputsAfter(image, vector, band % bands_));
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
  // Where the next band's are likely to be.
  const char* InputsAfter(int64_t image, int64_t vector, int64_t band) const {
    const bool is_last = band + 1 == bands_;
    return reinterpret_cast<const char*>(from_.At(image + is_last, vector * kPixelLanes) +
                                         !is_last * InputsOf(band).end * from_.block);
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

  Context& context_;
  const Finisher finisher_{args_.epilogue, is_turned_ ? of_x_ : of_y_};
  const int64_t vectors_ = of_x_.vectors(), bands_ = count(), padded_size_ = padded_size();
  const int64_t copy_size_ = std::max(most_inputs(), 2 * most_outputs());
  const int threads_ = ThreadsFor(args_.y.size() * args_.taps() * lanes_ / 4, context_.threads);
  std::vector<Padded> scratch_;  // the rest of a thread's follows its pixels
};

}  // namespace

void NarrowConvolution::Run(const Args& args, cpu::Context& context) {
  const Image& out = args.is_backward ? args.dx : args.y;
  AdviseHugePages(out);
  Narrow narrow(args, context);
  // Until dweight is known to be finite, nothing may be added to dx.
  const bool is_in_two = out.adds && args.dweight.wanted();
  *args.has_given_up = (out.adds && !AreFinite(args.weight, args.weight_size())) ||
                       !(is_in_two ? narrow.Run({}, args.dweight) && narrow.Run(out, {})
                                   : narrow.Run(out, args.dweight));
}

MXOP_CPU_KERNEL(NarrowConvolution);

}  // namespace mxop
