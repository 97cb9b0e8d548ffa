// exp and log of vectors.
#pragma once

#include <limits>

#include "cpu/simd.h"

namespace mxop::cpu {

template <class A>
class VectorMath {
  using V = Vec<A>;
  static constexpr bool kIsFloat = std::is_same_v<A, float>;
  using Word = std::conditional_t<kIsFloat, uint32_t, uint64_t>;
  using Words = Vec<Word>;

  static constexpr int kFractionBits = std::numeric_limits<A>::digits - 1;
  static constexpr int kBias = std::numeric_limits<A>::max_exponent - 1;
  // Adding this rounds to a whole number, which the low bits then hold.
  static constexpr A kRounder = A(Word{3} << (kFractionBits - 1));

 public:
  // The first part is so short that its product with any exponent is exact.
  static constexpr A kLn2High = kIsFloat ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr A kLn2Low = kIsFloat ? 1.42860682e-06 : 1.9082149292705877e-10;

  // For d <= 0. exp(d) = 2^n * exp(r), where |r| <= ln(2) / 2. Within one epsilon, or one denormal
  // step.
  static MXOP_INLINE V Exp(V d) {
    constexpr A kLeast = kIsFloat ? -104 : -746;  // below which it rounds to zero
    constexpr int kLift = 64;                     // keeps 2^n normal
    constexpr A kOffset = kRounder + kBias + kLift;
    const V rounded = d * A(1.442695040888963407) + kOffset, n = rounded - kOffset;
    const V near_one = ExpNearZero(d - n * kLn2High - n * kLn2Low);
    // The zeros do not come from an underflow, which is slow on some processors.
    const V lifted = d < kLeast ? V{} : near_one * V(Words(rounded) << kFractionBits);
    return lifted * A(0x1p-64);
  }

  // 2^n is two factors, so that each is normal. A rough result in float64 has 10 digits, which is
  // enough for one that ends as float32.
  template <bool kIsRough = false>
  static MXOP_INLINE V AnyExp(V x) {
    constexpr A kMost = kIsFloat ? 104 : 746, kOffset = kRounder + 2 * kBias;
    const V d = x > kMost ? Broadcast(kMost) : x < -kMost ? Broadcast(-kMost) : x;
    const V rounded = d * A(1.442695040888963407) + kOffset, n = rounded - kOffset;
    const Words both = Words(rounded) - BitCast<Word>(kRounder), first = both >> 1;
    return ExpNearZero<kIsRough>(d - n * kLn2High - n * kLn2Low) * V(first << kFractionBits) *
           V((both - first) << kFractionBits);
  }

  template <bool kIsRough = false>
  static MXOP_INLINE V AnyLog(V s) {
    using Limits = std::numeric_limits<A>;
    const auto is_denormal = s < Limits::min();
    const V log =
        Log<kIsRough>(is_denormal ? s * A(0x1p64) : s, is_denormal ? Broadcast(A(64)) : V{});
    const V of_others = s == 0  ? Broadcast(-Limits::infinity())
                        : s < 0 ? Broadcast(Limits::quiet_NaN())
                                : s;
    return (s > 0) & (s <= Limits::max()) ? log : of_others;
  }

  // Of s / 2^lift, for a positive and normal s.
  // log(s) = n * ln(2) + 2 * atanh((m - 1) / (m + 1)), where m = s / 2^n is within sqrt(2) of 1.
  template <bool kIsRough = false>
  static MXOP_INLINE V Log(V s, V lift = V{}) {
    const Word one = BitCast<Word>(A(1));
    const Words biased = (Words(s) + (one - BitCast<Word>(A(0.7071067811865476)))) >> kFractionBits;
    const V m = V(Words(s) + one - (biased << kFractionBits));
    const V n = V(biased + BitCast<Word>(kRounder)) - (kRounder + kBias + lift);
    const V z = (m - 1) / (m + 1), square = z * z;
    constexpr int kTerms = kIsFloat ? 5 : kIsRough ? 7 : 11;
    V series = {};
    Unrolled<kTerms>([&](int k) MXOP_INLINE_LAMBDA {
      series = series * square + A(2) / (2 * (kTerms - k) - 1);
    });
    return s == s ? n * kLn2High + (n * kLn2Low + z * series) : s;
  }

 private:
  template <bool kIsRough = false>
  static MXOP_INLINE V ExpNearZero(V r) {
    if constexpr (kIsFloat) {
      // A fit with the least relative error, which is 0.03 epsilons.
      return 1 + r * (1 + r * (0.49999994f +
                               r * (0.166665211f + r * (0.041668389f + r * (0.00836873613f +
                                                                            r * 0.00138145604f)))));
    } else {
      constexpr int kDegree = kIsRough ? 9 : 13;  // of Taylor's series
      double factorial = kIsRough ? 362880 : 6227020800;
      V series = Broadcast(1 / factorial);
      Unrolled<kDegree>([&](int k) MXOP_INLINE_LAMBDA {
        factorial /= kDegree - k;
        series = series * r + 1 / factorial;
      });
      return series;
    }
  }
};

}  // namespace mxop::cpu
