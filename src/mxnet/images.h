// What the image operators share: their shapes, and the arguments `mean` and `std`.
#pragma once

#include <vector>

#include "mxnet/registry.h"
#include "ops/to_tensor.h"

namespace mxop {

std::vector<double> MeanOf(const nnvm::NodeAttrs& attrs);
std::vector<double> StdOf(const nnvm::NodeAttrs& attrs);

// Checks both, and then runs normalize's stock parser.
Parser MeanAndStdParser(Parser stock);

void CheckMeanAndStd(const nnvm::NodeAttrs& attrs, const mxnet::TShape& shape, int channel_axis);

// For an operator that turns images into float32 tensors.
mxnet::TShape TensorShape(const mxnet::TShape& image);
bool InferTensorShape(const nnvm::NodeAttrs& attrs, mxnet::ShapeVector* in,
                      mxnet::ShapeVector* out);
bool InferTensorType(const nnvm::NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out);

// Each calls `run` on the arguments of one pass.
using RunOnImages = std::function<void(const ToTensorArgs&)>;
void ImagesForward(const Call& call, const RunOnImages& run);
void ImagesBackward(const Call& call, const RunOnImages& run);
void ImagesForward(const GpuCall& call, const RunOnImages& run);
void ImagesBackward(const GpuCall& call, const RunOnImages& run);

// Takes the place of a stock GPU kernel, where none gives the right result.
void RefuseWithoutOurKernels(const nnvm::NodeAttrs& attrs, const mxnet::OpContext&,
                             const std::vector<mxnet::TBlob>&,
                             const std::vector<mxnet::OpReqType>& requests,
                             const std::vector<mxnet::TBlob>&);

}  // namespace mxop
