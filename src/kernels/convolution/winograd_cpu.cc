// Winograd's forward pass. The data's gradient is the same convolution of dy, with weights that are
// flipped and have their two kinds of channel swapped.
//
// A thread transforms a block of tiles. Then, for a panel of output channels at a time, it
// multiplies at each point and transforms back, while all that is in its cache.
#include <atomic>
#include <optional>

#include "cpu/gemm/epilogue.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/winograd_guard.h"

namespace mxop {
namespace winograd {
namespace {

constexpr int64_t kDepth = 64;  // input channels in one multiplication

// Transforming a vector of filters takes as long as so many steps of a product.
constexpr int64_t kStepsOfAFilter = 4, kTransformSteps = kStepsOfAFilter * kDepth * kTileVectors;

// Transformed weights are up to four times as large. Up to this many bytes of them are made once,
// and shared. More would not stay in the cache, so each thread makes them as it needs them, and
// then takes larger blocks to pay for it.
constexpr int64_t kMostSharedBytes = 3 << 20;
constexpr int64_t kTilesWithShared = 30, kTilesWithOwn = 72;

template <int kOutputs>
class Convolver {
  using F = Transforms<kOutputs>;
  static constexpr int kInputs = kOutputs + 2, kPoints = kInputs * kInputs;
  using Transformed = TransformedTiles<kInputs>;
  using Outputs = Pixel[kOutputs * kOutputs];

  struct Tile {
    Square inputs, outputs, addends;
    Contrast<kOutputs> contrast;
    uint16_t computed;  // a bit for each output that is in the image, and has an input
    bool has_patch;
    bool is_summed_directly[kTileVectors];  // in the current panel
  };

  // What a thread has to itself.
  struct alignas(64) Scratch {
    Tile* tiles;
    Pixel* data;         // transformed, as (vector, tile)
    Pixel* weights;      // transformed, as (input channel, vector)
    Pixel* products;     // as (tile, vector); of direct sums, as (tile, output, vector)
    Pixel* taps;         // some weights as they are, with a filter in each lane
    Pixel* patches;      // the inputs as they are, as (tile, vector, pixel), where they were needed
    int64_t block = -1;  // whose tiles it holds
    std::vector<int64_t> transformed_rows = {}, direct_rows = {};  // of the products
  };

 public:
  Convolver(const ConvolutionArgs& args, Context& context)
      : args_(args),
        tiling_(kOutputs, is_forward_ ? args.y : args.x, Turned(args.rows), Turned(args.columns)),
        input_(is_forward_ ? args.x : args.y, args.groups, at_once_, context),
        output_(is_forward_ ? args.y : args.dx, args.groups, at_once_, context),
        addend_(
            args.epilogue.addend.data
                ? std::optional(StagedImages(args.epilogue.addend, args.groups, at_once_, context))
                : std::nullopt),
        threads_(ThreadsForTiles(args, at_once_ * tiling_.per_image(), context.threads)) {
    const int64_t all_shared = args.groups * panels_ * chunks_ * chunk_size_;
    const bool shares = all_shared * int64_t{sizeof(Pixel)} <= kMostSharedBytes &&
                        args.x.batch * tiling_.per_image() > kTilesWithOwn;
    most_tiles_ =
        std::min(shares ? kTilesWithShared : kTilesWithOwn, at_once_ * tiling_.per_image());
    channel_offsets_ = ChannelOffsets(std::min(depth_, kDepth), most_tiles_);
    for (int thread = 0; thread < threads_; ++thread) {
      scratch_.push_back({context.Allocate<Tile>(most_tiles_),
                          context.Allocate<Pixel>(Transformed::Size(in_vectors_ * most_tiles_)),
                          shares ? nullptr : context.Allocate<Pixel>(chunk_size_),
                          context.Allocate<Pixel>(Transformed::Size(most_tiles_ * kTileVectors)),
                          context.Allocate<Pixel>(kPanelLanes * kWindow),
                          context.Allocate<Pixel>(most_tiles_ * in_vectors_ * kPoints)});
    }
    if (shares) shared_weights_ = context.Allocate<Pixel>(all_shared);
  }

