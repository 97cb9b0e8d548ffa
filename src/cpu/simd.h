// Vectors of the instruction set that this file is compiled for. All intrinsics are here.
//
// long double counts as a vector of one lane, so the kernels also run in it. Its range holds the
// square of any double, which makes it the slow path for data that overflows or underflows.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/visit.h"

// Forced inlining makes unoptimized and sanitized builds take many times as long.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define MXOP_INLINE_LAMBDA __attribute__((always_inline))
#else
#define MXOP_INLINE_LAMBDA
#endif
#define MXOP_INLINE inline MXOP_INLINE_LAMBDA

namespace mxop::cpu {

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
#else
inline constexpr int kVectorBytes = 16;
#endif

using Wide = long double;

template <class A>
inline constexpr bool kIsWide = std::is_same_v<A, Wide>;

template <class A>
inline constexpr int kLanes = kIsWide<A> ? 1 : kVectorBytes / sizeof(A);

template <class Element, int kCount>
struct VectorOf {
  typedef Element type __attribute__((vector_size(kCount * sizeof(Element))));
};

template <>
struct VectorOf<Wide, 1> {
  using type = Wide;
};

template <class A>
using Vec = typename VectorOf<A, kLanes<A>>::type;

template <class V>
struct Halves {
  using Lane = std::decay_t<decltype(V{}[0])>;
  typename VectorOf<Lane, sizeof(V) / sizeof(Lane) / 2>::type low, high;
};

using Bits16 = VectorOf<uint16_t, kLanes<float>>::type;
using Bits32 = Vec<uint32_t>;

template <class To, class From>
MXOP_INLINE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class A>
MXOP_INLINE Vec<A> Broadcast(A value) {
  return value - Vec<A>{};
}

// NaN stays.
template <class V>
MXOP_INLINE V Clip(V value, V low, V high) {
  value = low > value ? low : value;
  return high < value ? high : value;
}

template <class V>
MXOP_INLINE V SquareRoot(V value) {
  constexpr bool kIsFloat = sizeof(value[0]) == sizeof(float);
#if defined(__AVX512F__)
  return kIsFloat ? V(_mm512_maskz_sqrt_ps(-1, __m512(value)))
                  : V(_mm512_maskz_sqrt_pd(-1, __m512d(value)));
#elif defined(__AVX2__)
  return kIsFloat ? V(_mm256_sqrt_ps(__m256(value))) : V(_mm256_sqrt_pd(__m256d(value)));
#else
  return kIsFloat ? V(_mm_sqrt_ps(__m128(value))) : V(_mm_sqrt_pd(__m128d(value)));
#endif
}

template <class V>
MXOP_INLINE V Floor(V value) {
#if defined(__AVX2__)
  constexpr bool kIsFloat = sizeof(value[0]) == sizeof(float);
#endif
#if defined(__AVX512F__)
  return kIsFloat ? V(_mm512_maskz_roundscale_ps(-1, __m512(value), _MM_FROUND_FLOOR))
                  : V(_mm512_maskz_roundscale_pd(-1, __m512d(value), _MM_FROUND_FLOOR));
#elif defined(__AVX2__)
  return kIsFloat ? V(_mm256_floor_ps(__m256(value))) : V(_mm256_floor_pd(__m256d(value)));
#else
  for (size_t lane = 0; lane < sizeof(V) / sizeof(value[0]); ++lane)
    value[lane] = __builtin_floor(value[lane]);
  return value;
#endif
}

// ---- 16-bit floats, rounded to nearest even

MXOP_INLINE Vec<float> Expand(Bits16 bits, Half) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(-1, __m256i(bits));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(__m128i(bits));
#else
  const Bits32 half = __builtin_convertvector(bits, Bits32);
  const Vec<int32_t> size = Vec<int32_t>(half & 0x7fff);
  const Bits32 normal = Bits32(size << 13) + ((127 - 15) << 23);
  const Bits32 subnormal = Bits32(__builtin_convertvector(size, Vec<float>) * 0x1p-24f);
  const Bits32 result = size >= 0x7c00 ? normal | 0x7f800000 : size < 0x400 ? subnormal : normal;
  return Vec<float>(result | (half & 0x8000) << 16);
#endif
}

