#include "kernels/convolution/epilogue.h"

#include "cpu/gemm/epilogue.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {

namespace {

using namespace cpu;

constexpr int64_t kRun = 128;  // vectors, which stay in the nearest cache

// The lanes are channels.
void FinishPixels(const Image& y, const Epilogue& epilogue, int threads) {
  const Grouping grouping = Grouping::Whole(y.channels);
  const Finisher finisher(epilogue, grouping);
  // With channels last a vector's pixels lie far apart, and only a few share the cache well.
  const int64_t vectors = grouping.vectors(), side_by_side = y.block > 16 ? vectors : 1;
  const int64_t run = side_by_side > 1 ? 8 : kRun, runs = DivideUp(y.pixels(), run);
  std::vector<Finisher::Channels> channels;
  channels.reserve(vectors);
  for (int64_t vector = 0; vector < vectors; ++vector)
    channels.push_back(finisher.ChannelsOf(vector));
  ParallelFor(y.batch * vectors / side_by_side * runs, threads, [&](int64_t task, int64_t end) {
    Pixel copy[kRun], scratch[kRun];
    for (; task < end; ++task) {
      const int64_t start = task / runs * side_by_side, image = start / vectors;
      const int64_t first = task % runs * run, count = std::min(run, y.pixels() - first);
      for (int64_t k = 0, vector = start % vectors; k < side_by_side; ++k, ++vector) {
        const Pixel* const sums = Plane(y, grouping, image, vector).Read(first, count, copy);
        finisher.Write(y, image, channels[vector], first, count, const_cast<Pixel*>(sums), scratch);
      }
    }
  });
}

// The lanes are the pixels of one channel, so plain arrays need not be turned round.
void FinishChannels(const Image& y, const Epilogue& epilogue, int threads) {
  constexpr int64_t kPixels = kRun * kPixelLanes;
  const PlainFinisher finisher(epilogue, y);
  const int64_t runs = DivideUp(y.pixels(), kPixels);
  ParallelFor(y.batch * y.channels * runs, threads, [&](int64_t task, int64_t end) {
    Pixel sums[kRun] = {}, scratch[kRun];
    for (; task < end; ++task) {
      const int64_t plane = task / runs, first = task % runs * kPixels;
      const Range pixels{first, std::min(first + kPixels, y.pixels())};
      std::memcpy(sums, y.data + plane * y.pixels() + first, pixels.size() * sizeof(float));
      finisher.Write(plane / y.channels, plane % y.channels, pixels, sums, scratch);
    }
  });
}

}  // namespace

void ApplyEpilogue::Run(const Args& args, cpu::Context& context) {
  auto [y, epilogue] = args;
  if (y.pixels() == 1) y = y.AsRows(), epilogue.addend = epilogue.addend.AsRows();
  const bool has_plain_rows = y.block == 1 && epilogue.addend.block == 1 && y.pixels() >= kRun / 2;
  (has_plain_rows ? FinishChannels : FinishPixels)(y, epilogue,
                                                   ThreadsFor(y.size(), context.threads));
}

MXOP_CPU_KERNEL(ApplyEpilogue);

}  // namespace mxop
