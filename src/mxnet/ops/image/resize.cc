// BilinearResize2D and UpSampling.
#include "kernels/image/resample.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/images.h"
#include "mxnet/ops/convolution/convolution.h"
#include "mxnet/ops/indexing/views.h"

namespace mxop {
namespace {

using mxnet::TShape;

bool AreImages(const Call& call) {
  const TShape &in = call.Input(0).shape, &out = call.Result(0).shape;
  return call.IsAllFloat32() && in.ndim() == 4 && out.ndim() == 4 && in.Size() > 0 &&
         out.Size() > 0 && in[0] == out[0] && in[1] == out[1];
}

// ---- BilinearResize2D

// The places are rounded as stock rounds them, in float32.
Resample::Taps BilinearTaps(int64_t inputs, int64_t outputs, bool aligns_corners,
                            bool is_backward) {
  const float scale = outputs == 1     ? 0
                      : aligns_corners ? float(inputs - 1) / (outputs - 1)
                                       : float(inputs) / outputs;
  Resample::Taps taps(is_backward ? inputs : outputs);
  for (int64_t output = 0; output < outputs; ++output) {
    const auto add = [&](int64_t input, float weight) {
      is_backward ? taps[input].push_back({output, weight})
                  : taps[output].push_back({input, weight});
    };
    const float place =
        aligns_corners ? scale * output : std::max<float>(scale * (output + 0.5) - 0.5, 0);
    const int64_t first = std::min<int64_t>(place, inputs - 1);
    add(first, 1 - (place - first)), add(std::min(first + 1, inputs - 1), place - first);
  }
  return taps;
}

void Resize(Call& call, bool is_backward) {
  if (call.requests.size() > 1) Zeroed(call, 1);  // the gradient of the input that gives the size
  if (!call.Wants(0)) return;
  if (call.Input(0).shape == call.Result(0).shape) {
    StridedView all;
    all.Add(call.Input(0).shape.Size(), 1);
    return CopyView(call, all, false);
  }
  Image to = WriteImage(call, 0, 1), from = ReadImage(call, 0);
  if (from.block == 1 && to.block == 1) ShareVectors(from), ShareVectors(to);
  const Image &x = is_backward ? to : from, &y = is_backward ? from : to;
  const bool aligns = Flag(call.attrs, "align_corners", true);
  call.Run<Resample>({from, to, BilinearTaps(x.height, y.height, aligns, is_backward),
                      BilinearTaps(x.width, y.width, aligns, is_backward)},
                     WidestSetFor({from}));
}

void DefineResize(Definition& definition) {
  definition.forward = [](Call& call) { Resize(call, false); };
  definition.backward = [](Call& call) { Resize(call, true); };
  definition.backward_data = 1;
  definition.supports = [](const Call& call, int is_backward) {
    const TShape &x = call.Input(0).shape, &y = call.Result(0).shape;
    if (!AreImages(call)) return false;
    // Ours reads whole rows, and stock only the pixels that it blends. That counts sooner where a
    // few planes leave most of our lanes idle.
    const bool shrinks = x[0] * x[1] <= 4 ? x[3] > y[3] : x[3] >= 3 * y[3];
    const bool is_small = x[3] < 32 && x.Size() < 1 << 18;
    // So few pixels would not repay turning each vector of channels round.
    const bool has_tiny_planes = y[2] * y[3] < 16 && x[0] * x[1] >= 256;
    return is_backward || call.IsBlocked(0) || ((!shrinks || is_small) && !has_tiny_planes) ||
           call.Decline("stock's kernel is as fast for its shape");
  };
  definition.on_gpus = false;
}

// ---- UpSampling

bool IsNearest(const Call& call) { return Text(call.attrs, "sample_type") == "nearest"; }

void Repeat(Call& call, bool is_backward) {
  const TShape& x = is_backward ? call.Result(0).shape : call.Input(0).shape;
  const int64_t scale = Number(call.attrs, "scale", 1);
  StridedView view;
  view.Add(Product(x, 0, 3), x[3]), view.Add(scale, 0), view.Add(x[3], 1), view.Add(scale, 0);
  CopyView(call, view, is_backward);
}

// The bilinear kind has weights, and is a depthwise convolution from y to x, turned round. Its
// backward pass has the inputs (dy, x, weight).
void Deconvolve(Call& call, bool is_backward) {
  const int64_t scale = Number(call.attrs, "scale", 1);
  const ConvolutionShape shape({Window{2 * scale - scale % 2, scale, scale / 2}, true},
                               call.Input(is_backward).shape, call.Input(1 + is_backward).shape,
                               is_backward ? call.Input(0).shape : call.Result(0).shape);
  ConvolutionArgs args{};
  (is_backward ? args.dx : args.y) = WriteImage(call, 0, 1);
  args.x = ReadImage(call, is_backward), args.weight = call.ReadFloats(1 + is_backward);
  if (!is_backward) return ConvolveData(call, shape, Algorithm::kNarrow, args);
  args.y = ReadImage(call, 0), args.dweight = call.Write(1);
  ConvolveGradient(call, shape, Algorithm::kNarrow, Algorithm::kNarrow, args);
}

void DefineUpSampling(Definition& definition) {
  definition.forward = [](Call& call) {
    IsNearest(call) ? Repeat(call, false) : Deconvolve(call, false);
  };
  definition.backward = [](Call& call) {
    IsNearest(call) ? Repeat(call, true) : Deconvolve(call, true);
  };
  definition.backward_data = 1;
  definition.supports = [](const Call& call, int is_backward) {
    if (IsNearest(call) && Number(call.attrs, "num_args", 1) != 1)
      return call.Decline("it has several inputs");
    if (!IsNearest(call) && Number(call.attrs, "num_filter", 0) != call.Result(0).shape[1])
      return call.Decline("it mixes channels");
    const TShape &x = is_backward ? call.Result(0).shape : call.Input(0).shape,
                 &y = is_backward ? call.Input(0).shape : call.Result(0).shape;
    const int64_t scale = Number(call.attrs, "scale", 1);
    return AreImages(call) && y[2] == scale * x[2] && y[3] == scale * x[3];
  };
  definition.on_gpus = false;
}

const Registrar kResize({.name = "_contrib_BilinearResize2D",
                         .backward = "_backward_contrib_BilinearResize2D",
                         .define = DefineResize,
                         .traits = {.layouts = Layouts::kGivesPlain,
                                    .layouts_need = "_contrib_BilinearResize2D"}});
const Registrar kUpSampling({.name = "UpSampling",
                             .backward = "_backward_UpSampling",
                             .define = DefineUpSampling});

}  // namespace
}  // namespace mxop
