// Arrays with one value per channel, and work on them.
#pragma once

#include "src_cuda/device/job.h"

namespace mxop::cuda {

// Values that repeat after a period, or all count as `missing` if they are null.
template <class T>
struct Parameters {
  const T* values;
  Divisor period;
  int missing;

  Parameters(const void* values, int64_t period, int missing)
      : values(static_cast<const T*>(values)), period(period), missing(missing) {}

  MXOP_DEVICE Compute<T> operator[](int64_t channel) const {
    return values ? Convert<Compute<T>>(values[period.Divide(channel).remainder]) : missing;
  }
};

template <class T>
struct Results {
  T* values;

  template <class S>
  MXOP_DEVICE void Set(int64_t index, S value) const {
    values[index] = Convert<T>(value);
  }
};

template <class Task>
struct ForEach {
  int64_t count;
  Task task;

  MXOP_DEVICE void operator()() const {
    if (GridThread() < count) task(GridThread());
  }
};

}  // namespace mxop::cuda
