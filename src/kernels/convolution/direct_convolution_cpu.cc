// The rows of A are the windows of the image where it lies, and B is the weights, with an output
// channel in each lane.
//
// Weights are packed as they are first needed in each call, while the next are fetched. That costs
// little more than reading a packed copy from memory would, and leaves nothing that could be stale.
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/windows.h"

namespace mxop {
namespace direct {
namespace {

constexpr int64_t kLeastRows = 8 * kTileRows, kMostRows = 128 * kTileRows;
constexpr int64_t kRowBytes = 160 << 10;   // of the inputs of a block of rows
constexpr int64_t kCachedBytes = 1 << 20;  // that a thread can read over and over
constexpr int64_t kMostPairs = 1 << 12;    // of a row and a tap, in a block
constexpr int64_t kTasksOfAThread = 8;
constexpr int64_t kUnpaired = 16;  // the channels that are packed as floats, and then paired

// What a thread has to itself.
struct alignas(64) Scratch {
  Pixel *sums, *unpaired, *packed;
  int64_t* windows;  // their corners, or the memory of the pairs
  int64_t* panels;   // those that are packed
  int64_t top = -1;  // the row that the windows start with
  Prefetcher weights = {};
  std::vector<Windows::Pairs> pairs = {};
};

class Direct {
 public:
  Direct(const ConvolutionArgs& args, Context& context)
      : args_(args),
        source_(Reading(args), HasFewFiniteWeights(args), true, args.in_bfloat16, context) {
    const Image& from = reading_.from;
    const int64_t taps = is_whole_ ? reading_.taps : 1;
    offsets_ = context.Allocate<int64_t>(args.groups * inputs_ * taps);
    for (int64_t group = 0; group < args.groups; ++group) {
      int64_t* const own = offsets_ + group * inputs_ * taps;
      for (int64_t c = 0; c < inputs_; ++c) own[c] = OffsetOf(from, group * inputs_ + c);
      int64_t before = 0;
      const auto shift = [&](int64_t tap, int64_t offset) {
        const int64_t* const earlier = own + std::max<int64_t>(tap - 1, 0) * inputs_;
        for (int64_t c = 0; c < inputs_; ++c) own[tap * inputs_ + c] = earlier[c] + offset - before;
        before = offset;
      };
      if (is_whole_) windows_.ForEachTap(shift);
    }
    if (reading_.in_stride == reading_.taps && reading_.taps > 1) {
      const int64_t count = args.in_bfloat16 ? kUnpaired : part_;
      int32_t* next = places_ = context.Allocate<int32_t>(count * reading_.taps);
      for (int64_t c = 0; c < count; ++c) {
        for (int64_t tap = 0; tap < reading_.taps; ++tap)
          *next++ = (tap * pitch_of_floats_ + c) * kTileVectors;
      }
    }
    threads_ = ThreadsFor(std::max<int64_t>(to_.size(), 4 * to_.channels) * (depth_ + 4) / 8,
                          context.threads);
    CutIntoTasks(source_.at_once * to_.pixels());
    const int64_t sums = (kTileVectors + 1) * height_;
    const int64_t of_windows = is_whole_ ? height_ : 2 * height_ * reading_.taps;
    const int64_t indices = of_windows + kept_panels_;
    const int64_t unpaired = args.in_bfloat16 * reading_.taps * pitch_of_floats_ * kTileVectors;
    const int64_t pixels = sums + unpaired + (keeps_ ? kept_panels_ * parts_ : 1) * packed_size_;
    scratch_.reserve(threads_);
    for (int thread = 0; thread < threads_; ++thread) {
      int64_t* const own_indices = context.AllocateFor<int64_t>(thread, indices);
      Pixel* const own_pixels = context.AllocateFor<Pixel>(thread, pixels);
      scratch_.push_back({own_pixels, own_pixels + sums, own_pixels + sums + unpaired, own_indices,
                          own_indices + of_windows});
      std::fill_n(scratch_.back().panels, kept_panels_, -1);
    }
  }

