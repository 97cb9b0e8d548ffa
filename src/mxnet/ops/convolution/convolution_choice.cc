#include "mxnet/ops/convolution/convolution_choice.h"

#include "mxnet/ops/convolution/convolution_times.h"
#include "mxnet/precision.h"

namespace mxop {
namespace {

// With fewer pixels, stock's cost for each group outweighs all else if groups are narrow.
constexpr int64_t kLargePlane = 256;

// So that the tests can put any shape through a kernel that takes it. It is a number of Algorithm,
// or a larger one for whichever of ours seems fastest.
const Algorithm kPreferred = Algorithm(dmlc::GetEnv("_MXOP_ALGORITHM", -1));

struct Fastest {
  void Consider(double own, Algorithm candidate) {
    if (candidate == kPreferred && std::isfinite(own)) own = -1e9;
    if (own < time) time = own, algorithm = candidate;
  }

  double time = INFINITY;
  Algorithm algorithm = Algorithm::kDirect;
};

bool HasNarrowGroups(const ConvolutionShape& shape) {
  const int64_t widest = cpu::ActiveInstructionSet() == cpu::InstructionSet::baseline ? 4 : 8;
  const bool is_full_block = shape.inputs == 8 && shape.outputs == 8 && WidestBlock() > 1;
  return shape.groups > 1 && std::max(shape.inputs, shape.outputs) <= widest && !is_full_block &&
         !shape.is_volume();
}

bool NarrowKernelServes(const ConvolutionShape& shape, bool writes_only_y, bool predicts) {
  // It would not read a dy whose window is all padding, and so would miss a NaN there.
  const auto reads_all = [](const Side& side) {
    return side.window.pad <= (side.window.size - 1) * side.window.dilation;
  };
  if (!writes_only_y && !std::all_of(shape.sides.begin(), shape.sides.end(), reads_all))
    return false;
  const int64_t channels = std::max(shape.x_channels(), shape.y_channels());
  if (predicts && HasBlockedKernelInStock(shape) && shape.useless > 0.4) return false;
  if (shape.batch * shape.y_pixels * InVectors(channels) * 16 < kCostOfACall) return true;
  const Side& across = shape.sides[2];
  // It copies whole rows, and long ones leave the cache.
  const bool has_long_rows = across.inputs > 1 << 14;
  // Each lane of a group takes a pass of its own, which one tap does not repay in a wide group.
  const bool is_wide = shape.inputs > 4 && shape.y_pixels >= kLargePlane;
  if (shape.taps == 1 && (has_long_rows || is_wide)) return false;
  if (channels >= Lanes()) return true;
  // Idle lanes cost as much as busy ones, which only many taps repay. They take scratch too.
  return shape.taps * channels >= (across.window.stride > 1 ? 27 : 18) && shape.taps > 3 &&
         !has_long_rows;
}

Fastest ChooseInFloat32(const Times& times, bool may_write_plain) {
  const ConvolutionShape& shape = times.shape;
  Fastest best;
  best.Consider(times.Direct(), Algorithm::kDirect);
  if (shape.has_channels_last) return best;
  if (may_write_plain && !times.is_weights && times.written <= 12 && times.written != times.lanes &&
      (times.is_turned || times.strides == 1))
    best.Consider(times.Thin(), Algorithm::kThin);
  const auto suits_tiles = [](const Side& side) {
    const Window window = side.window;
    return window.size >= window.stride && std::min(window.stride, window.dilation) == 1;
  };
  const int64_t fewest = std::min(shape.inputs, shape.outputs);
  // With a stride they save little, which transforming the data for so few channels would use up.
  if (fewest < (times.strides > 1 ? 16 : 8) || shape.taps == 1 ||
      !std::all_of(shape.sides.begin(), shape.sides.end(), suits_tiles))
    return best;
  best.Consider(times.Tiles(2), Algorithm::kSmallTiles);
  // Large tiles would round over three times as much as stock where its sums are short: with few
  // channels, with few pixels in the weights' gradient, and in its kernel for plain arrays.
  if (fewest >= 16 && shape.inputs % 8 == 0 && shape.outputs % 8 == 0 &&
      (!times.is_weights || times.rows >= 160))
    best.Consider(times.Tiles(4), Algorithm::kLargeTiles);
  return best;
}

// Of the kernels that take any layout, and any width of group.
Fastest ChooseOurs(const Times& times, bool may_write_plain = true) {
  Fastest best = ChooseInFloat32(times, may_write_plain);
  const bool has_pairs = times.read >= 16 && (times.is_weights || int64_t(times.read) % 2 == 0);
  if (!RoundsProducts() || !has_pairs || times.shape.has_channels_last) return best;
  // On the layers that suit them, large tiles do better than their estimate.
  const double handicap = best.algorithm == Algorithm::kLargeTiles ? 1.25 : 1;
  best.Consider(handicap * times.Bfloat16(), Algorithm::kBfloat16);
  return best;
}

// For one pixel, stock's plain product reads many weights once where they lie. Ours would pack them
// all, even those that meet only padding.
bool IsMatrixTimesVector(const Times& times) {
  return kPreferred <= Algorithm::kStock && times.rows == 1 && times.useful < 0.2 && !times.live &&
         times.weights > 1 << 17 && (times.shape.BlockInStock(true) == 1 || times.taps >= 25);
}

Writes OfData(const ConvolutionShape& shape, bool is_forward) {
  return is_forward == shape.is_transposed ? Writes::kDx : Writes::kY;
}

}  // namespace

Choice Choose(const ConvolutionShape& shape, bool is_forward, bool predicts) {
  const Times of_data{shape, OfData(shape, is_forward)}, of_weight{shape, Writes::kDweight};
  if (HasNarrowGroups(shape)) {
    const bool serves =
        NarrowKernelServes(shape, is_forward && !shape.is_transposed, is_forward && predicts);
    if (!serves) return {};
    // For one tap, stock multiplies plain arrays where they lie, and ours turns them round twice.
    const bool may_lose = is_forward && predicts && shape.taps == 1 &&
                          shape.y_pixels >= kLargePlane && of_data.y_size > 1 << 15 &&
                          shape.BlockInStock(true) == 1;
    return {Algorithm::kNarrow, Algorithm::kNarrow,
            may_lose ? of_data.Stock(true) - of_data.Narrow() : INFINITY, INFINITY};
  }
  if (IsMatrixTimesVector(of_data)) return {};
  const Fastest data = ChooseOurs(of_data), weight = ChooseOurs(of_weight);
  if (kPreferred > Algorithm::kStock) return {data.algorithm, weight.algorithm, INFINITY, INFINITY};
  const auto gain = [](const Times& times, const Fastest& ours, bool in_prediction) {
    return times.Stock(in_prediction) + times.Slack() - times.Margin(in_prediction) * ours.time;
  };
  return {data.algorithm, weight.algorithm, gain(of_data, data, is_forward && predicts),
          gain(of_weight, weight, false), of_data.Unblocking()};
}

Algorithm ChooseForFusedLayer(const ConvolutionShape& shape, const Surroundings& around) {
  const Times times{shape, OfData(shape, true)};
  const bool is_narrow = HasNarrowGroups(shape);
  const bool is_flat = !shape.is_volume() && !shape.is_transposed && !shape.has_channels_last;
  const bool takes_dots = is_flat && times.rows <= DotConvolution::kMostRows && shape.outputs >= 4;
  if (!takes_dots && IsMatrixTimesVector(times)) return Algorithm::kStock;
  Fastest best = is_narrow ? Fastest() : ChooseOurs(times, !around.adds_blocks);
  if (is_narrow && NarrowKernelServes(shape, !shape.is_transposed, true)) {
    if (!around.may_be_all_plain) return Algorithm::kNarrow;
    best.Consider(times.Narrow(), Algorithm::kNarrow);
  }
  if (around.may_be_all_plain) {
    // Its places are 32-bit, and spare lanes go on beyond the last row.
    const auto reach = [](const Side& side) {
      return side.inputs + 2.0 * side.window.pad + 16 * side.window.stride;
    };
    if (is_flat && reach(shape.sides[1]) * reach(shape.sides[2]) < 0x1p31)
      best.Consider(times.Planar(), Algorithm::kPlanar);
    if (takes_dots) best.Consider(times.Dots(), Algorithm::kDots);
  } else if (takes_dots && times.depth >= kLeastDotTerms) {
    best.Consider(times.Dots(), Algorithm::kDots);
  }
  // Inside a network stock's kernel also costs its reader a reorder, which no estimate shows.
  if (around.reads_blocks && !is_narrow && 2 * times.written > Lanes() &&
      RepaysPacking(times.rows * times.useful, times.weights)) {
    return best.algorithm;
  }
  if (kPreferred > Algorithm::kStock) return best.algorithm;
  const double epilogue = around.has_epilogue * times.Epilogue();
  // A near tie is ours, since stock keeps a kernel for each shape that a server meets. On lines and
  // volumes, its kernels do worse than their estimate.
  const double margin = around.may_reorder_weight && shape.rank == 4 ? times.Margin(true) : 1;
  if (best.algorithm != Algorithm::kNarrow || shape.y_pixels >= kLargePlane)
    best.Consider(
        (1.1 * times.Stock(around.may_reorder_weight) + epilogue + times.Slack() / 2) / margin,
        Algorithm::kStock);
  return best.algorithm;
}

bool SuitsBottleneck(const mxnet::TShape& data, const Window& rows, const mxnet::TShape& filtered) {
  const int64_t inputs = data[1], hidden = filtered[1], reach = (rows.size - 1) * rows.dilation + 1;
  // In a large image it expands some rows twice, and so must save more than those cost.
  const bool repays = data[2] * data[3] <= 1024 || inputs <= 64 || hidden >= 3 * inputs;
  // It multiplies one image at a time. Its scratch holds some whole rows, and all packed weights.
  return repays && reach <= 5 && rows.stride <= 2 && filtered[2] * filtered[3] >= 36 &&
         std::max(data[3], filtered[3]) <= 1024 && hidden >= 16 && inputs * hidden <= 1 << 18;
}

bool SuitsProjection(int64_t hidden, int64_t outputs) {
  return 2 * outputs <= hidden && hidden * outputs <= 1 << 19;
}

}  // namespace mxop
