// A formula turns per-channel sums into per-channel factors, which then map every element. It is a
// struct with:
//
//   Sums, Map                  its steps (core/steps.h)
//   kCentering                 what is subtracted from x to give d
//   kResults                   how many values it gives besides the factors
//   Solve(channel, solution)   fills in the factors and results, and gives a Verdict
//
// Solve may run more than once per channel, so it has no side effects: what an operator stores, it
// takes from the final results.
#pragma once

#include <cmath>
#include <limits>

#include "core/dtype.h"
#include "core/steps.h"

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

template <class A, class Formula>
struct Solution {
  Total<A> sums[Formula::Sums::kCount + 1];  // one spare, since an array cannot be empty
  A center;
  A factors[Formula::Map::kFactors];
  Total<A> results[Formula::kResults + 1];
};

// The tests below use & and | so that loops over channels have no branches and vectorize.

// Whether A holds this value with full precision.
template <class A, class S>
bool Fits(S value) {
  const S size = abs(value);
  return (size == 0) |
         ((size >= std::numeric_limits<A>::min()) & (size <= std::numeric_limits<A>::max()));
}

// Whether this value is too small to make a later step overflow.
template <class A, class S>
bool Bounded(S value) {
  return abs(value) <= sqrt(S(std::numeric_limits<A>::max()));
}

// Whether a value that was worked out from `sum` has not underflowed, even to zero.
template <class A, class S>
bool Normal(S value, S sum) {
  return (sum == 0) | (abs(value) >= std::numeric_limits<A>::min());
}

// The same for a value that is never rounded to A as it is. Total<float> has room below.
template <class A, class S>
bool Intact(S value, S sum) {
  return std::is_same_v<A, float> | Normal<A>(value, sum);
}

// Normal and Bounded.
template <class A, class S>
bool Moderate(S value, S sum) {
  return (sum == 0) | (Normal<A>(value, sum) & Bounded<A>(value));
}

// Intact and Bounded.
template <class A, class S>
bool Held(S value, S sum) {
  return std::is_same_v<A, float> ? Bounded<A>(value) : Moderate<A>(value, sum);
}

// Whether a product has not underflowed all the way to zero, which Fits would take for exact.
template <class A, class S>
bool Survives(S a, S b) {
  return std::is_same_v<A, float> | !(a * b == 0) | (a == 0) | (b == 0);
}

// A scale as the product of two. Trained models have denormal gammas, and in float32 the first
// keeps such a channel off the slow path. It does the same for one that `needs_headroom`.
template <class A>
struct SplitScale {
  using S = Total<A>;
  S first = 1;
  S second;

  explicit SplitScale(S scale, bool needs_headroom = false) : second(scale) {
    if constexpr (std::is_same_v<A, float>) {
      const bool shrinks = needs_headroom | (abs(scale) < std::numeric_limits<A>::min());
      first = shrinks ? 1 / kLift<A> : 1;
      second = shrinks ? scale * kLift<A> : scale;
    }
  }
};

// Whether a sum of squares taken in A neither overflowed nor lost anything to underflow.
template <class A, class S>
bool SoundSquares(S sum) {
  return (sum >= sqrt(S(std::numeric_limits<A>::min()))) & (sum <= std::numeric_limits<S>::max());
}

constexpr Verdict ReadyIf(bool in_range) { return in_range ? Verdict::kReady : Verdict::kWiden; }

}  // namespace mxop
