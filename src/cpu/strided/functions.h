// The less common functions of float32 vectors. Each is within two epsilons, and most sum a part of
// Taylor's series.
#pragma once

#include <array>
#include <cmath>

#include "cpu/activations.h"

namespace mxop::cpu::functions {

using V = Vec<float>;
using W = Vec<double>;
using Doubles = VectorOf<double, kLanes<float>>::type;  // two of those

// Applies a function of float64 vectors, and rounds its result once.
template <class Function, class... Operands>
MXOP_INLINE V InFloat64(Function function, Operands... operands) {
  using Both = std::array<W, 2>;
  const auto half = [](int k, V all) MXOP_INLINE_LAMBDA {
    const Doubles wide = __builtin_convertvector(all, Doubles);
    Both both;
    std::memcpy(&both, &wide, sizeof both);
    return both[k];
  };
  const Both both = {function(half(0, operands)...), function(half(1, operands)...)};
  Doubles wide;
  std::memcpy(&wide, &both, sizeof wide);
  return __builtin_convertvector(wide, V);
}

// The one slow path, for the lanes that a formula does not hold for.
template <class Mask, class Function>
MXOP_INLINE V Mended(V result, Mask is_rare, Function of_lane) {
  if (!AnyLane(is_rare)) return result;
  for (int lane = 0; lane < kLanes<float>; ++lane) {
    if (is_rare[lane]) result[lane] = of_lane(lane);
  }
  return result;
}

// The sum of term(k) x^k, for each k below kTerms.
template <int kTerms, class X, class Term>
MXOP_INLINE X Series(X x, Term term) {
  using A = std::decay_t<decltype(x[0])>;
  X sum = Broadcast(A(term(kTerms - 1)));
  Unrolled<kTerms - 1>([&](int k) MXOP_INLINE_LAMBDA { sum = sum * x + A(term(kTerms - 2 - k)); });
  return sum;
}

inline constexpr double kFactorials[] = {1, 1, 2, 6, 24, 120, 720, 5040, 40320, 362880, 3628800};

MXOP_INLINE V WithSignOf(V x, V size) { return V(Bits32(size) | (Bits32(x) & kSignBit)); }

// The normal distribution's Phi(-a) / exp(-a^2 / 2), which is t * P(t). P is a fit with the least
// relative error, of 0.6 epsilons.
MXOP_INLINE V TailRatio(V a) {
  static constexpr float kTail[] = {0.0997886437f, 0.0986629547f, 0.102730668f,
                                    0.0368140121f, 0.192800334f,  -0.193012983f,
                                    0.285101975f,  -0.147534263f, 0.0246486246f};
  const V t = 1 - a / (4 + a);  // which is 1 / (1 + a / 4), with less rounding near zero
  return t * Polynomial(kTail, t);
}

template <bool kIsBackward>
MXOP_INLINE V Gelu(V x) {
  constexpr float kEnd = 15;  // from where the tail is zero
  const V size = Magnitude(x), a = size > kEnd ? Broadcast(kEnd) : size;
  const V bell = VectorMath<float>::Exp(a * a * -0.5f), ratio = TailRatio(a);
  if (!kIsBackward) return (x > 0 ? x : V{}) - a * ratio * bell;
  const V on_the_left = (ratio - a * 0.398942280f) * bell;  // that is 1 / sqrt(2 pi)
  return x < 0 ? on_the_left : 1 - on_the_left;
}

MXOP_INLINE V Erf(V x) {
  const V size = Magnitude(x), a = size > 5 ? Broadcast(5.f) : size, square = a * a;
  const V rest = Series<10>(-square, [](int k) MXOP_INLINE_LAMBDA {
    return M_2_SQRTPI / kFactorials[k] / (2 * k + 1) - (k == 0);
  });
  const V tails = 2 * TailRatio(a * float(M_SQRT2)) * VectorMath<float>::Exp(-square);
  return WithSignOf(x, a < 0.9f ? a + a * rest : 1 - tails);
}

// log(1 + t) = 2 * atanh(z), where z = t / (2 + t) is at most a third.
MXOP_INLINE V Softplus(V x) {
  const V t = VectorMath<float>::Exp(-Magnitude(x)), z = t / (2 + t), square = z * z;
  const V rest = Series<7>(square, [](int k) MXOP_INLINE_LAMBDA { return 2. / (2 * k + 3); });
  return (x < 0 ? V{} : x) + (t - z * (t - square * rest));
}

// In float64, since the logarithm's error grows with the exponent.
MXOP_INLINE V Power(V base, V exponent) {
  using Math = VectorMath<double>;
  const auto raise = [](W a, W b) MXOP_INLINE_LAMBDA {
    return Math::AnyExp<true>(b * Math::AnyLog<true>(a));
  };
  const V result = InFloat64(raise, base, exponent);
  // That leaves NaN for a negative base, and for such as 0^0. It is right for -0 but for the sign.
  return Mended(result, (Bits32(base) >= kSignBit) | (result != result),
                [&](int lane) { return std::pow(base[lane], exponent[lane]); });
}

// With the divisor's sign, and 0 if that is 0, as in stock. Float64 holds the product exactly while
// the quotient is short.
MXOP_INLINE V Modulo(V a, V b) {
  const V rest = InFloat64([](W x, W y) MXOP_INLINE_LAMBDA { return x - Floor(x / y) * y; }, a, b);
  return Mended(rest, ~(Magnitude(a) * 0x1p-24f < Magnitude(b)) | (rest != rest), [&](int lane) {
    const float own = std::fmod(a[lane], b[lane]);
    return b[lane] == 0 ? 0 : own != 0 && (own < 0) != (b[lane] < 0) ? own + b[lane] : own;
  });
}

// In float64, so that a power of the base gives a whole number.
MXOP_INLINE V LogToBase(V x, double log_of_base) {
  const auto log = [=](W a) MXOP_INLINE_LAMBDA {
    return VectorMath<double>::AnyLog<true>(a) * (1 / log_of_base);
  };
  return InFloat64(log, x);
}

// The second term makes up for the rounding of 1 + x.
MXOP_INLINE V Log1p(V x) {
  const V u = 1 + x, log = VectorMath<float>::AnyLog(u);
  return u == 1 ? x : (u > 0) & (u < 0x1p24f) ? log + (x - (u - 1)) / u : log;
}

// It is 2^n * expm1(r) + 2^n - 1, where |r| <= ln(2) / 2. Half of 2^n is always finite.
MXOP_INLINE V Expm1(V x) {
  // Adding this leaves that half's exponent in the low bits.
  constexpr float kOffset = 0x1.8p23f + 126;
  const V d = x > 89 ? Broadcast(89.f) : x < -20 ? Broadcast(-20.f) : x;
  const V rounded = d * float(M_LOG2E) + kOffset, n = rounded - kOffset;
  const V r = d - n * VectorMath<float>::kLn2High - n * VectorMath<float>::kLn2Low;
  const V rest = Series<6>(r, [](int k) MXOP_INLINE_LAMBDA { return 1 / kFactorials[k + 2]; });
  const V half = V(Bits32(rounded) << 23);
  return Magnitude(x) < 1e-10f ? x : 2 * (half * (r * r * rest + r) + (half - 0.5f));
}

// x is some quarter turns, and a rest of at most an eighth of a turn.
template <bool kIsCosine>
MXOP_INLINE V Sine(V x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves a whole number in the low bits
  // The first part is so short that its product with the turns is exact.
  constexpr double kHigh = 0x1.921fb544p0, kLow = 6.07710050650619224932e-11;
  const V rounded = x * float(M_2_PI) + kRounder;
  const V rest = InFloat64([](W a, W n) MXOP_INLINE_LAMBDA { return a - n * kHigh - n * kLow; }, x,
                           rounded - kRounder);
  const V square = -rest * rest;
  const auto series = [&](int first) MXOP_INLINE_LAMBDA {
    return square * Series<4>(square, [=](int k) MXOP_INLINE_LAMBDA {
             return 1 / kFactorials[2 * k + first];
           });
  };
  const Bits32 turns = Bits32(rounded) + kIsCosine;
  const V value = turns & 1 ? 1 + series(2) : x == 0 ? x : rest + rest * series(3);
  return Mended(V(Bits32(value) ^ (turns & 2) << 30), Magnitude(x) > 1e5f,
                [&](int lane) { return kIsCosine ? std::cos(x[lane]) : std::sin(x[lane]); });
}

// The angle is taken from the nearest of 0, an eighth and a quarter of a turn.
MXOP_INLINE V Arctan(V x) {
  constexpr V kOne = V{} + 1;
  const V a = Magnitude(x);
  const auto is_low = a < 0.4142f, is_high = a > 2.4142f;
  const V t = (is_low ? a : is_high ? -kOne : a - 1) / (is_low ? kOne : is_high ? a : a + 1);
  const V square = -t * t, eighths = is_low ? V{} : is_high ? 2 * kOne : kOne;
  const V rest = Series<8>(square, [](int k) MXOP_INLINE_LAMBDA { return 1. / (2 * k + 3); });
  const V small = t * square * rest + eighths * float(M_PI_4 - float(M_PI_4));
  return WithSignOf(x, small + t + eighths * float(M_PI_4));
}

// ---- The gamma function. Stirling's series holds from 8 on, and Gamma(x + 1) = x Gamma(x).

inline constexpr int kShift = 8;
inline constexpr double kBernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                        5. / 66, -691. / 2730, 7. / 6};

