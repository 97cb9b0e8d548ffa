#include "mxnet/ops/convolution/convolution_choice.h"

#include <cmath>

namespace mxop {
namespace {

// Costs are in multiplications. So many take as long as stock's kernel needs to start.
constexpr double kCostOfACall = 1e6;
// A dot product ends with a sum across its lanes, which takes as long as a hundred terms.
constexpr int64_t kLeastDotTerms = 256;

int64_t Lanes() { return cpu::ActiveInstructionSet() == cpu::InstructionSet::avx512 ? 16 : 8; }
int64_t InVectors(int64_t channels) { return (channels + Lanes() - 1) / Lanes() * Lanes(); }

int64_t TapsOf(const ConvolutionShape& shape) { return shape.rows.size * shape.columns.size; }
int64_t PixelsOf(const ConvolutionShape& shape) { return shape.y.Size() / shape.y[1]; }

// The share of the taps that are not in the padding. Stock skips the others, and we do not.
double UsefulShare(const ConvolutionShape& shape) {
  const auto along = [&](Window window, int axis) {
    const int64_t outputs = shape.y[axis];
    int64_t useful = 0;
    for (int64_t tap = 0; tap < window.size; ++tap) {
      // The outputs whose input at this tap lies before a place.
      const auto before = [&](int64_t place) {
        const int64_t room = place + window.pad - tap * window.dilation;
        return std::clamp<int64_t>((room + window.stride - 1) / window.stride, 0, outputs);
      };
      useful += before(shape.x[axis]) - before(0);
    }
    return double(useful) / (outputs * window.size);
  };
  return along(shape.columns, shape.x.ndim() - 1) *
         (shape.x.ndim() == 4 ? along(shape.rows, 2) : 1);
}

bool HasNarrowGroups(const ConvolutionShape& shape) {
  const int64_t widest = cpu::ActiveInstructionSet() == cpu::InstructionSet::baseline ? 4 : 8;
  const bool is_full_block = shape.inputs == 8 && shape.outputs == 8 && WidestBlock() > 1;
  return shape.groups > 1 && std::max(shape.inputs, shape.outputs) <= widest && !is_full_block;
}

bool NarrowKernelServes(const ConvolutionShape& shape, bool predicts) {
  // It would not read a dy whose window is all padding, and so would miss a NaN there.
  const auto reads_all = [](Window each) { return each.pad <= (each.size - 1) * each.dilation; };
  if (!shape.is_forward && !(reads_all(shape.rows) && reads_all(shape.columns))) return false;
  const int64_t channels = std::max(shape.x[1], shape.y[1]), taps = TapsOf(shape);
  if (predicts && shape.BlockInStock() > 1 && UsefulShare(shape) < 0.6) return false;
  if (PixelsOf(shape) * InVectors(channels) * 16 < kCostOfACall) return true;
  if (channels >= Lanes()) return true;
  // Idle lanes cost as much as busy ones, which only many taps repay. They take scratch too.
  const bool is_strided = shape.columns.stride > 1;
  return taps * channels >= (is_strided ? 27 : 18) && taps > 3 &&
         shape.x[shape.x.ndim() - 1] <= 1 << 14;
}

// Of one group. The weights cost as much as some tiles, to read and transform.
double CostWithTiles(const ConvolutionShape& shape, int side, bool predicts) {
  const auto along = [&](int64_t length, int64_t dilation) {
    return length / (side * dilation) * dilation + std::min(length % (side * dilation), dilation);
  };
  const double tiles = shape.y[0] * along(shape.y[2], shape.rows.dilation) *
                       along(shape.y[3], shape.columns.dilation);
  const double pairs = shape.inputs * InVectors(shape.outputs);
  const double transforms = 28 * InVectors(shape.inputs) + 20 * InVectors(shape.outputs);
  return 1.3 * (side + 2) * (side + 2) *
         (tiles * (pairs + transforms) + (predicts ? 7 : 14) * pairs);
}

// Of one group. Channels that fill no blocks get a slower kernel, which copies every window.
double CostInStock(const ConvolutionShape& shape, bool predicts) {
  const bool has_blocks = shape.outputs % 8 == 0 && (predicts || shape.inputs % 8 == 0);
  const double weights = 9 * shape.inputs * shape.outputs;
  const double of_pixel = has_blocks ? UsefulShare(shape) * weights + 95 * shape.inputs
                                     : 1.4 * weights + 550 * shape.inputs;
  return PixelsOf(shape) * (of_pixel + (predicts ? 9 : 50) * shape.outputs) +
         (predicts     ? 7
          : has_blocks ? 54
                       : 12) *
             weights;  // only blocks need them reordered
}

Algorithm ChooseTiles(const ConvolutionShape& shape, bool predicts) {
  const int64_t fewest = std::min(shape.inputs, shape.outputs);
  if (fewest < 8) return Algorithm::kStock;
  // Large tiles would round over three times as much as stock where its sums are short: with few
  // channels, with few pixels in the weights' gradient, and in its kernel for plain arrays.
  const bool may_be_large = fewest >= 16 && shape.inputs % 8 == 0 && shape.outputs % 8 == 0 &&
                            (shape.is_forward || PixelsOf(shape) >= 160);
  const double small = CostWithTiles(shape, 2, predicts);
  const double cost = may_be_large ? std::min(CostWithTiles(shape, 4, predicts), small) : small;
  // With a few tiles our time is that of the weights, which stock has in order when it predicts.
  const double start = kCostOfACall / (predicts && PixelsOf(shape) <= 64 ? 2 : 1) / shape.groups;
  const bool is_mostly_padding = UsefulShare(shape) < 0.2;
  if (cost > CostInStock(shape, predicts) + (is_mostly_padding ? 0 : start))
    return Algorithm::kStock;
  return cost < small ? Algorithm::kLargeTiles : Algorithm::kSmallTiles;
}

// With few rows, packing the weights takes much of the time, and stock has them packed already.
bool RepaysPacking(int64_t rows, int64_t weights) { return rows >= 40 || weights <= 1 << 16; }

// The nanoseconds that each kernel takes over a layer whose data is plain, beyond what any call
// costs. Each term is a kind of work, such as multiplying or packing, times its fitted time.
struct Estimates {
  double Planar() const {
    const double runs = images * groups, lanes = Lanes(), of_image = rows / images;
    const double vectors = runs * std::ceil(of_image / lanes),
                 panels = runs * std::ceil(of_image / lanes / 4);
    return vectors * depth * (0.046 * outputs + (is_strided ? 3.3 : 0.74)) +
           panels * (16 + 0.56 * depth * std::ceil(outputs / 6) + 2.4 * outputs) +
           4 * runs * outputs;
  }

