#include "mxnet/graph/layer.h"

#include "kernels/convolution/epilogue.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/weight_layouts.h"
#include "mxnet/ops/convolution/convolution_choice.h"
#include "mxnet/ops/convolution/dense_choice.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TShape;
using nnvm::NodeAttrs;

// An array in the shape of the layer's output, or of its data.
Image Read(Call& call, const Layer& layer, int input, int64_t channels) {
  if (!layer.is_dense) return ReadImage(call, input);
  return RowsOf(call.Read(input, {}, Aliasing::kApart), call.Input(input).shape.Size(), channels);
}

Image Write(Call& call, const Layer& layer, int64_t channels, const Layout& layout) {
  if (!layer.is_dense) return WriteImage(call, 0, layout);
  return RowsOf(call.Write(0), call.Result(0).shape.Size(), channels);
}

// All but its bias. Take it after the output.
Epilogue EpilogueOf(Call& call, const Layer& layer, int64_t channels) {
  Epilogue epilogue = layer.epilogue;
  if (layer.has_norm) {
    const std::vector<int>& given = layer.members[1].operands;
    epilogue.norm = {layer.fixes_gamma ? nullptr : call.ReadFloats(given[1]),
                     call.ReadFloats(given[2]), call.ReadFloats(given[3]),
                     call.ReadFloats(given[4]), layer.eps};
  }
  if (layer.slopes >= 0) {
    epilogue.slopes = call.ReadFloats(layer.slopes);
    if (call.Input(layer.slopes).shape.Size() == 1)
      epilogue.slope = *std::exchange(epilogue.slopes, nullptr);
  }
  if (layer.addend >= 0) epilogue.addend = Read(call, layer, layer.addend, channels);
  return epilogue;
}

// Runs the layer's own operator, which is mostly stock's kernel, and then the other members.
void RunUnfused(Call& call, const Layer& layer, int64_t channels) {
  const auto& [node, own] = layer.members[0];
  const CpuArrays arrays = ArraysOf(call);
  std::vector<NDArray> operands;
  for (const int operand : own) operands.push_back(arrays.inputs[operand]);
  mxnet::OpContext context = call.context;
  context.is_train = !AllowReordering(operands[1]);  // in which mode stock reorders a copy
  layer.unfused(node->attrs, context, operands, arrays.requests, arrays.outputs);
  const NDArray& y = arrays.outputs[0];
  const bool has_epilogue = layer.members.size() > 1;
  call.may_write_blocked |= layer.follows_stock && layer.keeps_layout &&
                            (!has_epilogue || (y.shape().ndim() == 4 && channels % 16 == 0));
  const Layout layout =
      call.may_write_blocked && y.IsMKLDNNData() ? ImageLayout(LayoutOf(y), y.shape()) : Layout();
  if (layout.plain() && (has_epilogue || !call.may_write_blocked)) PlainOutput(y, mxnet::kWriteTo);
  if (!has_epilogue) return;
  const Image sums = Write(call, layer, channels, layout);
  call.Run<ApplyEpilogue>({sums, EpilogueOf(call, layer, channels)}, WidestSetFor({sums}));
}

ConvolutionArgs ArgsOf(Call& call, const Layer& layer, int64_t channels, const Layout& layout) {
  const Image y = Write(call, layer, channels, layout);
  ConvolutionArgs args = ParametersOf(call, layer, channels);
  args.y = y, args.x = Read(call, layer, layer.data(), call.Input(layer.weight()).shape[1]);
  return args;
}

void RunDense(Call& call, const Layer& layer) {
  const TShape& weight = call.Input(layer.members[0].operands[1]).shape;
  const int64_t rows = call.Result(0).shape.Size() / weight[0];
  const Algorithm algorithm =
      ChooseForDenseLayer({rows, weight[1], weight[0]}, layer.members.size() > 1);
  if (algorithm == Algorithm::kStock) return RunUnfused(call, layer, weight[0]);
  ConvolveRows(call, algorithm, ArgsOf(call, layer, weight[0], {}));
}

