// What the formulas in ops/ have in common. A formula turns per-channel sums into per-channel
// factors, and then maps every element. It is a struct with:
//
//   kInputs, kSums, kFactors, kResults   1 (x) or 2 (x and dy), and the lengths of the arrays below
//   kCentering                           what is subtracted from x to give d
//   Accumulate(sums, d, dy)              adds one element; adding zeros must change nothing
//   Solve(channel, solution)             fills in the factors and results, and gives a Verdict
//   Map(factors, d, dy)                  the output element
//
// Accumulate and Map work on scalars and on vectors. Solve may run more than once per channel, so
// it has no side effects: what an operator stores, it takes from the final results.
#pragma once

#include <cmath>
#include <limits>

#include "core/dtype.h"

namespace mxop {

// Formulas call these unqualified, so that a number type of our own can bring its own.
using std::abs;
using std::sqrt;

enum class Centering {
  kNone,
  kGiven,      // by Center(channel)
  kEstimated,  // from a few elements; Solve replaces it by the mean
};

enum class Verdict {
  kReady,
  kRecenter,  // the center was too far from the mean: sum again around the new one
  kWiden,     // something left the range of A, or is NaN: start again in a wider type
};

// Whether the operands' Weights apply. With one input, the output is then Map(...) * gamma + beta.
// With two, the formula is given dy * gamma in place of dy.
template <class Formula>
constexpr bool kTakesWeights = false;

template <class A, class Formula>
struct Solution {
  Total<A> sums[Formula::kSums + 1];  // one spare, since an array cannot be empty
  A center;
  A factors[Formula::kFactors];
  Total<A> results[Formula::kResults + 1];
};

// Backward passes sum dy * Lifted(d). Otherwise tiny products could all round to zero, which looks
// like a gradient of zero, and that is too common to take the slow path. The power of two lifts the
// least dy into the normal range, times the least spread that SoundSquares allows.
template <class A>
constexpr double kLift = std::is_same_v<A, float> ? 0x1p56 : 0x1p309;

template <class V>
V Lifted(V value) {
  if constexpr (std::is_class_v<V> || std::is_floating_point_v<V>) {
    return value * V(kLift<V>);
  } else {
    using Lane = decltype(+value[0]);
    return value * Lane(kLift<Lane>);
  }
}

// The tests below use & and | so that loops over channels have no branches and vectorize.

// Whether A holds this value with full precision.
template <class A, class S>
bool Fits(S value) {
  const S size = abs(value);
  return (size == 0) |
         ((size >= std::numeric_limits<A>::min()) & (size <= std::numeric_limits<A>::max()));
}

// Whether a value that was worked out from `sum` has not underflowed, even to zero, and is too
// small to make a later step overflow.
template <class A, class S>
bool Moderate(S value, S sum) {
  const S size = abs(value), most = sqrt(S(std::numeric_limits<A>::max()));
  return (sum == 0) | ((size >= std::numeric_limits<A>::min()) & (size <= most));
}

// Whether a sum of squares taken in A neither overflowed nor lost anything to underflow.
template <class A, class S>
bool SoundSquares(S sum) {
  return (sum >= sqrt(S(std::numeric_limits<A>::min()))) & (sum <= std::numeric_limits<S>::max());
}

constexpr Verdict ReadyIf(bool in_range) { return in_range ? Verdict::kReady : Verdict::kWiden; }

}  // namespace mxop
