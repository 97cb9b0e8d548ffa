#include "mxnet/ops/convolution/convolution.h"

#include "cpu/strided/strided.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/convolution/convolution_choice.h"

namespace mxop {
namespace {

using mxnet::TShape;

// The backward pass has dy, and then these inputs. Its outputs are their gradients.
enum Input { kData, kWeight, kBias };

constexpr char kMisfit[] = "its shapes do not fit its window";

struct ConvolutionPlan {
  Windows windows;
  std::optional<Algorithm> algorithm;  // none if the shapes do not fit the windows
};

// `data` is the index of the data among the call's inputs.
ConvolutionShape ShapeIn(const Call& call, int data, const Windows& windows) {
  return {windows, call.Input(data).shape, call.Input(data + kWeight).shape,
          data ? call.Input(0).shape : call.Result(0).shape, data == 0};
}

const ConvolutionPlan& PlanOf(const Call& call, int data) {
  return call.PlanFrom<ConvolutionPlan>([&]() -> ConvolutionPlan {
    const ConvolutionShape shape = ShapeIn(call, data, Windows(call.attrs));
    if (!shape.Fits(call.Input(data + kWeight).shape[0])) return {shape, {}};
    return {shape, ChooseAlgorithm(shape, shape.is_forward && !call.context.is_train)};
  });
}

bool Supports(const Call& call, int data) {
  if (!call.IsAllFloat32() || !HasWideVectors(call)) return false;
  const TShape &x = call.Input(data).shape, &y = data ? call.Input(0).shape : call.Result(0).shape;
  if (!HasChannelsFirst(call.attrs)) return call.Decline("it has its channels last");
  if (x.ndim() > 4) return call.Decline("it is 3-D");
  if (x.Size() == 0 || y.Size() == 0) return call.Decline("it is empty");
  if (y.ndim() != x.ndim()) return call.Decline(kMisfit);
  const auto& [windows, algorithm] = PlanOf(call, data);
  if (!algorithm) return call.Decline(kMisfit);
  const ConvolutionShape shape = ShapeIn(call, data, windows);
  const bool is_quick_backward = shape.columns.size <= 3 && shape.columns.stride > 1;
  if (shape.inputs == 1 && BlockOf(call, data) > 1 && shape.BlockInStock() > 1 &&
      (!data || is_quick_backward)) {
    return call.Decline(
        "stock runs this pass of a blocked depthwise one as fast as the memory allows");
  }
  return algorithm != Algorithm::kStock || call.Decline("stock's kernel is as fast for its shape");
}

void ConvolveOrGiveUp(Call& call, const ConvolutionShape& shape, const ConvolutionArgs& args) {
  if (!Convolve(call, shape, shape.groups, *PlanOf(call, !shape.is_forward).algorithm, args))
    call.GiveUp("a weight or its gradient is not finite");
}

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const ConvolutionShape shape = ShapeIn(call, 0, PlanOf(call, 0).windows);
  ConvolutionArgs args{};
  args.y = WriteImage(call, 0, shape.BlockInStock());
  args.x = ReadImage(call, kData);
  args.weight = call.ReadFloats(kWeight);
  if (call.input_count > kBias) args.epilogue.bias = call.ReadFloats(kBias);
  ConvolveOrGiveUp(call, shape, args);
}

void Backward(Call& call) {
  const ConvolutionShape shape = ShapeIn(call, 1, PlanOf(call, 1).windows);
  ConvolutionArgs args{};
  args.is_backward = true;
  args.dx = WriteImage(call, kData, shape.BlockInStock());
  args.dweight = call.Write(kWeight);
  args.x = ReadImage(call, 1 + kData);
  const Image& dy = args.y = ReadImage(call, 0);
  args.weight = call.ReadFloats(1 + kWeight);
  ConvolveOrGiveUp(call, shape, args);
  if (call.requests.size() <= kBias || !call.Wants(kBias)) return;
  Program program;
  StridedMap::Args sum(program);
  sum.space = {4, {dy.batch, dy.channels / dy.block, dy.pixels(), dy.block}};
  sum.input_count = sum.result_count = 1;
  sum.inputs[0] = {{dy.data}, DType::kFloat32, sum.space.DenseStrides()};
  sum.results[0] = {{call.Write(kBias), DType::kFloat32, {0, dy.block, 0, 1}}, program.Input(0)};
  call.Run<StridedMap>(sum);
}

void Define(Definition& definition) {
  definition.forward = Forward;
  definition.backward = Backward;
  definition.backward_data = 1;
  definition.supports = Supports;
  definition.blocked_in_stock = [](const Call&, int) { return true; };  // as BlockInStock says
  definition.stock_overwrites = true;
  definition.on_gpus = false;
}

const Registrar kConvolution(
    {.name = "Convolution",
     .backward = "_backward_Convolution",
     .define = Define,
     .traits = {.layouts = Layouts::kChooses, .has_weight = true, .is_layer = true}});
const Registrar kDeconvolution({.name = "Deconvolution",
                                .origin = Origin::kDescribed,
                                .traits = {.layouts = Layouts::kChooses, .has_weight = true}});

}  // namespace

bool HasChannelsFirst(const nnvm::NodeAttrs& attrs) {
  const std::string_view layout = Text(attrs, "layout");
  return !IsGiven(attrs, "layout") || layout.substr(0, 2) == "NC";
}

bool Convolve(Call& call, const Windows& windows, int64_t groups, Algorithm algorithm,
              ConvolutionArgs args) {
  bool has_given_up = false;
  args.groups = groups, args.rows = windows.rows, args.columns = windows.columns;
  args.has_given_up = &has_given_up;
  args.tile = algorithm == Algorithm::kLargeTiles ? 4 : 2;
  if (algorithm == Algorithm::kDirect) {
    call.Run<DirectConvolution>(args);
  } else if (algorithm == Algorithm::kPlanar) {
    call.Run<PlanarConvolution>(args);
  } else if (algorithm == Algorithm::kDots) {
    call.Run<DotConvolution>(args);
  } else {
    const cpu::InstructionSet widest = WidestSetFor({args.x, args.y, args.dx});
    algorithm == Algorithm::kNarrow ? call.Run<NarrowConvolution>(args, widest)
                                    : call.Run<WinogradConvolution>(args, widest);
  }
  return !has_given_up;
}

}  // namespace mxop
