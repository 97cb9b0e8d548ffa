#pragma once

#include "ops/l2_normalization.h"
#include "src_cuda/device/elements.h"

namespace mxop::cuda {

template <class T>
struct L2Forward {
  L2ForwardFormula formula;
  T* norms;

  template <class S>
  MXOP_DEVICE void Publish(int64_t channel, const S* results) const {
    norms[channel] = Convert<T>(results[0]);
  }
};

struct L2Backward {
  L2BackwardFormula formula;

  MXOP_DEVICE void Publish(int64_t, const void*) const {}
};

}  // namespace mxop::cuda
