// Winograd's gradient of the weights. At each point it is a product of the transformed x
// and dy, summed over a block of tiles, and then transformed back. The terms of a window count as
// further input channels.
//
// The tiles are cut into slices by the shape alone. Each slice has sums of its own, and those are
// added in order, so the thread count changes no bit.
//
// The filters whose gradient the guard finds faint are then summed again, directly.
#include <atomic>
#include <numeric>

#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/winograd_guard.h"

namespace mxop {
namespace winograd {
namespace {

constexpr int64_t kMostTiles = 64, kRows = 48;  // input channels in one multiplication
constexpr int64_t kMostSlices = 16, kMostElementsOfSums = 1 << 20;

struct Scratch {
  Square *inputs, *outputs;  // the first as (term, tile)
  Pixel* data;               // transformed, as (vector, tile)
  Pixel* gradients;          // the same for one panel, as (tile, vector)
  Pixel* products;           // as (input channel, vector)
};

// Into how many parts to cut each of `tasks`, so that all threads get the same share.
int64_t PartsToFill(int64_t tasks, int threads, int64_t most) {
  return tasks >= 4 * threads ? 1 : std::min(threads / std::gcd(tasks, int64_t{threads}), most);
}

template <int kSide>
MXOP_INLINE void Unchanged(const Pixel (&from)[kSide], Pixel (&to)[kSide]) {
  Unrolled<kSide>([&](int i) MXOP_INLINE_LAMBDA { to[i] = from[i]; });
}

// Some tiles, and the sums that they are added to.
struct Block {
  int64_t group, tiles, slice;
  Range panels;
  bool is_first;
};

template <int kOutputs>
class WeightGradient {
  using F = Transforms<kOutputs>;
  static constexpr int kInputs = kOutputs + 2, kPoints = kInputs * kInputs;
  using Transformed = TransformedTiles<kInputs>;

 public:
  WeightGradient(const ConvolutionArgs& args, Context& context)
      : args_(args),
        x_(args.x, args.groups, at_once_, context),
        dy_(args.y, args.groups, at_once_, context),
        threads_(ThreadsForTiles(args, most_at_once_, context.threads)) {
    while (2 * slices_ <= std::min(most_at_once_ / kMostTiles, kMostSlices) &&
           2 * slices_ * args.weight_size() <= kMostElementsOfSums) {
      slices_ *= 2;
    }
    sums_ = context.Allocate<Pixel>(slices_ * filters_ * taps_);
    sizes_ = context.Allocate<Sizes>(slices_ * filters_);
    for (int thread = 0; thread < threads_; ++thread) {
      scratch_.push_back(
          {context.AllocateFor<Square>(thread, terms_.size() * most_tiles_),
           context.AllocateFor<Square>(thread, most_tiles_),
           context.AllocateFor<Pixel>(thread, Transformed::Size(all_vectors_ * most_tiles_)),
           context.AllocateFor<Pixel>(thread, Transformed::Size(kTileVectors * most_tiles_)),
           context.AllocateFor<Pixel>(thread, Transformed::Size(kRows * kTileVectors))});
    }
  }

  bool Run() {
    ForEachBlock(&WeightGradient::AddTransformed);
    if (!is_finite_) return false;
    std::vector<char> has_faint(dy_.grouping.vectors());
    ForEachTask(has_faint.size(), threads_, [&](int64_t vector, int) {
      for (int64_t filter = vector * inputs_; filter < (vector + 1) * inputs_; ++filter) {
        has_faint[vector] |= is_faint_[filter] = AddSlices(filter);
      }
      if (!has_faint[vector]) Write(vector);
    });
    if (!std::count(has_faint.begin(), has_faint.end(), true)) return true;
    ForEachBlock(&WeightGradient::AddDirectly);
    ForEachTask(has_faint.size(), threads_, [&](int64_t vector, int) {
      for (int64_t filter = vector * inputs_; filter < (vector + 1) * inputs_; ++filter) {
        if (is_faint_[filter]) AddSlices(filter);
      }
      if (has_faint[vector]) Write(vector);
    });
    return true;
  }