  // False if a weight is not finite.
  bool Run() {
    ForEachTask(
        shared_weights_ ? args_.groups * panels_ * chunks_ : 0, threads_,
        [&](int64_t task, int thread) {
          const int64_t panel = task / chunks_;
          Prefetcher ahead =
              WeightsAfter(panel / panels_, panel % panels_, task % chunks_, kTransformSteps);
          TransformWeights(panel / panels_, panel % panels_, task % chunks_, scratch_[thread].taps,
                           shared_weights_ + task * chunk_size_, ahead);
        });
    for (int64_t first = 0; first < args_.x.batch; first += at_once_) {
      const Range images{first, std::min(first + at_once_, args_.x.batch)};
      from_ = input_.Read(images), to_ = output_.Place(images);
      if (addend_) addends_ = addend_->Read(images);
      const int64_t tiles = images.size() * tiling_.per_image();
      int64_t blocks = DivideUp(tiles, most_tiles_);
      // Each block costs another transform of weights that are not shared, so they get more only if
      // a thread would be idle.
      const int64_t wanted =
          shared_weights_ ? RoundUp(blocks, threads_) : DivideUp(threads_, args_.groups * panels_);
      blocks = std::max(blocks, std::min(wanted, DivideUp(tiles, kTileRows)));
      for (Scratch& each : scratch_) each.block = -1;
      ForEachTask(blocks * args_.groups * panels_, threads_, [&](int64_t task, int thread) {
        const int64_t block = task / panels_, group = block % args_.groups;
        const Range own = Range::Part(tiles, blocks, block / args_.groups);
        Scratch& scratch = scratch_[thread];
        if (std::exchange(scratch.block, block) != block) ReadBlock(group, own, scratch);
        if (!has_bad_weight_) RunPanel(group, task % panels_, own.size(), scratch);
      });
      output_.Write(images);
    }
    return !has_bad_weight_;
  }

 private:
  Window Turned(Window window) const {
    if (!is_forward_) window.pad = 2 * window.dilation - window.pad;
    return window;
  }

  Range ChunkAt(int64_t chunk) const {
    return {chunk * kDepth, std::min((chunk + 1) * kDepth, depth_)};
  }

  int VectorsOf(int64_t panel) const {
    return std::min<int64_t>(kTileVectors, out_vectors_ - panel * kTileVectors);
  }

  // ---- Weights

  // For one vector of output channels, as (input channel, tap), and `step` apart.
  void ReadTaps(int64_t group, int64_t vector, Range inputs, Pixel* taps, int step = 1) const {
    const int64_t width = output_.grouping.width, first = vector * kPixelLanes;
    const float* const of_group = args_.weight + group * width * depth_ * kWindow;
    if (is_forward_) {
      return TransposeRows(of_group + (first * depth_ + inputs.begin) * kWindow, depth_ * kWindow,
                           width - first, inputs.size() * kWindow, taps, step);
    }
    for (int64_t c = inputs.begin; c < inputs.end; ++c, taps += kWindow * step) {
      const float* const from = of_group + (c * width + first) * kWindow;
      // These few lines of each row are too far apart for the processor to foresee.
      const float* const later = from + 4 * width * kWindow;
      for (int at = 0; at < kPixelLanes * kWindow; at += 16) __builtin_prefetch(later + at);
      TransposeRows(from, kWindow, width - first, kWindow, taps + (kWindow - 1) * step, -step);
    }
  }

  void TransformWeights(int64_t group, int64_t panel, int64_t chunk, Pixel* taps, Pixel* to,
                        Prefetcher& ahead) const {
    const Range inputs = ChunkAt(chunk);
    const Transformed weights(to, std::min(depth_, kDepth) * kTileVectors);
    // A few input channels at a time, whose taps then stay in the nearest cache.
    const int vectors = VectorsOf(panel);
    for (int64_t first = inputs.begin; first < inputs.end; first += kPixelLanes) {
      const Range few{first, std::min(first + kPixelLanes, inputs.end)};
      for (int vector = 0; vector < vectors; ++vector) {
        ReadTaps(group, panel * kTileVectors + vector, few, taps + vector * kPixelLanes * kWindow);
      }
      for (int64_t c = 0; c < few.size(); ++c) {
        for (int vector = 0; vector < vectors; ++vector) {
          Prefetcher::Piece piece = ahead.Take(kStepsOfAFilter);
          Unrolled<kStepsOfAFilter>([&](int) MXOP_INLINE_LAMBDA { piece.Step(); });
          const Pixel* const filter = taps + (vector * kPixelLanes + c) * kWindow;
          TransformSquare<F::Weight>(
              [&](int row, int column) MXOP_INLINE_LAMBDA { return filter[row * kTaps + column]; },
              weights.Writer((first - inputs.begin + c) * kTileVectors + vector));
        }
      }
    }
  }

