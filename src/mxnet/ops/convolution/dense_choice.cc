#include "mxnet/ops/convolution/dense_choice.h"

#include "core/product.h"
#include "mxnet/ops/convolution/convolution_times.h"
#include "mxnet/precision.h"

namespace mxop {
namespace {

// It mostly reads its data or writes its output, which stock's kernel does more than once.
bool IsNarrow(const DenseShape& shape) {
  return shape.outputs < 32 || shape.inputs < (shape.rows == 1 && shape.outputs > 4096 ? 192 : 48);
}

// kDirect or kDots, if one of those suits a product of this shape.
std::optional<Algorithm> ConvolutionKernelFor(const DenseShape& shape) {
  const Algorithm algorithm = ChooseForDenseLayer(shape);
  const bool has_many_weights = shape.weights() > 1 << 16;
  if (algorithm == Algorithm::kDots && (has_many_weights || shape.outputs < 32)) return algorithm;
  if (algorithm == Algorithm::kDirect && (shape.rows > 1024 ? IsNarrow(shape) : has_many_weights))
    return algorithm;
  return {};
}

}  // namespace

Algorithm ChooseForDenseLayer(const DenseShape& shape, bool has_epilogue) {
  const auto [rows, inputs, outputs] = shape;
  if (RoundsProducts() && inputs % 2 == 0 && RepaysBfloat16(rows, inputs, outputs))
    return Algorithm::kBfloat16;
  // The matrix kernel catches up at fewer rows with AVX2 and short sums, and later with idle lanes.
  const int64_t most_rows = outputs <= 8                    ? DotConvolution::kMostRows
                            : Lanes() == 8 && inputs < 1024 ? 12
                                                            : 16;
  const bool suits_dots = rows <= most_rows && inputs >= kLeastDotTerms;
  // A larger layer of one unit is left to the operator, which turns it round.
  if (suits_dots && outputs < 32)
    return outputs > 1 || rows * inputs <= 1 << 16 ? Algorithm::kDots : Algorithm::kStock;
  if ((rows + 16) * InVectors(outputs) * (inputs + 32) < kCostOfACall / 4)
    return Algorithm::kDirect;
  if (suits_dots && (rows + 4) * InVectors(outputs) * inputs < kCostOfACall / 2)
    return Algorithm::kDots;
  // Stock has a good kernel for one row, but packs its weights for any more.
  if (suits_dots && rows > 1 && inputs >= 1024) return Algorithm::kDots;
  // Ours do not share out the terms of such long sums.
  if (inputs > 8192 && (rows > 64 || (!suits_dots && outputs < 128))) return Algorithm::kStock;
  if (IsNarrow(shape)) {
    // Our work for each vector of outputs needs many rows to repay it, or else a pass saved.
    const bool repays = has_epilogue || (rows >= 32 && outputs <= 1024);
    const bool idles = inputs > 512 || (outputs <= 2 && rows * inputs >= 1 << 15);
    if (!repays || idles) return Algorithm::kStock;
  }
  if (rows <= 3 || suits_dots) return Algorithm::kDots;
  return rows >= 16 || IsNarrow(shape) || RepaysPacking(rows, inputs * outputs) ? Algorithm::kDirect
                                                                                : Algorithm::kStock;
}

std::optional<Algorithm> ChooseForProduct(const DenseShape& shape, bool has_bias) {
  const std::optional<Algorithm> algorithm = ConvolutionKernelFor(shape);
  // The matrix product packs a few dozen rows in the place of the weights, and starts sooner.
  // But it writes a bias in a pass of its own.
  const bool is_faster = shape.rows > 1024 ? has_bias && shape.outputs > 4
                                           : shape.rows > 48 && shape.weights() >= 1 << 19;
  if (algorithm == Algorithm::kDirect && !is_faster) return {};
  return algorithm;
}

bool BeatsStock(const DenseShape& shape, bool is_backward) {
  const auto [rows, inputs, outputs] = shape;
  const int64_t weights = shape.weights();
  if (RoundsProducts() && RepaysBfloat16(rows, inputs, outputs)) return true;
  if (!is_backward && ConvolutionKernelFor(shape)) return true;
  // Turned round, a layer of one unit has one row, and its data for weights.
  if (!is_backward && outputs == 1 && ConvolutionKernelFor({1, inputs, rows})) return true;
  // The matrix product does not share out the terms of a sum, so long ones need outputs to share.
  const bool is_long =
      (outputs < 64 && inputs > 1024 && std::max<int64_t>(rows, 8) * inputs > 1 << 14) ||
      (inputs > 3200 && weights > 1 << 21) ||
      (!is_backward && outputs == 1 && rows * inputs > 1 << 17);
  // Its work for each panel of the outputs needs some terms to repay it.
  const bool is_short = (outputs > 2048 && inputs < (is_backward ? 3 : 16)) ||
                        (!is_backward && outputs >= 1024 && inputs <= 16 && rows >= 64);
  if (is_long || is_short) return false;
  // Stock has a high cost for each call, and a slow backward pass for layers of a middling size. On
  // large ones it is near the processor's peak, and with few rows near the memory's.
  if (rows <= 1024 && weights <= 16384) return true;
  if (!is_backward) return rows >= 8 && rows <= (outputs < 128 ? 64 : 160);
  // Stock's passes over short rows are slow however many there are.
  const int64_t most_rows = inputs + outputs <= 96 ? 1 << 19 : 4096;
  const bool is_middling = rows <= most_rows && outputs <= 4096 && rows * weights <= 1 << 29;
  return is_middling && (rows >= 16 || (rows >= 4 && weights <= 1 << 18));
}

}  // namespace mxop
