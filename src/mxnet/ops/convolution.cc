// Convolution on a CPU. The shapes alone decide which calls are ours, so runs repeat.
#include "ops/convolution.h"

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/images.h"
#include "mxnet/binding/registry.h"
#include "ops/strided.h"

namespace mxop {
namespace {

using mxnet::TShape;

// The backward pass has dy, and then these inputs. Its outputs are their gradients.
enum Input { kData, kWeight, kBias };

enum class Algorithm { kStock, kNarrow, kSmallTiles, kLargeTiles };

struct Geometry {
  // `data` is the index of the data among the call's inputs.
  Geometry(const Call& call, int data)
      : is_forward(data == 0),
        x(call.Input(data).shape),
        y(data ? call.Input(0).shape : call.Result(0).shape),
        inputs(call.Input(data + kWeight).shape[1]),
        groups(x[1] / std::max<int64_t>(inputs, 1)),
        outputs(y[1] / std::max<int64_t>(groups, 1)) {
    const auto size = PairOf(call.attrs, "kernel", 1), stride = PairOf(call.attrs, "stride", 1);
    const auto pad = PairOf(call.attrs, "pad", 0), dilation = PairOf(call.attrs, "dilate", 1);
    rows = {size[0], stride[0], pad[0], dilation[0]};
    columns = {size[1], stride[1], pad[1], dilation[1]};
  }

  // MXNet lets users pass any array to backward().
  bool Fits(int64_t filters) const {
    const auto fits = [&](Window window, int axis) {
      const int64_t room = x[axis] + 2 * window.pad - (window.size - 1) * window.dilation - 1;
      return window.pad >= 0 && room >= 0 && y[axis] == room / window.stride + 1;
    };
    return y[0] == x[0] && y[1] == filters && fits(columns, x.ndim() - 1) &&
           (x.ndim() == 3 || fits(rows, 2));
  }

  // Of stock's y, or else of its dx. MKLDNN uses the widest blocks that no group has to share.
  int64_t BlockInStock() const {
    const bool is_depthwise = groups > 1 && inputs == 1 && outputs == 1;
    for (int64_t block = WidestBlock(); block >= 8; block /= 2) {
      if (is_depthwise ? groups % block == 0 : inputs % block == 0 && outputs % block == 0) {
        return IsBlockedInStock(is_depthwise) ? block : 1;
      }
    }
    return 1;
  }

  // MKLDNN's kernels for blocks leave some windows to one for plain arrays.
  bool IsBlockedInStock(bool is_depthwise) const {
    for (const Window window : {rows, columns}) {
      if (window.pad > std::min<int64_t>((window.size - 1) / 2 * window.dilation, 3)) return false;
      const int64_t pad_of_dy = (window.size - 1) * window.dilation - window.pad;
      if (!is_forward && window.dilation > 1 && (is_depthwise || pad_of_dy > 3)) return false;
    }
    return !is_depthwise || x.ndim() == 4;
  }

  Algorithm Choose() const {
    const int64_t widest_group =
        cpu::ActiveInstructionSet() == cpu::InstructionSet::baseline ? 4 : 8;
    const bool is_full_block =
        inputs == 8 && outputs == 8 && WidestBlock() > 1;  // where stock is good
    if (groups > 1 && std::max(inputs, outputs) <= widest_group && !is_full_block) {
      // Ours would not read a dy whose window is all padding, and so would miss a NaN there.
      const auto reads_all = [](Window each) {
        return each.pad <= (each.size - 1) * each.dilation;
      };
      return is_forward || (reads_all(rows) && reads_all(columns)) ? Algorithm::kNarrow
                                                                   : Algorithm::kStock;
    }
    if (x.ndim() != 4 || rows.size != 3 || columns.size != 3 || rows.stride != 1 ||
        columns.stride != 1) {
      return Algorithm::kStock;
    }
    // With fewer channels the transforms cost more than they save.
    if (std::min(inputs, outputs) < 8 || std::max(inputs, outputs) == 8) return Algorithm::kStock;
    // Large tiles would round over three times as much as stock where its sums are short: with few
    // channels, with few pixels in the weights' gradient, and in its kernel for plain arrays.
    const int64_t pixels = y[0] * y[2] * y[3];
    const bool may_be_large = std::min(inputs, outputs) >= 16 && inputs % 8 == 0 &&
                              outputs % 8 == 0 && (is_forward || pixels >= 160);
    const int tile = may_be_large && CostWithTiles(4) < CostWithTiles(2) ? 4 : 2;
    if (CostWithTiles(tile) > 8 * pixels) return Algorithm::kStock;
    return tile == 4 ? Algorithm::kLargeTiles : Algorithm::kSmallTiles;
  }

