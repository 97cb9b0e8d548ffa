// The sigmoid and tanh of vectors.
#pragma once

#include <cmath>

#include "cpu/math.h"

namespace mxop::cpu {

inline constexpr uint32_t kSignBit = 0x80000000;

MXOP_INLINE Vec<float> Magnitude(Vec<float> x) { return Vec<float>(Bits32(x) & ~kSignBit); }
MXOP_INLINE Vec<double> Magnitude(Vec<double> x) {
  return Vec<double>(Vec<int64_t>(x) & INT64_MAX);
}

// The constant term comes first.
template <int kTerms>
MXOP_INLINE Vec<float> Polynomial(const float (&terms)[kTerms], Vec<float> x) {
  Vec<float> sum = Broadcast(terms[kTerms - 1]);
  Unrolled<kTerms - 1>([&](int k) MXOP_INLINE_LAMBDA { sum = sum * x + terms[kTerms - 2 - k]; });
  return sum;
}

template <class V>
MXOP_INLINE V Sigmoid(V x) {
  using A = std::decay_t<decltype(x[0])>;
  const V small = VectorMath<A>::Exp(-Magnitude(x));
  return (x < 0 ? small : Broadcast(A(1))) / (1 + small);
}

MXOP_INLINE Vec<float> Tanh(Vec<float> x) {
  using V = Vec<float>;
  // Near zero, where 1 - exp would cancel, tanh(a) = a + a^3 * P(a^2).
  static constexpr float kNearZero[] = {-0.333333289f, 0.133327699f, -0.0538509251f, 0.0209972267f,
                                        -0.00609675115f};
  const V a = Magnitude(x), small = VectorMath<float>::Exp(-2 * a), square = a * a;
  const V size =
      a < 0.625f ? a + a * square * Polynomial(kNearZero, square) : (1 - small) / (1 + small);
  return V(Bits32(size) | (Bits32(x) & kSignBit));
}

inline Vec<double> Tanh(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::tanh(x[lane]);
  return x;
}

}  // namespace mxop::cpu
