// Means and standard deviations that come from the host.
#pragma once

#include "core/backend.h"
#include "src_cuda/device/job.h"

namespace mxop::cuda {

// The values for a usual image travel with the kernel's arguments.
struct MeanStdTable {
  static constexpr int kFew = 4;
  MeanStd few[kFew];    // the last also stands for every later channel
  const MeanStd* many;  // null, or one per channel

  MXOP_DEVICE MeanStd At(int64_t channel) const {
    if (many) return many[channel];
    MeanStd found = few[kFew - 1];
    MXOP_UNROLL
    for (int i = 0; i < kFew - 1; ++i) {
      // Read in any case, or NVRTC 11.2 chooses by address, from a copy in local memory.
      const double mean = few[i].mean, std = few[i].std;
      found.mean = channel == i ? mean : found.mean;
      found.std = channel == i ? std : found.std;
    }
    return found;
  }
};

// A copy from the host's memory would wait, and could not be part of a CUDA graph.
struct FillMeanStdTable {
  static constexpr int kMost = 250;
  MeanStd values[kMost];
  MeanStd* table;
  unsigned count;

  MXOP_DEVICE void operator()() const {
    if (threadIdx.x < count) table[threadIdx.x] = values[threadIdx.x];
  }
};

// Truncation makes the last bit visible, so this divides in float32 exactly as stock MXNet does.
template <class T>
struct DivideIntegers {
  MeanStdTable table;
  Channels channels;
  const T* x;
  Output out;

  MXOP_DEVICE void operator()() const {
    const int64_t i = GridThread();
    if (i >= channels.count * channels.size()) return;
    const MeanStd given =
        table.At(channels.width.Divide(channels.run.Divide(i).quotient).remainder);
    // Through int64, so that a value out of range wraps.
    out.Put<T>(i, T(int64_t((x[i] - float(given.mean)) / float(given.std))));
  }
};

}  // namespace mxop::cuda
