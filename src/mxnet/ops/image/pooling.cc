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

// It has no outputs if a window has no input, or padding is as wide as one.
Pool::Axis SlidingAxis(const NodeAttrs& attrs, const TShape& x, int side) {
  const int64_t length = LengthOf(x, side);
  if (IsGlobal(attrs)) return {length, 1, {length}};
  const Window window = WindowsOf(attrs)[side];
  if (window.stride < 1 || window.pad < 0 || window.pad >= window.size) return {};
  const int64_t room =
      length + 2 * window.pad - window.size + (RoundsUp(attrs) ? window.stride - 1 : 0);
  if (room < 0 || room / window.stride * window.stride - window.pad >= length) return {};
  return {length, room / window.stride + 1, window,
          !IsGiven(attrs, "count_include_pad") || Flag(attrs, "count_include_pad", true)};
}

bool IsServedData(const Call& call, Call::Array x) {
  if (x.dtype != mshadow::kFloat32) return call.Decline("its data is not float32");
  return x.shape.Size() > 0 || call.Decline("it is empty");
}

// Null if our kernel takes the arguments.
const char* WhyStock(const NodeAttrs& attrs, const TShape& x) {
  const std::string_view type = Text(attrs, "pool_type"), layout = Text(attrs, "layout");
  if (!type.empty() && type != "max" && type != "avg") return "its pool_type is not max or avg";
  if (IsGiven(attrs, "layout") && layout.substr(0, 2) != "NC") return "it has its channels last";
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
  for (int side = 0; side < 3 && !IsMax(call.attrs) && RoundsUp(call.attrs); ++side) {
    const Window window = WindowsOf(call.attrs)[side];
    const int64_t room = LengthOf(call.Input(0).shape, side) + 2 * window.pad - window.size;
    if (window.stride < 1 || room % window.stride) return false;
  }
  return true;
}

struct PoolingPlan {
  Pool::Axis rows, lines, columns;  // one has no outputs if stock must serve
  bool is_max, is_blocked_in_stock;
};

const PoolingPlan& PlanOf(const Call& call) {
  return call.PlanFrom<PoolingPlan>([&]() -> PoolingPlan {
    const TShape& x = call.Input(IndexOfData(call)).shape;
    if (WhyStock(call.attrs, x)) return {};
    const bool is_volume = x.ndim() == 5;
    return {SlidingAxis(call.attrs, x, !is_volume), SlidingAxis(call.attrs, x, is_volume),
            SlidingAxis(call.attrs, x, 2), IsMax(call.attrs), IsBlockedInStock(call)};
  });
}

bool Supports(const Call& call, int) {
  const Call::Array x = call.Input(IndexOfData(call));
  if (!IsServedData(call, x)) return false;
  const PoolingPlan& plan = PlanOf(call);
  if (plan.lines.outputs && plan.rows.outputs && plan.columns.outputs) return true;
  const char* const reason = WhyStock(call.attrs, x.shape);
  return call.Decline(reason ? reason : "its padding could fill a window");
}

void RunPool(Call& call, Pool::Args args) {
  for (Image* image : {&args.x, &args.y, &args.places}) {
    const int64_t lines = image == &args.x ? args.lines.inputs : args.lines.outputs;
    image->height /= lines, image->width *= lines;
  }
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
  const auto& [rows, lines, columns, is_max, _] = PlanOf(call);
  const Image y = WriteImage(call, 0, BlockOf(call, 0));
  const Image places =
      is_max && call.IsRecorded(kPlaces) ? PlacesIn(call.WriteHidden(kPlaces), y) : Image();
  RunPool(call, {is_max, false, ReadImage(call, 0), y, places, rows, columns, lines});
}

void Backward(Call& call) {
  const int data = IndexOfData(call);
  call.CheckGradient(call.Input(data + 1).shape, mshadow::kFloat32);
  if (!call.Wants(0)) return;
  const auto& [rows, lines, columns, is_max, _] = PlanOf(call);
  const Tensor workspace = is_max ? call.Read(kSavedPlaces) : Tensor{};
  if (is_max && !Pool::IsPlace(*static_cast<const int32_t*>(workspace.data)))
    call.GiveUp("stock ran its forward pass");
  const Image dx = WriteImage(call, 0, BlockOf(call, data)), dy = ReadImage(call, 0);
  RunPool(call,
          {is_max, true, dx, dy, is_max ? PlacesIn(workspace, dy) : Image(), rows, columns, lines});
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
