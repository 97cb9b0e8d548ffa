// normalize, to_tensor, and the two in one.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/image/images.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/sweeps.h"

namespace mxop {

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

std::vector<double> MeanOf(const NodeAttrs& attrs) { return Numbers(attrs, "mean", 0); }
std::vector<double> StdOf(const NodeAttrs& attrs) { return Numbers(attrs, "std", 1); }

// Checks both, and then runs normalize's stock parser.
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

int ChannelAxis(const TShape& shape) { return shape.ndim() - 3; }

bool InferNormalizedShape(const NodeAttrs& attrs, mxnet::ShapeVector* in, mxnet::ShapeVector* out) {
  const TShape& shape = in->front();
  if (!mxnet::ndim_is_known(shape)) return false;
  if (shape.ndim() != 3 && shape.ndim() != 4) {
    Refuse(attrs, "data must have shape (C, H, W) or (N, C, H, W), but has shape ", shape);
  }
  CheckMeanAndStd(attrs, shape, ChannelAxis(shape));
  AssignShape(attrs, "out", &out->front(), shape);
  return true;
}

bool InferNormalizedType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out) {
  return InferDataDType(attrs, in, out, true) != -1;
}

bool InferNormalizedTensorShape(const nnvm::NodeAttrs& attrs, mxnet::ShapeVector* in,
                                mxnet::ShapeVector* out) {
  const bool known = InferTensorShape(attrs, in, out);
  const mxnet::TShape& shape = in->front();
  if (mxnet::ndim_is_known(shape)) CheckMeanAndStd(attrs, shape, shape.ndim() - 1);
  return known;
}

// A gradient has no mean.
struct Scaling {
  std::vector<double> mean;
  std::vector<double> std;

  static Scaling Forward(const Call& call) { return {MeanOf(call.attrs), StdOf(call.attrs)}; }
  static Scaling Backward(const Call& call) { return {{0}, StdOf(call.attrs)}; }

  MeanStdLists lists() const {
    return {mean.data(), int64_t(mean.size()), std.data(), int64_t(std.size())};
  }
};

void RunNormalize(Call& call, const Scaling& scaling) {
  if (!call.Wants(0)) return;
  const TShape& shape = call.Result(0).shape;
  call.Run<Normalize>(
      {PlainOperands(call, AxisView(shape, ChannelAxis(shape)), 0, 0), scaling.lists()});
}

void RunTranspose(Call& call, bool backward, const Scaling& scaling = {}) {
  if (!call.Wants(0)) return;
  const auto [image, dtype] = backward ? call.Result(0) : call.Input(0);
  if (backward) call.CheckGradient(TensorShape(image), mshadow::kFloat32);
  const int height_axis = image.ndim() - 3, channel_axis = image.ndim() - 1;
  const Output out = call.Write(0);
  const void* in = call.Read(0, {}, Aliasing::kApart).data;
  call.Run<Transpose>({backward, DType(dtype), Product(image, 0, height_axis),
                       Product(image, height_axis, channel_axis), image[channel_axis], in, out,
                       scaling.lists()});
}

// Takes the place of a stock GPU kernel, where none gives the right result.
void RefuseWithoutOurKernels(const NodeAttrs& attrs, const mxnet::OpContext&,
                             const std::vector<mxnet::TBlob>&,
                             const std::vector<mxnet::OpReqType>& requests,
                             const std::vector<mxnet::TBlob>&) {
  if (requests[0] != mxnet::kNullOp) Refuse(attrs, "on a GPU, this needs mxop's kernels");
}

// Stock's GPU kernels would return garbage for what only our shape check lets through.
mxnet::FCompute WithStockLimits(const mxnet::FCompute& kernel, const mxnet::FInferShape& check) {
  if (!kernel) return nullptr;
  return [=](const NodeAttrs& attrs, const auto& context, const auto& inputs, const auto& requests,
             const auto& outputs) {
    mxnet::ShapeVector in{inputs[0].shape_}, out{inputs[0].shape_};
    check(attrs, &in, &out);
    kernel(attrs, context, inputs, requests, outputs);
  };
}

void DefineNormalize(Definition& definition) {
  definition.stock_gpu_forward =
      WithStockLimits(definition.stock_gpu_forward, definition.infer_shape);
  definition.parse = MeanAndStdParser(definition.parse);
  definition.infer_shape = InferNormalizedShape;
  definition.infer_type = InferNormalizedType;
  definition.forward = [](Call& call) { RunNormalize(call, Scaling::Forward(call)); };
  definition.backward = [](Call& call) {
    if (!call.Wants(0)) return;
    call.CheckGradient(call.Input(1).shape, call.Input(1).dtype);
    RunNormalize(call, Scaling::Backward(call));
  };
}

void DefineToTensor(Definition& definition) {
  definition.infer_shape = InferTensorShape;
  definition.infer_type = InferTensorType;
  definition.forward = [](Call& call) { RunTranspose(call, false); };
  definition.backward = [](Call& call) { RunTranspose(call, true); };
  // Stock's gradient is a plain copy, which is wrong.
  if (definition.stock_gpu_forward) definition.stock_gpu_backward = RefuseWithoutOurKernels;
}

void DefineToNormalizedTensor(Definition& definition) {
  definition.parse = MeanAndStdParser(definition.parse);
  definition.works_in_place = false;
  definition.infer_shape = InferNormalizedTensorShape;
  definition.infer_type = InferTensorType;
  definition.forward = [](Call& call) { RunTranspose(call, false, Scaling::Forward(call)); };
  definition.backward = [](Call& call) { RunTranspose(call, true, Scaling::Backward(call)); };
  if (!definition.stock_gpu_forward) return;
  definition.stock_gpu_forward = definition.stock_gpu_backward = RefuseWithoutOurKernels;
}

}  // namespace

const Registrar kNormalize(
    {.name = "_image_normalize",
     .backward = "_backward_image_normalize",
     .define = DefineNormalize,
     .explicit_name = "mxop_normalize",
     .description =
         "Computes (data - mean) / std on images of shape (C, H, W) or (N, C, H, W), like\n"
         "image.normalize.\n\n"
         "mean and std each hold one value or one per channel, for any number of channels."});

const Registrar kToTensor(
    {.name = "_image_to_tensor",
     .backward = "_backward_image_to_tensor",
     .define = DefineToTensor,
     .explicit_name = "mxop_to_tensor",
     .description =
         "Turns images of shape (H, W, C) or (N, H, W, C) into float32 tensors of shape (C, H, W)\n"
         "or (N, C, H, W), divided by 255, like image.to_tensor."});

const Registrar kToNormalizedTensor(
    {.name = "_image_normalize",
     .backward = "_backward_image_normalize",
     .define = DefineToNormalizedTensor,
     .origin = Origin::kBorrows,
     .explicit_name = "mxop_to_normalized_tensor",
     .description =
         "Does image.to_tensor and then image.normalize, in one pass.\n\n"
         "Turns images of shape (H, W, C) or (N, H, W, C) into float32 tensors of shape (C, H, W)\n"
         "or (N, C, H, W) that hold (data / 255 - mean) / std. mean and std each hold one value "
         "or\n"
         "one per channel."});

}  // namespace mxop