 private:
  void ForEachBlock(void (WeightGradient::*add)(const Image& x, const Image& dy, const Block&,
                                                const Scratch&)) {
    for (int64_t first = 0; first < args_.x.batch; first += at_once_) {
      const Range images{first, std::min(first + at_once_, args_.x.batch)};
      const Image x = x_.Read(images), dy = dy_.Read(images);
      const int64_t parts = PartsToFill(slices_ * args_.groups, threads_, panels_);
      ForEachTask(slices_ * args_.groups * parts, threads_, [&](int64_t task, int thread) {
        const int64_t slice = task / parts / args_.groups, group = task / parts % args_.groups;
        const Range tiles = Range::Part(images.size() * tiling_.per_image(), slices_, slice);
        const Range panels = Range::Part(panels_, parts, task % parts);
        const Scratch& scratch = scratch_[thread];
        const int64_t blocks = DivideUp(tiles.size(), most_tiles_);
        for (int64_t block = 0; block < blocks; ++block) {
          const Range own = Range::Part(tiles.size(), blocks, block);
          for (int64_t t = 0; t < own.size(); ++t) {
            const int64_t tile = tiles.begin + own.begin + t;
            for (size_t k = 0; k < terms_.size(); ++k)
              scratch.inputs[k * most_tiles_ + t] = tiling_.Inputs(x, tile, terms_[k]);
            scratch.outputs[t] = tiling_.Outputs(dy, tile, tiling_.phases[0]);
          }
          (this->*add)(x, dy, {group, own.size(), slice, panels, first == 0 && block == 0},
                       scratch);
        }
      });
    }
  }

  // Into the first. Returns whether the whole gradient is faint in any lane.
  MXOP_INLINE bool AddSlices(int64_t filter) const {
    Pixel* const total = sums_ + filter * taps_;
    Sizes of_products = sizes_[filter], of_taps = {};
    for (int64_t slice = 1; slice < slices_; ++slice) {
      for (int64_t tap = 0; tap < taps_; ++tap) total[tap] += total[slice * filters_ * taps_ + tap];
      of_products = Larger(of_products, Pixel(sizes_[slice * filters_ + filter]));
    }
    for (int64_t tap = 0; tap < taps_; ++tap) of_taps = Larger(of_taps, total[tap]);
    // All the taps are seldom small by chance, so the bound can be stricter than an output's.
    return CountLess(of_taps, FaintBelow(Sizes(2 * Pixel(of_products)))) > 0;
  }

  void Write(int64_t vector) const {
    const int64_t row_size = inputs_ * taps_;
    const Image weights{static_cast<float*>(args_.dweight.data),
                        1,
                        args_.y.channels,
                        1,
                        row_size,
                        1,
                        args_.dweight.adds()};
    Plane(weights, dy_.grouping, 0, vector).Write(0, row_size, sums_ + vector * row_size);
  }

  int VectorsOf(int64_t panel) const {
    return std::min<int64_t>(kTileVectors, out_vectors_ - panel * kTileVectors);
  }

  template <auto transform>
  void TransformTiles(const Image& image, int64_t first_vector, int64_t vectors,
                      const Square* squares, int64_t count, const Transformed& to,
                      int64_t vector_step, int64_t tile_step) const {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const float* plane = nullptr;
      for (int64_t t = 0; t < count; ++t) {
        if (t == 0 || squares[t].image != squares[t - 1].image) {
          plane = image.At(squares[t].image, (first_vector + vector) * kPixelLanes);
        }
        PrefetchLaterTile<SidesOf(transform).first, kOutputs>(plane, squares[t]);
        VisitSquare<SidesOf(transform).first>(plane, squares[t], [&](auto read) MXOP_INLINE_LAMBDA {
          TransformSquare<transform>(read, to.Writer(vector * vector_step + t * tile_step));
        });
      }
    }
  }