  // Those that are transformed next.
  Prefetcher WeightsAfter(int64_t group, int64_t panel, int64_t chunk, int64_t steps) const {
    if (++chunk == chunks_) chunk = 0, ++panel;
    constexpr int64_t kBytes = kWindow * sizeof(float);
    const int64_t width = output_.grouping.width, inputs = ChunkAt(chunk).size();
    const int64_t output = panel * kPanelLanes, input = chunk * kDepth;
    const float* const of_group = args_.weight + group * width * depth_ * kWindow;
    if (panel == panels_) return {};
    return is_forward_ ? Prefetcher(of_group + (output * depth_ + input) * kWindow, kPanelLanes,
                                    inputs * kBytes, depth_ * kBytes, steps)
                       : Prefetcher(of_group + (input * width + output) * kWindow, inputs,
                                    kPanelLanes * kBytes, width * kBytes, steps);
  }

  // ---- Inputs

  const float* InputPlane(int64_t group, const Tile& tile, int64_t vector) const {
    return from_.At(tile.inputs.image, (group * in_vectors_ + vector) * kPixelLanes);
  }

  void TransformInputs(int64_t group, Tile* tiles, int64_t count, const Transformed& data) const {
    for (int64_t vector = 0; vector < in_vectors_; ++vector) {
      const float* plane = nullptr;
      for (int64_t t = 0; t < count; ++t) {
        Tile& tile = tiles[t];
        if (t == 0 || tile.inputs.image != tiles[t - 1].inputs.image)
          plane = InputPlane(group, tile, vector);
        PrefetchLaterTile<kInputs, kOutputs>(plane, tile.inputs);
        VisitSquare<kInputs>(plane, tile.inputs, [&](auto read) MXOP_INLINE_LAMBDA {
          Sizes largest = tile.contrast.largest;
          const auto measure = [&](int row, int column) MXOP_INLINE_LAMBDA {
            const Pixel pixel = read(row, column);
            largest = Larger(largest, pixel);
            return pixel;
          };
          TransformSquare<F::Data>(measure, data.Writer(vector * most_tiles_ + t));
          tile.contrast.largest = largest;
          tile.contrast.MeasureCentre(read, tile.outputs);
        });
      }
    }
  }

  const Pixel* PatchOf(int64_t group, int64_t t, const Scratch& scratch) const {
    Tile& tile = scratch.tiles[t];
    Pixel* const patch = scratch.patches + t * in_vectors_ * kPoints;
    for (int64_t vector = 0; !tile.has_patch && vector < in_vectors_; ++vector) {
      VisitSquare<kInputs>(InputPlane(group, tile, vector), tile.inputs,
                           [&](auto read) MXOP_INLINE_LAMBDA {
                             Unrolled<kPoints>([&](int i) MXOP_INLINE_LAMBDA {
                               patch[vector * kPoints + i] = read(i / kInputs, i % kInputs);
                             });
                           });
    }
    tile.has_patch = true;
    return patch;
  }

  void ReadBlock(int64_t group, Range tiles, Scratch& scratch) const {
    const int64_t count = tiles.size();
    for (int64_t t = 0; t < count; ++t) {
      Tile& tile = scratch.tiles[t] = Tile();
      tile.inputs = tiling_.Inputs(from_, tiles.begin + t);
      tile.outputs = tiling_.Outputs(to_, tiles.begin + t);
      if (addend_) tile.addends = tiling_.Outputs(addends_, tiles.begin + t);
    }
    TransformInputs(group, scratch.tiles, count, {scratch.data, in_vectors_ * most_tiles_});
    scratch.transformed_rows.clear();
    for (int64_t t = 0; t < count; ++t) {
      Tile& tile = scratch.tiles[t];
      tile.contrast.Judge(tile.outputs, in_vectors_, [&] { return PatchOf(group, t, scratch); });
      if (!tile.contrast.is_too_high) scratch.transformed_rows.push_back(t * kPixelLanes);
      for (int row = 0; row < tile.outputs.rows.end; ++row) {
        tile.computed |= ((1 << tile.outputs.columns.end) - 1) << row * kOutputs;
      }
      tile.computed &= ~tile.contrast.empty_windows;
    }
  }

  // ---- Outputs

