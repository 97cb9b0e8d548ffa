// Two bfloat16 numbers in the place of one float: two terms of a sum. One instruction of
// AVX512-BF16 multiplies both, so the matrix kernel and all that feeds it see half as many terms.
//
// These run only where the processor has that. They are assembly so that nothing else needs it.
#pragma once

#include "cpu/simd.h"

namespace mxop::cpu {

inline constexpr bool kHasPairs = kVectorBytes == 64;

#ifdef __AVX512F__

// Rounding would turn the largest floats into infinity.
MXOP_INLINE Vec<float> BelowOverflow(Vec<float> values) {
  constexpr int kNotFinite = 0x99, kSmallerWithItsSign = 2;
  return _mm512_mask_range_ps(values, _knot_mask16(_mm512_fpclass_ps_mask(values, kNotFinite)),
                              values, Broadcast(0x1.fep127f), kSmallerWithItsSign);
}

// Pairs each even lane with the next: first those of `low`, and then those of `high`.
MXOP_INLINE Vec<float> PairNeighbours(Vec<float> low, Vec<float> high) {
  Vec<float> pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0"
      : "=v"(pairs)
      : "v"(BelowOverflow(low)), "v"(BelowOverflow(high)));
  return pairs;
}

// Pairs each lane of one vector with the same lane of the other.
MXOP_INLINE Vec<float> PairLanes(Vec<float> first, Vec<float> second) {
  const Bits32 order = LaneNumbers<Bits32>() * 0x10001 + (16 << 16);
  return Vec<float>(
      _mm512_maskz_permutexvar_epi16(-1, __m512i(order), __m512i(PairNeighbours(first, second))));
}

MXOP_INLINE Vec<float> AddProductsOfPairs(Vec<float> sum, Vec<float> a, Vec<float> b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#else

inline Vec<float> PairNeighbours(Vec<float>, Vec<float>) { __builtin_trap(); }
inline Vec<float> PairLanes(Vec<float>, Vec<float>) { __builtin_trap(); }
inline Vec<float> AddProductsOfPairs(Vec<float>, Vec<float>, Vec<float>) { __builtin_trap(); }

#endif

// The first `count` of 2 vectors of terms, and zeros.
MXOP_INLINE Vec<float> LoadPairs(const float* terms, int64_t count, float scale = 1) {
  constexpr int kCount = kLanes<float>;
  const auto load = [&](int64_t first) MXOP_INLINE_LAMBDA {
    if (count >= first + kCount) return Load<float>(terms + first) * scale;
    return count > first ? Load<float>(terms + first, Part{int(count - first)}) * scale
                         : Vec<float>{};
  };
  return PairNeighbours(load(0), load(kCount));
}

// As TransposeRows in planes.h, for `count` pairs of neighbours.
inline void TransposePairs(const float* from, int64_t row_step, int64_t rows, int64_t count,
                           Vec<float>* to, int64_t step) {
  constexpr int kCount = kLanes<float>;
  for (int64_t c = 0; c < count; c += kCount) {
    Vec<float> square[kCount];
    Unrolled<kCount>([&](int lane) MXOP_INLINE_LAMBDA {
      square[lane] =
          LoadPairs(from + std::min<int64_t>(lane, rows - 1) * row_step + 2 * c, 2 * (count - c));
    });
    TransposeSquare(square);
    Unrolled<kCount>([&](int i) MXOP_INLINE_LAMBDA {
      if (c + i < count) to[(c + i) * step] = square[i];
    });
  }
}

// Pairs two runs, element by element. With no second one, each gets a zero.
inline void PairRuns(const float* first, const float* second, int64_t count, float* to,
                     float scale = 1) {
  ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    const Vec<float> other = second ? Load<float>(second + i, extent) * scale : Vec<float>{};
    Store<float>(to + i, PairLanes(Load<float>(first + i, extent) * scale, other), extent);
  });
}

}  // namespace mxop::cpu
