// Moves a channel's numbers between a sweep and its Activation. A is the type of the arithmetic.
#pragma once

#include <cmath>

#include "cpu/sweep/sweep.h"

namespace mxop::cpu {

// Fills in kActivationValues, and returns whether A holds them. It does unless the forward pass had
// to repair the channel.
template <class A>
bool ReadScaleShift(const Activation& activation, int64_t channel, A* values, Activates activates) {
  const bool is_saved = activation.scale_shifts && activates == Activates::kBackward;
  const ScaleShift scale_shift =
      is_saved ? activation.scale_shifts[channel] : ScaleShift{0, 1, 1, -0.0};
  const double given[] = {scale_shift.center, scale_shift.first, scale_shift.second,
                          scale_shift.shift};
  bool fits = true;
  for (int k = 0; k < kSlope; ++k) {
    values[k] = given[k];
    fits &= !(values[k] < given[k] || values[k] > given[k]);
  }
  const int64_t count = activation.slope_count;
  values[kSlope] = activation.slopes[count == 1 ? 0 : channel < count ? channel : channel % count];
  return fits;
}

// `factors` are general (core/steps.h).
template <class A, class S>
void PublishScaleShift(const Activation& activation, Activates activates, int64_t channel, A center,
                       const A* factors, const S& slope_gradient) {
  if (activates == Activates::kBackward) {
    if (activation.slope_gradients) activation.slope_gradients[channel] = slope_gradient;
  } else if (activation.scale_shifts) {
    ScaleShift& scale_shift = activation.scale_shifts[channel];
    scale_shift = {double(center), double(factors[0]), double(factors[1]), double(factors[2])};
    if constexpr (std::is_same_v<A, long double>) {
      // The scale may be beyond float64, but its root is not.
      const A scale = factors[0] * factors[1];
      const int half = std::isnormal(scale) ? std::ilogb(scale) / 2 : 0;
      scale_shift.first = std::ldexp(1.0, half);
      scale_shift.second = std::ldexp(scale, -half);
      scale_shift.shift = factors[2] + (scale_shift.center - center) * scale;
    }
  }
}

}  // namespace mxop::cpu
