#include "kernels/product/sparse_product.h"

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using Args = MultiplySparse::Args;

constexpr int kVectors = 4;           // of a row's sums, which stay in registers
constexpr int64_t kPlacesAhead = 12;  // by which the rows that they pick are prefetched
constexpr int64_t kTasksOfAThread = 8;

// kCount vectors of one row of the result, from the column `first` on.
template <int kCount, class Extent>
MXOP_INLINE void SumRows(const Args& args, int64_t row, int64_t first, Extent extent) {
  const int64_t last = args.starts[args.rows] - 1;
  const auto picked = [&](int64_t at) MXOP_INLINE_LAMBDA {
    return args.dense + args.places[at] * args.width + first;
  };
  Vec<float> sums[kCount] = {};
  for (int64_t at = args.starts[row]; at < args.starts[row + 1]; ++at) {
    const float *const from = picked(at), *const ahead = picked(std::min(at + kPlacesAhead, last));
    Unrolled<kCount>([&](int j) MXOP_INLINE_LAMBDA {
      __builtin_prefetch(ahead + j * kLanes<float>);
      sums[j] += args.values[at] * Load<float>(from + j * kLanes<float>, extent);
    });
  }
  Unrolled<kCount>([&](int j) MXOP_INLINE_LAMBDA {
    float* const to =
        static_cast<float*>(args.result.data) + row * args.width + first + j * kLanes<float>;
    Store<float>(to, args.result.adds() ? Load<float>(to, extent) + sums[j] : sums[j], extent);
  });
}

void Multiply(const Args args, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    int64_t first = 0;
    for (; args.width - first >= kVectors * kLanes<float>; first += kVectors * kLanes<float>)
      SumRows<kVectors>(args, row, first, Whole());
    ForEachVector<float>(args.width - first, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      SumRows<1>(args, row, first + i, extent);
    });
  }
}

// The compiler ends it with narrower vectors. A masked store would hold up the next load.
MXOP_INLINE void AddTo(float* __restrict to, float value, const float* __restrict from,
                       int64_t width) {
  for (int64_t i = 0; i < width; ++i) to[i] += value * from[i];
}

// Writes a band of the result's rows, and looks through all the places for those in it.
void MultiplyTransposed(const Args args, Range band) {
  float* const result = static_cast<float*>(args.result.data);
  const int64_t width = args.width;
  const auto is_own = [&](int64_t place) { return place >= band.begin && place < band.end; };
  if (!args.result.adds()) std::fill_n(result + band.begin * width, band.size() * width, 0.f);
  for (int64_t row = 0, at = 0; row < args.rows; ++row) {
    const float* const from = args.dense + row * width;
    for (; at < args.starts[row + 1]; ++at) {
      if (!is_own(args.places[at])) continue;
      AddTo(result + args.places[at] * width, args.values[at], from, width);
    }
  }
}

}  // namespace

void MultiplySparse::Run(const Args& args, cpu::Context& context) {
  const int64_t rows = args.is_transposed ? args.columns : args.rows;
  const int64_t work = args.starts[args.rows] * (args.width / 4 + 2) + rows * args.width;
  const int threads = ThreadsFor(work, context.threads);
  const int64_t tasks = args.is_transposed ? threads : threads * kTasksOfAThread;
  ForEachTask(tasks, threads, [&](int64_t task, int) {
    (args.is_transposed ? MultiplyTransposed : Multiply)(args, Range::Part(rows, tasks, task));
  });
}

MXOP_CPU_KERNEL(MultiplySparse);

}  // namespace mxop
