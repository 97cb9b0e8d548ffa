// Applies a formula to one vector of its operands.
#pragma once

#include "core/formula.h"
#include "core/view.h"
#include "cpu/plan.h"
#include "cpu/simd.h"

namespace mxop::cpu {

// In elements. Hardware prefetching stops at each 4 KB page; this does not.
template <class T>
inline constexpr int64_t kPrefetchAhead = 2048 / sizeof(T);

// T is the element type and A the type of the arithmetic.
template <class T, class A, class Formula>
struct Streams {
  using V = Vec<A>;
  const T* x;
  const T* dy;
  T* out;
  bool adds;

  explicit Streams(const Operands& operands)
      : x(static_cast<const T*>(operands.x)),
        dy(static_cast<const T*>(operands.dy)),
        out(static_cast<T*>(operands.out.data)),
        adds(operands.out.adds()) {}

  template <class Extent>
  MXOP_INLINE V Centered(int64_t index, Extent extent, V center) const {
    const V value = Load<A>(x + index, extent);
    return Formula::kCentering == Centering::kNone ? value : value - center;
  }

  // The center must be zero beyond the extent.
  template <class Extent>
  MXOP_INLINE void Accumulate(int64_t index, Extent extent, V center, V* sums) const {
    Formula::Accumulate(sums, Centered(index, extent, center), Load<A>(dy + index, extent));
  }

  template <class Extent>
  MXOP_INLINE void Map(int64_t index, Extent extent, V center, const V* factors) const {
    V value = Formula::Map(factors, Centered(index, extent, center), Load<A>(dy + index, extent));
    if (__builtin_expect(adds, false)) value += Load<A>(out + index, extent);
    Store<A>(out + index, value, extent);
  }

  // A prefetch never faults, so the index may lie past the end.
  MXOP_INLINE void PrefetchInputs(int64_t index) const {
    Prefetch(x, index);
    if constexpr (Formula::kInputs == 2) Prefetch(dy, index);
  }

  MXOP_INLINE void PrefetchOutput(int64_t index) const { Prefetch(out, index); }

 private:
  static MXOP_INLINE void Prefetch(const T* base, int64_t index) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(base) + index * sizeof(T);
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
};

// Values of one kind for every channel of a panel, or for every position of a line.
template <class Value, int kKinds>
using PanelTable = Value[kKinds ? kKinds : 1][kMaxWidth];

template <class A, class Formula>
struct Coefficients {
  alignas(64) A centers[kMaxWidth];
  alignas(64) PanelTable<A, Formula::kFactors> factors;
};

}  // namespace mxop::cpu
