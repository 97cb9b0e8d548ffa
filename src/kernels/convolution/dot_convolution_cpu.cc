// With few outputs in each channel, packing the weights would take longer than multiplying. So each
// output is the dot product of a filter, where it lies, with a copy of its window.
#include <numeric>

#include "cpu/gemm/epilogue.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/convolution.h"

namespace mxop {
namespace {

using namespace cpu;

// A tile of sums, one vector of each window and one of a filter fill the registers.
constexpr int kFilters = 4, kMostWindows = kVectorBytes == 64 ? 5 : 3;
constexpr int64_t kWindowBytes = 20 << 10;  // of the terms taken at a time, for the nearest cache
constexpr int64_t kLeastPiece = kWindowBytes / sizeof(float), kLeastTasks = 8;

// Adds to each output's sum, which is spread over the lanes of a vector. Meanwhile it fetches the
// weights that lie `ahead`.
template <int kWindows>
void AddProducts(const float* const* filters, const float* windows, int64_t pitch, int64_t terms,
                 int64_t ahead, Pixel (*sums)[kPixelLanes], int lane) {
  Pixel own[kWindows][kFilters] = {};
  ForEachVector<float>(terms, [&](int64_t k, auto extent) MXOP_INLINE_LAMBDA {
    Pixel x[kWindows];
    Unrolled<kWindows>([&](int row) MXOP_INLINE_LAMBDA {
      x[row] = Load<float>(windows + row * pitch + k, extent);
    });
    Unrolled<kFilters>([&](int i) MXOP_INLINE_LAMBDA {
      __builtin_prefetch(filters[i] + k + ahead);
      const Pixel weights = Load<float>(filters[i] + k, extent);
      Unrolled<kWindows>([&](int row) MXOP_INLINE_LAMBDA { own[row][i] += weights * x[row]; });
    });
  });
  Unrolled<kWindows * kFilters>([&](int i) MXOP_INLINE_LAMBDA {
    sums[i / kFilters][lane + i % kFilters] += own[i / kFilters][i % kFilters];
  });
}

constexpr decltype(&AddProducts<1>) kByWindows[] = {AddProducts<1>, AddProducts<2>, AddProducts<3>,
                                                    AddProducts<4>, AddProducts<5>};

// As (channel, tap), like a filter.
void CopyWindow(const ConvolutionArgs& args, int64_t row, float* to) {
  const Image &x = args.x, &y = args.y;
  const int64_t top = row % y.pixels() / y.width * args.rows.stride - args.rows.pad;
  const int64_t left = row % y.width * args.columns.stride - args.columns.pad, taps = args.taps();
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t i = top + tap / args.columns.size * args.rows.dilation;
    const int64_t j = left + tap % args.columns.size * args.columns.dilation;
    const bool is_inside = i >= 0 && i < x.height && j >= 0 && j < x.width;
    const float* from = x.At(row / y.pixels(), 0) + is_inside * (i * x.width + j) * x.block;
    for (int64_t c = 0; c < x.channels; c += x.block, from += x.block * x.pixels()) {
      for (int64_t lane = 0; lane < x.block; ++lane) {
        to[(c + lane) * taps + tap] = is_inside ? from[lane] : 0;
      }
    }
  }
}

}  // namespace

void DotConvolution::Run(const Args& args, cpu::Context& context) {
  const Image &x = args.x, &y = args.y;
  const int64_t rows = y.batch * y.pixels(), depth = x.channels / args.groups * args.taps();
  const int threads = ThreadsFor(y.channels * (depth + 32) * DivideUp(rows, 4), context.threads);
  // A dense layer's rows are their own windows.
  const bool is_dense = args.taps() == 1 && x.pixels() == y.pixels() && !args.rows.pad &&
                        !args.columns.pad && (x.pixels() == 1 || x.block == x.channels);
  const int64_t pitch = is_dense ? x.channels : RoundUp(args.groups * depth, kPixelLanes);
  float* const windows = is_dense ? x.data : context.Allocate<float>(rows * pitch);
  ParallelFor(is_dense ? 0 : rows, threads, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) CopyWindow(args, row, windows + row * pitch);
  });
  const int64_t part =
      EvenPart(depth, RoundUp(kWindowBytes / sizeof(float) / rows, kPixelLanes), kPixelLanes);
  const Grouping of_y = Grouping::Whole(y.channels, args.groups);
  const Finisher finisher(args.epilogue, of_y);
  // A few long filters are cut into pieces, so that threads can share them.
  const int64_t vectors = of_y.vectors(), parts = DivideUp(depth, part);
  const int64_t pieces =
      std::clamp<int64_t>(depth / kLeastPiece, 1, DivideUp(kLeastTasks, vectors));
  Pixel* const all_totals = pieces > 1 ? context.Allocate<Pixel>(vectors * pieces * rows) : nullptr;
  const auto write = [&](int64_t vector, Pixel* totals) {
    const Finisher::Channels channels = finisher.ChannelsOf(vector);
    Pixel scratch[kMostRows];
    for (int64_t image = 0; image < y.batch; ++image)
      finisher.Write(y, image, channels, 0, y.pixels(), totals + image * y.pixels(), scratch);
  };
  ForEachTask(vectors * pieces, threads, [&](int64_t task, int) {
    const int64_t vector = task / pieces, group = vector * kPixelLanes / of_y.padded;
    const int64_t first = vector * kPixelLanes % of_y.padded;
    const int lanes = std::min<int64_t>(of_y.width - first, kPixelLanes);
    Pixel sums[kMostRows][kPixelLanes];
    std::fill_n(sums[0], rows * kPixelLanes, Pixel{});
    const Range piece = Range::Part(parts, pieces, task % pieces);
    for (int64_t k = piece.begin * part; k < piece.end * part; k += part) {
      const int64_t terms = std::min(part, depth - k);
      for (int lane = 0; lane < lanes; lane += kFilters) {
        const float* filters[kFilters];
        for (int i = 0; i < kFilters; ++i) {
          const int64_t filter = group * of_y.width + std::min(first + lane + i, of_y.width - 1);
          filters[i] = args.weight + filter * depth + k;
        }
        const bool is_last = lane + kFilters >= lanes;
        const int64_t to_next =
            is_last && k + terms < depth ? terms - lane * depth : kFilters * depth - is_last * k;
        // The next filters of a long part would push the windows out of the nearest cache.
        const int64_t ahead = terms > 512 ? 128 : to_next;
        for (int64_t tiles = DivideUp(rows, kMostWindows), tile = 0; tile < tiles; ++tile) {
          const Range own = Range::Part(rows, tiles, tile);
          kByWindows[own.size() - 1](filters, windows + own.begin * pitch + group * depth + k,
                                     pitch, terms, ahead, sums + own.begin, lane);
        }
      }
    }
    Pixel own_totals[kMostRows];
    Pixel* const totals = all_totals ? all_totals + task * rows : own_totals;
    for (int64_t row = 0; row < rows; ++row) {
      TransposeSquare(sums[row]);
      totals[row] = std::accumulate(sums[row] + 1, sums[row] + kPixelLanes, sums[row][0]);
    }
    if (!all_totals) write(vector, totals);
  });
  for (int64_t vector = 0; all_totals && vector < vectors; ++vector) {
    Pixel* const totals = all_totals + vector * pieces * rows;
    for (int64_t i = rows; i < pieces * rows; ++i) totals[i % rows] += totals[i];
    write(vector, totals);
  }
}

MXOP_CPU_KERNEL(DotConvolution);

}  // namespace mxop
