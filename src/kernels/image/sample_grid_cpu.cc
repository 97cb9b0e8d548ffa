#include "kernels/image/sample_grid.h"

#include <algorithm>
#include <cmath>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using V = Vec<float>;
using Indices = Vec<int32_t>;

constexpr int kCount = kLanes<float>;
constexpr int64_t kRun = 64;  // the vectors of samples that go through the channels together

// The four pixels round each of a vector of places: left and right above, and then below.
struct Corners {
  Corners() = default;

  Corners(const SampleGrid::Args& args, int64_t image, int64_t first, int64_t count) {
    const auto side = [&](int channel, int32_t length, V& part, Indices(&is_in)[2]) {
      const float* const from = args.grid.At(image, channel) + first;
      const V given = count < kCount ? Load<float>(from, Part{int(count)}) : Load<float>(from);
      const V place = (given + 1) * float(length - 1) / 2, low = Floor(place);
      const Indices is_near = (low >= -1) & (low < float(length)) & FirstLanes<V>(count);
      const Indices index = __builtin_convertvector(is_near ? low : V{} - 2, Indices);
      part = place - low, is_in[0] = (index >= 0) & (index < length);
      is_in[1] = (index >= -1) & (index < length - 1);
      return index;
    };
    Indices columns[2], rows[2];
    const int32_t width = args.x.width;
    const Indices corner =
        side(0, width, right, columns) + side(1, args.x.height, lower, rows) * width;
    for (int k = 0; k < 4; ++k) {
      is_inside[k] = columns[k % 2] & rows[k / 2];
      places[k] = is_inside[k] & (corner + (k % 2 + k / 2 * width));
    }
  }

  MXOP_INLINE V WeightOf(int k) const {
    return (k / 2 ? lower : 1 - lower) * (k % 2 ? right : 1 - right);
  }

  MXOP_INLINE V ValueOf(int k, const float* plane) const {
    return GatherWhere(is_inside[k], plane, places[k]);
  }

  Indices places[4], is_inside[4];
  V right, lower;  // the shares of those pixels
};

// Calls visit(corners, the number of their vector in the run, its first sample, extent, channel).
template <class Visitor>
MXOP_INLINE void ForEachSample(const SampleGrid::Args& args, int64_t image, int64_t first,
                               Range channels, Visitor&& visit) {
  Corners all[kRun];
  const int64_t count = std::min(kRun * kCount, args.y.pixels() - first);
  for (int64_t i = 0; i < count; i += kCount)
    all[i / kCount] = Corners(args, image, first + i, std::min<int64_t>(count - i, kCount));
  for (int64_t channel = channels.begin; channel < channels.end; ++channel) {
    ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      visit(all[i / kCount], i / kCount, first + i, extent, channel);
    });
  }
}

void Sample(const SampleGrid::Args& args, int64_t image, int64_t first) {
  const float* const x = args.x.At(image, 0);
  float* const y = args.y.At(image, 0);
  ForEachSample(args, image, first, {0, args.x.channels},
                [&](const Corners& at, int64_t, int64_t i, auto extent, int64_t c)
                    MXOP_INLINE_LAMBDA {
                      float* const to = y + c * args.y.pixels() + i;
                      V sum = args.y.adds ? Load<float>(to, extent) : V{};
                      Unrolled<4>([&](int k) MXOP_INLINE_LAMBDA {
                        sum += at.ValueOf(k, x + c * args.x.pixels()) * at.WeightOf(k);
                      });
                      Store<float>(to, sum, extent);
                    });
}

void AddGridGradient(const SampleGrid::Args& args, int64_t image, int64_t first) {
  const float *const x = args.x.At(image, 0), *const dy = args.y.At(image, 0);
  V sums[2][kRun] = {};
  ForEachSample(
      args, image, first, {0, args.x.channels},
      [&](const Corners& at, int64_t n, int64_t i, auto extent, int64_t c) MXOP_INLINE_LAMBDA {
        V v[4];
        Unrolled<4>([&](int k)
                        MXOP_INLINE_LAMBDA { v[k] = at.ValueOf(k, x + c * args.x.pixels()); });
        const V head = Load<float>(dy + c * args.y.pixels() + i, extent);
        sums[0][n] += head * ((v[1] - v[0]) * (1 - at.lower) + (v[3] - v[2]) * at.lower);
        sums[1][n] += head * ((v[2] - v[0]) * (1 - at.right) + (v[3] - v[1]) * at.right);
      });
  for (int k = 0; k < 2; ++k) {
    float* const to = args.dgrid.At(image, k) + first;
    const float scale = ((k ? args.x.height : args.x.width) - 1) / 2.f;
    for (int64_t i = 0; i < std::min(kRun * kCount, args.y.pixels() - first); ++i)
      to[i] += sums[k][i / kCount][i % kCount] * scale;
  }
}

// Samples may share a pixel, so they are added one at a time.
void AddImageGradient(const SampleGrid::Args& args, int64_t image, Range channels) {
  float* const dx = args.dx.At(image, 0);
  const float* const dy = args.y.At(image, 0);
  for (int64_t first = 0; first < args.y.pixels(); first += kRun * kCount) {
    ForEachSample(args, image, first, channels,
                  [&](const Corners& at, int64_t, int64_t i, auto extent, int64_t c)
                      MXOP_INLINE_LAMBDA {
                        float* const plane = dx + c * args.x.pixels();
                        const V head = Load<float>(dy + c * args.y.pixels() + i, extent);
                        for (int k = 0; k < 4; ++k) {
                          // One that is outside adds zero to the first pixel.
                          const V terms = at.is_inside[k] ? head * at.WeightOf(k) : V{};
                          for (int lane = 0; lane < kCount; ++lane)
                            plane[at.places[k][lane]] += terms[lane];
                        }
                      });
  }
}

}  // namespace

void SampleGrid::Run(const Args& args, cpu::Context& context) {
  const int threads = ThreadsFor(8 * args.y.size(), context.threads);
  const int64_t batch = args.y.batch, runs = DivideUp(args.y.pixels(), kRun * kCount);
  if (!args.is_backward) AdviseHugePages(args.y);
  ForEachTask(!args.is_backward || args.dgrid.data ? batch * runs : 0, threads,
              [&](int64_t task, int) {
                (args.is_backward ? AddGridGradient : Sample)(args, task / runs,
                                                              task % runs * kRun * kCount);
              });
  const int64_t parts = std::min(DivideUp(2 * threads, batch), args.x.channels);
  ForEachTask(args.dx.data ? batch * parts : 0, threads, [&](int64_t task, int) {
    AddImageGradient(args, task / parts, Range::Part(args.x.channels, parts, task % parts));
  });
}

MXOP_CPU_KERNEL(SampleGrid);

}  // namespace mxop
