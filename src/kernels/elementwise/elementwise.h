// The functions that elementwise operators apply, each with its gradient.
#pragma once

#include <array>
#include <cmath>

#include "core/program.h"

namespace mxop::elementwise {

struct Terms {
  Value a, b, c;  // the operands
  Value y, dy;    // only for a gradient
};

using Term = Value Terms::*;

using Gradients = std::array<Value, 2>;  // of a and b. No function has one for c

struct Function {
  Value (*forward)(const Terms&);
  Gradients (*backward)(
      const Terms&);     // null for one that serves only in prediction, and for a step
  bool is_step = false;  // it passes no gradient on, as a comparison does
};

// NaN unless it is a constant.
inline double NumberOf(Value value) {
  const Instruction& given = value.program->instructions[value.index];
  return given.opcode == Opcode::kConstant ? given.constant : NAN;
}

inline Value Abs(Value a) { return Apply(Opcode::kAbs, a); }
inline Value Sqrt(Value a) { return Apply(Opcode::kSqrt, a); }
inline Value Exp(Value a) { return Apply(Opcode::kExp, a); }
inline Value Expm1(Value a) { return Apply(Opcode::kExpm1, a); }
inline Value Sin(Value a) { return Apply(Opcode::kSin, a); }
inline Value Cos(Value a) { return Apply(Opcode::kCos, a); }
inline Value Arctan(Value a) { return Apply(Opcode::kArctan, a); }
inline Value Floor(Value a) { return Apply(Opcode::kFloor, a); }
inline Value Ceil(Value a) { return -Floor(-a); }
inline Value Trunc(Value a) { return Select(a > 0, Floor(a), Ceil(a)); }
inline Value Sign(Value a) { return (a > 0) - (Like(a, 0) > a); }
inline Value OtherSide(Value a) { return Sqrt((1 - a) * (a + 1)); }  // of a unit right triangle

// A constant exponent is mostly a small whole number, or a half. LRN's is three quarters.
inline Value Power(Value base, Value exponent) {
  const double n = NumberOf(exponent);
  if (n == 1) return base;
  if (n == 2 || n == 3 || n == 4) return Power(base, Like(base, n - 1)) * base;
  if (n == -1) return 1 / base;
  if (std::abs(n) != 0.5 && std::abs(n) != 0.75) return Apply(Opcode::kPower, base, exponent);
  Value root = Select(base == -INFINITY, INFINITY, Sqrt(base + 0));
  if (std::abs(n) == 0.75) root = root * Sqrt(root);
  return n > 0 ? root : 1 / root;
}

inline Value LessOne(Value exponent) {
  return std::isnan(NumberOf(exponent)) ? exponent - 1 : Like(exponent, NumberOf(exponent) - 1);
}

// These two square exp(|a| / 2), since exp(|a|) overflows a little before they do.
inline Value Cosh(Value a) {
  const Value root = Exp(Abs(a) * 0.5);
  return Select(Abs(a) > 80, root * 0.5 * root, (Exp(a) + Exp(-a)) * 0.5);
}

inline Value Sinh(Value a) {
  const Value root = Exp(Abs(a) * 0.5);
  return Select(Abs(a) > 80, root * 0.5 * root * Sign(a), (Expm1(a) - Expm1(-a)) * 0.5);
}

inline Value Log1p(Value a) { return Apply(Opcode::kLog1p, a); }

// Of an odd function, from its value at |a|.
inline Value Odd(Value a, Value size) { return Select(a > 0, size, Select(a == 0, a, -size)); }

// From here on a^2 + 1 is a^2, which may overflow.
inline constexpr double kFarFromOne = 1e9;

inline Value Hypotenuse(Value a) { return Select(Abs(a) > kFarFromOne, Abs(a), Sqrt(a * a + 1)); }
inline Value Leg(Value a) { return Sqrt(a - 1) * Sqrt(a + 1); }  // beside a leg of 1

// log(1 + excess). For a large `size` that is log(2 size), and the excess may have overflowed.
inline Value Area(Value size, Value excess) {
  const Value is_far = size > kFarFromOne;
  return Log1p(Select(is_far, size, excess)) + is_far * M_LN2;
}

// Halves go away from zero.
inline Value Round(Value a) {
  const Value whole = Trunc(a);
  return Select(Abs(a - whole) >= 0.5, whole + Sign(a), whole);
}

// Halves go down, as MXNet documents.
inline Value Rint(Value a) {
  const Value below = Floor(a), above = Ceil(a);
  return Select(above - a >= a - below, below, above);
}

// A parabola within 1 / sigma^2 of zero, and straight beyond.
inline Value SmoothL1(Value a, double sigma) {
  const Value size = Abs(a);
  const double square = sigma * sigma;
  return Select(size > 1 / square, size - 0.5 / square, a * (square / 2) * a);
}

inline constexpr double kSeluScale = 1.0507009873554805, kSeluDepth = 1.7580993408473766;

// These read the terms as a, b, c, y and dy.
#define MXOP_FUNCTION(name, value, ...)                          \
  inline constexpr Function name {                               \
    [](const Terms& terms) {                                     \
      [[maybe_unused]] const auto& [a, b, c, y, dy] = terms;     \
      return value;                                              \
    },                                                           \
        [](const Terms& terms) {                                 \
          [[maybe_unused]] const auto& [a, b, c, y, dy] = terms; \
          return Gradients{__VA_ARGS__};                         \
        }                                                        \
  }

#define MXOP_STEP(name, value)                               \
  inline constexpr Function name {                           \
    [](const Terms& terms) {                                 \
      [[maybe_unused]] const auto& [a, b, c, y, dy] = terms; \
      return value;                                          \
    },                                                       \
        nullptr, true                                        \
  }

// clang-format off
MXOP_FUNCTION(kAdd, a + b, dy, dy);
MXOP_FUNCTION(kSubtract, a - b, dy, -dy);
MXOP_FUNCTION(kMultiply, a * b, dy * b, dy * a);
MXOP_FUNCTION(kDivide, a / b, dy / b, -dy * (a / b / b));  // b * b could overflow
MXOP_FUNCTION(kPower, Power(a, b), dy * (Power(a, LessOne(b)) * b),
              dy * (y * Apply(Opcode::kLog, a)));
MXOP_FUNCTION(kModulo, Apply(Opcode::kModulo, a, b), dy, -dy * Floor(a / b));
MXOP_FUNCTION(kMaximum, Apply(Opcode::kMaximum, a, b), dy * (a >= b), dy * (b > a));
MXOP_FUNCTION(kMinimum, Apply(Opcode::kMinimum, a, b), dy * (b >= a), dy * (a > b));
MXOP_FUNCTION(kWhere, Select(c, a, b), Select(c, dy, 0), Select(c, 0, dy));
MXOP_FUNCTION(kClip, Apply(Opcode::kClip, a, b, c), Select((a > c) + (b > a), 0, dy));

MXOP_FUNCTION(kNegative, -a, -dy);
MXOP_FUNCTION(kAbs, Abs(a), dy * Sign(a));
MXOP_FUNCTION(kSign, Sign(a), dy * 0);
MXOP_FUNCTION(kSquare, a * a, dy * (a + a));
MXOP_FUNCTION(kReciprocal, 1 / a, -dy * (y * y));
MXOP_FUNCTION(kSqrt, Sqrt(a), dy * (0.5f / y));
MXOP_FUNCTION(kRsqrt, 1 / Sqrt(a), dy * (y / a * -0.5f));
MXOP_FUNCTION(kExp, Exp(a), dy * y);
MXOP_FUNCTION(kLog, Apply(Opcode::kLog, a), dy / a);
MXOP_FUNCTION(kLog2, Apply(Opcode::kLog2, a), dy / a * M_LOG2E);
MXOP_FUNCTION(kLog10, Apply(Opcode::kLog10, a), dy / a * M_LOG10E);
MXOP_FUNCTION(kLog1p, Log1p(a), dy / (a + 1));
MXOP_FUNCTION(kExpm1, Expm1(a), dy * Exp(a));
MXOP_FUNCTION(kErf, Apply(Opcode::kErf, a), dy * (Exp(-a * a) * M_2_SQRTPI));
MXOP_FUNCTION(kLogGamma, Apply(Opcode::kLogGamma, a), dy * Apply(Opcode::kDigamma, a));

MXOP_FUNCTION(kSin, Sin(a), dy * Cos(a));
MXOP_FUNCTION(kCos, Cos(a), -dy * Sin(a));
MXOP_FUNCTION(kTan, Sin(a) / Cos(a), dy * (y * y + 1));
MXOP_FUNCTION(kArcsin, Arctan(a / OtherSide(a)), dy / OtherSide(a));
MXOP_FUNCTION(kArccos, Arctan(Sqrt((1 - a) / (a + 1))) * 2, -dy / OtherSide(a));
MXOP_FUNCTION(kArctan, Arctan(a), dy / (a * a + 1));
MXOP_FUNCTION(kSinh, Sinh(a), dy * Cosh(a));
MXOP_FUNCTION(kCosh, Cosh(a), dy * Sinh(a));
MXOP_FUNCTION(kArcsinh, Odd(a, Area(Abs(a), Abs(a) + a * (a / (Hypotenuse(a) + 1)))),
              dy / Hypotenuse(a));
MXOP_FUNCTION(kArccosh, Area(a, a - 1 + Leg(a)), dy / Leg(Abs(a)));
MXOP_FUNCTION(kArctanh, Odd(a, Log1p(Abs(a) * 2 / (1 - Abs(a))) * 0.5), dy / ((1 - a) * (a + 1)));

// The first keeps NaN. The second is MKLDNN's, which turns it into 0.
MXOP_FUNCTION(kRelu, Apply(Opcode::kMaximum, a, 0), dy * Select(y == y, y > 0, y));
MXOP_FUNCTION(kQuietRelu, Apply(Opcode::kLarger, a, 0), dy * (y > 0));
MXOP_FUNCTION(kSigmoid, Apply(Opcode::kSigmoid, a), dy * (y * (1 - y)));
MXOP_FUNCTION(kTanh, Apply(Opcode::kTanh, a), dy * ((1 - y) * (y + 1)));
MXOP_FUNCTION(kSoftplus, Apply(Opcode::kSoftplus, a), dy * Apply(Opcode::kSigmoid, a));
MXOP_FUNCTION(kSoftsign, a / (Abs(a) + 1), dy * Power(1 / (Abs(a) + 1), Like(a, 2)));
MXOP_FUNCTION(kGelu, Apply(Opcode::kGelu, a), dy * Apply(Opcode::kGeluSlope, a));
MXOP_FUNCTION(kElu, Apply(Opcode::kElu, a, b), dy * Apply(Opcode::kEluSlope, a, b));
MXOP_FUNCTION(kSelu, Select(a > 0, a * kSeluScale, Expm1(a) * kSeluDepth),
              dy * Select(y > 0, kSeluScale, y + kSeluDepth));
MXOP_FUNCTION(kSmoothL1, SmoothL1(a, NumberOf(b)),
              dy * Apply(Opcode::kClip, a * (NumberOf(b) * NumberOf(b)), -1, 1));

MXOP_STEP(kFloor, Floor(a));
MXOP_STEP(kCeil, Ceil(a));
MXOP_STEP(kTrunc, Trunc(a));
MXOP_STEP(kRound, Round(a));
MXOP_STEP(kRint, Rint(a));
MXOP_STEP(kEqual, a == b);
MXOP_STEP(kUnequal, a != b);
MXOP_STEP(kGreater, a > b);
MXOP_STEP(kAtLeast, a >= b);
MXOP_STEP(kLess, b > a);
MXOP_STEP(kAtMost, b >= a);
MXOP_STEP(kAnd, Select(a, b != 0, 0));
MXOP_STEP(kOr, Select(a, 1, b != 0));
MXOP_STEP(kNot, a == 0);
// clang-format on

// Of slope b. In training the sweep serves, which also sums the slopes' gradients.
inline constexpr Function kLeaky{[](const Terms& x) { return Select(x.a > 0, x.a, x.a * x.b); },
                                 nullptr};
inline constexpr Function kLeakyOfZero{kRelu.forward, nullptr};  // so that minus infinity gives 0

#undef MXOP_FUNCTION
#undef MXOP_STEP

}  // namespace mxop::elementwise
