// Convolution on a CPU. The shapes alone decide which calls are ours, so runs repeat.
#include "ops/convolution.h"

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/images.h"
#include "mxnet/binding/registry.h"
#include "ops/elementwise.h"

namespace mxop {
namespace {

using mxnet::TShape;

// The backward pass has dy, and then these inputs. Its outputs are their gradients.
enum Input { kData, kWeight, kBias };

enum class Algorithm { kStock, kWinograd, kNarrow };

struct Geometry {
  // `data` is the index of the data among the call's inputs.
  Geometry(const Call& call, int data)
      : x(call.Input(data).shape),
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
  int64_t BlockInStock(bool is_forward) const {
    const bool is_depthwise = groups > 1 && inputs == 1 && outputs == 1;
    for (int64_t block = WidestBlock(); block >= 8; block /= 2) {
      if (is_depthwise ? groups % block == 0 : inputs % block == 0 && outputs % block == 0) {
        return IsBlockedInStock(is_depthwise, is_forward) ? block : 1;
      }
    }
    return 1;
  }

  // MKLDNN's kernels for blocks leave some windows to one for plain arrays.
  bool IsBlockedInStock(bool is_depthwise, bool is_forward) const {
    for (const Window window : {rows, columns}) {
      if (window.pad > (window.size - 1) / 2 * window.dilation) return false;
      if (window.dilation > 1 && is_depthwise && !is_forward) return false;
    }
    return !is_depthwise || x.ndim() == 4;
  }

  Algorithm Choose() const {
    const int64_t widest_group =
        cpu::ActiveInstructionSet() == cpu::InstructionSet::baseline ? 4 : 8;
    const bool is_full_block =
        inputs == 8 && outputs == 8 && WidestBlock() > 1;  // where stock is good
    if (groups > 1 && std::max(inputs, outputs) <= widest_group && !is_full_block)
      return Algorithm::kNarrow;
    if (x.ndim() != 4 || rows.size != 3 || columns.size != 3 || rows.stride != 1 ||
        columns.stride != 1) {
      return Algorithm::kStock;
    }
    // With fewer channels the transforms cost too much, in time and in rounding errors.
    if (std::min(inputs, outputs) < 16) return Algorithm::kStock;
    // In multiplications for each pair of channels. Tiles may reach far beyond a small image.
    const auto tiles = [](int64_t length, int64_t dilation) {
      const int64_t period = 4 * dilation;
      return length / period * dilation + std::min(length % period, dilation);
    };
    constexpr int64_t kForWeights = 100;
    const int64_t ours =
        36 * y[0] * tiles(y[2], rows.dilation) * tiles(y[3], columns.dilation) + kForWeights;
    return 4 * ours <= 3 * 9 * y[0] * y[2] * y[3] ? Algorithm::kWinograd : Algorithm::kStock;
  }

  const TShape &x, &y;
  const int64_t inputs, groups, outputs;  // the channels are those of one group
  Window rows, columns;
};

bool Supports(const Call& call, int data) {
  if (!call.IsAllFloat32()) return false;
  // Stock has kernels for AVX, and ours for such a processor have not been timed against them.
  static const bool is_pinned = !SettingWord("MXOP_CPU").empty();
  if (cpu::ActiveInstructionSet() == cpu::InstructionSet::baseline && !is_pinned) {
    return call.Decline("this processor lacks AVX2");
  }
  const TShape &x = call.Input(data).shape, &y = data ? call.Input(0).shape : call.Result(0).shape;
  const std::string_view layout = Text(call.attrs, "layout");
  if (x.ndim() > 4 || y.ndim() != x.ndim() || x.Size() == 0 || y.Size() == 0 ||
      (IsGiven(call.attrs, "layout") && layout != "NCHW" && layout != "NCW")) {
    return call.Decline("it is empty, has three dimensions, or has its channels last");
  }
  const Geometry geometry(call, data);
  return (geometry.Choose() != Algorithm::kStock &&
          geometry.Fits(call.Input(data + kWeight).shape[0])) ||
         call.Decline("stock's kernel is as fast for its shape");
}

// False if it has given up.
bool RunPass(Call& call, const Geometry& geometry, ConvolutionPass pass, const Image& x,
             const Image& y, Output weight, const float* bias = nullptr) {
  bool has_given_up = false;
  const ConvolutionArgs args{
      pass, x, y, weight, bias, geometry.groups, geometry.rows, geometry.columns, &has_given_up};
  geometry.Choose() == Algorithm::kWinograd
      ? call.Run<WinogradConvolution>(args, WidestSetFor({x, y}))
      : call.Run<NarrowConvolution>(args, WidestSetFor({x, y}));
  if (has_given_up) call.GiveUp("a weight or its gradient is not finite");
  return !has_given_up;
}

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const Geometry geometry(call, 0);
  const Image y = WriteImage(call, 0, geometry.BlockInStock(true));
  const auto read = [&](int input) { return call.Read(input, {}, Aliasing::kApart); };
  RunPass(call, geometry, ConvolutionPass::kForward, ReadImage(call, kData), y, read(kWeight),
          call.input_count > kBias ? static_cast<const float*>(read(kBias).data) : nullptr);
}

void Backward(Call& call) {
  const Geometry geometry(call, 1);
  const Image dx = WriteImage(call, kData, geometry.BlockInStock(false)), dy = ReadImage(call, 0);
  const Tensor weight = call.Read(1 + kWeight), dweight = call.Write(kWeight);
  const auto find_dx = [&] {
    return !dx.data || RunPass(call, geometry, ConvolutionPass::kDataGradient, dx, dy, weight);
  };
  const auto find_dweight = [&] {
    return !dweight.wanted() || RunPass(call, geometry, ConvolutionPass::kWeightGradient,
                                        ReadImage(call, 1 + kData), dy, dweight);
  };
  // Either may give up, so the one that is added to comes last. If both are, dx must not.
  if (dweight.adds() && dx.adds) {
    const float* const values = static_cast<const float*>(weight.data);
    if (!std::all_of(values, values + weight.shape.size(),
                     [](float w) { return std::isfinite(w); })) {
      return call.GiveUp("a weight or its gradient is not finite");
    }
  }
  if (!(dx.adds ? find_dweight() && find_dx() : find_dx() && find_dweight())) return;
  if (call.requests.size() <= kBias || !call.Wants(kBias)) return;
  const View view{dy.batch, dy.channels / dy.block, dy.pixels(), dy.block};
  call.Run<BroadcastBackward>({view, dy.data, nullptr, nullptr, 1, 1, {}, call.Write(kBias)});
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
