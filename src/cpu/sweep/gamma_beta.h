// How a vector of a row meets the operands' GammaBeta (core/view.h).
#pragma once

#include "core/view.h"
#include "cpu/simd.h"

namespace mxop::cpu {

// Scale gives value * gamma, and ScaleAndShift adds beta. `index` locates the vector in the array.
struct Unweighted {
  template <class V, class Extent>
  MXOP_INLINE V Scale(V value, int64_t /*index*/, Extent) const {
    return value;
  }

  template <class V, class Extent>
  MXOP_INLINE V ScaleAndShift(V value, int64_t /*index*/, Extent) const {
    return value;
  }
};

// For a contiguous channel, in which each lane has its own parameters.
template <class T, class A>
struct GammaBetaAlong {
  const T* gamma;
  const T* beta;
  int64_t first;  // the index of the channel's first element

  GammaBetaAlong(GammaBeta gamma_beta, int64_t first)
      : gamma(static_cast<const T*>(gamma_beta.gamma)),
        beta(static_cast<const T*>(gamma_beta.beta)),
        first(first) {}

  template <class Extent>
  MXOP_INLINE Vec<A> Scale(Vec<A> value, int64_t index, Extent extent) const {
    return gamma ? value * Load<A>(gamma + (index - first), extent) : value;
  }

  template <class Extent>
  MXOP_INLINE Vec<A> ScaleAndShift(Vec<A> value, int64_t index, Extent extent) const {
    if (!gamma) return value;
    return Scale(value, index, extent) + Load<A>(beta + (index - first), extent);
  }
};

// For one row of many channels, in which all lanes have the same parameters.
template <class T, class A>
struct GammaBetaAcross {
  Vec<A> gamma;
  Vec<A> beta;

  MXOP_INLINE GammaBetaAcross(GammaBeta gamma_beta, int64_t row)
      : gamma(At(gamma_beta.gamma, row, 1)), beta(At(gamma_beta.beta, row, 0)) {}

  template <class Extent>
  MXOP_INLINE Vec<A> Scale(Vec<A> value, int64_t, Extent) const {
    return value * gamma;
  }

  template <class Extent>
  MXOP_INLINE Vec<A> ScaleAndShift(Vec<A> value, int64_t, Extent) const {
    return value * gamma + beta;
  }

 private:
  static MXOP_INLINE Vec<A> At(const void* values, int64_t row, A missing) {
    return Broadcast(values ? Convert<A>(static_cast<const T*>(values)[row]) : missing);
  }
};

}  // namespace mxop::cpu
