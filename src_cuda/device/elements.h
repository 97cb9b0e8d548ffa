// Converting elements, and moving them 16 bytes at a time.
#pragma once

#include <cstring>

#include "core/dtype.h"
#include "src_cuda/device/extended.h"

namespace mxop::cuda {

template <class To, class From>
MXOP_DEVICE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class To, class From>
MXOP_DEVICE To Convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half>) {
    return Convert<To>(HalfBitsToFloat(value.bits));
  } else if constexpr (std::is_same_v<From, Extended>) {
    return Convert<To>(double(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return Half{FloatToHalfBits(value)};
  } else {
    return To(value);
  }
}

// Writes or adds, with one rounding.
template <class T, class A>
MXOP_DEVICE void Put(T& slot, A value, bool adds) {
  slot = Convert<T>(adds ? Convert<A>(slot) + value : value);
}

inline constexpr int kPackBytes = 16;

template <class T>
constexpr int kPackLanes = kPackBytes / sizeof(T);

template <class T>
struct Pack {
  T lanes[kPackLanes<T>];
};

// The compiler loads this in one instruction, whatever the elements are.
struct alignas(kPackBytes) PackWords {
  uint32_t a, b, c, d;
};

MXOP_DEVICE bool IsAligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kPackBytes == 0;
}

template <class T>
MXOP_DEVICE Pack<T> LoadAligned(const T* from) {
  const PackWords words = *reinterpret_cast<const PackWords*>(from);
  return BitCast<Pack<T>>(words);
}

template <class T>
MXOP_DEVICE void StoreAligned(T* to, const Pack<T>& pack) {
  const PackWords words = BitCast<PackWords>(pack);
  StoreWords(to, words.a, words.b, words.c, words.d);
}

// Where the lanes of a pack are. They are either adjacent and aligned, or `stride` apart, so that
// the threads of a warp still touch adjacent elements.
template <class T, bool kAligned>
struct PackPlace {
  int64_t offset;
  int64_t stride;
  int count;  // the lanes that exist: all or none if kAligned

  MXOP_DEVICE bool Has(int lane) const { return kAligned ? count != 0 : lane < count; }

  // Missing lanes are zeros.
  MXOP_DEVICE Pack<T> Load(const T* array) const {
    if constexpr (kAligned) {
      PackWords words = {};
      if (count) words = *reinterpret_cast<const PackWords*>(array + offset);
      return BitCast<Pack<T>>(words);
    } else {
      Pack<T> pack;
      MXOP_UNROLL
      for (int lane = 0; lane < kPackLanes<T>; ++lane) {
        pack.lanes[lane] = lane < count ? array[offset + lane * stride] : T();
      }
      return pack;
    }
  }

  // Leaves alone the lanes whose bit is set in `skipped`.
  MXOP_DEVICE void Store(T* array, const Pack<T>& pack, unsigned skipped = 0) const {
    if (kAligned && !skipped) {
      if (count) StoreAligned(array + offset, pack);
      return;
    }
    MXOP_UNROLL
    for (int lane = 0; lane < kPackLanes<T>; ++lane) {
      const int64_t index = offset + lane * (kAligned ? 1 : stride);
      if (Has(lane) && !(skipped >> lane & 1)) array[index] = pack.lanes[lane];
    }
  }
};

}  // namespace mxop::cuda