MXOP_INLINE Bits16 Shrink(Vec<float> values, Half) {
#if defined(__AVX512F__)
  return Bits16(_mm512_maskz_cvtps_ph(-1, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return Bits16(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
  const Bits32 bits = Bits32(values) & 0x7fffffff;
  const Vec<float> size = Vec<float>(bits);
  const Bits32 normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // Floats just above 0.5 are as far apart as subnormal halves, so this addition rounds.
  const Bits32 subnormal = Bits32(size + 0.5f) - BitCast<uint32_t>(0.5f);
  const Bits32 special = size != size ? Bits32{} + 0x7e00 : Bits32{} + 0x7c00;
  const Bits32 result = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : special;
  return __builtin_convertvector(result | (Bits32(values) >> 16 & 0x8000), Bits16);
#endif
}

MXOP_INLINE Vec<float> Expand(Bits16 bits, Bfloat16) {
  return Vec<float>(__builtin_convertvector(bits, Bits32) << 16);
}

MXOP_INLINE Bits16 Shrink(Vec<float> values, Bfloat16) {
  const Bits32 bits = Bits32(values);
  const Bits32 rounded = values != values ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector(rounded >> 16, Bits16);
}

template <class T>
inline constexpr bool kIs16Bit = std::is_class_v<T>;

// Converts one value between any two element types.
template <class To, class From>
MXOP_INLINE To Convert(From value) {
  if constexpr (kIs16Bit<From>) {
    return Convert<To>(Expand(Bits16{value.bits}, From())[0]);
  } else if constexpr (kIs16Bit<To>) {
    return To{Shrink(Vec<float>{float(value)}, To())[0]};
  } else if constexpr (std::is_integral_v<To>) {
    // Through int64, so that a value out of range wraps.
    return To(_mm_cvttsd_si64(_mm_set_sd(value)));
  } else {
    return To(value);
  }
}

// ---- Loads and stores. A Part touches only its first `count` lanes, and loads zeros in the rest.

struct Whole {};

struct Part {
  int count;  // fewer than a vector's lanes
};

template <class V>
MXOP_INLINE V LaneNumbers() {
  using Lane = std::decay_t<decltype(V{}[0])>;
  static constexpr Lane kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  V numbers;
  std::memcpy(&numbers, kNumbers, sizeof numbers);
  return numbers;
}

template <class V>
MXOP_INLINE auto FirstLanes(int count) {
  const auto numbers = LaneNumbers<decltype(V{} < V{})>();
  return numbers < std::decay_t<decltype(numbers[0])>(count);
}

template <class V, class T>
MXOP_INLINE V Read(const T* from, Whole) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V, class T>
MXOP_INLINE void Write(T* to, V value, Whole) {
  std::memcpy(to, &value, sizeof value);
}

template <class V, class T>
MXOP_INLINE V Read(const T* from, Part part) {
#if defined(__AVX512F__)
  const uint32_t words = (1u << (part.count * sizeof(T) / 2)) - 1;
  if constexpr (kIs16Bit<T>) {
    return V(_mm256_maskz_loadu_epi16(words, from));
  } else {
    return V(_mm512_maskz_loadu_epi16(words, from));
  }
#elif defined(__AVX2__)
  const auto* words = reinterpret_cast<const int*>(from);
  if constexpr (kIs16Bit<T>) {
    // Masked moves take pairs, so the last element comes by itself.
    const V pairs = V(_mm_maskload_epi32(words, __m128i(FirstLanes<V>(part.count & ~1))));
    const V last = (V{} + from[part.count - 1].bits) & V(FirstLanes<V>(part.count));
    return FirstLanes<V>(part.count - 1) ? pairs : last;
  } else {
    return V(_mm256_maskload_epi32(words, __m256i(FirstLanes<V>(part.count))));
  }
#else
  using Lane = std::decay_t<decltype(V{}[0])>;
  V value{};
  for (int lane = 0; lane < int(sizeof(V) / sizeof(T)) - 1; ++lane) {
    if (lane < part.count) value[lane] = BitCast<Lane>(from[lane]);
  }
  return value;
#endif
}

// Stores by halves. AVX2's masked store is several times slower than this on AMD's processors.
template <class V, class T>
MXOP_INLINE void WriteFirst(T* to, V value, int count) {
  constexpr int kHalf = sizeof(V) / sizeof(T) / 2;
  if constexpr (kHalf == 1) {
    if (count) *to = BitCast<T>(value[0]);
  } else {
    const auto halves = BitCast<Halves<V>>(value);
    if (count < kHalf) return WriteFirst(to, halves.low, count);
    Write(to, halves.low, Whole());
    WriteFirst(to + kHalf, halves.high, count - kHalf);
  }
}

template <class V, class T>
MXOP_INLINE void Write(T* to, V value, Part part) {
#if defined(__AVX512F__)
  const uint32_t words = (1u << (part.count * sizeof(T) / 2)) - 1;
  if constexpr (kIs16Bit<T>) {
    _mm256_mask_storeu_epi16(to, words, __m256i(value));
  } else {
    _mm512_mask_storeu_epi16(to, words, __m512i(value));
  }
#else
  WriteFirst(to, value, part.count);
#endif
}

template <class V>
MXOP_INLINE void WriteNontemporal(void* to, V value) {
  if constexpr (sizeof(V) == 8) {
    _mm_stream_si64(static_cast<long long*>(to), BitCast<long long>(value));
  } else if constexpr (sizeof(V) == 16) {
    _mm_stream_si128(static_cast<__m128i*>(to), __m128i(value));
  } else if constexpr (sizeof(V) == 32) {
    _mm256_stream_si256(static_cast<__m256i*>(to), __m256i(value));
  } else {
    _mm512_stream_si512(static_cast<__m512i*>(to), __m512i(value));
  }
}

// These two touch only the lanes of a mask, and give zeros in the rest.
MXOP_INLINE Vec<float> GatherWhere(Vec<int32_t> mask, const float* from, Vec<int32_t> places) {
#if defined(__AVX512F__)
  return _mm512_mask_i32gather_ps(__m512{}, _mm512_movepi32_mask(__m512i(mask)), __m512i(places),
                                  from, 4);
#else
  Vec<float> values;
  for (int lane = 0; lane < kLanes<float>; ++lane)
    values[lane] = mask[lane] ? from[places[lane]] : 0;
  return values;
#endif
}

MXOP_INLINE Vec<float> LoadWhere(Vec<int32_t> mask, const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(_mm512_movepi32_mask(__m512i(mask)), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(mask));
#else
  return GatherWhere(mask, from, Vec<int32_t>{0, 1, 2, 3});
#endif
}

template <class A, class T, class Extent = Whole>
MXOP_INLINE Vec<A> Load(const T* from, Extent extent = {}) {
  if constexpr (kIsWide<A>) {
    return Convert<A>(*from);
  } else if constexpr (kIs16Bit<T>) {
    return Expand(Read<Bits16>(from, extent), T());
  } else {
    static_assert(std::is_same_v<A, T>);
    return Read<Vec<A>>(from, extent);
  }
}

template <class A, class T, class Extent = Whole>
MXOP_INLINE void Store(T* to, Vec<A> value, Extent extent = {}) {
  if constexpr (kIsWide<A>) {
    *to = Convert<T>(value);
  } else if constexpr (kIs16Bit<T>) {
    Write(to, Shrink(value, T()), extent);
  } else {
    Write(to, value, extent);
  }
}

// The bytes that a vector of A takes as elements of T.
template <class A, class T>
inline constexpr int kStoredBytes = kLanes<A> * sizeof(T);

// Writes to memory without first reading it into the cache. `to` must be aligned to kStoredBytes,
// and the thread needs a store fence before another reads it.
template <class A, class T>
MXOP_INLINE void StoreNontemporal(T* to, Vec<A> value) {
  if constexpr (kIs16Bit<T>) {
    WriteNontemporal(to, Shrink(value, T()));
  } else {
    WriteNontemporal(to, value);
  }
}

template <class V>
MXOP_INLINE V ZeroBeyond(V value, Whole) {
  return value;
}

template <class V>
MXOP_INLINE V ZeroBeyond(V value, Part part) {
  return FirstLanes<V>(part.count) ? value : V{};
}

// Calls visit(index, extent) for each vector of [0, count).
template <class A, class Visitor>
MXOP_INLINE void ForEachVector(int64_t count, Visitor&& visit) {
  int64_t index = 0;
  for (; index + kLanes<A> <= count; index += kLanes<A>) visit(index, Whole());
  if constexpr (kLanes<A> > 1) {
    if (index < count) visit(index, Part{int(count - index)});
  }
}

// Calls visit(k) for each k below kCount. A loop vectorizes only if it holds no loop.
template <int kCount, class Visitor>
MXOP_INLINE void Unrolled(Visitor&& visit) {
  if constexpr (kCount > 0) Unrolled<kCount - 1>(visit), visit(kCount - 1);
}

// ---- Rearranging lanes

// The vector whose lane i is lane Source(i) of a, or lane Source(i) - kLanes of b.
template <int Source(int), class V, int... kLane>
MXOP_INLINE V Shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
  return __builtin_shuffle(a, b, decltype(a < b){Source(kLane)...});
}

template <int Source(int), class V>
MXOP_INLINE V Shuffle(V a, V b) {
  return Shuffle<Source>(a, b, std::make_integer_sequence<int, kLanes<float>>());
}

// The steps of a transposition, each of which is one instruction.
template <int kHalf>
constexpr int Interleaved(int i) {
  return i % 2 * kLanes<float> + i / 4 * 4 + kHalf * 2 + i % 4 / 2;
}

template <int kWidth, int kHalf>
constexpr int Exchanged(int i) {
  return (i & kWidth ? kLanes<float> : 0) + (i & ~kWidth) + kHalf * kWidth;
}

template <int kWidth = 4>
MXOP_INLINE void ExchangeBlocks(Vec<float> (&rows)[kLanes<float>]) {
  if constexpr (kWidth < kLanes<float>) {
    Unrolled<kLanes<float>>([&](int i) MXOP_INLINE_LAMBDA {
      if (i & kWidth) return;
      const Vec<float> a = rows[i], b = rows[i | kWidth];
      rows[i] = Shuffle<Exchanged<kWidth, 0>>(a, b);
      rows[i | kWidth] = Shuffle<Exchanged<kWidth, 1>>(a, b);
    });
    ExchangeBlocks<2 * kWidth>(rows);
  }
}

MXOP_INLINE void TransposeSquare(Vec<float> (&rows)[kLanes<float>]) {
  Unrolled<kLanes<float> / 4>([&](int quarter) MXOP_INLINE_LAMBDA {
    Vec<float>* const four = rows + 4 * quarter;
    const Vec<float> a = Shuffle<Interleaved<0>>(four[0], four[1]);
    const Vec<float> b = Shuffle<Interleaved<1>>(four[0], four[1]);
    const Vec<float> c = Shuffle<Interleaved<0>>(four[2], four[3]);
    const Vec<float> d = Shuffle<Interleaved<1>>(four[2], four[3]);
    four[0] = Shuffle<Exchanged<2, 0>>(a, c), four[1] = Shuffle<Exchanged<2, 1>>(a, c);
    four[2] = Shuffle<Exchanged<2, 0>>(b, d), four[3] = Shuffle<Exchanged<2, 1>>(b, d);
  });
  ExchangeBlocks(rows);
}

// Whether any lane is NaN or infinite.
MXOP_INLINE bool AnyIsNotFinite(Vec<float> values) {
  const Vec<float> zeros = values * 0;
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(zeros, zeros, _CMP_UNORD_Q);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(zeros != zeros));
#else
  return _mm_movemask_ps(__m128(zeros != zeros));
#endif
}

// Of a comparison's result.
template <class Mask>
MXOP_INLINE bool AnyLane(Mask mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask));
#else
  return _mm_movemask_ps(__m128(mask));
