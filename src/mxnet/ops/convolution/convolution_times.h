// The nanoseconds that each kernel takes over one pass, beyond what any call costs.
//
// Each term is a kind of work, such as multiplying or packing, with its time on each processor.
// Those were fitted to some thousand layers of `mxop bench --table random`, with every kernel timed
// on two cores. With AVX2, the fit is for the least relative error, and one that would take a layer
// from a faster stock kernel weighed 1.6 times as much. With AVX-512, it is mainly for the least
// time lost by a wrong choice, there and on the layers of real networks. An estimate is typically a
// fifth off. Work that is capped by std::min is that of a small layer, which has only one thread.
#pragma once

#include <cmath>
#include <initializer_list>

#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

inline int64_t Lanes() {
  return cpu::ActiveInstructionSet() == cpu::InstructionSet::avx512 ? 16 : 8;
}
inline int64_t InVectors(int64_t channels) { return (channels + Lanes() - 1) / Lanes() * Lanes(); }

// Costs are in multiplications. So many take as long as stock's kernel needs to start.
inline constexpr double kCostOfACall = 1e6;
// A dot product ends with a sum across its lanes, which takes as long as a hundred terms.
inline constexpr int64_t kLeastDotTerms = 256;

// With few rows, packing the weights takes much of the time, and stock has them packed already.
inline bool RepaysPacking(int64_t rows, int64_t weights) {
  return rows >= 40 || weights <= 1 << 16;
}

// A depthwise deconvolution has one too, although its result is plain.
inline bool HasBlockedKernelInStock(const ConvolutionShape& shape) {
  return shape.BlockInStock(true) > 1 ||
         (shape.is_transposed && shape.rank == 4 && shape.inputs * shape.outputs == 1 &&
          shape.groups % 8 == 0);
}

enum class Writes { kY, kDx, kDweight };

struct Times {
  struct Term {
    double work, with_avx512, with_avx2;  // on Zen 5, and on Zen 3
  };

  double Total(std::initializer_list<Term> terms) const {
    double total = 0;
    for (const Term& term : terms)
      total += term.work * (lanes == 16 ? term.with_avx512 : term.with_avx2);
    return total;
  }

  // With a `share` of the multiplications.
  double Direct(double share = 1) const {
    const bool is_padded = !has_phases && RepaysPadding(read, taps, useful, share < 1);
    const bool has_pairs = !is_weights && (has_phases || (useful < 1 && !is_padded));
    const double windows = vectors * rows * taps * (is_padded ? 1 : useful);
    const double products = share * windows * read, results = vectors * written_pixels;
    // Threads that share one panel both pack it, and a plain result has to be transposed.
    const double packed = vectors * (live && !is_weights ? 6 * live : taps) * read *
                          (weights > 1 << 16 || is_weights ? 2.1 : 1) *
                          (vectors <= 2 && !is_weights ? 1.6 : 1);
    const bool is_odd = int64_t(Vectors(written)) % 2;  // the last panel is then half empty
    return Total({
        {products * !is_weights, 0.06, 0.099},
        {products * is_weights, 0.075, 0.11},
        {products * (written <= lanes), 0.065, 0},  // half of each tile is then idle
        {windows * read * (!is_weights && read <= 16), 0.014, 0},
        {std::min(products, 3e4), 0.14, 0.6},
        {windows * has_pairs, 1.1, 0.67},
        {packed, 0.64, 0.68},
        {vectors * taps * has_pairs, 0.18, 0.19},
        {results * !is_weights, 1.6, 1.6},
        {results * is_weights, 4.1, 6},
        {read_vectors, 0, 1.8},
        {products * (is_odd / Vectors(written)), 0.02, 0.097},
        {vectors * (shape.IsDense() ? 1 : images), 4.6, 25},
        {vectors, 49, 79},
    });
  }

  // The weights' gradient pairs images, and the other passes channels.
  double Bfloat16() const {
    const double rounded = is_weights ? x_size + y_size : is_turned ? y_size : x_size;
    return 2000 + Direct(is_weights ? std::ceil(images / 2) / images : 0.5) + 0.7 * rounded / lanes;
  }

