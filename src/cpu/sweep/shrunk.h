// Sums that overflow float32 are taken again from deviations that are a power of two smaller, and
// grow back in float64. That costs one more reading of a panel, and a repair several of a channel.
#pragma once

#include <cmath>

#include "core/steps.h"

namespace mxop::cpu {

template <class Sums>
struct Shrunk : Sums {
  static constexpr float kFactor = 1 / kLift<float>;

  template <class V>
  static void Add(V* sums, V d, V dy) {
    Sums::Add(sums, d * kFactor, dy);
  }

  // What undoes the shrinking in this kind of sum. It is NaN for one that Add does not take.
  static double Growth(int kind) {
    double whole[kMostSums] = {}, shrunk[kMostSums] = {};
    Sums::Add(whole, 1.0, 1.0);
    Add(shrunk, 1.0, 1.0);
    return whole[kind] / shrunk[kind];
  }
};

// Whether a sum that has grown back is so large that the deviations which underflowed in shrinking
// cannot matter, even beside the largest dy.
inline bool OutweighsUnderflow(double sum) { return std::isfinite(sum) && std::abs(sum) > 0x1p114; }

}  // namespace mxop::cpu
