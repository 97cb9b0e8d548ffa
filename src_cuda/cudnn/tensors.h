// Describes BatchNorm's data to cuDNN as four dimensions, whatever the axis, with no copy.
#pragma once

#include <memory>
#include <optional>

#include "core/view.h"
#include "src_cuda/runtime/libraries.h"

namespace mxop::cuda {

struct CudnnTensors {
  using Descriptor = std::unique_ptr<void, int (*)(Handle)>;

  // Empty if the shape is beyond cuDNN's limits, or cuDNN fails.
  static std::optional<CudnnTensors> Describe(const Cudnn& cudnn, const Operands& operands,
                                              bool training);

  Descriptor data;
  Descriptor parameters;
};

}  // namespace mxop::cuda
