// Moves values between the channels of a panel and the positions of a line.
#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace mxop::cpu {

// A line has the shape (groups, repeats, lanes), and a channel is a group and a lane.
struct Line {
  int groups;
  int repeats;
  int lanes;

  int width() const { return groups * repeats * lanes; }
};

template <class Visitor>
MXOP_INLINE void ForEachPosition(Line line, Visitor&& visit) {
  const auto loop = [&](int repeats, int lanes) MXOP_INLINE_LAMBDA {
    for (int group = 0; group < line.groups; ++group) {
      for (int repeat = 0; repeat < repeats; ++repeat) {
        for (int lane = 0; lane < lanes; ++lane) {
          visit((group * repeats + repeat) * lanes + lane, group * lanes + lane);
        }
      }
    }
  };
  // Very short loops vectorize only if their lengths are constants.
  if (line.lanes > 1) return loop(line.repeats, line.lanes);
  if (line.repeats == 2) return loop(2, 1);
  if (line.repeats == 3) return loop(3, 1);
  if (line.repeats == 4) return loop(4, 1);
  loop(line.repeats, 1);
}

template <class Value>
__attribute__((noinline)) void Repeat(Line line, const Value* __restrict by_channel,
                                      Value* __restrict by_position) {
  ForEachPosition(line,
                  [&](int position, int channel) { by_position[position] = by_channel[channel]; });
}

// The compiler may not reorder a sum, so it would add a run's values one by one.
template <class Value>
MXOP_INLINE void FoldRuns(Line line, const Value* by_position, Value* by_channel) {
  for (int group = 0; group < line.groups; ++group, by_position += line.repeats) {
    Vec<Value> sum{};
    ForEachVector<Value>(line.repeats, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      sum += Load<Value>(by_position + i, extent);
    });
    by_channel[group] = SumLanes(sum);
  }
}

template <class Value>
__attribute__((noinline)) void Fold(Line line, const Value* __restrict by_position,
                                    Value* __restrict by_channel) {
  if constexpr (!kIsWide<Value>) {
    if (line.lanes == 1 && line.repeats >= 2 * kLanes<Value>) {
      return FoldRuns(line, by_position, by_channel);
    }
  }
  std::fill_n(by_channel, line.groups * line.lanes, 0);
  ForEachPosition(line,
                  [&](int position, int channel) { by_channel[channel] += by_position[position]; });
}

}  // namespace mxop::cpu