  // find(tile, outputs) gives the sums of one vector, or false if it has none for that tile.
  template <class Finder>
  void WriteOutputs(int64_t group, int64_t vector, Tile* tiles, int64_t count,
                    Finder&& find) const {
    const int64_t among_all = group * out_vectors_ + vector;
    const Finisher::Channels channels = finisher_.ChannelsOf(among_all);
    const Pixel bias = finisher_.only_shifts() ? channels.shift : Pixel{};
    float *plane = nullptr, *addend_plane = nullptr;
    for (int64_t t = 0, image = -1; t < count; ++t) {
      Tile& tile = tiles[t];
      const Square square = tile.outputs;
      Outputs outputs;
      if (!find(tile, outputs)) continue;
      for (int i = 0; tile.contrast.empty_windows >> i; ++i) {
        if (tile.contrast.empty_windows >> i & 1) outputs[i] = Pixel{};
      }
      if (std::exchange(image, square.image) != square.image) {
        plane = to_.At(image, among_all * kPixelLanes);
        if (addend_) addend_plane = addends_.At(image, among_all * kPixelLanes);
      }
      PrefetchLaterTile<kOutputs, kOutputs>(plane, square);
      Outputs addends;
      if (addend_) {
        VisitSquare<kOutputs>(addend_plane, tile.addends, [&](auto read) MXOP_INLINE_LAMBDA {
          Unrolled<kOutputs * kOutputs>(
              [&](int i) MXOP_INLINE_LAMBDA { addends[i] = read(i / kOutputs, i % kOutputs); });
        });
      }
      if (!finisher_.only_shifts())
        finisher_.Apply(channels, outputs, addends, outputs, std::size(outputs));
      const bool adds = to_.adds;
      Unrolled<kOutputs * kOutputs>([&](int i) MXOP_INLINE_LAMBDA {
        if (i / kOutputs >= square.rows.end || i % kOutputs >= square.columns.end) return;
        float* const to = plane + square.Offset(i / kOutputs, i % kOutputs);
        Store<float>(to, adds ? Load<float>(to) + outputs[i] + bias : outputs[i] + bias);
      });
    }
  }

  void MultiplyTransformed(int64_t group, int64_t panel, const Transformed& products,
                           const Scratch& scratch) const {
    const Transformed data(scratch.data, in_vectors_ * most_tiles_);
    const int64_t count = scratch.transformed_rows.size();
    for (int64_t chunk = 0; count && chunk < chunks_; ++chunk) {
      const int64_t first = chunk * kDepth / kPixelLanes * most_tiles_,
                    depth = ChunkAt(chunk).size();
      const int64_t steps = kPoints * StepsOf(count, depth);
      Pixel* const at =
          shared_weights_
              ? shared_weights_ + ((group * panels_ + panel) * chunks_ + chunk) * chunk_size_
              : scratch.weights;
      const Transformed weights(at, std::min(depth_, kDepth) * kTileVectors);
      Prefetcher ahead =
          shared_weights_ ? Prefetcher(weights.Point(1), 1, chunk_size_ * sizeof(Pixel), 0, steps)
                          : WeightsAfter(group, panel, chunk, steps + kTransformSteps);
      if (!shared_weights_) TransformWeights(group, panel, chunk, scratch.taps, at, ahead);
      for (int point = 0; point < kPoints; ++point) {
        Multiply(TileProduct<float>{{data.Point(point, first), scratch.transformed_rows.data(),
                                     count, channel_offsets_.data(), depth},
                                    {weights.Point(point), kPanelLanes},
                                    {products.Point(point), kPanelLanes, kPixelLanes},
                                    VectorsOf(panel),
                                    chunk > 0,
                                    &ahead});
      }
    }
  }

  void RunPanel(int64_t group, int64_t panel, int64_t count, Scratch& scratch) {
    const Transformed products(scratch.products, count * kTileVectors);
    MultiplyTransformed(group, panel, products, scratch);
    for (int j = 0; j < VectorsOf(panel); ++j) {
      const int64_t vector = panel * kTileVectors + j;
      const int lanes =
          std::min<int64_t>(output_.grouping.width - vector * kPixelLanes, kPixelLanes);
      int64_t row = 0;
      const auto transform = [&](Tile& tile, Outputs& outputs) MXOP_INLINE_LAMBDA {
        if ((tile.is_summed_directly[j] = tile.contrast.is_too_high)) return false;
        Sizes sizes = {};
        Pixel sum = {};
        TransformSquare<F::Output>(
            Measuring<kInputs>(products.Reader(row++ * kTileVectors + j), sizes),
            [&](int r, int s, Pixel value)
                MXOP_INLINE_LAMBDA { sum += outputs[r * kOutputs + s] = value; });
        // NaN and infinity spread over a whole tile, and a transform may overflow.
        tile.is_summed_directly[j] =
            AnyIsNotFinite(sum) || (FaintOutputs(outputs, sizes, lanes) & tile.computed);
        return !tile.is_summed_directly[j];
      };
      WriteOutputs(group, vector, scratch.tiles, count, transform);
    }
    SumDirectly(group, panel, count, scratch);
  }