  double Direct() const {
    // With one vector of outputs, half of each tile is idle.
    const double of_term = outputs > Lanes() ? 0.074 : 0.127;
    return filters * (rows * (of_term * depth + 1.2) + 0.68 * depth +
                      24 * (shape.IsDense() ? 1 : images)) +
           2.4 * groups * depth +
           0.3 * images * shape.x[1] *
               ((height + 2 * shape.rows.pad) * (width + 2 * shape.columns.pad) - height * width);
  }

  double Dots() const {
    const bool copies = rows > images || TapsOf(shape) > 1;
    return filters * (std::ceil(depth / Lanes()) * (rows + 6) + 30 * rows) +
           copies * 0.56 * rows * groups * depth - 500;
  }

  double Narrow() const {
    const double lanes = std::exp2(std::ceil(std::log2(std::max(shape.inputs, shape.outputs))));
    const double vectors = std::ceil(groups * lanes / Lanes()), terms = lanes * TapsOf(shape);
    return vectors * (terms * (0.14 * rows + 7.5 * (lanes > 1)) + 2 * shape.x.Size() / shape.x[1] +
                      70 * images);
  }

  double Stock(const Surroundings& around) const {
    const double x = shape.x.Size(), y = shape.y.Size(), weights = groups * outputs * depth;
    // It reorders the data for a kernel of its own if the channels suit one. Or else it copies the
    // windows for a plain product.
    const bool fills_lanes =
        groups == shape.y[1] ? shape.BlockInStock() > 1
                             : shape.outputs % Lanes() == 0 &&
                                   (around.may_reorder_weight || shape.BlockInStock() == Lanes());
    if (!fills_lanes && shape.BlockInStock() == 1) {
      const double reading =
          TapsOf(shape) > 1 || is_strided ? rows * groups * depth + 1.1 * x : 0.3 * x;
      return 5000 + (y * (0.083 * depth + 0.87) + 0.79 * images * weights + reading) / Lanes();
    }
    const double useful = UsefulShare(shape),
                 of_term = useful * (fills_lanes ? 0.04 : 0.14) + 0.022;
    return 5500 + (y * (of_term * depth + 0.36 + 1.5 * around.has_epilogue) + 2.1 * x +
                   weights * (0.61 * useful + 2.1 * !around.may_reorder_weight)) /
                      Lanes();
  }