#endif
}

// Takes 16 bytes of each as 16-bit integers, and gives four 32-bit sums.
template <class A, class B>
MXOP_INLINE auto SumProductsOfPairs(A a, B b) {
  return _mm_madd_epi16(__m128i(a), __m128i(b));
}

// The number of lanes in which a < b.
MXOP_INLINE int CountLess(Vec<int32_t> a, Vec<int32_t> b) {
#if defined(__AVX512F__)
  return __builtin_popcount(_mm512_cmplt_epi32_mask(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return __builtin_popcount(_mm256_movemask_ps(__m256(a < b)));
#else
  return __builtin_popcount(_mm_movemask_ps(__m128(a < b)));
#endif
}

inline bool AreFinite(const float* values, int64_t count) {
  Bits32 all = {};  // of zeros, or else of NaN
  ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    all |= Bits32(Load<float>(values + i, extent) * 0);
  });
  return !AnyIsNotFinite(Vec<float>(all));
}

// ---- Sums

// Adds each lane of `value` to its own total.
template <class A>
MXOP_INLINE void AddToTotals(Total<A>* totals, Vec<A> value) {
  using S = Total<A>;
  if constexpr (std::is_same_v<A, S>) {
    Store<S>(totals, Load<S>(totals) + value);
  } else {
#if defined(__AVX512F__)
    const Vec<S> low = _mm512_maskz_cvtps_pd(-1, _mm512_maskz_extractf32x8_ps(-1, value, 0));
    const Vec<S> high = _mm512_maskz_cvtps_pd(-1, _mm512_maskz_extractf32x8_ps(-1, value, 1));
#elif defined(__AVX2__)
    const Vec<S> low = _mm256_cvtps_pd(_mm256_castps256_ps128(value));
    const Vec<S> high = _mm256_cvtps_pd(_mm256_extractf128_ps(value, 1));
#else
    const Vec<S> low = _mm_cvtps_pd(value);
    const Vec<S> high = _mm_cvtps_pd(_mm_movehl_ps(value, value));
#endif
    AddToTotals<S>(totals, low);
    AddToTotals<S>(totals + kLanes<S>, high);
  }
}

MXOP_INLINE Wide SumLanes(Wide value) { return value; }

// Adds by halves, which takes few steps and has a fixed order.
template <class V>
MXOP_INLINE auto SumLanes(V value) {
  using Lane = std::decay_t<decltype(value[0])>;
  if constexpr (sizeof(V) == 2 * sizeof(Lane)) {
    return value[0] + value[1];
  } else if constexpr (sizeof(V) == 16) {
    return SumLanes(_mm_cvtps_pd(value + _mm_movehl_ps(value, value)));
  } else {
    const auto halves = BitCast<Halves<V>>(value);
    return SumLanes(halves.low + halves.high);
  }
}

// The sum of what AddToTotals has gathered.
template <class A>
MXOP_INLINE Total<A> SumTotals(const Total<A>* totals) {
  using S = Total<A>;
  if constexpr (kIsWide<A>) {
    return *totals;
  } else if constexpr (std::is_same_v<A, S>) {
    return SumLanes(Load<S>(totals));
  } else {
    return SumLanes(Load<S>(totals) + Load<S>(totals + kLanes<S>));
  }
}

}  // namespace mxop::cpu
