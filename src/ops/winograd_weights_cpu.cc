// Winograd's gradient of the weights. At each point it is a product of the transformed x
// and dy, summed over a block of tiles, and then transformed back.
//
// The tiles are cut into slices by the shape alone. Each slice has sums of its own, and those are
// added in order, so the thread count changes no bit.
#include <atomic>
#include <numeric>

#include "ops/winograd_tiles.h"

namespace mxop::winograd {
namespace {

constexpr int64_t kMostTiles = 64, kRows = 48;  // input channels in one multiplication
constexpr int64_t kMostSlices = 16, kMostElementsOfSums = 1 << 20;

struct Scratch {
  Square *inputs, *outputs;
  Pixel* data;       // transformed, as (vector, tile)
  Pixel* gradients;  // the same for one panel, as (tile, vector)
  Pixel* products;   // as (input channel, vector)
};

// Into how many parts to cut each of `tasks`, so that all threads get the same share.
int64_t PartsToFill(int64_t tasks, int threads, int64_t most) {
  return tasks >= 4 * threads ? 1 : std::min(threads / std::gcd(tasks, int64_t{threads}), most);
}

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
    sums_ = context.Allocate<Pixel>(slices_ * slice_size_);
    for (int thread = 0; thread < threads_; ++thread) {
      scratch_.push_back({context.Allocate<Square>(most_tiles_),
                          context.Allocate<Square>(most_tiles_),
                          context.Allocate<Pixel>(Transformed::Size(in_vectors_ * most_tiles_)),
                          context.Allocate<Pixel>(Transformed::Size(kTileVectors * most_tiles_)),
                          context.Allocate<Pixel>(Transformed::Size(kRows * kTileVectors))});
    }
  }

  bool Run() {
    for (int64_t first = 0; first < args_.x.batch; first += at_once_) {
      const Range images{first, std::min(first + at_once_, args_.x.batch)};
      const Image x = x_.Read(images), dy = dy_.Read(images);
      const int64_t parts = PartsToFill(slices_ * args_.groups, threads_, panels_);
      ForEachTask(slices_ * args_.groups * parts, threads_, [&](int64_t task, int thread) {
        const int64_t slice = task / parts / args_.groups;
        const Range tiles = Range::Part(images.size() * tiling_.per_image(), slices_, slice);
        const int64_t blocks = DivideUp(tiles.size(), most_tiles_);
        for (int64_t block = 0; block < blocks; ++block) {
          const Range own = Range::Part(tiles.size(), blocks, block);
          AddBlock(x, dy, task / parts % args_.groups,
                   {tiles.begin + own.begin, tiles.begin + own.end},
                   Range::Part(panels_, parts, task % parts), first == 0 && block == 0,
                   sums_ + slice * slice_size_, scratch_[thread]);
        }
      });
    }
    if (!is_finite_) return false;

    const int64_t row_size = depth_ * kWindow;
    const Image weights{static_cast<float*>(args_.dweight.data),
                        1,
                        args_.y.channels,
                        1,
                        row_size,
                        1,
                        args_.dweight.adds()};
    ForEachTask(dy_.grouping.vectors(), threads_, [&](int64_t vector, int) {
      Pixel* const total = sums_ + vector * row_size;
      for (int64_t slice = 1; slice < slices_; ++slice) {
        for (int64_t i = 0; i < row_size; ++i) total[i] += total[slice * slice_size_ + i];
      }
      Plane(weights, dy_.grouping, 0, vector).Write(0, row_size, total);
    });
    return true;
  }

 private:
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

  void AddBlock(const Image& x, const Image& dy, int64_t group, Range tiles, Range panels,
                bool is_first, Pixel* sums, const Scratch& scratch) {
    const int64_t count = tiles.size();
    for (int64_t t = 0; t < count; ++t) {
      scratch.inputs[t] = tiling_.Inputs(x, tiles.begin + t);
      scratch.outputs[t] = tiling_.Outputs(dy, tiles.begin + t);
    }
    const Transformed data(scratch.data, in_vectors_ * most_tiles_);
    const Transformed gradients(scratch.gradients, kTileVectors * most_tiles_);
    const Transformed products(scratch.products, kRows * kTileVectors);
    TransformTiles<F::Data>(x, group * in_vectors_, in_vectors_, scratch.inputs, count, data,
                            most_tiles_, 1);
    Pixel all = {};
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t first = group * out_vectors_ + panel * kTileVectors;
      const int vectors = std::min<int64_t>(kTileVectors, out_vectors_ - panel * kTileVectors);
      TransformTiles<F::Gradient>(dy, first, vectors, scratch.outputs, count, gradients, 1,
                                  kTileVectors);
      for (int64_t row = 0; row < depth_; row += kRows) {
        const int64_t rows = std::min(kRows, depth_ - row);
        for (int point = 0; point < kPoints; ++point) {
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
            Pixel* const taps = sums + ((first + vector) * depth_ + row + c) * kWindow;
            Pixel own = {};
            TransformSquare<F::WeightGradient>(products.Reader(c * kTileVectors + vector),
                                               [&](int r, int s, Pixel value) MXOP_INLINE_LAMBDA {
                                                 own += taps[r * kTaps + s] =
                                                     is_first ? value : taps[r * kTaps + s] + value;
                                               });
            all += own * 0;
          }
        }
      }
    }
    if (AnyIsNotFinite(all)) is_finite_ = false;
  }

  const ConvolutionArgs& args_;
  const Tiling tiling_{kOutputs, args_.y, args_.rows, args_.columns};
  const int64_t at_once_ = StagedImages::ImagesAtOnce(args_.x, args_, tiling_);
  const int64_t most_at_once_ = at_once_ * tiling_.per_image();
  const int64_t most_tiles_ = std::min(most_at_once_, kMostTiles);
  const StagedImages x_, dy_;
  const int threads_;
  // These are all of one group.
  const int64_t depth_ = x_.grouping.width, in_vectors_ = x_.grouping.padded / kPixelLanes;
  const int64_t out_vectors_ = dy_.grouping.padded / kPixelLanes;
  const int64_t panels_ = DivideUp(out_vectors_, kTileVectors);
  const std::vector<int64_t> tile_offsets_ = Steps(most_tiles_, kPixelLanes);
  const std::vector<int64_t> channel_offsets_ = ChannelOffsets(depth_, most_tiles_);
  const int64_t slice_size_ = dy_.grouping.vectors() * depth_ * kWindow;
  int64_t slices_ = 1;
  Pixel* sums_;  // as (slice, vector, input channel, tap)
  std::vector<Scratch> scratch_;
  std::atomic<bool> is_finite_ = true;
};

}  // namespace

bool FindWeightGradient(const ConvolutionArgs& args, Context& context) {
  return args.tile == 4 ? WeightGradient<4>(args, context).Run()
                        : WeightGradient<2>(args, context).Run();
}

}  // namespace mxop::winograd