  void Run() {
    for (int64_t first = 0; first < to_.batch; first += source_.at_once) {
      const Range images{first, std::min(first + source_.at_once, to_.batch)};
      data_ = source_.Read(images);
      const int64_t rows = images.size() * to_.pixels();
      const int64_t blocks = DivideUp(rows, height_);
      for (Scratch& each : scratch_) each.top = -1;
      ForEachTask(blocks * panels_, threads_, [&](int64_t task, int thread) {
        const int64_t first_panel = task / (blocks * kept_panels_) * kept_panels_;
        const int64_t kept = std::min(kept_panels_, panels_ - first_panel);
        const int64_t within = task - first_panel * blocks, top = within / kept * height_;
        RunTask(first, {top, std::min(top + height_, rows)}, first_panel + within % kept,
                scratch_[thread]);
      });
    }
  }

 private:
  // Those may meet zeros of padding.
  static bool HasFewFiniteWeights(const ConvolutionArgs& args) {
    const Reading reading(args);
    return RepaysPadding(reading.inputs, reading.taps, reading.Useful(), args.in_bfloat16) &&
           AreFinite(args.weight, args.weight_size());
  }

  // A task is a block of rows times a panel. A thread takes some panels through all its blocks, and
  // keeps them packed meanwhile. One is enough if all the rows stay in the cache.
  void CutIntoTasks(int64_t rows) {
    int64_t phases = 1, strides = 1;
    for (const Side& side : reading_.sides) phases *= side.out_step(), strides *= side.in_step();
    // The inputs that a row adds to those of its neighbours.
    const int64_t row_bytes =
        DivideUp(inputs_ * sizeof(float) * std::min(reading_.taps, strides), phases);
    const int64_t least = kLeastRows * std::min<int64_t>(phases, 8);
    const int64_t most =
        is_whole_ ? kMostRows : std::clamp(kMostPairs * phases / reading_.taps, least, kMostRows);
    const int64_t most_rows = std::clamp<int64_t>(kRowBytes / row_bytes, least, most);
    const int64_t to_share = std::min(DivideUp(kTasksOfAThread * threads_, panels_), rows / least);
    height_ = RoundUp(DivideUp(rows, std::max(DivideUp(rows, most_rows), to_share)), kTileRows);
    keeps_ = rows > height_ || source_.at_once < to_.batch;
    const int64_t down = PartsOfRows(rows, panels_, threads_);
    const int64_t fitting = kCachedBytes / 2 / (depth_ * kPanelLanes * sizeof(float));
    const bool needs_one =
        fitting == 0 || (down == 1 && rows * row_bytes <= kCachedBytes && is_whole_);
    kept_panels_ = needs_one ? 1 : EvenPart(DivideUp(panels_, threads_ / down), fitting, 1);
  }

  // As (tap, channel, vector).
  void Pack(int64_t group, int64_t panel, int vectors, Range channels, Pixel* to) const {
    const int64_t taps = reading_.taps, tap_step = pitch_of_floats_ * kTileVectors,
                  count = channels.size();
    for (int vector = 0; vector < vectors; ++vector, ++to) {
      const int64_t first = (panel * kTileVectors + vector) * kPixelLanes;
      const int64_t lanes = reading_.outputs - first, out_stride = reading_.out_stride,
                    in_stride = reading_.in_stride;
      const float* from = args_.weight + reading_.WeightAt(group, first, channels.begin);
      if (!live_taps_.empty()) {
        for (int64_t c = 0; c < count; ++c, from += in_stride) {
          for (const int64_t tap : live_taps_) {
            float* const own = reinterpret_cast<float*>(to + tap * tap_step + c * kTileVectors);
            for (int lane = 0; lane < kPixelLanes; ++lane)
              own[lane] = lane < lanes ? from[lane * out_stride + tap * reading_.tap_stride] : 0;
          }
        }
      } else if (places_) {
        TransposeRows(from, out_stride, lanes, count * taps, to, places_);
      } else if (in_stride == 1) {
        for (int64_t tap = 0; tap < taps; ++tap, from += reading_.tap_stride)
          TransposeRows(from, out_stride, lanes, count, to + tap * tap_step, kTileVectors);
      } else if (out_stride == 1) {
        for (int64_t tap = 0; tap < taps; ++tap, from += reading_.tap_stride) {
          for (int64_t c = 0; c < count; ++c) {
            const float* const own = from + c * in_stride;
            to[tap * tap_step + c * kTileVectors] =
                lanes < kPixelLanes ? Load<float>(own, Part{int(lanes)}) : Load<float>(own);
          }
        }
      } else {
        for (int64_t c = 0; c < count; ++c, from += in_stride) {
          // These few lines of each row are too far apart for the processor to foresee.
          for (int at = 0; at < kPixelLanes * taps; at += 16)
            __builtin_prefetch(from + 4 * in_stride + at);
          TransposeRows(from, taps, lanes, taps, to + c * kTileVectors, tap_step);
        }
      }
    }
  }

