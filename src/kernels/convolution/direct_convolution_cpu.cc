// The rows of A are the windows of the image where it lies, and B is the weights, transposed.
//
// Weights are packed as they are first needed in each call, while the next are fetched. That costs
// little more than reading a packed copy from memory would, and leaves nothing that could be stale.
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/convolution.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kLeastRows = 8 * kTileRows, kMostRows = 128 * kTileRows;
constexpr int64_t kRowBytes = 160 << 10;      // of the inputs of a block of rows
constexpr int64_t kCachedBytes = 1 << 20;     // that a thread can read over and over
constexpr int64_t kPaddedElements = 1 << 20;  // of the images that are padded at once
constexpr int64_t kTasksOfAThread = 8;

// What a thread has to itself.
struct alignas(64) Scratch {
  Pixel *sums, *packed;
  int64_t* windows;
  int64_t* panels;   // those that are packed
  int64_t top = -1;  // the row that the windows start with
  Prefetcher weights = {};
};

class Direct {
 public:
  Direct(const ConvolutionArgs& args, Context& context) : args_(args), from_(args.x) {
    if (is_padded_) {
      from_.height += 2 * args.rows.pad, from_.width += 2 * args.columns.pad;
      at_once_ =
          std::clamp<int64_t>(kPaddedElements / (from_.size() / from_.batch), 1, from_.batch);
      from_.data = context.Allocate<float>(from_.size() / from_.batch * at_once_);
    }
    offsets_ = context.Allocate<int64_t>(args.groups * depth_);
    int64_t* next = offsets_;
    for (int64_t block = 0; block < from_.size() / from_.batch;
         block += from_.block * from_.pixels()) {
      for (int64_t lane = 0; lane < from_.block; ++lane) {
        for (int64_t r = 0; r < args.rows.size; ++r) {
          for (int64_t s = 0; s < args.columns.size; ++s) {
            const int64_t pixel = r * args.rows.dilation * from_.width + s * args.columns.dilation;
            *next++ = block + lane + pixel * from_.block;
          }
        }
      }
    }
    threads_ = ThreadsFor(std::max<int64_t>(args.y.size(), 4 * args.y.channels) * depth_ / 8,
                          context.threads);
    CutIntoTasks(at_once_ * args.y.pixels());
    const int64_t sums = (kTileVectors + 1) * height_, indices = RoundUp(height_ + kept_panels_, 8);
    const int64_t pixels = sums + (keeps_ ? kept_panels_ * depth_ : part_) * kTileVectors;
    Pixel* own_pixels = context.Allocate<Pixel>(threads_ * pixels);
    int64_t* own_indices = context.Allocate<int64_t>(threads_ * indices);
    scratch_.reserve(threads_);
    for (int thread = 0; thread < threads_;
         ++thread, own_pixels += pixels, own_indices += indices) {
      scratch_.push_back({own_pixels, own_pixels + sums, own_indices, own_indices + height_});
      std::fill_n(scratch_.back().panels, kept_panels_, -1);
    }
  }

  void Run() {
    for (int64_t first = 0; first < args_.y.batch; first += at_once_) {
      const int64_t images = std::min(at_once_, args_.y.batch - first);
      if (is_padded_) Pad(first, images);
      const int64_t rows = images * args_.y.pixels();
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
  // A task is a block of rows times a panel. A thread takes some panels through all its blocks, and
  // keeps them packed meanwhile. One is enough if all the rows stay in the cache.
  void CutIntoTasks(int64_t rows) {
    const int64_t most_rows = std::clamp<int64_t>(kRowBytes / row_bytes_, kLeastRows, kMostRows);
    const int64_t to_share =
        std::min(DivideUp(kTasksOfAThread * threads_, panels_), rows / kLeastRows);
    height_ = RoundUp(DivideUp(rows, std::max(DivideUp(rows, most_rows), to_share)), kTileRows);
    keeps_ = rows > height_;
    const int64_t down = PartsOfRows(rows, panels_, threads_);
    const int64_t fitting = kCachedBytes / 2 / (depth_ * kPanelLanes * sizeof(float));
    const bool needs_one = fitting == 0 || (down == 1 && rows * row_bytes_ <= kCachedBytes);
    kept_panels_ = needs_one ? 1 : EvenPart(DivideUp(panels_, threads_ / down), fitting, 1);
  }

  void Pad(int64_t first, int64_t images) const {
    const Image& x = args_.x;
    const int64_t line = x.width * x.block, margin = args_.columns.pad * x.block;
    const int64_t border = args_.rows.pad * (line + 2 * margin);
    const float* const source = x.At(first, 0);
    ParallelFor(images * x.channels / x.block * x.height, threads_, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        const int64_t within = row % x.height;
        float* const to =
            from_.data + row * (line + 2 * margin) + (row / x.height * 2 + 1) * border;
        const int64_t before = within == 0 ? border : 0,
                      after = within == x.height - 1 ? border : 0;
        std::fill_n(to - before, before + margin, 0);
        std::fill_n(std::copy_n(source + row * line, line, to + margin), margin + after, 0);
      }
    });
  }

