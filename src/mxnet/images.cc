#include "mxnet/images.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "mxnet/arguments.h"
#include "mxnet/arrays.h"

namespace mxop {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

namespace {

// Stock's parser needs commas, which a numpy array is printed without. The text is rewritten so
// that a saved graph opens without mxop.
void AddCommas(std::string& text) {
  std::string spaced = text, joined;
  std::replace_if(spaced.begin(), spaced.end(), [](char c) { return std::strchr("()[]", c); }, ' ');
  std::istringstream words(spaced);
  for (std::string word; words >> word;) joined += (joined.empty() ? "" : ", ") + word;
  if (joined != text) text = "(" + joined + ")";
}

ToTensorArgs ArgsFor(DType image_dtype, const TShape& image, const void* in, Output out) {
  const int height_axis = image.ndim() - 3, channel_axis = image.ndim() - 1;
  const int64_t pixels = Product(image, height_axis, channel_axis);
  return {image_dtype, Product(image, 0, height_axis), pixels, image[channel_axis], in, out};
}

void RunOnCpu(const Call& call, const NDArray& input, const NDArray& image,
              const RunOnImages& run) {
  const auto arranged = Arrangement::Apart(input, call.outputs[0], call.requests[0]);
  const Operands& operands = arranged.operands();
  run(ArgsFor(DTypeOf(image), image.shape(), operands.x, operands.out));
}

}  // namespace

std::vector<double> MeanOf(const NodeAttrs& attrs) { return Numbers(attrs, "mean", 0); }
std::vector<double> StdOf(const NodeAttrs& attrs) { return Numbers(attrs, "std", 1); }

Parser MeanAndStdParser(Parser stock) {
  return [stock](NodeAttrs* attrs) {
    MeanOf(*attrs);
    for (const double std : StdOf(*attrs)) {
      if (std::isinf(1 / std))
        Refuse(*attrs, "std must not be zero, but is ", attrs->dict.at("std"));
    }
    for (const char* name : {"mean", "std"}) {
      const std::string* text = FindArgument(*attrs, name);
      if (text && text->find(',') == std::string::npos) AddCommas(attrs->dict.at(name));
    }
    stock(attrs);
  };
}

void CheckMeanAndStd(const NodeAttrs& attrs, const TShape& shape, int channel_axis) {
  const int64_t channels = shape[channel_axis];
  for (const char* name : {"mean", "std"}) {
    const int64_t count = Numbers(attrs, name, 0).size();
    if (count != 1 && count != channels && channels != -1) {
      Refuse(attrs, name, " has ", count, " values, but data of shape ", shape,
             " needs one, or one for each of its ", channels, " channels");
    }
  }
}

TShape TensorShape(const TShape& image) {
  return image.ndim() == 3 ? TShape({image[2], image[0], image[1]})
                           : TShape({image[0], image[3], image[1], image[2]});
}

bool InferTensorShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const TShape& shape = in->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  if (shape.ndim() != 3 && shape.ndim() != 4) {
    Refuse(attrs, "data must have shape (H, W, C) or (N, H, W, C), but has shape ", shape);
  }
  AssignShape(attrs, "out", &out->front(), TensorShape(shape));
  return mxnet::shape_is_known(shape);
}

bool InferTensorType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  AssignDType(attrs, "out", &out->front(), mshadow::kFloat32);
  std::vector<int> unrelated{-1};
  return InferDataDType(attrs, in, &unrelated, true) != -1;
}

void ImagesForward(const Call& call, const RunOnImages& run) {
  RunOnCpu(call, call.inputs[0], call.inputs[0], run);
}

void ImagesBackward(const Call& call, const RunOnImages& run) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const NDArray& dx = call.outputs[0];
  RunOnCpu(call, call.Gradient(TensorShape(dx.shape()), mshadow::kFloat32), dx, run);
}

void ImagesForward(const GpuCall& call, const RunOnImages& run) {
  const mxnet::TBlob& x = call.inputs[0];
  run(ArgsFor(DTypeOf(x), x.shape_, DataOf(x), OutputOf(call.outputs[0], call.requests[0])));
}

void ImagesBackward(const GpuCall& call, const RunOnImages& run) {
  if (call.requests[0] == mxnet::kNullOp) return;
  const mxnet::TBlob& dx = call.outputs[0];
  const void* dy = DataOf(call.Gradient(TensorShape(dx.shape_), mshadow::kFloat32));
  run(ArgsFor(DTypeOf(dx), dx.shape_, dy, OutputOf(dx, call.requests[0])));
}

void RefuseWithoutOurKernels(const NodeAttrs& attrs, const mxnet::OpContext&,
                             const std::vector<mxnet::TBlob>&,
                             const std::vector<mxnet::OpReqType>& requests,
                             const std::vector<mxnet::TBlob>&) {
  if (requests[0] != mxnet::kNullOp) Refuse(attrs, "on a GPU, this needs mxop's kernels");
}

}  // namespace mxop