  // With `side` outputs along a side of a tile.
  double Tiles(int side) const {
    double tiles = images * shape.sides[0].outputs, terms = shape.sides[0].window.size,
           points = terms;
    for (const Side& each : {shape.sides[1], shape.sides[2]}) {
      const Window window = each.window;
      const int64_t span = side * GridOf(window), longer = window.size % window.stride;
      const int64_t in_phase = window.size / window.stride;
      const int64_t pieces =
          longer * ((in_phase + 3) / 3) + (window.stride - longer) * ((in_phase + 2) / 3);
      tiles *= each.outputs / span * GridOf(window) + std::min(each.outputs % span, GridOf(window));
      terms *= pieces, points *= pieces * (side - 1) + window.size;
    }
    const double inputs = is_turned ? shape.outputs : shape.inputs;
    const double filters = groups * Vectors(is_turned ? shape.inputs : shape.outputs);
    const double transformed = terms * (side + 2) * (side + 2);
    const double bytes =
        transformed / (is_turned ? strides : 1) * inputs * 4 * std::min(tiles, 64.0);
    if (bytes > 32e6) return INFINITY;  // of a thread's scratch
    const double products = tiles * points * inputs * filters;
    const double of_data = transformed * (1 + bytes / 12e6) * tiles * groups * Vectors(inputs);
    const double of_weights = transformed * inputs * filters;
    return Total({
        {products * !is_weights, 0.058, 0.1},
        {products * is_weights, 0.087, 0.12},
        {products * (bytes > 1e6), 0.025, 0.015},
        {of_data * !is_weights * !has_phases, 2.9, 1.1},
        {of_data * has_phases, 3.7, 0.86},  // which mostly share it
        {of_data * is_weights, 3.2, 1},
        {of_weights * !is_weights, 0.78, 0.96},
        {of_weights * is_weights, 1.5, 1.5},
        {of_data * (tiles <= 64), 0.35, 1.5},
        {std::min(of_data, 3e4), 1, 2.4},
        {of_weights * is_turned, 0.081, 0.34},
        {tiles * points * filters, 1.7, 0.61},
        {elements, 0, 5.5},
        {1, 12000, 13000},
    });
  }

  double Thin() const {
    const auto reach = [](const Side& side) {
      return side.outputs + (side.window.size - 1.0) * side.window.dilation / side.window.stride;
    };
    const auto& [slices, down, across] = shape.sides;
    const double planes = images * groups * slices.outputs;
    const double terms = planes * read * Vectors(down.outputs * reach(across)) * taps;
    const double copies = planes * read * slices.window.size;
    return Total({
        {terms * written, 0.065, 0.089},
        {terms, 0.037, 0.16},
        {terms / read / taps * slices.window.size * strides, 2, 3.6},
        {copies * reach(down) * reach(across) / lanes, 1.2, 0.21},
        {copies, 9.7, 6.8},
        {planes, 9.5, 80},
        {groups * written * written_pixels / lanes, 2, 2.1},
        {terms * (taps == 1), 4.5, 1.4},
        {read_vectors * is_turned * !shape.is_transposed, 0.33, 5.7},
        {read_vectors * (read > 64), 1.3, 1.3},
        {std::min(terms * written, 6e4), 0.064, 0.27},
        {1, 1800, 2000},
    });
  }

  double Planar() const {
    const double runs = images * groups, pixels = runs * Vectors(shape.y_pixels);
    const double panels = runs * Vectors(shape.y_pixels / 4.0);
    const bool is_writing = depth <= 10 && shape.y_pixels >= 128;  // and does little else
    return Total({
        {pixels * depth * written, 0.071, 0.078},
        {pixels * depth * (strides == 1), 0.81, 1},
        {read_vectors, 0.5, 0.39},
        {pixels * depth * (strides > 1), 4.5, 4.9},
        {pixels * taps / groups, 2.6, 1.5},
        {panels, 34, 29},
        {panels * depth * std::ceil(written / 6), 0.75, 0.78},
        {panels * written * !is_writing, 8, 4.7},
        {panels * written * is_writing, 3, 4.7},
        {runs * written, 0.18, 3.6},
        {std::min(pixels * depth * written, 6e4), 0, 0.14},
    });
  }

