// Stock's ReLU, clip, leaky ReLU and PReLU, as the one rule of core/activation.h.
#pragma once

#include "mxnet/binding/call.h"

namespace mxop {

// `Activation` and `relu` are two operators, which differ on NaN.
enum class StockActivation { kActivation, kRelu, kClip, kLeaky, kPrelu };

// Which of them a node is, if a normalization may take it over.
std::optional<StockActivation> StockActivationOf(const nnvm::NodeAttrs& attrs);

// An Activation, and the numbers that it points to.
class ActivationArgs {
 public:
  // Bounds and a fixed slope come from the call's arguments. PReLU's slopes are input `slopes`.
  ActivationArgs(StockActivation kind, Call& call, Call::Array data, int slopes = -1);
  ActivationArgs(const ActivationArgs&) = delete;

  // Before and after a backward pass over `channels` channels, for PReLU.
  void AskForSlopeGradients(int64_t channels);
  void PutSlopeGradients(Output output) const;

  Activation activation = {};

 private:
  const DType dtype_;
  std::vector<double> slopes_;
  std::vector<double> slope_gradients_;
};

// dx from inputs 0 and 1, which are dy and x. The operands must come with an activation that has
// one slope.
void ActivationGradient(Call& call);

}  // namespace mxop