  // For the tiles that the guard has set aside. The rows of the product are their outputs.
  void SumDirectly(int64_t group, int64_t panel, int64_t count, Scratch& scratch) {
    const int vectors = VectorsOf(panel);
    const auto is_wanted = [&](const Tile& tile) {
      return std::count(tile.is_summed_directly, tile.is_summed_directly + vectors, true) > 0;
    };
    const auto offset_of = [](int row, int column) {
      return (row * kInputs + column) * kPixelLanes;
    };
    std::vector<int64_t>& rows = scratch.direct_rows;
    rows.clear();
    for (int64_t t = 0; t < count; ++t) {
      for (int i = 0; is_wanted(scratch.tiles[t]) && i < kOutputs * kOutputs; ++i) {
        const Pixel* const patch = PatchOf(group, t, scratch);
        rows.push_back((patch - scratch.patches) * kPixelLanes +
                       offset_of(i / kOutputs, i % kOutputs));
      }
    }
    if (rows.empty()) return;
    int64_t columns[kPixelLanes * kWindow];
    for (int i = 0; i < kPixelLanes * kWindow; ++i) {
      columns[i] = i / kWindow + offset_of(i % kWindow / kTaps, i % kTaps);
    }
    for (int64_t first = 0; first < depth_; first += kPixelLanes) {
      const Range inputs{first, std::min(first + kPixelLanes, depth_)};
      const int64_t terms = inputs.size() * kWindow;
      for (int j = 0; j < vectors; ++j) {
        ReadTaps(group, panel * kTileVectors + j, inputs, scratch.taps + j, vectors);
      }
      const float* const taps = reinterpret_cast<float*>(scratch.taps);
      if (!AreFinite(taps, terms * vectors * kPixelLanes)) has_bad_weight_ = true;
      Multiply(
          TileProduct<float>{{reinterpret_cast<float*>(scratch.patches) + first * kPoints,
                              rows.data(), int64_t(rows.size()), columns, terms, terms},
                             {taps, vectors * kPixelLanes},
                             {reinterpret_cast<float*>(scratch.products), kPanelLanes, kPixelLanes},
                             vectors,
                             first > 0});
    }
    for (int j = 0; j < vectors; ++j) {
      const Pixel* sums = scratch.products + j;
      const auto copy = [&](const Tile& tile, Outputs& outputs) {
        if (!is_wanted(tile)) return false;
        for (Pixel& output : outputs) output = *std::exchange(sums, sums + kTileVectors);
        return tile.is_summed_directly[j];
      };
      WriteOutputs(group, panel * kTileVectors + j, scratch.tiles, count, copy);
    }
  }

  const ConvolutionArgs& args_;
  const bool is_forward_ = !args_.is_backward;
  const Tiling tiling_;
  const int64_t at_once_ =
      StagedImages::ImagesAtOnce(is_forward_ ? args_.x : args_.dx, args_, tiling_);
  const StagedImages input_, output_;
  const std::optional<StagedImages> addend_;
  const Finisher finisher_{args_.epilogue, output_.grouping};
  const int threads_;
  // These are all of one group.
  const int64_t depth_ = input_.grouping.width, chunks_ = DivideUp(depth_, kDepth);
  const int64_t in_vectors_ = input_.grouping.padded / kPixelLanes;
  const int64_t out_vectors_ = output_.grouping.padded / kPixelLanes;
  const int64_t panels_ = DivideUp(out_vectors_, kTileVectors);
  const int64_t chunk_size_ = Transformed::Size(std::min(depth_, kDepth) * kTileVectors);
  int64_t most_tiles_;
  std::vector<int64_t> channel_offsets_;
  std::vector<Scratch> scratch_;
  Pixel* shared_weights_ = nullptr;  // as (group, panel, chunk)
  Image from_, to_, addends_;
  std::atomic<bool> has_bad_weight_ = false;
};

}  // namespace
}  // namespace winograd

void WinogradConvolution::Run(const Args& args, cpu::Context& context) {
  const Image& out = args.is_backward ? args.dx : args.y;
  cpu::AdviseHugePages(out);
  const auto convolve = [&] {
    return !out.data || (args.tile == 4 ? winograd::Convolver<4>(args, context).Run()
                                        : winograd::Convolver<2>(args, context).Run());
  };
  const auto find_dweight = [&] {
    return !args.dweight.wanted() || winograd::FindWeightGradient(args, context);
  };
  // Either may give up, so what is added to comes last. The outputs show a weight that is not
  // finite, which saves reading them all beforehand, but only once some have been written.
  *args.has_given_up =
      out.adds ? !(cpu::AreFinite(args.weight, args.weight_size()) && find_dweight() && convolve())
               : !(convolve() && find_dweight());
}

MXOP_CPU_KERNEL(WinogradConvolution);

}  // namespace mxop
