// Pooling and adaptive pooling on a CPU.
#include "kernels/image/pooling.h"

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/images.h"

namespace mxop {
namespace {

using mxnet::TShape;
using nnvm::NodeAttrs;

// The backward pass has the gradient of each output, then x, and then each output. A maximum has a
// second output, in a format that is each kernel's own. So both passes must be ours, or neither.
constexpr int kPlaces = 1, kSavedPlaces = 4;

bool IsMax(const NodeAttrs& attrs) { return Text(attrs, "pool_type") != "avg"; }
bool IsGlobal(const NodeAttrs& attrs) { return Flag(attrs, "global_pool", false); }
bool RoundsUp(const NodeAttrs& attrs) { return Text(attrs, "pooling_convention") == "full"; }
int IndexOfData(const Call& call) { return call.input_count / 2; }

// `side` is 0 for the rows, and 1 for the columns.
int64_t LengthOf(const TShape& shape, int side) {
  return side ? shape[shape.ndim() - 1] : shape.ndim() == 4 ? shape[2] : 1;
}

Window WindowOf(const NodeAttrs& attrs, int side) {
  return {PairOf(attrs, "kernel", 1)[side], PairOf(attrs, "stride", 1)[side],
          PairOf(attrs, "pad", 0)[side]};
}

// It has no outputs if a window has no input, or padding is as wide as one.
Pool::Axis SlidingAxis(const NodeAttrs& attrs, const TShape& x, int side) {
  const int64_t length = LengthOf(x, side);
  if (IsGlobal(attrs)) return {length, 1, {length}};
  const Window window = WindowOf(attrs, side);
  if (window.stride < 1 || window.pad < 0 || window.pad >= window.size) return {};
  const int64_t room =
      length + 2 * window.pad - window.size + (RoundsUp(attrs) ? window.stride - 1 : 0);
  if (room < 0 || room / window.stride * window.stride - window.pad >= length) return {};
  return {length, room / window.stride + 1, window,
          !IsGiven(attrs, "count_include_pad") || Flag(attrs, "count_include_pad", true)};
}

bool IsServedData(const Call& call, Call::Array x) {
  if (x.dtype != mshadow::kFloat32) return call.Decline("its data is not float32");
  if (x.shape.Size() == 0) return call.Decline("it is empty");
  return x.shape.ndim() <= 4 || call.Decline("it is 3-D");
}

// Null if our kernel takes the arguments.
const char* WhyStock(const NodeAttrs& attrs, const TShape& x) {
  const std::string_view type = Text(attrs, "pool_type"), layout = Text(attrs, "layout");
  if (!type.empty() && type != "max" && type != "avg") return "its pool_type is not max or avg";
  if (IsGiven(attrs, "layout") && layout != "NCHW" && layout != "NCW")
    return "it has its channels last";
  if (Text(attrs, "pooling_convention") == "same") return "its pooling_convention is same";
  const int sides = Integers(attrs, "kernel").size();
  if (sides != x.ndim() - 2 && (sides || IsMax(attrs))) return "its kernel does not give each side";
  int64_t window = IsGlobal(attrs) ? Product(x, 2, x.ndim()) : 1;
  for (const int64_t size : Integers(attrs, "kernel")) window *= size;
  return window <= Pool::kMostPlaces ? nullptr : "its window is too large";
}

// MKLDNN keeps the layout of x. But stock does not ask it for a mean whose last window is cut
// short, which in the backward pass it judges by the shape of dy.
bool IsBlockedInStock(const Call& call) {
  if (Integers(call.attrs, "kernel").empty()) return false;
  for (int side = 0; side < 2 && !IsMax(call.attrs) && RoundsUp(call.attrs); ++side) {
    const Window window = WindowOf(call.attrs, side);
    const int64_t room = LengthOf(call.Input(0).shape, side) + 2 * window.pad - window.size;
    if (window.stride < 1 || room % window.stride) return false;
  }
  return true;
}

struct PoolingPlan {
  Pool::Axis rows, columns;  // either has no outputs if stock must serve
  bool is_max, is_blocked_in_stock;
};

const PoolingPlan& PlanOf(const Call& call) {
  return call.PlanFrom<PoolingPlan>([&]() -> PoolingPlan {
    const TShape& x = call.Input(IndexOfData(call)).shape;
    if (WhyStock(call.attrs, x)) return {};
    return {SlidingAxis(call.attrs, x, 0), SlidingAxis(call.attrs, x, 1), IsMax(call.attrs),
            IsBlockedInStock(call)};
  });
}

bool Supports(const Call& call, int) {
  const Call::Array x = call.Input(IndexOfData(call));
  if (!IsServedData(call, x)) return false;
  if (PlanOf(call).rows.outputs && PlanOf(call).columns.outputs) return true;
  const char* const reason = WhyStock(call.attrs, x.shape);
  return call.Decline(reason ? reason : "its padding could fill a window");
}

void RunPool(Call& call, Pool::Args args) {
  if (args.x.channels % 8) ShareVectors(args.x), ShareVectors(args.y), ShareVectors(args.places);
  call.Run<Pool>(args, WidestSetFor({args.x, args.y, args.places}));
}

Image PlacesIn(const Tensor& workspace, Image y) {
  y.data = static_cast<float*>(workspace.data), y.adds = false;
  y.block = WidestBlock() == 16 && y.channels % 16 == 0 ? 16 : y.channels % 8 == 0 ? 8 : 1;
  return y;
}

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const auto& [rows, columns, is_max, _] = PlanOf(call);
  const Image y = WriteImage(call, 0, BlockOf(call, 0));
  const Image places =
      is_max && call.IsRecorded(kPlaces) ? PlacesIn(call.WriteHidden(kPlaces), y) : Image();
  RunPool(call, {is_max, false, ReadImage(call, 0), y, places, rows, columns});
}

void Backward(Call& call) {
  const int data = IndexOfData(call);
  call.CheckGradient(call.Input(data + 1).shape, mshadow::kFloat32);
  if (!call.Wants(0)) return;
  const auto& [rows, columns, is_max, _] = PlanOf(call);
  const Tensor workspace = is_max ? call.Read(kSavedPlaces) : Tensor{};
  if (is_max && !Pool::IsPlace(*static_cast<const int32_t*>(workspace.data)))
    call.GiveUp("stock ran its forward pass");
  const Image dx = WriteImage(call, 0, BlockOf(call, data)), dy = ReadImage(call, 0);
  RunPool(call, {is_max, true, dx, dy, is_max ? PlacesIn(workspace, dy) : Image(), rows, columns});
}

void Define(Definition& definition) {
  definition.forward = Forward;
  definition.backward = Backward;
  definition.supports = Supports;
  definition.blocked_in_stock = [](const Call& call, int) {
    return PlanOf(call).is_blocked_in_stock;
  };
  // No kernel reads the gradient of the hidden output, which MXNet would first fill with zeros.
  definition.gradient = [stock = definition.gradient](const nnvm::ObjectPtr& node,
                                                      const auto& given) {
    return stock(node, std::vector<nnvm::NodeEntry>(given.size(), given[0]));
  };
  definition.on_gpus = false;
}

void DefineAdaptive(Definition& definition) {
  const auto pass = [](bool is_backward) {
    return [=](Call& call) {
      if (!call.Wants(0)) return;
      const Image out = WriteImage(call, 0, 1), in = ReadImage(call, 0);
      const Image &x = is_backward ? out : in, &y = is_backward ? in : out;
      RunPool(call, {false, is_backward, x, y, {}, {x.height, y.height}, {x.width, y.width}});
    };
  };
  definition.forward = pass(false);
  definition.backward = pass(true);
  definition.supports = [](const Call& call, int) {
    const TShape &in = call.Input(0).shape, &out = call.Result(0).shape;
    return IsServedData(call, call.Input(0)) && IsServedData(call, call.Result(0)) &&
           in.ndim() == 4 && in[0] == out[0] && in[1] == out[1];
  };
  definition.on_gpus = false;
}

const Registrar kPooling({.name = "Pooling",
                          .backward = "_backward_Pooling",
                          .define = Define,
                          .traits = {.layouts = Layouts::kPassesOn}});
const Registrar kAdaptive({.name = "_contrib_AdaptiveAvgPooling2D",
                           .backward = "_backward_contrib_AdaptiveAvgPooling2D",
                           .define = DefineAdaptive});

}  // namespace
}  // namespace mxop
