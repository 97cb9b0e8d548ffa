// A formula turns per-channel sums into per-channel factors, which then map every element. It is a
// struct with:
//
//   Sums, Map                  its steps (core/steps.h)
//   kCentering                 what is subtracted from x to give d
//   kResults                   how many values it gives besides the factors
//   Solve(channel, solution)   fills in the factors and results, and gives a SolveStatus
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

enum class SolveStatus {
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

// ---- Tests of whether A, the type of the arithmetic, is wide enough for a channel. S is the wider
// type that a formula solves in. They use & and |, so that loops over channels have no branches and
// vectorize.

// Whether the value is zero or a normal number of A, and so keeps all its digits when rounded to A.
template <class A, class S>
bool IsRepresentable(S value) {
  const S size = abs(value);
  return (size == 0) |
         ((size >= std::numeric_limits<A>::min()) & (size <= std::numeric_limits<A>::max()));
}

// Whether the value is at most the root of A's largest number (1.8e19 for float), so that no
// product of two such values overflows.
template <class A, class S>
bool SquareIsFinite(S value) {
  return abs(value) <= sqrt(S(std::numeric_limits<A>::max()));
}

// Whether a value that was worked out from `sum` is not below A's normal numbers. It may be zero
// only if the sum is.
template <class A, class S>
bool NoUnderflow(S value, S sum) {
  return (sum == 0) | (abs(value) >= std::numeric_limits<A>::min());
}

// The same for a value that stays in Total<A>. For float that is double, where it cannot underflow.
template <class A, class S>
bool NoUnderflowInTotal(S value, S sum) {
  return std::is_same_v<A, float> | NoUnderflow<A>(value, sum);
}

// Whether the value has not underflowed, and is too small to make a later product overflow.
template <class A, class S>
bool IsMidRange(S value, S sum) {
  return (sum == 0) | (NoUnderflow<A>(value, sum) & SquareIsFinite<A>(value));
}

// The same for a value that stays in Total<A>.
template <class A, class S>
bool IsMidRangeInTotal(S value, S sum) {
  return std::is_same_v<A, float> ? SquareIsFinite<A>(value) : IsMidRange<A>(value, sum);
}

// Whether a * b has not underflowed all the way to zero, which IsRepresentable would take for
// exact. For float, the product is taken in double, where that cannot happen.
template <class A, class S>
bool ProductIsNotFlushed(S a, S b) {
  return std::is_same_v<A, float> | !(a * b == 0) | (a == 0) | (b == 0);
}

// A scale as the product of two factors. Trained models have denormal gammas. In float32, the first
// factor is then a small power of two and the second is normal, which keeps the channel off the
// slow path. `needs_headroom` asks for the same split, so that huge values shrink before they are
// added.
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

// Whether a sum of squares taken in A has not overflowed, and is at least the root of A's least
// normal number (1e-19 for float). Then even 2^31 squares that underflowed are below its last
// digit.
template <class A, class S>
bool SquaresAreAccurate(S sum) {
  return (sum >= sqrt(S(std::numeric_limits<A>::min()))) & (sum <= std::numeric_limits<S>::max());
}

constexpr SolveStatus ReadyIf(bool in_range) {
  return in_range ? SolveStatus::kReady : SolveStatus::kWiden;
}

}  // namespace mxop
