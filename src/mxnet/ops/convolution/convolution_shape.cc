#include "mxnet/binding/arguments.h"
#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

Windows::Windows(const nnvm::NodeAttrs& attrs)
    : all(WindowsOf(attrs)),
      is_transposed(attrs.op->name.find("Deconvolution") != std::string::npos),
      has_bias(!Flag(attrs, "no_bias", is_transposed)) {
  for (const int64_t length : Integers(attrs, "target_shape")) has_target |= length != 0;
}

bool HasChannelsFirst(const nnvm::NodeAttrs& attrs) {
  const std::string_view layout = Text(attrs, "layout");
  return !IsGiven(attrs, "layout") || layout.substr(0, 2) == "NC";
}

ConvolutionShape::ConvolutionShape(const Windows& windows, const mxnet::TShape& data,
                                   const mxnet::TShape& weight, const mxnet::TShape& result)
    : is_transposed(windows.is_transposed),
      has_bias(windows.has_bias),
      has_target(windows.has_target),
      rank(data.ndim()),
      batch(data[0]),
      inputs(weight[1]),
      groups((is_transposed ? result : data)[1] / inputs),
      outputs(weight[0] / std::max<int64_t>(groups, 1)) {
  const mxnet::TShape &x = is_transposed ? result : data, &y = is_transposed ? data : result;
  fits = x[0] == y[0] && x[1] == x_channels() && y[1] == y_channels() && y[1] == weight[0];
  double useful = 1;
  for (int k = 0; k < 3; ++k) {
    Side& side = sides[k] = {windows.all[k], false, LengthOf(x, k), LengthOf(y, k)};
    Window& window = side.window;
    const int64_t unpadded = side.inputs - (window.size - 1) * window.dilation - 1;
    if (has_target) window.pad = ((side.outputs - 1) * window.stride - unpadded + 1) / 2;
    const int64_t room = unpadded + 2 * window.pad;
    fits &= window.pad >= 0 && room >= 0 && side.outputs == room / window.stride + 1;
    useful *= double(side.CountProducts()) / (side.outputs * window.size);
  }
  useless = 1 - useful;
  if (fits) blocks_[0] = FindBlockInStock(false), blocks_[1] = FindBlockInStock(true), Simplify();
  for (const Side& side : sides)
    taps *= side.window.size, x_pixels *= side.inputs, y_pixels *= side.outputs;
}

// MKLDNN uses the widest blocks that no group has to share. But its kernels for blocks leave some
// windows to one for plain arrays.
int64_t ConvolutionShape::FindBlockInStock(bool of_x) const {
  const bool is_depthwise = groups > 1 && inputs == 1 && outputs == 1;
  if (is_depthwise && (rank != 4 || is_transposed)) return 1;
  for (const Side& side : sides) {
    const Window window = side.window;
    if (window.pad > std::min<int64_t>((window.size - 1) / 2 * window.dilation, 3)) return 1;
    const bool is_usual = rank == 4 && (groups == 1 || is_depthwise);
    if (of_x && !is_usual && window.stride > 1 && WidestBlock() < 16) return 1;
    const int64_t pad_of_dy = (window.size - 1) * window.dilation - window.pad;
    if (of_x && window.dilation > 1 && (is_depthwise || pad_of_dy > 3 || window.stride > 1))
      return 1;
  }
  // With AVX-512, these get no blocks of 8.
  if ((is_transposed || (of_x && rank != 4)) && (inputs % 16 || outputs % 16)) return 1;
  for (int64_t block = WidestBlock(); block >= 8; block /= 2) {
    const bool suits = inputs % block == 0 || (!of_x && groups == 1 && inputs < 8);
    if (is_depthwise ? groups % block == 0 : suits && outputs % block == 0) return block;
  }
  return 1;
}

void ConvolutionShape::Simplify() {
  const auto is_pointwise = [](const Side& side) {
    return side.window.size * side.window.stride == 1 && !side.window.pad;
  };
  const Side none{{}, false, 1, 1};
  auto& [slices, rows, columns] = sides;
  // The slices of a volume are then long rows.
  if (rank == 5 && is_pointwise(rows) && is_pointwise(columns)) {
    columns.inputs = columns.outputs *= rows.outputs;
    rows = std::exchange(slices, none);
  }
  // A window as wide as a grey image, as over embedded words, takes its columns for channels.
  const Window across = columns.window;
  if (!is_transposed && x_channels() == 1 && across.size == columns.inputs && across.size >= 16 &&
      !across.pad) {
    has_channels_last = true, inputs = across.size;
    columns = std::exchange(rows, std::exchange(slices, none));
  }
}

