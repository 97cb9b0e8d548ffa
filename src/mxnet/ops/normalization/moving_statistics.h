// In which pass BatchNorm updates its moving statistics.
#pragma once

#include <nnvm/node.h>

namespace mxop {

// Reads MXOP_MOVING_STATISTICS, and throws std::runtime_error if its value is unknown.
void ReadMovingStatisticsSetting();

enum class Update {
  kForward,
  kBackward,  // in each one that runs in training mode
  kNever,
};

// For a training pass, which stock would or would not send through cuDNN.
Update ChooseUpdate(const nnvm::NodeAttrs& attrs, bool through_cudnn);

// Whether the layers of statistics_tracker.h update with the weight that reads them.
bool TracksNonAffineNorms();

}  // namespace mxop
