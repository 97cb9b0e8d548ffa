#include "mxnet/ops/convolution/convolution.h"

#include "cpu/strided/strided.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/convolution/convolution_choice.h"

namespace mxop {
namespace {

using mxnet::TShape;

// The backward pass has dy, and then these inputs. Its outputs are their gradients.
enum Input { kData, kWeight, kBias };

constexpr char kMisfit[] = "its shapes do not fit its window";

struct ConvolutionPlan {
  ConvolutionShape shape;
  Choice choice;
};

// `data` is the index of the data among the call's inputs.
const TShape& ResultIn(const Call& call, int data) {
  return data ? call.Input(0).shape : call.Result(0).shape;
}

const ConvolutionPlan& PlanOf(const Call& call, int data) {
  return call.PlanFrom<ConvolutionPlan>([&]() -> ConvolutionPlan {
    const ConvolutionShape shape(Windows(call.attrs), call.Input(data).shape,
                                 call.Input(data + kWeight).shape, ResultIn(call, data));
    return {shape, shape.fits ? Choose(shape, data == 0, !call.context.is_train) : Choice()};
  });
}

bool Supports(const Call& call, int data) {
  const TShape &x = call.Input(data).shape, &y = ResultIn(call, data);
  if (!HasChannelsFirst(call.attrs)) return call.Decline("it has its channels last");
  if (x.Size() == 0 || y.Size() == 0) return call.Decline("it is empty");
  if (y.ndim() != x.ndim() || !PlanOf(call, data).shape.fits) return call.Decline(kMisfit);
  const auto& [shape, choice] = PlanOf(call, data);
  if (!data && call.Input(0).dtype == mshadow::kFloat64 && shape.IsWrongWithoutMkldnn())
    return true;
  if (!call.IsAllFloat32()) return false;
  if (!data && !UsesMkldnn() && shape.IsWrongWithoutMkldnn()) return true;
  if (!HasWideVectors(call)) return false;
  if (shape.has_target) return true;  // MKLDNN is not told the padding that follows from it
  if (data && call.Wants(kWeight) && shape.HasWrongGradientInMkldnn()) return true;
  if (data && call.Wants(kData) && shape.HasNoGradientInMkldnn()) return true;
  const Window across = shape.sides[2].window;
  if (shape.inputs == 1 && shape.groups > 1 && x.Size() > 1 << 20 && BlockOf(call, data) > 1 &&
      shape.BlockInStock(!data) > 1 && (!data || (across.size <= 3 && across.stride > 1))) {
    return call.Decline(
        "stock runs this pass of a large blocked depthwise one as fast as the memory allows");
  }
  const double gain = data && !call.Wants(kData)    ? choice.weight_gain
                      : data && call.Wants(kWeight) ? choice.data_gain + choice.weight_gain
                                                    : choice.data_gain;
  return gain + (BlockOf(call, data) > 1) * choice.unblocking > 0 ||
         call.Decline("stock's kernel is as fast for its shape");
}

// One product at a time.
void DeconvolveDoubles(Call& call, const ConvolutionShape& shape) {
  const Tensor result = call.Write(0);
  const auto read = [&](int input) {
    return static_cast<const double*>(call.Read(input, {}, Aliasing::kApart).data);
  };
  const double *data = read(kData), *weights = read(kWeight);
  const double* const bias = call.input_count > kBias ? read(kBias) : nullptr;
  const Side &rows = shape.sides[1], &columns = shape.sides[2];
  double* to = static_cast<double*>(result.data);
  for (int64_t plane = 0; plane < shape.batch * shape.x_channels(); ++plane, to += shape.x_pixels) {
    const int64_t channel = plane % shape.x_channels();
    for (int64_t i = 0; i < shape.x_pixels; ++i)
      to[i] = (result.adds() ? to[i] : 0) + (bias ? bias[channel] : 0);
    for (int64_t term = 0; term < shape.outputs * shape.taps; ++term) {
      const int64_t k = term / shape.taps, tap = term % shape.taps;
      const int64_t filter = channel / shape.inputs * shape.outputs + k;
      const double weight =
          weights[(filter * shape.inputs + channel % shape.inputs) * shape.taps + tap];
      const double* const from = data + (plane / shape.inputs * shape.outputs + k) * shape.y_pixels;
      const Side::Run down = rows.RunOf(tap / columns.window.size),
                      across = columns.RunOf(tap % columns.window.size);
      for (int64_t i = 0; i < down.count; ++i) {
        for (int64_t j = 0; j < across.count; ++j) {
          to[(down.input + i * rows.in_step()) * columns.inputs + across.input +
             j * columns.in_step()] +=
              weight * from[(down.output + i) * columns.outputs + across.output + j];
        }
      }
    }
  }
}

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const auto& [shape, choice] = PlanOf(call, 0);
  if (call.Input(0).dtype == mshadow::kFloat64) return DeconvolveDoubles(call, shape);
  ConvolutionArgs args{};
  // In prediction stock may leave the channels last. Its slices take that, and fail on blocks.
  const bool is_plain =
      choice.of_data == Algorithm::kThin ||
      !(call.context.is_train || (IsReplaced("copies") && IsReplaced("elementwise")));
  args.y = WriteImage(call, 0, is_plain ? 1 : shape.BlockInStock(true));
  args.x = ReadImage(call, kData);
  args.weight = call.ReadFloats(kWeight);
  // As stock does, where a prediction has reordered it.
  if (call.context.is_train && call.IsBlocked(kWeight))
    InputOf(call, kWeight).Reorder2DefaultAsync();
  if (call.input_count > kBias) args.epilogue.bias = call.ReadFloats(kBias);
  ConvolveData(call, shape, choice.of_data, args);
}

void Backward(Call& call) {
  const auto& [shape, choice] = PlanOf(call, 1);
  ConvolutionArgs args{};
  args.dx =
      WriteImage(call, kData, choice.of_data == Algorithm::kThin ? 1 : shape.BlockInStock(false));
  args.dweight = call.Write(kWeight);
  args.x = ReadImage(call, 1 + kData);
  const Image& dy = args.y = ReadImage(call, 0);
  args.weight = call.ReadFloats(1 + kWeight);
  ConvolveGradient(call, shape, choice.of_data, choice.of_weight, args);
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
const Registrar kDeconvolution(
    {.name = "Deconvolution",
     .backward = "_backward_Deconvolution",
     .define = Define,
     .traits = {.layouts = Layouts::kChooses, .has_weight = true, .is_layer = true}});

}  // namespace
}  // namespace mxop
