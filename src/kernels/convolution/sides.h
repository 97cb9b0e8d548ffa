// Which inputs each output of a pass reads. One that is turned reads dy and writes dx.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/convolution/convolution.h"

namespace mxop {

// Along one axis: output o reads the inputs o * stride + tap * dilation - pad. Turned round, the
// outputs fall into `stride` phases, each with taps of its own.
struct Axis {
  // Its output number j is first + j * out_step, which reads the inputs j * in_step + offset.
  struct Phase {
    int64_t first;
    std::vector<int64_t> taps, offsets;
  };

  Axis(Window window, bool is_turned)
      : out_step(is_turned ? window.stride : 1), in_step(is_turned ? 1 : window.stride) {
    int64_t last = 0;
    for (int64_t first = 0; first < out_step; ++first) {
      Phase& phase = phases.emplace_back(Phase{first, {}, {}});
      for (int64_t tap = 0; tap < window.size; ++tap) {
        const int64_t shift = tap * window.dilation - window.pad;
        if ((first - shift) % out_step) continue;
        phase.taps.push_back(tap);
        phase.offsets.push_back(is_turned ? (first - shift) / out_step : shift);
        least = std::min(least, phase.offsets.back()), last = std::max(last, phase.offsets.back());
      }
    }
    reach = last - least + 1;
  }

  // Of the first phase, which has the most.
  int64_t InAPhase(int64_t outputs) const { return (outputs + out_step - 1) / out_step; }

  // How many inputs so many outputs read, padding included.
  int64_t InputsFor(int64_t outputs) const { return (InAPhase(outputs) - 1) * in_step + reach; }

  const int64_t out_step, in_step;
  std::vector<Phase> phases;
  int64_t least = 0, reach;
};

// One axis of a pass, with its lengths.
struct Side {
  // The outputs that meet an input at one tap, and no padding. Both go on at their steps.
  struct Run {
    int64_t output, input, count;
  };

  int64_t in_step() const { return is_turned ? 1 : window.stride; }
  int64_t out_step() const { return is_turned ? window.stride : 1; }

  Run RunOf(int64_t tap) const {
    const int64_t of_x = is_turned ? outputs : inputs, of_y = is_turned ? inputs : outputs;
    const int64_t shift = tap * window.dilation - window.pad, stride = window.stride;
    const auto before = [&](int64_t place) {  // the pixels of y whose x lies before it
      return std::clamp<int64_t>((place - shift + stride - 1) / stride, 0, of_y);
    };
    const int64_t y = before(0), x = y * stride + shift, count = before(of_x) - y;
    return is_turned ? Run{x, y, count} : Run{y, x, count};
  }

  // The pairs of an output and a tap that meet an input.
  int64_t CountProducts() const {
    int64_t count = 0;
    for (int64_t tap = 0; tap < window.size; ++tap) count += RunOf(tap).count;
    return count;
  }