void RunConvolution(Call& call, const Layer& layer, bool hides_output) {
  const std::vector<int>& own = layer.members[0].operands;
  const TShape &data = call.Input(own[0]).shape, &result = call.Result(0).shape;
  const ConvolutionShape shape(layer.windows, data, call.Input(own[1]).shape, result);
  int64_t block = BlockOfOutput(call, shape, hides_output);
  const bool reads_blocks = !ImageLayout(call.LayoutOfInput(own[0]), data).plain();
  const bool adds_blocks = layer.addend >= 0 && call.IsBlocked(layer.addend);
  const Algorithm algorithm =
      !shape.fits ? Algorithm::kStock
                  : ChooseForFusedLayer(
                        shape, {reads_blocks, adds_blocks, layer.members.size() > 1,
                                MayBeReordered(InputOf(call, own[1])),
                                !reads_blocks && !adds_blocks && !(hides_output && block > 1)});
  if (algorithm == Algorithm::kStock) return RunUnfused(call, layer, result[1]);
  if (algorithm == Algorithm::kPlanar || algorithm == Algorithm::kThin) block = 1;
  ConvolveData(call, shape, algorithm, ArgsOf(call, layer, result[1], InBlocks(result, block)));
}

}  // namespace

Role RoleOf(const NodeAttrs& attrs) {
  if (!attrs.op || !IsReplaced(attrs.op->name)) return Role::kNone;
  if (TraitsOf(attrs).is_layer && HasChannelsFirst(attrs)) return Role::kLayer;
  if (attrs.op->name == "BatchNorm") return Role::kNorm;
  const std::optional<Elementwise> map = Elementwise::Of(attrs);
  return map && map->operands.size() < 3 ? Role::kMap : Role::kNone;
}

bool SuitsLayer(const NodeAttrs& member, const mxnet::ShapeVector& operands, const NodeAttrs& layer,
                const TShape& output) {
  const int channels = IsDense(layer) ? output.ndim() - 1 : 1;
  const Role role = RoleOf(member);
  if (role == Role::kLayer) {
    const std::vector<int64_t> pads = Integers(member, "pad");
    return operands[0].Size() > 0 && output.Size() > 0 && output.ndim() <= 5 &&
           std::all_of(pads.begin(), pads.end(), [](int64_t pad) { return pad >= 0; });
  }
  if (role == Role::kNorm) return Axis(member, output, 1) == channels;
  if (operands[0] != output) return false;
  if (!IsPrelu(*Elementwise::Of(member))) return operands.back() == output;
  return operands[1].Size() == 1 || (channels == 1 && operands[1] == TShape(1, output[1]));
}

void RunLayer(Call& call, const Layer& layer, bool hides_output) {
  layer.is_dense ? RunDense(call, layer) : RunConvolution(call, layer, hides_output);
}

int64_t BlockOfOutput(const Call& call, const ConvolutionShape& shape, bool hides_output) {
  int64_t block = hides_output             ? WidestBlock()
                  : call.may_write_blocked ? shape.BlockInStock(true)
                                           : 1;
  while (call.Result(0).shape[1] % block) block = block > 8 ? block / 2 : 1;
  return block;
}

ConvolutionArgs ParametersOf(Call& call, const Layer& layer, int64_t channels) {
  const std::vector<int>& own = layer.members[0].operands;
  ConvolutionArgs args{};
  args.weight = call.ReadFloats(own[1]);
  // Stock's kernels leave a weight in their own layout, which would be copied here at each call.
  if (call.IsBlocked(own[1])) KeepPlain(InputOf(call, own[1]));
  args.epilogue = EpilogueOf(call, layer, channels);
  if (own.size() > 2) args.epilogue.bias = call.ReadFloats(own[2]);
  return args;
}

}  // namespace mxop