  template <auto transform>
  Transformed TransformInputs(const Image& x, const Block& block, const Scratch& scratch) const {
    const Transformed data(scratch.data, all_vectors_ * most_tiles_);
    Transformed own = data;
    for (size_t k = 0; k < terms_.size(); ++k, own.data += in_vectors_ * most_tiles_) {
      TransformTiles<transform>(x, block.group * in_vectors_, in_vectors_,
                                scratch.inputs + k * most_tiles_, block.tiles, own, most_tiles_, 1);
    }
    return data;
  }

  std::vector<int64_t> OffsetsOfChannels() const {
    std::vector<int64_t> offsets = ChannelOffsets(inputs_, most_tiles_);
    while (int64_t(offsets.size()) < depth_)
      offsets.push_back(offsets.end()[-inputs_] + in_vectors_ * most_tiles_ * kPixelLanes);
    return offsets;
  }

  void AddTransformed(const Image& x, const Image& dy, const Block& block, const Scratch& scratch) {
    const int64_t count = block.tiles;
    const Transformed data = TransformInputs<F::Data>(x, block, scratch);
    const Transformed gradients(scratch.gradients, kTileVectors * most_tiles_);
    const Transformed products(scratch.products, kRows * kTileVectors);
    Pixel all = {};
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
      const int64_t first = block.group * out_vectors_ + panel * kTileVectors;
      const int vectors = VectorsOf(panel);
      TransformTiles<F::Gradient>(dy, first, vectors, scratch.outputs, count, gradients, 1,
                                  kTileVectors);
      for (int64_t row = 0, rows; row < depth_; row += rows) {
        rows = std::min(kRows, inputs_ - row % inputs_);
        const Term& term = terms_[row / inputs_];
        const int64_t channel = row % inputs_;
        for (int point = 0; point < kPoints; ++point) {
          if (!term.Has(point, kInputs)) {
            if (channel == 0) std::fill_n(products.Point(point), rows * kPanelLanes, 0);
            continue;
          }
          Prefetcher ahead(gradients.Point(point + 1), 1, count * kTileVectors * sizeof(Pixel), 0,
                           StepsOf(rows, count));
          Multiply(TileProduct<float>{
              {data.Point(point), channel_offsets_.data() + row, rows, tile_offsets_.data(), count},
              {gradients.Point(point), kPanelLanes},
              {products.Point(point), kTileVectors * kPixelLanes, kPixelLanes},
              vectors,
              false,
              &ahead});
        }
        for (int64_t c = 0; c < rows; ++c) {
          for (int vector = 0; vector < vectors; ++vector) {
            const int64_t filter =
                block.slice * filters_ + (first + vector) * inputs_ + channel + c;
            Pixel* const taps = sums_ + filter * taps_;
            const bool is_first = block.is_first;
            Sizes sizes = is_first && row == channel ? Sizes{} : sizes_[filter];
            Pixel own = {};
            TransformSquare<F::WeightGradient>(
                Measuring<kInputs>(products.Reader(c * kTileVectors + vector), sizes),
                [&](int r, int s, Pixel value) MXOP_INLINE_LAMBDA {
                  const int64_t tap = term.taps[r * kTaps + s];
                  if (tap >= 0) own += taps[tap] = is_first ? value : taps[tap] + value;
                });
            sizes_[filter] = sizes, all += own * 0;
          }
        }
      }
    }
    if (AnyIsNotFinite(all)) is_finite_ = false;
  }