  const ConvolutionShape& shape;
  const bool is_strided = shape.columns.stride > 1;
  const double images = shape.y[0], rows = PixelsOf(shape), groups = shape.groups;
  const double height = shape.x.ndim() == 4 ? shape.x[2] : 1, width = shape.x[shape.x.ndim() - 1];
  const double outputs = shape.outputs, depth = shape.inputs * TapsOf(shape);
  const double filters = groups * InVectors(shape.outputs) / Lanes();  // vectors of them
};

Algorithm ChooseForPlainData(const ConvolutionShape& shape, const Surroundings& around,
                             Algorithm usual) {
  const Estimates time{shape};
  std::pair best(usual == Algorithm::kNarrow ? time.Narrow() : time.Stock(around), usual);
  const auto consider = [&](double own, Algorithm algorithm) {
    best = std::min(best, {own, algorithm});
  };
  // Its places are 32-bit, and spare lanes go on beyond the last row.
  const auto reach = [&](Window window, double length) {
    return length + 2 * window.pad + 16 * window.stride;
  };
  if (reach(shape.rows, time.height) * reach(shape.columns, time.width) < 0x1p31)
    consider(time.Planar(), Algorithm::kPlanar);
  if (!HasNarrowGroups(shape)) consider(time.Direct(), Algorithm::kDirect);
  if (time.rows <= DotConvolution::kMostRows && shape.outputs >= 4)
    consider(time.Dots(), Algorithm::kDots);
  return best.second;
}

}  // namespace

Algorithm ChooseAlgorithm(const ConvolutionShape& shape, bool predicts) {
  if (shape.x.ndim() > 4) return Algorithm::kStock;
  if (HasNarrowGroups(shape)) {
    return NarrowKernelServes(shape, predicts) ? Algorithm::kNarrow : Algorithm::kStock;
  }
  const auto suits_winograd = [](Window each) { return each.size == 3 && each.stride == 1; };
  return suits_winograd(shape.rows) && suits_winograd(shape.columns) ? ChooseTiles(shape, predicts)
                                                                     : Algorithm::kStock;
}

Algorithm ChooseForFusedLayer(const ConvolutionShape& shape, const Surroundings& around) {
  const Algorithm algorithm = ChooseAlgorithm(shape, true);
  if (shape.x.ndim() > 4) return algorithm;
  const bool has_tiles = algorithm == Algorithm::kSmallTiles || algorithm == Algorithm::kLargeTiles;
  if (around.may_be_all_plain && !has_tiles) return ChooseForPlainData(shape, around, algorithm);
  if (algorithm == Algorithm::kNarrow) return algorithm;
  const int64_t rows = PixelsOf(shape), depth = shape.inputs * TapsOf(shape);
  const int64_t weights = shape.groups * InVectors(shape.outputs) * depth;
  // Packing and each image cost as much as some rows, and a plain output as some terms.
  const bool is_tiny =
      (rows + 8 * shape.y[0] + 16) * shape.groups * InVectors(shape.outputs) * (depth + 32) <
      kCostOfACall / 2;
  if (has_tiles) return is_tiny ? Algorithm::kDirect : algorithm;
  const double useful = UsefulShare(shape);
  // Where all its taps count, kDots reads no more than stock does.
  if (rows <= DotConvolution::kMostRows && depth >= kLeastDotTerms && shape.outputs >= 4 &&
      (!around.may_reorder_weight || (rows <= 8 && useful >= 0.9 && weights >= 32 * depth))) {
    return Algorithm::kDots;
  }
  // The channels of plain data lie far apart, so there must be few, or the image must be in cache.
  const bool suits_plain =
      TapsOf(shape) == 1 ? Product(shape.x, 1, shape.x.ndim()) <= 1 << 18 : depth <= 256;
  const bool suits_layouts =
      around.reads_blocks || (around.writes_blocks && around.has_epilogue && suits_plain);
  const bool fills_lanes = 2 * shape.outputs > Lanes();
  const double least_useful = around.reads_blocks ? 0.8 : 0.9;  // since stock may reorder those
  if (is_tiny ||
      (suits_layouts && fills_lanes && useful >= least_useful && RepaysPacking(rows, weights))) {
    return Algorithm::kDirect;
  }
  // Stock takes as long as some 100 rows to reorder a copy of the weights, and we a fifth of that.
  const int64_t own_depth = depth + (around.writes_blocks ? 0 : 32);
  const bool copy_is_slower =
      !around.may_reorder_weight && (rows + 20) * own_depth < (useful * rows + 100) * depth;
  return copy_is_slower && fills_lanes ? Algorithm::kDirect : Algorithm::kStock;
}

Algorithm ChooseForDenseLayer(int64_t rows, int64_t inputs, int64_t outputs) {
  if ((rows + 16) * InVectors(outputs) * (inputs + 32) < kCostOfACall / 4)
    return Algorithm::kDirect;
  const bool suits_dots = rows <= 16 && inputs >= kLeastDotTerms;
  if (suits_dots && (rows + 4) * InVectors(outputs) * inputs < kCostOfACall / 2)
    return Algorithm::kDots;
  // Ours share out only the outputs, and their work for each needs some terms to repay it.
  if (outputs < 32 || inputs < 48 || inputs > 8192) return Algorithm::kStock;
  if (rows <= 3 || suits_dots) return Algorithm::kDots;
  return RepaysPacking(rows, inputs * outputs) ? Algorithm::kDirect : Algorithm::kStock;
}

}  // namespace mxop
