// Moves blocks of elements between an array of any float dtype and scratch memory.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace mxop::cpu {

// `count` stretches of `width` adjacent elements.
struct Block {
  int64_t count;
  int64_t width;
  int64_t array_stride;
  int64_t scratch_stride;

  // As one stretch, if it has no gaps.
  Block Joined() const {
    return array_stride == width && scratch_stride == width ? Block{1, count * width, 0, 0} : *this;
  }
};

// Each of these two prefetches the array `ahead` elements on.
template <class A>
void Import(const void* array, DType dtype, int64_t offset, Block block, int64_t ahead, A* to) {
  block = block.Joined();
  VisitFloat(dtype, [=](auto element) {
    using T = decltype(element);
    for (int64_t k = 0; k < block.count; ++k) {
      const T* from = static_cast<const T*>(array) + offset + k * block.array_stride;
      A* line = to + k * block.scratch_stride;
      if constexpr (std::is_same_v<Compute<T>, A>) {
        ForEachVector<A>(block.width, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
          __builtin_prefetch((void*)(uintptr_t(from + i) + ahead * sizeof(T)), 0, 2);
          Store<A>(line + i, Load<A>(from + i, extent));
        });
      } else if constexpr (sizeof(T) < sizeof(A)) {
        for (int64_t i = 0; i < block.width; ++i) line[i] = Convert<A>(from[i]);
      }
    }
  });
}

template <class A>
void Export(const A* from, Block block, int64_t ahead, void* array, DType dtype, int64_t offset,
            bool adds) {
  block = block.Joined();
  VisitFloat(dtype, [=](auto element) {
    using T = decltype(element);
    for (int64_t k = 0; k < block.count; ++k) {
      T* to = static_cast<T*>(array) + offset + k * block.array_stride;
      const A* line = from + k * block.scratch_stride;
      if constexpr (std::is_same_v<Compute<T>, A>) {
        ForEachVector<A>(block.width, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
          __builtin_prefetch((void*)(uintptr_t(to + i) + ahead * sizeof(T)), 0, 2);
          const Vec<A> value = Load<A>(line + i);
          Store<A>(to + i, adds ? value + Load<A>(to + i, extent) : value, extent);
        });
      } else if constexpr (sizeof(T) < sizeof(A)) {
        for (int64_t i = 0; i < block.width; ++i) {
          to[i] = Convert<T>(adds ? line[i] + Convert<A>(to[i]) : line[i]);
        }
      }
    }
  });
}

// Interleaves the first halves of two vectors, or their second halves.
template <int kHalf, class V, size_t... kLane>
MXOP_INLINE V Zip(V a, V b, std::index_sequence<kLane...>) {
  constexpr int kCount = sizeof...(kLane);
  return __builtin_shuffle(
      a, b, decltype(a < b){(kHalf * kCount / 2 + int(kLane / 2 + kLane % 2 * kCount))...});
}

// Transposes a square of one vector's lanes each way. The lines are written in order.
template <class A>
[[gnu::noinline]] void TransposeSquare(const A* from, int64_t from_stride, A* to,
                                       int64_t to_stride) {
  constexpr int kSide = kLanes<A>;
  constexpr auto kEach = std::make_index_sequence<kSide>();
  Vec<A> lines[kSide], zipped[kSide];
  Unrolled<kSide>([&](int k) MXOP_INLINE_LAMBDA { lines[k] = Load<A>(from + k * from_stride); });
  Unrolled<__builtin_ctz(kSide)>([&](int) MXOP_INLINE_LAMBDA {
    Unrolled<kSide / 2>([&](int k) MXOP_INLINE_LAMBDA {
      zipped[2 * k] = Zip<0>(lines[k], lines[k + kSide / 2], kEach);
      zipped[2 * k + 1] = Zip<1>(lines[k], lines[k + kSide / 2], kEach);
    });
    Unrolled<kSide>([&](int k) MXOP_INLINE_LAMBDA { lines[k] = zipped[k]; });
  });
  Unrolled<kSide>([&](int k) MXOP_INLINE_LAMBDA { Store<A>(to + k * to_stride, lines[k]); });
}

// From (count, width) to (width, count), where `count` is whole vectors. Both arrays need room for
// a width of whole vectors.
template <class A>
void Interleave(const A* from, int count, int width, A* to) {
  for (int k = 0; k < count; k += kLanes<A>) {
    for (int i = 0; i < width; i += kLanes<A>) {
      TransposeSquare(from + k * width + i, width, to + i * count + k, count);
    }
  }
}

// The reverse. A line's last vector spills into the next line, so it is written before that.
template <class A>
void Deinterleave(const A* from, int count, int width, A* to) {
  for (int k = 0; k < count; k += kLanes<A>) {
    for (int i = (width - 1) / kLanes<A> * kLanes<A>; i >= 0; i -= kLanes<A>) {
      TransposeSquare(from + i * count + k, count, to + k * width + i, width);
    }
  }
}

}  // namespace mxop::cpu
