// The work on each element: the sums that a formula can take, and the maps that it can apply. The
// inner loops are compiled once for each, so formulas should share them.
//
// d is x less the channel's center, or x itself unless kCentered. V is a scalar or a vector. If
// kWeighted, the operands' GammaBeta apply: with one input the output is Of(...) * gamma + beta,
// and with two the step is given dy * gamma in place of dy.
#pragma once

#include <type_traits>

namespace mxop {

inline constexpr int kMostSums = 5, kMostFactors = 4, kMostResults = 5;

template <class V>
auto LaneOf(V value) {
  if constexpr (std::is_class_v<V> || std::is_floating_point_v<V>) {
    return value;
  } else {
    return +value[0];
  }
}

// Backward passes sum dy * Lifted(d), where d is scaled up by a power of two. Otherwise tiny
// products could all round to zero, which looks like a gradient of zero, and that is too common to
// take the slow path. In float, the least dy is 2^-149 and SquaresAreAccurate allows a spread down
// to 2^-32, so 2^56 keeps their product above 2^-126, the least normal number.
template <class A>
constexpr double kLift = std::is_same_v<A, float> ? 0x1p56 : 0x1p309;

template <class V>
V Lifted(V value) {
  using Lane = decltype(LaneOf(value));
  return value * Lane(kLift<Lane>);
}

// What a step does with the operands' Activation (cpu/sweep/activation.h).
enum class Activates { kNone, kForward, kBackward };

template <int kInputsRead, bool kIsCentered, bool kIsWeighted = false>
struct Step {
  static constexpr int kInputs = kInputsRead;  // x, or x and dy
  static constexpr bool kCentered = kIsCentered, kWeighted = kIsWeighted;
  static constexpr Activates kActivates = Activates::kNone;

  // Rewrites a map's factors as those of MapAffine, or with two inputs of MapGradient.
  template <class A>
  static void Generalize(A*) {}
};

// ---- Sums. Adding an element of zeros must change nothing.

struct NoSums : Step<1, false> {
  static constexpr int kCount = 0;
};

struct SumSquares : Step<1, false> {
  static constexpr int kCount = 1;

  template <class V>
  static void Add(V* sums, V x, V) {
    sums[0] += x * x;
  }
};

struct SumSquaresAndProducts : Step<2, false> {
  static constexpr int kCount = 2;

  template <class V>
  static void Add(V* sums, V x, V dy) {
    sums[0] += x * x;
    sums[1] += dy * Lifted(x);
  }
};

struct SumMoments : Step<1, true> {
  static constexpr int kCount = 2;

  template <class V>
  static void Add(V* sums, V d, V) {
    sums[0] += d;
    sums[1] += d * d;
  }
};

struct SumGradients : Step<2, true> {
  static constexpr int kCount = 3;

  template <class V>
  static void Add(V* sums, V d, V dy) {
    sums[0] += dy;
    sums[1] += dy * Lifted(d);
    sums[2] += d;
  }
};

struct SumMomentsAndGradients : Step<2, true, true> {
  static constexpr int kCount = 4;

  template <class V>
  static void Add(V* sums, V d, V dy) {
    SumGradients::Add(sums, d, dy);
    sums[3] += d * d;
  }
};

// ---- Maps

struct MapScale : Step<1, false> {
  static constexpr int kFactors = 1;

  template <class V>
  static V Of(const V* factors, V x, V) {
    return x * factors[0];
  }
};

// Two factors make the scale, so that it may be denormal and keep its digits.
struct MapAffine : Step<1, true> {
  static constexpr int kFactors = 3;

  template <class V>
  static V Of(const V* factors, V d, V) {
    return d * factors[0] * factors[1] + factors[2];
  }
};

struct MapWeightedAffine : Step<1, true, true> {
  static constexpr int kFactors = 2;

  template <class V>
  static V Of(const V* factors, V d, V) {
    return d * factors[0] + factors[1];
  }

  template <class A>
  static void Generalize(A* factors) {
    factors[2] = factors[1];
    factors[1] = factors[0];
    factors[0] = 1;
  }
};

struct MapScaledGradient : Step<2, false> {
  static constexpr int kFactors = 2;

  template <class V>
  static V Of(const V* factors, V, V dy) {
    return dy * factors[0] * factors[1];
  }

  template <class A>
  static void Generalize(A* factors) {
    factors[3] = factors[1];
    factors[1] = factors[2] = 0;
  }
};

// Two factors make the slope, which is denormal long before dy is.
struct MapRejection : Step<2, false> {
  static constexpr int kFactors = 3;

  template <class V>
  static V Of(const V* factors, V x, V dy) {
    return dy * factors[0] - x * factors[1] * factors[2];
  }
};

// The shift and the slope are given times kFactorLift, since in float32 they are often denormal.
struct MapGradient : Step<2, true> {
  static constexpr int kFactors = 4;

  template <class A>
  static constexpr double kFactorLift = std::is_same_v<A, float> ? 0x1p40 : 1;

  template <class V>
  static V Of(const V* factors, V d, V dy) {
    using Lane = decltype(LaneOf(d));
    const V lifted = factors[1] + d * factors[2];
    return (dy * factors[0] - lifted * Lane(1 / kFactorLift<Lane>)) * factors[3];
  }
};

struct MapWeightedGradient : Step<2, true, true> {
  static constexpr int kFactors = 4;

  template <class V>
  static V Of(const V* factors, V d, V dy) {
    return (dy - factors[2] - d * factors[1]) * factors[0];
  }

  template <class A>
  static void Generalize(A* factors) {
    const A slope = factors[1], lift = MapGradient::kFactorLift<A>;
    factors[3] = factors[0];
    factors[0] = 1;
    factors[1] = factors[2] * lift;
    factors[2] = slope * lift;
  }

  // The normalized element, which the gradient of gamma and beta needs.
  template <class V>
  static V Unit(const V* factors, V d) {
    return d * factors[0] - factors[3];
  }
};

}  // namespace mxop