  double Dots() const {
    const bool copies = rows > images || taps > 1;
    return Total({
        {vectors * Vectors(depth) * rows, 0.28, 0.87},
        {vectors * Vectors(depth), 3.4, 2.1},
        {vectors * rows, 24, 16},
        {copies * rows * groups * depth, 1.1, 1.4},
        {1, 0, 670},
    });
  }

  double Narrow() const {
    const double width = std::exp2(std::ceil(std::log2(std::max(shape.inputs, shape.outputs))));
    const double planes = Vectors(groups * width);
    return Total({
        {planes * width * taps * rows, 0.12, 0.13},
        {planes * width * taps * (width > 1), 6.4, 8.8},
        {planes * taps, 4.6, 2.8},
        {planes * images * shape.x_pixels, 1.5, 1.3},
        {planes * rows * width, 0.74, 0.86},
        {planes * images, 92, 81},
    });
  }

  // It reorders the arrays for a kernel of its own if the channels suit one, and in prediction it
  // keeps the weights so. Otherwise it copies the windows for a plain product.
  double Stock(bool predicts) const {
    const bool keeps_weights = predicts && !shape.is_transposed;
    const double products = rows * weights / lanes, filters = weights / lanes;
    const double windows = (taps * strides > 1) * rows * groups * depth / lanes;
    const bool fills_16 = lanes == 16 && shape.outputs % 16 == 0;
    const int64_t most_plain_inputs = fills_16 ? 15 : is_weights ? 3 : 7;
    const bool is_first = groups == 1 && !is_turned && shape.inputs <= most_plain_inputs;
    // With AVX-512 it predicts on channels that are last, which suits any count of inputs.
    const bool takes_any = keeps_weights && fills_16 && shape.inputs > 16;
    // A deconvolution's forward pass gets only the widest blocks.
    const int64_t block = shape.is_transposed && is_turned ? lanes : 8;
    const bool has_blocks =
        shape.outputs % block == 0 && (shape.inputs % block == 0 || is_first || takes_any);
    // A deconvolution adds its bias in a slow pass of its own.
    const double of_bias =
        (shape.is_transposed && is_turned && shape.has_bias) * 20 * x_size / lanes;
    if (shape.inputs * shape.outputs == 1 && groups > 1 && HasBlockedKernelInStock(shape)) {
      return of_bias + Total({
                           {products * useful, 0, 0.059},
                           {products, 0.12, 0.061},
                           {elements, 2.6, 0.84},
                           {elements * !keeps_weights, 2.1, 0.99},
                           {1, 9100, 23000},
                       });
    }
    if (!has_blocks) {
      return of_bias + Total({
                           {products * !is_weights, 0.05, 0.094},
                           {products * is_weights, 0.092, 0.097},
                           {filters * keeps_weights, 0, 0.44},
                           {filters * !keeps_weights * images * (is_weights ? 1.7 : 1), 0.66, 0.37},
                           {windows * is_turned, 1.1, 1.2},
                           {windows, 6.3, 3.2},
                           {elements * (windows > 0), 0.14, 0.61},
                           {x_size / lanes * !windows, 0.32, 0.34},
                           {y_size / lanes * !windows, 0.45, 0.97},
                           {y_size / lanes * is_weights, 2.5, 6.5},
                           {std::min(products, 6e4), 0, 0.2},
                           {images * groups, 180, 270},
                           {1, 5500, 6600},
                       });
    }
    const double short_windows = windows * (depth < 256);
    const double skipping = rows * taps * useful * vectors * read;
    if (keeps_weights) {
      const bool is_plain = shape.BlockInStock(true) == 1;
      return Total({
          {skipping, 0.066, 0.096},
          {skipping * (int64_t(written) % 16 > 0), 0.034, 0},
          {filters * useful, 0.29, 1.5},
          {filters * useful * (images - 1) * (shape.y_pixels == 1), 0.13, 0},  // read for each
          {elements, 0.95, 0.24},
          {x_size / lanes * !is_first, 1.6, 1},
          {short_windows * !is_first, 0, 0.39},
          {std::max(products - skipping, 0.0) * is_plain, 0, 0.13},
          {1, 6100, 15000},
      });
    }
    // In training, a window that reaches far into the padding gets a kernel that skips none.
    const bool is_blocked = shape.BlockInStock(!is_turned != shape.is_transposed) > 1;
    const bool skips = !is_weights && shape.BlockInStock(true) > 1;
    const double done = skips ? skipping : products;
    const bool has_blocks_of_16 = fills_16 && (shape.inputs % 16 == 0 || is_first);
    return of_bias + Total({
                         {done, 0.11, 0.11},
                         {done * !has_blocks_of_16, 0.055, 0},
                         {filters * (!predicts && is_blocked), 4.6, 1.4},
                         {filters * (!predicts && !is_blocked), 0.72, 0.4},
                         {filters * useful * predicts, 0.59, 1.5},
                         {elements * !is_weights, 0.69, 0.59},
                         {elements * is_weights, 10, 4.8},
                         {elements * has_phases, 0.4, 0.81},
                         {short_windows, 0, 0.27},
                         {1, 10000, 26000},
                     });
  }