  // In multiplications for each pair of channels, of which stock takes 9 for each pixel.
  int64_t CostWithTiles(int side) const {
    const auto tiles = [&](int64_t length, int64_t dilation) {
      return length / (side * dilation) * dilation + std::min(length % (side * dilation), dilation);
    };
    const int64_t of_weights = 40 + 15 * side;  // to read and transform them
    return (side + 2) * (side + 2) * y[0] * tiles(y[2], rows.dilation) *
               tiles(y[3], columns.dilation) +
           of_weights;
  }

  const bool is_forward;
  const TShape &x, &y;
  const int64_t inputs, groups, outputs;  // the channels are those of one group
  Window rows, columns;
};

bool Supports(const Call& call, int data) {
  if (!call.IsAllFloat32() || !HasWideVectors(call)) return false;
  const TShape &x = call.Input(data).shape, &y = data ? call.Input(0).shape : call.Result(0).shape;
  const std::string_view layout = Text(call.attrs, "layout");
  if (x.ndim() > 4 || y.ndim() != x.ndim() || x.Size() == 0 || y.Size() == 0 ||
      (IsGiven(call.attrs, "layout") && layout != "NCHW" && layout != "NCW")) {
    return call.Decline("it is empty, has three dimensions, or has its channels last");
  }
  const Geometry geometry(call, data);
  const bool is_quick_backward = geometry.columns.size <= 3 && geometry.columns.stride > 1;
  if (geometry.inputs == 1 && BlockOf(call, data) > 1 && geometry.BlockInStock() > 1 &&
      (geometry.is_forward || is_quick_backward)) {
    return call.Decline(
        "stock runs this pass of a blocked depthwise one as fast as the memory allows");
  }
  return (geometry.Choose() != Algorithm::kStock &&
          geometry.Fits(call.Input(data + kWeight).shape[0])) ||
         call.Decline("stock's kernel is as fast for its shape");
}

const float* ReadFloats(Call& call, int input) {
  return static_cast<const float*>(call.Read(input, {}, Aliasing::kApart).data);
}

void Convolve(Call& call, const Geometry& geometry, ConvolutionArgs args) {
  bool has_given_up = false;
  args.groups = geometry.groups, args.rows = geometry.rows, args.columns = geometry.columns;
  args.has_given_up = &has_given_up;
  const cpu::InstructionSet widest = WidestSetFor({args.x, args.y, args.dx});
  const Algorithm algorithm = geometry.Choose();
  args.tile = algorithm == Algorithm::kLargeTiles ? 4 : 2;
  algorithm == Algorithm::kNarrow ? call.Run<NarrowConvolution>(args, widest)
                                  : call.Run<WinogradConvolution>(args, widest);
  if (has_given_up) call.GiveUp("a weight or its gradient is not finite");
}

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const Geometry geometry(call, 0);
  ConvolutionArgs args{};
  args.y = WriteImage(call, 0, geometry.BlockInStock());
  args.x = ReadImage(call, kData);
  args.weight = ReadFloats(call, kWeight);
  if (call.input_count > kBias) args.bias = ReadFloats(call, kBias);
  Convolve(call, geometry, args);
}

void Backward(Call& call) {
  const Geometry geometry(call, 1);
  ConvolutionArgs args{};
  args.is_backward = true;
  args.dx = WriteImage(call, kData, geometry.BlockInStock());
  args.dweight = call.Write(kWeight);
  args.x = ReadImage(call, 1 + kData);
  const Image& dy = args.y = ReadImage(call, 0);
  args.weight = ReadFloats(call, 1 + kWeight);
  Convolve(call, geometry, args);
  if (call.has_given_up() || call.requests.size() <= kBias || !call.Wants(kBias)) return;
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
  definition.on_gpus = false;
}

const Registrar kConvolution({"Convolution", nullptr, "_backward_Convolution", nullptr, Define});

}  // namespace
}  // namespace mxop