  Window window;
  bool is_turned;
  int64_t inputs, outputs;
};

// The taps that ever meet an input, if they are so few that picking out their weights is quicker
// than transposing them all. Otherwise none.
inline std::vector<int64_t> FewLiveTaps(const std::array<Side, 3>& sides) {
  const auto& [slices, rows, columns] = sides;
  const int64_t across = columns.window.size, area = rows.window.size * across;
  const int64_t taps = slices.window.size * area;
  std::vector<int64_t> live;
  for (int64_t tap = 0; taps >= 12 && tap < taps; ++tap) {
    if (slices.RunOf(tap / area).count && rows.RunOf(tap % area / across).count &&
        columns.RunOf(tap % across).count)
      live.push_back(tap);
    if (12 * int64_t(live.size()) > taps) return {};
  }
  return live;
}

// Whether the direct kernels should multiply a padded copy, and not skip the padding tap by tap.
// Skipping costs each tap as much as some more channels. `useful` is the share that is no padding.
inline bool RepaysPadding(int64_t inputs, int64_t taps, double useful, bool in_bfloat16) {
  if (in_bfloat16) return inputs <= 128 && useful > 0.88 && useful < 1;
  return inputs < (taps < 25 ? 16 : 48) && useful * (inputs + 7) > inputs && useful < 1;
}

// The arrays of a pass. It reads pixels of `from` for each pixel of `to`.
struct Reading {
  Reading(const ConvolutionArgs& args, bool is_turned, const Image& to)
      : from(is_turned ? args.y : args.x),
        to(to),
        inputs(from.channels / args.groups),
        outputs(to.channels / args.groups),
        taps(args.taps()) {
    const Window windows[] = {args.slices, args.rows, args.columns};
    const int64_t of_x[] = {args.x_slices, args.x.height / args.x_slices, args.x.width};
    const int64_t of_y[] = {args.y_slices, args.y.height / args.y_slices, args.y.width};
    for (int k = 0; k < 3; ++k)
      sides[k] = {windows[k], is_turned, (is_turned ? of_y : of_x)[k],
                  (is_turned ? of_x : of_y)[k]};
    const int64_t of_filter = taps * (is_turned ? outputs : inputs);
    const int64_t of_channel = args.has_channels_last ? 1 : taps;
    out_stride = is_turned ? of_channel : of_filter, in_stride = is_turned ? of_filter : of_channel;
    tap_stride = args.has_channels_last ? of_filter / taps : 1;
  }

  // Of the pass that writes y or dx.
  explicit Reading(const ConvolutionArgs& args)
      : Reading(args, args.is_backward, args.is_backward ? args.dx : args.y) {}

  bool is_turned() const { return sides[0].is_turned; }

  // The share of the taps that meet no padding.
  double Useful() const {
    double share = 1;
    for (const Side& side : sides)
      share *= side.CountProducts() / double(side.outputs * side.window.size);
    return share;
  }

  int64_t WeightAt(int64_t group, int64_t output, int64_t input) const {
    return group * outputs * inputs * taps + output * out_stride + input * in_stride;
  }

  Image from, to;
  int64_t inputs, outputs;  // the channels of a group
  int64_t taps;
  std::array<Side, 3> sides;
  int64_t out_stride, in_stride, tap_stride;  // among the weights
};

// Winograd's method takes three evenly spaced taps at a time, and a window is a sum of such pieces.
// One that lacks a tap has -1 there, and saves the products at one of its points.
struct Piece {
  int64_t offset;  // of the input at its first tap
  int64_t taps[3];
};

// How far apart the outputs of a tile are within their phase.
inline int64_t GridOf(Window window) { return window.size > 1 ? window.dilation : 1; }

inline std::vector<Piece> PiecesOf(const Axis::Phase& phase, int64_t spacing) {
  std::vector<Piece> pieces;
  const bool ascends = phase.offsets.front() <= phase.offsets.back();
  for (size_t count = phase.taps.size(), n = 0; n < count; ++n) {
    const size_t k = ascends ? n : count - 1 - n;
    const auto takes_it = [&](const Piece& piece) {
      const int64_t distance = phase.offsets[k] - piece.offset;
      return distance == spacing || distance == 2 * spacing;
    };
    const auto found = std::find_if(pieces.begin(), pieces.end(), takes_it);
    if (found == pieces.end()) {
      pieces.push_back({phase.offsets[k], {phase.taps[k], -1, -1}});
    } else {
      found->taps[(phase.offsets[k] - found->offset) / spacing] = phase.taps[k];
    }
  }
  // A tap by itself goes in the middle, where it saves two. So does the first of two at offset 0:
  // the phases of the usual windows then all read the same inputs.
  for (Piece& piece : pieces) {
    if (piece.taps[1] < 0 || (piece.taps[2] < 0 && piece.offset == 0))
      piece = {piece.offset - spacing, {-1, piece.taps[0], piece.taps[1]}};
  }
  return pieces;
}

}  // namespace mxop