  // The points are then the pixels themselves, and the rows of the product are the taps.
  void AddDirectly(const Image& x, const Image& dy, const Block& block, const Scratch& scratch) {
    const Transformed data = TransformInputs<Unchanged<kInputs>>(x, block, scratch);
    const Transformed gradients(scratch.gradients, kTileVectors * most_tiles_);
    for (int64_t panel = block.panels.begin; panel < block.panels.end; ++panel) {
      const int64_t first = block.group * out_vectors_ + panel * kTileVectors;
      const int vectors = VectorsOf(panel);
      const auto is_faint = [&](int vector, int64_t c) {
        return vector < vectors && is_faint_[(first + vector) * inputs_ + c];
      };
      std::vector<int64_t> channels;
      for (int64_t c = 0; c < depth_; ++c) {
        if (is_faint(0, c % inputs_) || is_faint(1, c % inputs_)) channels.push_back(c);
      }
      if (channels.empty()) continue;
      TransformTiles<Unchanged<kOutputs>>(dy, first, vectors, scratch.outputs, block.tiles,
                                          gradients, 1, kTileVectors);
      for (size_t at = 0; at < channels.size(); at += kPixelLanes) {
        const int64_t count = std::min<size_t>(kPixelLanes, channels.size() - at) * kWindow;
        int64_t rows[kPixelLanes * kWindow];
        for (int64_t i = 0; i < count; ++i) {
          rows[i] = channel_offsets_[channels[at + i / kWindow]] +
                    (i % kWindow / kTaps * kInputs + i % kTaps) * data.point_step * kPixelLanes;
        }
        for (int i = 0; i < kOutputs * kOutputs; ++i) {
          const int point = i / kOutputs * kInputs + i % kOutputs;
          Multiply(TileProduct<float>{
              {data.Point(point), rows, count, tile_offsets_.data(), block.tiles, block.tiles},
              {gradients.Point(point), kPanelLanes},
              {reinterpret_cast<float*>(scratch.products), kPanelLanes, kPixelLanes},
              vectors,
              i > 0});
        }
        for (int64_t i = 0; i < count * kTileVectors; ++i) {
          const int64_t row = i / kTileVectors, vector = i % kTileVectors;
          const int64_t c = channels[at + row / kWindow];
          const int64_t tap = terms_[c / inputs_].taps[row % kWindow];
          if (tap < 0 || !is_faint(vector, c % inputs_)) continue;
          const int64_t filter = block.slice * filters_ + (first + vector) * inputs_ + c % inputs_;
          Pixel& sum = sums_[filter * taps_ + tap];
          sum = block.is_first ? scratch.products[i] : sum + scratch.products[i];
        }
      }
    }
  }

  const ConvolutionArgs& args_;
  const Tiling tiling_{kOutputs, args_, Reading(args_, false, args_.y)};
  const std::vector<Term>& terms_ = tiling_.phases[0].terms;
  const int64_t at_once_ = StagedImages::ImagesAtOnce(args_.x, args_, tiling_);
  const int64_t most_at_once_ = at_once_ * tiling_.per_image();
  const int64_t most_tiles_ = std::min(most_at_once_, kMostTiles);
  const StagedImages x_, dy_;
  const int threads_;
  // These are all of one group.
  const int64_t inputs_ = x_.grouping.width, in_vectors_ = x_.grouping.padded / kPixelLanes;
  const int64_t depth_ = terms_.size() * inputs_, all_vectors_ = terms_.size() * in_vectors_;
  const int64_t taps_ = args_.taps();
  const int64_t out_vectors_ = dy_.grouping.padded / kPixelLanes;
  const int64_t panels_ = DivideUp(out_vectors_, kTileVectors);
  const std::vector<int64_t> tile_offsets_ = Steps(most_tiles_, kPixelLanes);
  const std::vector<int64_t> channel_offsets_ = OffsetsOfChannels();
  const int64_t filters_ = dy_.grouping.vectors() * inputs_;  // in vectors, of all groups
  std::vector<char> is_faint_ = std::vector<char>(filters_);
  int64_t slices_ = 1;
  Pixel* sums_;   // as (slice, vector, input channel, tap)
  Sizes* sizes_;  // of the largest products, as (slice, vector, input channel)
  std::vector<Scratch> scratch_;
  std::atomic<bool> is_finite_ = true;
};

}  // namespace

}  // namespace winograd

void WinogradWeightGradient::Run(const Args& args, cpu::Context& context) {
  *args.has_given_up = !(args.tile == 4 ? winograd::WeightGradient<4>(args, context).Run()
                                        : winograd::WeightGradient<2>(args, context).Run());
}

MXOP_CPU_KERNEL(WinogradWeightGradient);

}  // namespace mxop
