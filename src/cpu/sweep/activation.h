// An activation (core/activation.h) on vectors, and the three steps that carry one. They are the
// most general of core/steps.h, and stand in for the others, so that few loops are compiled.
#pragma once

#include <limits>

#include "cpu/simd.h"
#include "cpu/sweep/sweep.h"

namespace mxop::cpu {

struct MapActivated : MapAffine {
  static constexpr int kInputs = 2;  // the second is the addend, or else x again
  static constexpr Activates kActivates = Activates::kForward;
};

// The last sum is the slope's gradient, which Elements takes.
struct SumActivationGradient : SumMomentsAndGradients {
  static constexpr int kCount = kSlopeSum + 1;
  static constexpr bool kWeighted = false;
  static constexpr Activates kActivates = Activates::kBackward;
};

struct MapActivationGradient : MapGradient {
  static constexpr Activates kActivates = Activates::kBackward;

  // With frozen statistics x has no part in dx, even where it is infinite.
  template <class V>
  static V Of(const V* factors, V d, V dy) {
    return MapGradient::Of(factors, factors[2] == 0 ? V{} : d, dy);
  }
};

// T is the element type and A the type of the arithmetic.
template <class T, class A>
class ActivationRule {
 public:
  using V = Vec<A>;

  MXOP_INLINE explicit ActivationRule(const Activation* given)
      : least_(Broadcast<A>(IsClip(given) ? given->low : std::numeric_limits<A>::denorm_min())),
        low_(Broadcast<A>(IsClip(given) ? given->low : 0)),
        high_(Broadcast<A>(IsClip(given) ? given->high : std::numeric_limits<A>::infinity())),
        nan_value_(Broadcast<A>(given->nan_value)),
        nan_gradient_(Broadcast<A>(given->nan_gradient)),
        leaks_(Everywhere(given->kind == Activation::Kind::kLeaky)),
        clips_(Everywhere(IsClip(given))),
        adds_(Everywhere(given->has_addend)) {}

  MXOP_INLINE V Apply(V mapped, V addend, const V* scale_shift) const {
    V z = Rounded(mapped);
    z = adds_ ? z + addend : z;
    V y = z < least_ ? (leaks_ ? z * scale_shift[kSlope] : low_) : z;
    y = z > high_ ? high_ : y;
    return z != z ? nan_value_ : y;
  }

  static MXOP_INLINE V Input(V x, const V* scale_shift) {
    return Rounded(MapAffine::Of(scale_shift + kSavedFactors, x - scale_shift[kSavedCenter], x));
  }

  // As in stock, clip drops a gradient and ReLU multiplies it by zero.
  MXOP_INLINE V Gradient(V z, V dy, const V* scale_shift) const {
    V dz = z < least_ ? (clips_ ? V{} : dy * scale_shift[kSlope]) : dy;
    dz = z > high_ ? V{} : dz;
    return z != z ? dy * (scale_shift[kSlope] + nan_gradient_) : dz;
  }

  static MXOP_INLINE V SlopeGradient(V z, V dy) { return dy * (z > 0 ? V{} : z); }

 private:
  using Mask = decltype(V{} < V{});

  static bool IsClip(const Activation* given) { return given->kind == Activation::Kind::kClip; }
  static MXOP_INLINE Mask Everywhere(bool holds) { return Broadcast<A>(holds) != 0; }

  // Unfused, z would have been stored. In float16 that moves many values onto a bound.
  static MXOP_INLINE V Rounded(V z) {
    if constexpr (kIs16Bit<T>) return Expand(Shrink(z, T()), T());
    return z;
  }

  V least_, low_, high_, nan_value_, nan_gradient_;
  Mask leaks_, clips_, adds_;
};

// The same pass, through the loops that apply the operands' activation.
template <class A>
Loops<A> WithActivation(Loops<A> loops, DType dtype);

}  // namespace mxop::cpu