  // The same in bfloat16.
  void PackPairs(int64_t group, int64_t panel, int vectors, Range pairs, Pixel* unpaired,
                 Pixel* to) const {
    // Where a filter's channels lie side by side, pairing them first halves the transposing.
    const bool pairs_first = reading_.in_stride == 1 && reading_.taps == 1;
    for (int vector = 0; pairs_first && vector < vectors; ++vector) {
      const int64_t first = (panel * kTileVectors + vector) * kPixelLanes;
      const float* const from = args_.weight + reading_.WeightAt(group, first, 2 * pairs.begin);
      TransposePairs(from, reading_.out_stride, reading_.outputs - first, pairs.size(), to + vector,
                     kTileVectors);
    }
    for (int64_t c = 0; !pairs_first && c < pairs.size(); c += kUnpaired / 2) {
      const int64_t count = std::min(kUnpaired / 2, pairs.size() - c), first = pairs.begin + c;
      Pack(group, panel, vectors, {2 * first, 2 * (first + count)}, unpaired);
      for (int64_t tap = 0; tap < reading_.taps; ++tap) {
        const Pixel* from = unpaired + tap * pitch_of_floats_ * kTileVectors;
        Pixel* own = to + (tap * pitch_ + c) * kTileVectors;
        for (int64_t i = 0; i < count; ++i, from += 2 * kTileVectors, own += kTileVectors) {
          for (int j = 0; j < vectors; ++j) own[j] = PairLanes(from[j], from[kTileVectors + j]);
        }
      }
    }
  }

  Prefetcher WeightsOf(int64_t group, int64_t panel, int64_t rows) const {
    const float* const first = args_.weight + reading_.WeightAt(group, panel * kPanelLanes, 0);
    const int64_t bytes = kTileVectors * sizeof(Pixel) * reading_.taps,
                  steps = StepsOf(rows, depth_);
    return reading_.is_turned() ? Prefetcher(first, reading_.inputs, bytes,
                                             reading_.in_stride * sizeof(float), steps)
                                : Prefetcher(first, 1, reading_.inputs * bytes, 0, steps);
  }

  void RunTask(int64_t first_image, Range rows, int64_t at, Scratch& scratch) const {
    if (std::exchange(scratch.top, rows.begin) != rows.begin) {
      is_whole_ ? windows_.FindCorners(rows, scratch.windows)
                : windows_.FindPairs(rows, kPixelLanes, scratch.windows, scratch.pairs);
    }
    const int64_t group = at / panels_in_group_, panel = at % panels_in_group_;
    const int64_t slot = at % kept_panels_, first_row = first_image * to_.pixels() + rows.begin;
    const int vectors = std::min<int64_t>(vectors_ - panel * kTileVectors, kTileVectors);
    const bool packs = !keeps_ || std::exchange(scratch.panels[slot], at) != at;
    if (packs && at + 1 < panels_ && live_taps_.empty()) {
      scratch.weights = WeightsOf(group, panel + 1,
                                  kept_panels_ > 1 ? rows.size() : source_.at_once * to_.pixels());
    }
    Finisher::Channels channels[kTileVectors];
    for (int j = 0; j < vectors; ++j) {
      channels[j] = finisher_.ChannelsOf(group * vectors_ + panel * kTileVectors + j);
      if (!is_whole_) std::fill_n(scratch.sums + j * height_, rows.size(), Pixel{});
    }
    TileProduct<float> product{
        {data_, scratch.windows, rows.size(), nullptr, 0},
        {nullptr, kPanelLanes},
        {reinterpret_cast<float*>(scratch.sums), kPixelLanes, height_ * kPixelLanes},
        vectors,
        !is_whole_,
        &scratch.weights};
    product.has_pairs = args_.in_bfloat16;
    const auto take = [&](const int64_t* columns, int64_t terms, const Pixel* b) {
      product.a.columns = columns, product.a.column_count = product.a.terms_in_a_sum = terms;
      product.b.data = reinterpret_cast<const float*>(b);
    };
    for (int64_t part = 0; part < parts_; ++part) {
      const Range own{part * part_, std::min((part + 1) * part_, inputs_)};
      Pixel* const b = scratch.packed + keeps_ * (slot * parts_ + part) * packed_size_;
      if (packs && args_.in_bfloat16) PackPairs(group, panel, vectors, own, scratch.unpaired, b);
      if (packs && !args_.in_bfloat16) Pack(group, panel, vectors, own, b);
      for (const Windows::Pairs& pairs : scratch.pairs) {
        take(offsets_ + group * inputs_ + own.begin, own.size(),
             b + pairs.tap * pitch_ * kTileVectors);
        product.a.rows = pairs.inputs, product.a.row_count = pairs.count;
        product.rows_of_c = pairs.outputs;
        Multiply(product);
      }
      const int64_t all = is_whole_ * own.size() * reading_.taps,
                    most = EvenPart(all, kMostDepth, kTermsInAStep);
      for (int64_t k = 0; k < all; k += most, product.adds = true) {
        take(offsets_ + group * depth_ + own.begin + k, std::min(most, all - k),
             b + k * kTileVectors);
        if (k + most < all || part + 1 < parts_) Multiply(product);
      }
      if (is_whole_ && part + 1 == parts_) product.adds = part > 0 || most < all;
    }
    Finish(product, first_row, rows.size(), channels);
  }