// Writes y, or else those of dx and dweight that are wanted. Only kNarrow can do the two at once.
static void Convolve(Call& call, const ConvolutionShape& shape, Algorithm algorithm,
                     ConvolutionArgs args) {
  const auto& [slices, rows, columns] = shape.sides;
  args.groups = shape.groups, args.has_channels_last = shape.has_channels_last;
  args.slices = slices.window, args.rows = rows.window, args.columns = columns.window;
  args.x_slices = slices.inputs, args.y_slices = slices.outputs;
  args.tile = algorithm == Algorithm::kLargeTiles ? 4 : 2;
  args.in_bfloat16 = algorithm == Algorithm::kBfloat16;
  if (args.in_bfloat16) algorithm = Algorithm::kDirect;
  bool has_given_up = false;
  args.has_given_up = &has_given_up;
  Image& addend = args.epilogue.addend;
  for (Image* image : {&args.x, &args.y, &args.dx, &addend}) {
    if (!image->data) continue;
    const bool is_x = image == &addend ? args.is_backward : image != &args.y;
    image->height = is_x ? slices.inputs * rows.inputs : slices.outputs * rows.outputs;
    image->width = is_x ? columns.inputs : columns.outputs;
    if (is_x && shape.has_channels_last) image->channels = image->block = shape.inputs;
    if (shape.IsDense() && (algorithm == Algorithm::kDirect || algorithm == Algorithm::kDots))
      *image = image->AsRows();
  }
  const bool writes_image = !args.is_backward || args.dx.data;
  const cpu::InstructionSet widest = WidestSetFor({args.x, args.y, args.dx});
  switch (algorithm) {
    case Algorithm::kPlanar:
      call.Run<PlanarConvolution>(args);
      break;
    case Algorithm::kDots:
      call.Run<DotConvolution>(args);
      break;
    case Algorithm::kThin:
      call.Run<ThinConvolution>(args);
      break;
    case Algorithm::kNarrow:
      call.Run<NarrowConvolution>(args, widest);
      break;
    case Algorithm::kSmallTiles:
    case Algorithm::kLargeTiles:
      writes_image ? call.Run<WinogradConvolution>(args, widest)
                   : call.Run<WinogradWeightGradient>(args, widest);
      break;
    default:
      has_given_up = true;
  }
  if (has_given_up && writes_image) call.Run<DirectConvolution>(args);
  if (has_given_up && args.dweight.wanted()) call.Run<DirectWeightGradient>(args);
}

void ConvolveData(Call& call, const ConvolutionShape& shape, Algorithm algorithm,
                  ConvolutionArgs args) {
  args.is_backward = shape.is_transposed;
  if (shape.is_transposed) std::swap(args.x, args.y), args.dx = args.x;
  Convolve(call, shape, algorithm, args);
}

void ConvolveGradient(Call& call, const ConvolutionShape& shape, Algorithm of_data,
                      Algorithm of_weight, ConvolutionArgs args) {
  args.is_backward = true;
  if (!shape.is_transposed && of_data == Algorithm::kNarrow)
    return Convolve(call, shape, of_data, args);
  const Image dx = std::exchange(args.dx, {});
  if (shape.is_transposed) std::swap(args.x, args.y);
  if (args.dweight.wanted()) Convolve(call, shape, of_weight, args);
  args.dweight = {}, args.is_backward = !shape.is_transposed;
  (shape.is_transposed ? args.y : args.dx) = dx;
  if (dx.data) Convolve(call, shape, of_data, args);
}

void ConvolveRows(Call& call, Algorithm algorithm, ConvolutionArgs args) {
  args.groups = 1, args.in_bfloat16 = algorithm == Algorithm::kBfloat16;
  algorithm == Algorithm::kDots ? call.Run<DotConvolution>(args)
                                : call.Run<DirectConvolution>(args);
}

}  // namespace mxop
