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
  const int64_t vectors = grouping.vectors(), runs = DivideUp(y.pixels(), kRun);
  ParallelFor(y.batch * vectors * runs, threads, [&](int64_t task, int64_t end) {
    Pixel copy[kRun], scratch[kRun];
    for (; task < end; ++task) {
      const int64_t vector = task / runs % vectors, image = task / runs / vectors;
      const int64_t first = task % runs * kRun, count = std::min(kRun, y.pixels() - first);
      const Pixel* const sums = Plane(y, grouping, image, vector).Read(first, count, copy);
      finisher.Write(y, image, finisher.ChannelsOf(vector), first, count, const_cast<Pixel*>(sums),
                     scratch);
    }
  });
}

// The lanes are the pixels of one channel, so plain arrays need not be turned round.
void FinishChannels(const Image& y, const Epilogue& epilogue, int threads) {
  constexpr int64_t kPixels = kRun * kPixelLanes;
  const Finisher finisher(epilogue, Grouping::Whole(y.channels));
  const int64_t runs = DivideUp(y.pixels(), kPixels);
  ParallelFor(y.batch * y.channels * runs, threads, [&](int64_t task, int64_t end) {
    Pixel sums[kRun] = {}, addends[kRun] = {};
    Finisher::Channels all{-1, {}, {}, {}};
    for (; task < end; ++task) {
      const int64_t channel = task / runs % y.channels, lane = channel % kPixelLanes;
      if (all.vector != channel / kPixelLanes) all = finisher.ChannelsOf(channel / kPixelLanes);
      const int64_t first = task / runs * y.pixels() + task % runs * kPixels;
      const int64_t count = std::min(kPixels, y.pixels() - task % runs * kPixels);
      std::memcpy(sums, y.data + first, count * sizeof(float));
      if (epilogue.addend.data) {
        std::memcpy(addends, epilogue.addend.data + first, count * sizeof(float));
      }
      finisher.Apply(
          {0, Broadcast(all.scale[lane]), Broadcast(all.shift[lane]), Broadcast(all.slope[lane])},
          sums, addends, sums, DivideUp(count, kPixelLanes));
      std::memcpy(y.data + first, sums, count * sizeof(float));
    }
  });
}

}  // namespace

void ApplyEpilogue::Run(const Args& args, cpu::Context& context) {
  const auto& [y, epilogue] = args;
  const bool has_plain_rows = y.block == 1 && epilogue.addend.block == 1 && y.pixels() >= kRun / 2;
  (has_plain_rows ? FinishChannels : FinishPixels)(y, epilogue,
                                                   ThreadsFor(y.size(), context.threads));
}

MXOP_CPU_KERNEL(ApplyEpilogue);

}  // namespace mxop