  void FindWindows(Range rows, int64_t* offsets) const {
    const Image& y = args_.y;
    int64_t image = rows.begin / y.pixels(), i = rows.begin % y.pixels() / y.width,
            j = rows.begin % y.width;
    const int64_t step = args_.columns.stride * from_.block;
    for (int64_t left = rows.size(), count; left; left -= count, offsets += count, j = 0) {
      const int64_t first = image * from_.channels * from_.pixels() +
                            i * args_.rows.stride * from_.width * from_.block + j * step;
      count = std::min(left, y.width - j);
      for (int64_t k = 0; k < count; ++k) offsets[k] = first + k * step;
      if (++i == y.height) i = 0, ++image;
    }
  }

  // As (term, vector).
  void Pack(int64_t group, int64_t panel, int vectors, Range terms, Pixel* to) const {
    for (int vector = 0; vector < vectors; ++vector) {
      const int64_t first = (panel * kTileVectors + vector) * kPixelLanes;
      TransposeRows(FilterAt(group, first) + terms.begin, depth_, of_y_.width - first, terms.size(),
                    to + vector, vectors);
    }
  }

  const float* FilterAt(int64_t group, int64_t channel) const {
    return args_.weight + (group * of_y_.width + channel) * depth_;
  }

  void RunTask(int64_t first_image, Range rows, int64_t at, Scratch& scratch) const {
    if (std::exchange(scratch.top, rows.begin) != rows.begin) FindWindows(rows, scratch.windows);
    const int64_t group = at / panels_in_group_, panel = at % panels_in_group_;
    const int64_t slot = at % kept_panels_;
    const int vectors = std::min<int64_t>(vectors_ - panel * kTileVectors, kTileVectors);
    const bool packs = !keeps_ || std::exchange(scratch.panels[slot], at) != at;
    if (packs && at + 1 < panels_) {
      const int64_t until_next = kept_panels_ > 1 ? rows.size() : at_once_ * args_.y.pixels();
      scratch.weights = {FilterAt(group, (panel + 1) * kPanelLanes), 1,
                         depth_ * kTileVectors * int64_t{sizeof(Pixel)}, 0,
                         StepsOf(until_next, depth_)};
    }
    Finisher::Channels channels[kTileVectors];
    for (int j = 0; j < vectors; ++j) {
      channels[j] = finisher_.ChannelsOf(group * vectors_ + panel * kTileVectors + j);
    }
    for (int64_t k = 0; k < depth_; k += part_) {
      const int64_t terms = std::min(part_, depth_ - k);
      Pixel* const b = scratch.packed + keeps_ * (slot * depth_ + k) * kTileVectors;
      if (packs) Pack(group, panel, vectors, {k, k + terms}, b);
      const TileProduct<float> product{
          {from_.data, scratch.windows, rows.size(), offsets_ + group * depth_ + k, terms, terms},
          {reinterpret_cast<float*>(b), vectors * kPixelLanes},
          {reinterpret_cast<float*>(scratch.sums), kPixelLanes, height_ * kPixelLanes},
          vectors,
          k > 0,
          &scratch.weights};
      const int64_t first_row = first_image * args_.y.pixels() + rows.begin;
      k + terms < depth_ ? Multiply(product) : MultiplyAndWrite(product, first_row, channels);
    }
  }

  // One image at a time, since its rows are then evenly spaced in the output.
  void MultiplyAndWrite(TileProduct<float> product, int64_t row,
                        const Finisher::Channels* channels) const {
    const int64_t pixels = args_.y.pixels();
    for (int64_t left = product.a.row_count, count; left; left -= count, row += count) {
      count = product.a.row_count = std::min(left, pixels - row % pixels);
      finisher_.MultiplyAndWrite(product, args_.y, row / pixels, channels, row % pixels);
      product.a.rows += count, product.c.data += count * kPixelLanes;
    }
  }

  const ConvolutionArgs& args_;
  Image from_;  // x, or some of its images with their padding
  const bool is_padded_ = args_.rows.pad || args_.columns.pad;
  const Grouping of_y_ = Grouping::Whole(args_.y.channels, args_.groups);
  const Finisher finisher_{args_.epilogue, of_y_};
  // The terms of a sum, and those that are multiplied at a time.
  const int64_t depth_ = args_.x.channels / args_.groups * args_.taps();
  const int64_t part_ = EvenPart(depth_, kMostDepth, kPixelLanes);
  const int64_t vectors_ = of_y_.padded / kPixelLanes;  // in a group
  const int64_t panels_in_group_ = DivideUp(vectors_, kTileVectors);
  const int64_t panels_ = args_.groups * panels_in_group_;
  // The inputs that a row adds to those of its neighbours.
  const int64_t row_bytes_ = depth_ / args_.taps() * sizeof(float) *
                             std::min(args_.taps(), args_.rows.stride* args_.columns.stride);
  int64_t at_once_ = args_.x.batch, height_, kept_panels_;
  bool keeps_;
  int threads_;
  int64_t* offsets_;
  std::vector<Scratch> scratch_;
};

}  // namespace

void DirectConvolution::Run(const Args& args, cpu::Context& context) {
  AdviseHugePages(args.y);
  Direct(args, context).Run();
}

MXOP_CPU_KERNEL(DirectConvolution);

}  // namespace mxop