  // One image at a time, since its rows are then evenly spaced in the output. Whole windows have
  // their last product still to come, which then writes the results itself.
  void Finish(TileProduct<float> product, int64_t row, int64_t rows,
              const Finisher::Channels* channels) const {
    const int64_t pixels = to_.pixels();
    for (int64_t left = rows, count; left; left -= count, row += count) {
      count = product.a.row_count = std::min(left, pixels - row % pixels);
      if (is_whole_) finisher_.MultiplyAndWrite(product, to_, row / pixels, channels, row % pixels);
      Pixel* const sums = reinterpret_cast<Pixel*>(product.c.data);
      for (int j = 0; !is_whole_ && j < product.vectors; ++j)
        finisher_.Write(to_, row / pixels, channels[j], row % pixels, count, sums + j * height_,
                        sums + kTileVectors * height_);
      product.a.rows += count, product.c.data += count * kPixelLanes;
    }
  }

  const ConvolutionArgs& args_;
  const Source source_;
  const Reading& reading_ = source_.reading;
  const Image& to_ = reading_.to;
  const Windows windows_{reading_};
  const std::vector<int64_t> live_taps_ = FewLiveTaps(reading_.sides);
  const Grouping of_output_ = Grouping::Whole(to_.channels, args_.groups);
  const Finisher finisher_{args_.epilogue, of_output_};
  // Of a group: the channels and the terms of a sum, and the channels that are packed at a time.
  // In bfloat16 each is a pair.
  const int64_t inputs_ = reading_.inputs >> args_.in_bfloat16, depth_ = inputs_ * reading_.taps;
  const int64_t part_ = EvenPart(inputs_, kMostDepth, kPixelLanes),
                parts_ = DivideUp(inputs_, part_);
  const bool is_whole_ = windows_.is_whole && (parts_ == 1 || reading_.taps == 1);
  // If it is odd, the taps of a channel fall in different sets of the cache.
  const int64_t pitch_ = is_whole_ ? part_ : part_ | 1;
  const int64_t pitch_of_floats_ = args_.in_bfloat16 ? kUnpaired + 1 : pitch_;
  const int64_t packed_size_ = reading_.taps * pitch_ * kTileVectors;
  const int64_t vectors_ = of_output_.padded / kPixelLanes;
  const int64_t panels_in_group_ = DivideUp(vectors_, kTileVectors);
  const int64_t panels_ = args_.groups * panels_in_group_;
  int64_t height_, kept_panels_;
  bool keeps_;
  int threads_;
  int64_t* offsets_;           // of each channel, or of each tap and channel if they are whole
  int32_t* places_ = nullptr;  // where a filter's weights are packed, if they lie as (channel, tap)
  const float* data_;
  std::vector<Scratch> scratch_;
};

}  // namespace
}  // namespace direct

void DirectConvolution::Run(const Args& args, cpu::Context& context) {
  cpu::AdviseHugePages(args.is_backward ? args.dx : args.y);
  direct::Direct(args, context).Run();
}

MXOP_CPU_KERNEL(DirectConvolution);

}  // namespace mxop
