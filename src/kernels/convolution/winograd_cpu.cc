// Winograd's passes that write y or dx. The terms of a window count as further input channels, and
// the phases of the output as further groups.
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
    Square outputs, addends;
    Contrast<kOutputs> contrast;
    uint16_t computed;  // a bit for each output that is in the image, and has an input
    bool has_patch;
    bool is_summed_directly[kTileVectors];  // in the current panel
  };

  // What a thread has to itself.
  struct alignas(64) Scratch {
    Tile* tiles;
    Square* inputs;   // as (term, tile)
    Pixel* data;      // transformed, as (term, vector, tile)
    Pixel* weights;   // transformed, as (input channel, vector)
    Pixel* products;  // as (tile, vector); of direct sums, as (tile, output, vector)
    Pixel* taps;      // some weights as they are, with a filter in each lane
    Pixel*
        patches;  // the inputs as they are, as (tile, term, vector, pixel), where they were needed
    int64_t block = -1;                                            // whose tiles it holds
    std::vector<int64_t> transformed_rows = {}, direct_rows = {};  // of the products
  };

 public:
  Convolver(const ConvolutionArgs& args, Context& context)
      : args_(args),
        input_(reading_.from, args.groups, at_once_, context),
        output_(reading_.to, args.groups, at_once_, context),
        addend_(
            args.epilogue.addend.data
                ? std::optional(StagedImages(args.epilogue.addend, args.groups, at_once_, context))
                : std::nullopt),
        threads_(ThreadsForTiles(args, at_once_ * tiling_.per_image(), context.threads)) {
    const int64_t all_shared = parts_ * panels_ * chunks_ * chunk_size_;
    const bool shares = all_shared * int64_t{sizeof(Pixel)} <= kMostSharedBytes &&
                        reading_.to.batch * tiling_.per_image() > kTilesWithOwn;
    most_tiles_ =
        std::min(shares ? kTilesWithShared : kTilesWithOwn, at_once_ * tiling_.per_image());
    channel_offsets_ = ChannelOffsets(std::min(depth_, kDepth), most_tiles_);
    for (int thread = 0; thread < threads_; ++thread) {
      const auto pixels = [&](int64_t count) { return context.AllocateFor<Pixel>(thread, count); };
      scratch_.push_back({context.AllocateFor<Tile>(thread, most_tiles_),
                          context.AllocateFor<Square>(thread, terms_ * most_tiles_),
                          pixels(Transformed::Size(all_vectors_ * most_tiles_)),
                          shares ? nullptr : pixels(chunk_size_),
                          pixels(Transformed::Size(most_tiles_ * kTileVectors)),
                          pixels(kPanelLanes * tiling_.most_span),
                          pixels(most_tiles_ * all_vectors_ * kPoints)});
    }
    if (shares) shared_weights_ = context.Allocate<Pixel>(all_shared);
  }

  // False if a weight is not finite.
  bool Run() {
    ForEachTask(
        shared_weights_ ? parts_ * panels_ * chunks_ : 0, threads_, [&](int64_t task, int thread) {
          const int64_t panel = task / chunks_;
          Prefetcher ahead =
              WeightsAfter(panel / panels_, panel % panels_, task % chunks_, kTransformSteps);
          TransformWeights(panel / panels_, panel % panels_, task % chunks_, scratch_[thread].taps,
                           shared_weights_ + task * chunk_size_, ahead);
        });
    for (int64_t first = 0; first < reading_.to.batch; first += at_once_) {
      const Range images{first, std::min(first + at_once_, reading_.to.batch)};
      from_ = input_.Read(images), to_ = output_.Place(images);
      if (addend_) addends_ = addend_->Read(images);
      const int64_t tiles = images.size() * tiling_.per_image();
      int64_t blocks = DivideUp(tiles, most_tiles_);
      // Each block costs another transform of weights that are not shared, so they get more only if
      // a thread would be idle.
      const int64_t wanted =
          shared_weights_ ? RoundUp(blocks, threads_) : DivideUp(threads_, parts_ * panels_);
      blocks = std::max(blocks, std::min(wanted, DivideUp(tiles, kTileRows)));
      for (Scratch& each : scratch_) each.block = -1;
      ForEachTask(blocks * parts_ * panels_, threads_, [&](int64_t task, int thread) {
        const int64_t block = task / panels_, part = block % parts_;
        const Range own = Range::Part(tiles, blocks, block / parts_);
        Scratch& scratch = scratch_[thread];
        const int64_t held = std::exchange(scratch.block, block);
        if (held != block)
          ReadBlock(part, own, held == block - 1 && ReadsLikeTheLast(part), scratch);
        if (!has_bad_weight_) RunPanel(part, task % panels_, own.size(), scratch);
      });
      output_.Write(images);
    }
    return !has_bad_weight_;
  }

 private:
  // A part is a group in one phase, and a chunk is some input channels of one term.
  int64_t GroupOf(int64_t part) const { return part % args_.groups; }
  const Phase& PhaseOf(int64_t part) const { return tiling_.phases[part / args_.groups]; }

  const Term* TermOf(int64_t part, int64_t chunk) const {
    const std::vector<Term>& terms = PhaseOf(part).terms;
    return chunk % terms_ < int64_t(terms.size()) ? &terms[chunk % terms_] : nullptr;
  }

  Range ChunkAt(int64_t chunk) const {
    return {chunk / terms_ * kDepth, std::min((chunk / terms_ + 1) * kDepth, depth_)};
  }

  int VectorsOf(int64_t panel) const {
    return std::min<int64_t>(kTileVectors, out_vectors_ - panel * kTileVectors);
  }

  // ---- Weights

  // For one vector of output channels, as (input channel, the term's span of taps), `step` apart.
  void ReadTaps(int64_t part, int64_t vector, Range inputs, const Term& term, Pixel* taps,
                int step = 1) const {
    const int64_t first = vector * kPixelLanes, lanes = reading_.outputs - first;
    const float* from =
        args_.weight + reading_.WeightAt(GroupOf(part), first, inputs.begin) + term.first_tap;
    if (reading_.in_stride == term.span)
      return TransposeRows(from, reading_.out_stride, lanes, inputs.size() * term.span, taps, step);
    for (int64_t c = inputs.begin; c < inputs.end;
         ++c, taps += term.span * step, from += reading_.in_stride) {
      // These few lines of each row are too far apart for the processor to foresee.
      for (int at = 0; reading_.is_turned() && at < kPixelLanes * reading_.taps; at += 16)
        __builtin_prefetch(from + 4 * reading_.in_stride + at);
      TransposeRows(from, reading_.out_stride, lanes, term.span, taps, step);
    }
  }

  void TransformWeights(int64_t part, int64_t panel, int64_t chunk, Pixel* taps, Pixel* to,
                        Prefetcher& ahead) const {
    const Term* const term = TermOf(part, chunk);
    if (!term) return;
    const Range inputs = ChunkAt(chunk);
    const Transformed weights(to, std::min(depth_, kDepth) * kTileVectors);
    // A tap that the term lacks is another one, with all its bits taken away.
    int64_t places[kWindow];
    Bits32 masks[kWindow];
    for (int i = 0; i < kWindow; ++i) {
      places[i] = std::max<int64_t>(term->taps[i] - term->first_tap, 0);
      masks[i] = Bits32{} - uint32_t(term->taps[i] >= 0);
    }
    // A few input channels at a time, whose taps then stay in the nearest cache.
    const int vectors = VectorsOf(panel);
    const int64_t span = term->span;
    for (int64_t first = inputs.begin; first < inputs.end; first += kPixelLanes) {
      const Range few{first, std::min(first + kPixelLanes, inputs.end)};
      for (int vector = 0; vector < vectors; ++vector) {
        ReadTaps(part, panel * kTileVectors + vector, few, *term,
                 taps + vector * kPixelLanes * span);
      }
      for (int64_t c = 0; c < few.size(); ++c) {
        for (int vector = 0; vector < vectors; ++vector) {
          Prefetcher::Piece piece = ahead.Take(kStepsOfAFilter);
          Unrolled<kStepsOfAFilter>([&](int) MXOP_INLINE_LAMBDA { piece.Step(); });
          const Pixel* const filter = taps + (vector * kPixelLanes + c) * span;
          TransformSquare<F::Weight>(
              [&](int row, int column) MXOP_INLINE_LAMBDA {
                return Pixel(Bits32(filter[places[row * kTaps + column]]) &
                             masks[row * kTaps + column]);
              },
              weights.Writer((first - inputs.begin + c) * kTileVectors + vector));
        }
      }
    }
  }

  // Those that are transformed next, unless another term has just read them.
  Prefetcher WeightsAfter(int64_t part, int64_t panel, int64_t chunk, int64_t steps) const {
    if (++chunk == chunks_) chunk = 0, ++panel;
    if (panel == panels_ || chunk % terms_) return {};
    const Range inputs = ChunkAt(chunk);
    const int64_t bytes = reading_.taps * sizeof(float);
    const float* const first =
        args_.weight + reading_.WeightAt(GroupOf(part), panel * kPanelLanes, inputs.begin);
    return reading_.is_turned()
               ? Prefetcher(first, inputs.size(), kPanelLanes * bytes, reading_.outputs * bytes,
                            steps)
               : Prefetcher(first, kPanelLanes, inputs.size() * bytes, depth_ * bytes, steps);
  }

  // ---- Inputs

  int64_t VectorsIn(int64_t part) const { return PhaseOf(part).terms.size() * in_vectors_; }

  // `vector` counts through the terms.
  const float* InputPlane(int64_t part, const Square& inputs, int64_t vector) const {
    return from_.At(inputs.image,
                    (GroupOf(part) * in_vectors_ + vector % in_vectors_) * kPixelLanes);
  }

  void TransformInputs(int64_t part, int64_t count, const Scratch& scratch) const {
    const Transformed data(scratch.data, all_vectors_ * most_tiles_);
    for (int64_t vector = 0; vector < VectorsIn(part); ++vector) {
      const Square* const inputs = scratch.inputs + vector / in_vectors_ * most_tiles_;
      const float* plane = nullptr;
      for (int64_t t = 0; t < count; ++t) {
        Tile& tile = scratch.tiles[t];
        if (t == 0 || inputs[t].image != inputs[t - 1].image)
          plane = InputPlane(part, inputs[t], vector);
        PrefetchLaterTile<kInputs, kOutputs>(plane, inputs[t]);
        VisitSquare<kInputs>(plane, inputs[t], [&](auto read) MXOP_INLINE_LAMBDA {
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

  const Pixel* PatchOf(int64_t part, int64_t t, const Scratch& scratch) const {
    Tile& tile = scratch.tiles[t];
    Pixel* const patch = scratch.patches + t * all_vectors_ * kPoints;
    for (int64_t vector = 0; !tile.has_patch && vector < VectorsIn(part); ++vector) {
      const Square& inputs = scratch.inputs[vector / in_vectors_ * most_tiles_ + t];
      VisitSquare<kInputs>(InputPlane(part, inputs, vector), inputs,
                           [&](auto read) MXOP_INLINE_LAMBDA {
                             Unrolled<kPoints>([&](int i) MXOP_INLINE_LAMBDA {
                               patch[vector * kPoints + i] = read(i / kInputs, i % kInputs);
                             });
                           });
    }
    tile.has_patch = true;
    return patch;
  }

  // Whether a part has the same inputs as the one before it, and as many outputs.
  bool ReadsLikeTheLast(int64_t part) const {
    const auto is_even = [](const Side& side) { return side.outputs % side.out_step() == 0; };
    if (!part || args_.groups > 1 ||
        !std::all_of(reading_.sides.begin(), reading_.sides.end(), is_even))
      return false;
    const std::vector<Term>&own = PhaseOf(part).terms, &last = PhaseOf(part - 1).terms;
    return std::equal(own.begin(), own.end(), last.begin(), last.end(),
                      [](const Term& a, const Term& b) { return a.offsets == b.offsets; });
  }

  void ReadBlock(int64_t part, Range tiles, bool has_inputs, Scratch& scratch) const {
    const int64_t count = tiles.size();
    const Phase& phase = PhaseOf(part);
    for (int64_t t = 0; t < count; ++t) {
      Tile& tile = scratch.tiles[t];
      if (!has_inputs) tile = Tile();
      for (size_t k = 0; k < phase.terms.size(); ++k)
        scratch.inputs[k * most_tiles_ + t] =
            tiling_.Inputs(from_, tiles.begin + t, phase.terms[k]);
      tile.outputs = tiling_.Outputs(to_, tiles.begin + t, phase);
      if (addend_) tile.addends = tiling_.Outputs(addends_, tiles.begin + t, phase);
    }
    if (has_inputs) return;
    TransformInputs(part, count, scratch);
    scratch.transformed_rows.clear();
    for (int64_t t = 0; t < count; ++t) {
      Tile& tile = scratch.tiles[t];
      tile.contrast.Judge(tile.outputs, VectorsIn(part), [&] { return PatchOf(part, t, scratch); });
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
  void WriteOutputs(int64_t part, int64_t vector, Tile* tiles, int64_t count, Finder&& find) const {
    const int64_t among_all = GroupOf(part) * out_vectors_ + vector;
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

  void MultiplyTransformed(int64_t part, int64_t panel, const Transformed& products,
                           const Scratch& scratch) const {
    const Transformed data(scratch.data, all_vectors_ * most_tiles_);
    const int64_t count = scratch.transformed_rows.size();
    bool has_sums[kPoints] = {};
    for (int64_t chunk = 0; count && chunk < chunks_; ++chunk) {
      const Term* const term = TermOf(part, chunk);
      if (!term) continue;
      const int64_t first =
          (chunk % terms_ * in_vectors_ + ChunkAt(chunk).begin / kPixelLanes) * most_tiles_;
      const int64_t depth = ChunkAt(chunk).size();
      const int64_t steps = kPoints * StepsOf(count, depth);
      Pixel* const at =
          shared_weights_
              ? shared_weights_ + ((part * panels_ + panel) * chunks_ + chunk) * chunk_size_
              : scratch.weights;
      const Transformed weights(at, std::min(depth_, kDepth) * kTileVectors);
      Prefetcher ahead =
          shared_weights_ ? Prefetcher(weights.Point(1), 1, chunk_size_ * sizeof(Pixel), 0, steps)
                          : WeightsAfter(part, panel, chunk, steps + kTransformSteps);
      if (!shared_weights_) TransformWeights(part, panel, chunk, scratch.taps, at, ahead);
      for (int point = 0; point < kPoints; ++point) {
        if (!term->Has(point, kInputs)) continue;
        Multiply(TileProduct<float>{{data.Point(point, first), scratch.transformed_rows.data(),
                                     count, channel_offsets_.data(), depth},
                                    {weights.Point(point), kPanelLanes},
                                    {products.Point(point), kPanelLanes, kPixelLanes},
                                    VectorsOf(panel),
                                    std::exchange(has_sums[point], true),
                                    &ahead});
      }
    }
    for (int point = 0; point < kPoints; ++point) {
      if (!has_sums[point]) std::fill_n(products.Point(point), count * kPanelLanes, 0);
    }
  }

  void RunPanel(int64_t part, int64_t panel, int64_t count, Scratch& scratch) {
    const Transformed products(scratch.products, count * kTileVectors);
    MultiplyTransformed(part, panel, products, scratch);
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
      WriteOutputs(part, vector, scratch.tiles, count, transform);
    }
    SumDirectly(part, panel, count, scratch);
  }

  // For the tiles that the guard has set aside. The rows of the product are their outputs.
  void SumDirectly(int64_t part, int64_t panel, int64_t count, Scratch& scratch) {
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
        const Pixel* const patch = PatchOf(part, t, scratch);
        rows.push_back((patch - scratch.patches) * kPixelLanes +
                       offset_of(i / kOutputs, i % kOutputs));
      }
    }
    if (rows.empty()) return;
    const Pixel* patches = scratch.patches;
    for (const Term& term : PhaseOf(part).terms) {
      int64_t columns[kPixelLanes * kWindow], weights[kPixelLanes * kWindow], real = 0;
      for (int i = 0; i < kPixelLanes * kWindow; ++i) {
        const int64_t lane = i / kWindow, tap = term.taps[i % kWindow];
        if (tap < 0) continue;
        columns[real] = lane + offset_of(i % kWindow / kTaps, i % kTaps);
        weights[real++] = (lane * term.span + tap - term.first_tap) * vectors * kPixelLanes;
      }
      for (int64_t first = 0; first < depth_; first += kPixelLanes, patches += kPoints) {
        const Range inputs{first, std::min(first + kPixelLanes, depth_)};
        const int64_t terms = inputs.size() * real / kPixelLanes;
        for (int j = 0; j < vectors; ++j)
          ReadTaps(part, panel * kTileVectors + j, inputs, term, scratch.taps + j, vectors);
        const float* const taps = reinterpret_cast<float*>(scratch.taps);
        if (!AreFinite(taps, inputs.size() * term.span * vectors * kPixelLanes))
          has_bad_weight_ = true;
        TileProduct<float> product{
            {reinterpret_cast<const float*>(patches), rows.data(), int64_t(rows.size()), columns,
             terms, terms},
            {taps, 0},
            {reinterpret_cast<float*>(scratch.products), kPanelLanes, kPixelLanes},
            vectors,
            patches > scratch.patches};
        product.rows_of_b = weights;
        Multiply(product);
      }
    }
    for (int j = 0; j < vectors; ++j) {
      const Pixel* sums = scratch.products + j;
      const auto copy = [&](const Tile& tile, Outputs& outputs) {
        if (!is_wanted(tile)) return false;
        for (Pixel& output : outputs) output = *std::exchange(sums, sums + kTileVectors);
        return tile.is_summed_directly[j];
      };
      WriteOutputs(part, panel * kTileVectors + j, scratch.tiles, count, copy);
    }
  }

  const ConvolutionArgs& args_;
  const Reading reading_{args_};
  const Tiling tiling_{kOutputs, args_, reading_};
  const int64_t at_once_ =
      StagedImages::ImagesAtOnce(args_.is_backward ? args_.dx : args_.x, args_, tiling_);
  const int64_t parts_ = tiling_.phases.size() * args_.groups, terms_ = tiling_.most_terms;
  const StagedImages input_, output_;
  const std::optional<StagedImages> addend_;
  const Finisher finisher_{args_.epilogue, output_.grouping};
  const int threads_;
  // These are all of one group.
  const int64_t depth_ = input_.grouping.width, chunks_ = DivideUp(depth_, kDepth) * terms_;
  const int64_t in_vectors_ = input_.grouping.padded / kPixelLanes;
  const int64_t all_vectors_ = terms_ * in_vectors_;
  const int64_t out_vectors_ = output_.grouping.padded / kPixelLanes;
  const int64_t panels_ = DivideUp(out_vectors_, kTileVectors);
  const int64_t chunk_size_ = Transformed::Size(std::min(depth_, kDepth) * kTileVectors);
  int64_t most_tiles_;
  std::vector<int64_t> channel_offsets_;
  std::vector<Scratch> scratch_;
  Pixel* shared_weights_ = nullptr;  // as (part, panel, chunk)
  Image from_, to_, addends_;
  std::atomic<bool> has_bad_weight_ = false;
};

}  // namespace
}  // namespace winograd

void WinogradConvolution::Run(const Args& args, cpu::Context& context) {
  const Image& out = args.is_backward ? args.dx : args.y;
  cpu::AdviseHugePages(out);
  // The outputs show a weight that is not finite, which saves reading them all beforehand, but only
  // once some have been written.
  *args.has_given_up = (out.adds && !cpu::AreFinite(args.weight, args.weight_size())) ||
                       !(args.tile == 4 ? winograd::Convolver<4>(args, context).Run()
                                        : winograd::Convolver<2>(args, context).Run());
}

MXOP_CPU_KERNEL(WinogradConvolution);

}  // namespace mxop