// The product of x + k for each k below kShift, and its derivative. It stays below 1e308.
MXOP_INLINE std::pair<W, W> RisingProduct(W x) {
  W product = x, slope = W{} + 1;
  Unrolled<kShift - 1>([&](int k) MXOP_INLINE_LAMBDA {
    slope = slope * (x + (k + 1.)) + product, product *= x + (k + 1.);
  });
  return {product, slope};
}

MXOP_INLINE V LogGamma(V x) {
  const auto of_positive = [](W a) MXOP_INLINE_LAMBDA {
    const W z = a + double(kShift), inverse = 1 / z;
    const W series = Series<7>(inverse * inverse, [](int k) MXOP_INLINE_LAMBDA {
      return kBernoulli[k] / ((2 * k + 1) * (2 * k + 2));
    });
    return (z - 0.5) * VectorMath<double>::Log(z) - z + 0.91893853320467274 + inverse * series -
           VectorMath<double>::Log(RisingProduct(a).first);
  };
  return Mended((x == 1) | (x == 2) ? V{} : InFloat64(of_positive, x), (x <= 0) | (x > 1e37f),
                [&](int lane) {
                  int sign;
                  return lgamma_r(x[lane], &sign);
                });
}

// The derivative of LogGamma. At its poles it is +inf, as stock's is.
MXOP_INLINE V Digamma(V x) {
  const auto of_any = [](W given) MXOP_INLINE_LAMBDA {
    const W a = given > 0 ? given : 1 - given, z = a + double(kShift), inverse = 1 / z;
    const W series = Series<7>(
        inverse * inverse, [](int k) MXOP_INLINE_LAMBDA { return kBernoulli[k] / (2 * k + 2); });
    const auto [product, slope] = RisingProduct(a > 1e30 ? W{} + 1e30 : a);
    W value = VectorMath<double>::AnyLog(z) - inverse * (0.5 + inverse * series) - slope / product;
    for (int lane = 0; AnyLane(given <= 0) && lane < kLanes<double>; ++lane) {
      if (!(given[lane] <= 0)) continue;
      const double part = given[lane] - std::nearbyint(given[lane]);
      value[lane] = std::abs(part) > 0 ? value[lane] - M_PI / std::tan(M_PI * part) : INFINITY;
    }
    return value;
  };
  return InFloat64(of_any, x);
}

}  // namespace mxop::cpu::functions