  // After stock's kernel, whose blocks first become plain unless the channels fill wide ones.
  double Epilogue() const {
    const double channels = groups * written;
    const bool unblocks = shape.BlockInStock(true) > 1 && int64_t(channels) % 16;
    return 4000 + Vectors(channels) * (50 + (1.6 + 3 * unblocks) * written_pixels);
  }

  // Of the operator's data, for stock's plain product. Its own kernels read blocks.
  double Unblocking() const {
    const bool has_blocks = shape.outputs % 8 == 0 && shape.inputs % 8 == 0;
    return has_blocks || shape.BlockInStock(true) > 1
               ? 0
               : 4 * (shape.is_transposed ? y_size : x_size) / lanes;
  }

  // By so much ours must seem faster. The estimates are best for the layers that most networks
  // have.
  double Margin(bool predicts) const {
    const bool fills_vectors = (shape.inputs % 16 == 0 || (shape.inputs == 3 && taps > 1)) &&
                               shape.outputs % 16 == 0 && written > 16;
    const bool is_usual = fills_vectors && shape.rank == 4 && groups == 1 && rows * useful >= 48;
    // Those mostly read and write blocks, which helps ours more than it does stock's.
    if (lanes == 16) return !is_usual ? 1.25 : predicts ? 0.9 : 0.8;
    // In training the errors of three passes partly cancel, and stock's deconvolution is slow.
    return !predicts || shape.is_transposed ? 1 : is_usual ? 1.1 : 1.4;
  }

  // So many nanoseconds of a wrong estimate vanish beside the cost of a call.
  double Slack() const { return lanes == 16 ? 6000 : 15000; }

  double Vectors(double count) const { return std::ceil(count / lanes); }

  const ConvolutionShape& shape;
  const Writes writes;
  const bool is_turned = writes == Writes::kDx, is_weights = writes == Writes::kDweight;
  const double lanes = Lanes(), images = shape.batch, groups = shape.groups, taps = shape.taps;
  const double useful = 1 - shape.useless, rows = images * shape.y_pixels,
               depth = shape.inputs * taps;
  const double live = FewLiveTaps(shape.sides).size();
  const double strides =
      shape.sides[0].window.stride * shape.sides[1].window.stride * shape.sides[2].window.stride;
  const bool has_phases = is_turned && strides > 1;
  const double x_size = images * shape.x_pixels * shape.x_channels(),
               y_size = rows * shape.y_channels();
  const double weights = shape.y_channels() * depth;
  // The weights' gradient has the channels of x in its lanes if they fill those better.
  const bool has_x_in_lanes =
      is_turned || (is_weights && Vectors(shape.outputs) / shape.outputs >
                                      1.4 * Vectors(shape.inputs) / shape.inputs);
  // The channels of a group that are in the lanes, and the others.
  const double written = has_x_in_lanes ? shape.inputs : shape.outputs,
               read = has_x_in_lanes ? shape.outputs : shape.inputs;
  const double written_pixels = has_x_in_lanes ? images * shape.x_pixels : rows,
               vectors = groups * Vectors(written);
  const double elements = (x_size + y_size) / lanes,
               read_vectors = (has_x_in_lanes ? y_size : x_size) / lanes;
};

}  // namespace mxop
