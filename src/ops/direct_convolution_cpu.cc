// The rows of A are the windows of the image where it lies, and B is the weights, transposed.
//
// Weights are packed as they are first needed in each call, while the next are fetched. That costs
// little more than reading a packed copy from memory would, and leaves nothing that could be stale.
#include "cpu/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "ops/convolution.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kLeastRows = 11 * kTileRows, kMostRows = 128 * kTileRows;
constexpr int64_t kRowBytes = 160 << 10;      // of the inputs of a block of rows
constexpr int64_t kPackedBytes = 1 << 20;     // that a thread keeps for its other blocks
constexpr int64_t kPaddedElements = 1 << 20;  // of the images that are padded at once
constexpr int64_t kSums = (kTileVectors + 1) * kMostRows;  // with the epilogue's scratch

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
    const bool keeps = at_once_ * args.y.pixels() > most_rows_;
    kept_panels_ =
        std::clamp<int64_t>(kPackedBytes / (depth_ * kTileVectors * sizeof(Pixel)), 1, panels_);
    scratch_size_ = (keeps ? kept_panels_ * depth_ : part_) * kTileVectors + kSums;
    scratch_ = context.Allocate<Pixel>(threads_ * scratch_size_);
  }

  void Run() {
    for (int64_t first = 0; first < args_.y.batch; first += at_once_) {
      const int64_t images = std::min(at_once_, args_.y.batch - first);
      if (is_padded_) Pad(first, images);
      const int64_t rows = images * args_.y.pixels();
      const int64_t down = PartsOfRows(rows, panels_, threads_);
      ParallelFor(threads_, threads_, [&](int64_t thread, int64_t end) {
        for (; thread < end; ++thread) {
          RunShare(first, Range::Part(rows, down, thread % down),
                   Range::Part(panels_, threads_ / down, thread / down),
                   scratch_ + thread * scratch_size_);
        }
      });
    }
  }

 private:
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
    for (int64_t left = rows.size(); left--;) {
      const int64_t pixel = i * args_.rows.stride * from_.width + j * args_.columns.stride;
      *offsets++ = image * from_.channels * from_.pixels() + pixel * from_.block;
      if (++j == y.width) j = 0, ++i;
      if (i == y.height) i = 0, ++image;
    }
  }

  // As (vector, term).
  void Pack(int64_t group, int64_t panel, int vectors, Range terms, Pixel* to) const {
    for (int vector = 0; vector < vectors; ++vector, to += terms.size()) {
      const int64_t first = (panel * kTileVectors + vector) * kPixelLanes;
      float* rows[kPixelLanes];
      for (int lane = 0; lane < kPixelLanes; ++lane) {
        rows[lane] = first + lane < of_y_.width ? FilterAt(group, first + lane) : nullptr;
      }
      Plane(rows).Read(terms.begin, terms.size(), to);
    }
  }

  float* FilterAt(int64_t group, int64_t channel) const {
    return const_cast<float*>(args_.weight) + (group * of_y_.width + channel) * depth_;
  }

  void RunShare(int64_t first_image, Range rows, Range panels, Pixel* scratch) const {
    const int64_t height = EvenPart(rows.size(), most_rows_, kTileRows);
    const bool keeps = rows.size() > height;
    Pixel *const sums = scratch, *const packed = scratch + kSums;
    int64_t windows[kMostRows];
    for (int64_t first = panels.begin; first < panels.end; first += kept_panels_) {
      for (int64_t top = rows.begin; top < rows.end; top += height) {
        const Range block{top, std::min(top + height, rows.end)};
        FindWindows(block, windows);
        for (int64_t at = first; at < std::min(first + kept_panels_, panels.end); ++at) {
          const int64_t group = at / panels_in_group_, panel = at % panels_in_group_;
          const int vectors = std::min<int64_t>(vectors_ - panel * kTileVectors, kTileVectors);
          for (int64_t k = 0; k < depth_; k += part_) {
            const int64_t terms = std::min(part_, depth_ - k);
            Pixel* const b = packed + keeps * ((at - first) * depth_ + k) * kTileVectors;
            const void* ahead = b + terms * kTileVectors;
            if (top == rows.begin) {
              Pack(group, panel, vectors, {k, k + terms}, b);
              ahead = FilterAt(group, (panel + 1) * kPanelLanes) + k * kPanelLanes;
            }
            const TileProduct<float> product{
                {from_.data, windows, block.size(), offsets_ + group * depth_ + k, terms, terms},
                {reinterpret_cast<float*>(b), kPixelLanes, terms * kPixelLanes},
                {reinterpret_cast<float*>(sums), kPixelLanes, kMostRows * kPixelLanes},
                vectors,
                k > 0,
                {ahead, terms * kTileVectors * int64_t{sizeof(Pixel)}}};
            const int64_t first_row = first_image * args_.y.pixels() + top;
            k + terms < depth_
                ? Multiply(product)
                : MultiplyAndWrite(product, first_row, group * vectors_ + panel * kTileVectors);
          }
        }
      }
    }
  }

  // One image at a time, since its rows are then evenly spaced in the output.
  void MultiplyAndWrite(TileProduct<float> product, int64_t row, int64_t vector) const {
    const int64_t pixels = args_.y.pixels();
    for (int64_t left = product.a.row_count, count; left; left -= count, row += count) {
      count = product.a.row_count = std::min(left, pixels - row % pixels);
      finisher_.MultiplyAndWrite(product, args_.y, row / pixels, vector, row % pixels);
      product.a.rows += count, product.c.data += count * kPixelLanes, product.ahead = {};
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
  const int64_t inputs_per_row_ =
      depth_ / args_.taps() * std::min(args_.taps(), args_.rows.stride* args_.columns.stride);
  const int64_t most_rows_ = std::clamp<int64_t>(
      kRowBytes / sizeof(float) / inputs_per_row_ / kTileRows * kTileRows, kLeastRows, kMostRows);
  int64_t at_once_ = args_.x.batch, kept_panels_, scratch_size_;
  int threads_;
  int64_t* offsets_;
  Pixel* scratch_;
};

}  // namespace

void DirectConvolution::Run(const Args& args, cpu::Context& context) {
  AdviseHugePages(args.y);
  Direct(args, context).Run();
}

MXOP_CPU_KERNEL(DirectConvolution);

}  // namespace mxop
