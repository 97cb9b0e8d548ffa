// The rows of A are the filters where they lie, and B is a copy of the windows of a run of pixels.
// So the lanes are pixels: plain arrays need not be turned round, and no channel is a spare one.
#include "cpu/gemm/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/convolution.h"

namespace mxop {
namespace {

using namespace cpu;
using Indices = Vec<int32_t>;

constexpr int64_t kWindowVectors = (24 << 10) / sizeof(Pixel);  // that stay in the nearest cache
constexpr int64_t kMostRun = 32;                                // in vectors
constexpr int64_t kFilters = 2 * kTileRows, kLeastTasks = 8;

// Where a vector of outputs finds the inputs of one tap in a channel.
struct Source {
  Indices places, is_inside;
  bool is_in_a_row;  // whether each place follows that of the lane before
};

// For each tap, and within that for each vector of a run.
void FindSources(const ConvolutionArgs& args, int64_t first, int64_t vectors, Source* sources) {
  const Window down = args.rows, across = args.columns;
  const int32_t width = args.x.width, height = args.x.height, columns = args.y.width;
  const Indices lanes = LaneNumbers<Indices>();
  Indices i = (lanes + int32_t(first)) / columns, j = lanes + int32_t(first) - i * columns;
  for (int64_t vector = 0; vector < vectors; ++vector) {
    const Indices top = i * int32_t(down.stride) - int32_t(down.pad);
    const Indices left = j * int32_t(across.stride) - int32_t(across.pad);
    const Indices corners = top * width + left, gaps = corners - lanes - corners[0];
    const bool is_in_a_row = !CountLess(Indices{}, gaps) && !CountLess(gaps, Indices{});
    Source* to = sources + vector;
    for (int64_t row = 0; row < down.size; ++row) {
      const int32_t r = row * down.dilation;
      const Indices beyond_rows = (top + r) | (height - 1 - top - r);  // is negative if so
      for (int64_t column = 0; column < across.size; ++column, to += vectors) {
        const int32_t s = column * across.dilation;
        to->places = corners + (r * width + s), to->is_in_a_row = is_in_a_row;
        to->is_inside = ~(beyond_rows | (left + s) | (width - 1 - left - s)) >> 31;
      }
    }
    j += kPixelLanes % columns;
    const Indices wraps = (columns - 1 - j) >> 31;
    i += kPixelLanes / columns - wraps, j -= wraps & columns;
  }
}

// As (term, vector).
void CopyWindows(const float* channels, int64_t plane, const Source* sources, int64_t taps,
                 int64_t vectors, Range terms, Pixel* to) {
  const float* from = channels + terms.begin / taps * plane;
  for (int64_t tap = terms.begin % taps, left = terms.size(); left--;) {
    for (const Source *each = sources + tap * vectors, *end = each + vectors; each < end; ++each) {
      *to++ = each->is_in_a_row ? LoadWhere(each->is_inside, from + each->places[0])
                                : GatherWhere(each->is_inside, from, each->places);
    }
    if (++tap < taps) continue;
    // The processor follows only a few channels by itself.
    const float* const next = from + sources[taps * vectors - 1].places[kPixelLanes - 1];
    for (int64_t j = 1; j <= vectors; ++j) __builtin_prefetch(next + j * kPixelLanes, 0, 2);
    tap = 0, from += plane;
  }
}

}  // namespace

void PlanarConvolution::Run(const Args& args, cpu::Context& context) {
  const Image &x = args.x, &y = args.y;
  const int64_t inputs = x.channels / args.groups, outputs = y.channels / args.groups;
  const int64_t taps = args.taps(), depth = inputs * taps, planes = y.batch * args.groups;
  const int64_t part = EvenPart(depth, kWindowVectors / kMostVectors, 1);
  const int64_t fitting = std::min(kWindowVectors / part / kMostVectors * kMostVectors, kMostRun);
  const int64_t in_a_plane = DivideUp(y.pixels(), kPixelLanes);
  const int64_t run = EvenPart(in_a_plane, part < depth ? kMostVectors : fitting, kMostVectors);
  const int64_t runs = DivideUp(in_a_plane, run);
  const int threads = ThreadsFor(y.size() * (depth + 8) / 16, context.threads);
  // Tasks that share pixels each copy the windows, which takes as long as a few filters do.
  // But short sums are mostly writing, which is slow where two threads take turns along a plane.
  const int64_t wanted =
      depth <= 64 && planes == 1 ? threads : DivideUp(kLeastTasks, planes * runs);
  const int64_t shares = std::min(wanted, DivideUp(outputs, 48));
  const int64_t kept = part < depth ? DivideUp(outputs, shares) : kFilters;
  const int64_t each = part * run + kept * kMostVectors;
  Pixel* const scratch = context.Allocate<Pixel>(threads * each);
  Source* const all_sources = context.Allocate<Source>(threads * taps * run);
  int64_t* const terms = context.Allocate<int64_t>(part + kFilters);
  int64_t* const filters = terms + part;
  for (int64_t k = 0; k < part; ++k) terms[k] = k;
  for (int64_t k = 0; k < kFilters; ++k) filters[k] = k * depth;
  struct alignas(64) Found {
    int64_t begin = -1;  // the pixel that a thread's sources start with
  };
  std::vector<Found> found(threads);
  const PlainFinisher finisher(args.epilogue, y);
  AdviseHugePages(y);

  ForEachTask(planes * runs * shares, threads, [&](int64_t task, int thread) {
    const int64_t share = task / (planes * runs), rest = task % (planes * runs);
    const int64_t group = rest % args.groups, place = rest / args.groups;
    const int64_t image = place / runs, begin = place % runs * run * kPixelLanes;
    const Range pixels{begin, std::min(begin + run * kPixelLanes, y.pixels())};
    const Range own = Range::Part(outputs, shares, share);
    const int64_t vectors = DivideUp(pixels.size(), kPixelLanes), pitch = vectors * kPixelLanes;
    Pixel *const windows = scratch + thread * each, *const all_sums = windows + part * run;
    Source* const sources = all_sources + thread * taps * run;
    if (std::exchange(found[thread].begin, begin) != begin)
      FindSources(args, begin, vectors, sources);
    for (int64_t k = 0; k < depth; k += part) {
      const int64_t count = std::min(part, depth - k);
      CopyWindows(x.data + (image * x.channels + group * inputs) * x.pixels(), x.pixels(), sources,
                  taps, vectors, {k, k + count}, windows);
      for (int64_t filter = own.begin; filter < own.end; filter += kFilters) {
        const int64_t rows = std::min(kFilters, own.end - filter);
        const int64_t channel = group * outputs + filter;
        Pixel* const sums = all_sums + (part < depth) * (filter - own.begin) * kMostVectors;
        // A sum in several parts has a run of just one panel.
        const TileProduct<float> product{
            {args.weight + channel * depth + k, filters, rows, terms, count, count},
            {reinterpret_cast<float*>(windows), pitch},
            {reinterpret_cast<float*>(sums), kMostVectors * kPixelLanes, kPixelLanes},
            int(vectors),
            k > 0};
        k + count < depth ? Multiply(product)
                          : finisher.MultiplyAndWrite(product, image, channel, pixels);
      }
    }
  });
}

MXOP_CPU_KERNEL(PlanarConvolution);

}  // namespace mxop
