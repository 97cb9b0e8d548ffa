// In which pass BatchNorm updates its moving statistics.
#pragma once

#include <mxnet/c_api.h>
#include <mxnet/op_attr_types.h>

namespace mxop {

// Reads MXOP_MOVING_STATISTICS, and throws std::runtime_error if its value is unknown.
void ReadMovingStatisticsSetting();

// What the choice depends on, for one forward pass.
struct BatchNormPass {
  const nnvm::NodeAttrs& attrs;
  const mxnet::OpContext& context;
  bool on_gpu;
  bool through_cudnn;  // in stock
  bool saves_moments;  // something reads both hidden outputs, as a backward pass does
  const void* gamma;   // null if it is fixed
  const void* beta;
};

enum class Update {
  kForward,
  kForwardUnbiased,  // as cuDNN does for stock
  kBackward,         // if there is one, and it runs in training mode
  kNever,
};

// For a pass that `changes` the statistics if it is allowed to. May print the one warning.
Update ChooseUpdate(const BatchNormPass& pass, bool changes);

// Whether a backward pass can follow.
bool IsRecorded(const BatchNormPass& pass);

// A kernel cannot tell a frozen parameter from any other array, so src/python/frozen_layers.py
// says which is which.
enum class Role { kLearns, kFrozen, kConstant };

// Returns nonzero if an earlier operation on the array failed, as the C API does.
int SetRole(NDArrayHandle parameter, Role role);

}  // namespace mxop
