// The nanoseconds that each kernel takes over one pass, beyond what any call costs.
//
// Each term is a kind of work, such as multiplying or packing, times its time. Those were fitted to
// some thousand random layers, each timed with every kernel, on two cores with AVX-512. An estimate
// is typically a quarter to a third off.
#pragma once

#include <cmath>

#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

inline int64_t Lanes() {
  return cpu::ActiveInstructionSet() == cpu::InstructionSet::avx512 ? 16 : 8;
}
inline int64_t InVectors(int64_t channels) { return (channels + Lanes() - 1) / Lanes() * Lanes(); }

enum class Writes { kY, kDx, kDweight };

struct Times {
  // With a `share` of the multiplications.
  double Direct(double share = 1) const {
    // With one vector of outputs, half of each tile is idle.
    const double of_term = share * ((is_weights ? 0.1 : 0.088) + 0.06 * (written <= lanes));
    const bool has_phases = is_turned && strides > 1;
    const bool is_padded = !has_phases && RepaysPadding(read, taps, useful, share < 1);
    const bool has_pairs = !is_weights && (has_phases || (useful < 1 && !is_padded));
    // Threads that share one panel both pack it, and a plain result has to be transposed.
    const double of_weight =
        (weights > 1 << 16 || is_weights ? 2.1 : 1) * (vectors <= 2 && !is_weights ? 1.6 : 1);
    const bool is_plain = shape.BlockInStock(has_x_in_lanes == shape.is_transposed) == 1;
    return vectors * (rows * taps * (is_padded ? 1 : useful) * (of_term * read + 0.65 * has_pairs) +
                      (of_weight * read + 7 * has_pairs) * taps +
                      ((is_weights ? 4.3 : 1.6) + 2 * (is_plain && read <= 16)) * written_pixels +
                      24 * (shape.IsDense() ? 1 : images) + 40);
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
    const double of_term = (is_weights ? 0.14 : 0.115) + 0.05 * (bytes > 1e6);
    return 12000 + tiles * points * inputs * filters * of_term +
           transformed *
               ((is_weights ? 2.6 : 2) * (1 + bytes / 12e6) * tiles * groups * Vectors(inputs) +
                (is_weights ? 1.7 : 1.1) * inputs * filters) +
           3 * (x_size + y_size) / lanes;
  }

  double Thin() const {
    const auto reach = [](const Side& side) {
      return side.outputs + (side.window.size - 1.0) * side.window.dilation / side.window.stride;
    };
    const auto& [slices, down, across] = shape.sides;
    const double planes = images * groups * slices.outputs;
    return 2000 +
           planes * read *
               (Vectors(down.outputs * reach(across)) * taps * (0.08 * written + 0.13) +
                slices.window.size * (1.8 * reach(down) * reach(across) / lanes + 4.6)) +
           3.9 * groups * written * written_pixels / lanes;
  }

  double Planar() const {
    const double runs = images * groups, pixels = runs * Vectors(shape.y_pixels);
    const double panels = runs * Vectors(shape.y_pixels / 4.0);
    return pixels * depth * (0.057 * written + (strides > 1 ? 4.1 : 0.92)) +
           panels * (20 + 0.7 * depth * std::ceil(written / 6) + 3 * written) + 5 * runs * written;
  }

  double Dots() const {
    const bool copies = rows > images || taps > 1;
    return vectors * (Vectors(depth) * (rows + 6) + 30 * rows) +
           copies * 0.56 * rows * groups * depth - 500;
  }

  double Narrow() const {
    const double width = std::exp2(std::ceil(std::log2(std::max(shape.inputs, shape.outputs))));
    return Vectors(groups * width) * (width * taps * (0.14 * rows + 7.5 * (width > 1)) +
                                      2 * images * shape.x_pixels + 70 * images);
  }

  // It reorders the arrays for a kernel of its own if the channels suit one, and in prediction it
  // keeps the weights so. Otherwise it copies the windows for a plain product.
  double Stock(bool keeps_weights) const {
    const double products = rows * weights / lanes, elements = (x_size + y_size) / lanes;
    const double windows = (taps * strides > 1) * rows * groups * depth / lanes;
    const bool is_first = groups == 1 && !is_turned && shape.inputs <= 3;
    const bool has_blocks = shape.outputs % 8 == 0 && (shape.inputs % 8 == 0 || is_first);
    // A deconvolution adds its bias in a slow pass of its own.
    const double of_bias =
        (shape.is_transposed && is_turned && shape.has_bias) * 20 * x_size / lanes;
    if (groups * shape.inputs * shape.outputs == groups && shape.BlockInStock(true) > 1)
      return 5500 + products * (0.04 * useful + 0.022) + 2 * elements;
    if (!has_blocks) {
      const double of_weight = keeps_weights ? 0.36 : (is_weights ? 1.7 : 1) * images;
      const double moving =
          windows ? 1.4 * elements + 5.4 * windows : (0.3 * x_size + 0.9 * y_size) / lanes;
      return 6000 + (is_weights ? 0.12 : 0.09) * products + of_weight * weights / lanes + moving +
             of_bias;
    }
    const double of_windows = 0.8 * windows * (depth < 256);
    const double skipping = rows * taps * useful * vectors * read;
    if (keeps_weights && !shape.is_transposed)
      return 6000 + 0.085 * skipping + 0.6 * useful * weights / lanes + 1.2 * elements +
             of_windows * !is_first;
    // In training, a window that reaches far into the padding gets a kernel that skips none.
    const bool skips = !is_weights && shape.BlockInStock(true) > 1;
    return 12000 + 0.1 * (skips ? skipping : products) + 4.6 * weights / lanes +
           (is_weights ? 5.3 : 1.6) * elements + of_windows + of_bias;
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
  double Margin() const {
    const bool fills_vectors = (shape.inputs % 16 == 0 || (shape.inputs == 3 && taps > 1)) &&
                               shape.outputs % 16 == 0 && written > 16;
    return fills_vectors && shape.rank == 4 && groups == 1 && rows * useful >= 48 ? 1 : 1.35;
  }

  double Vectors(double count) const { return std::ceil(count / lanes); }

  const ConvolutionShape& shape;
  const Writes writes;
  const bool is_turned = writes == Writes::kDx, is_weights = writes == Writes::kDweight;
  const double lanes = Lanes(), images = shape.batch, groups = shape.groups, taps = shape.taps;
  const double useful = 1 - shape.useless, rows = images * shape.y_pixels,
               depth = shape.inputs * taps;
  const double strides =
      shape.sides[0].window.stride * shape.sides[1].window.stride * shape.sides[2].window.stride;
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
};

}  // namespace mxop
