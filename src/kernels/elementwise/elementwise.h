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
  Gradients (*backward)(const Terms&);  // null for one that serves only in prediction
};

// A constant exponent is mostly a small whole number, or a half.
inline Value Power(Value base, Value exponent) {
  const Instruction given = exponent.program->instructions[exponent.index];
  const float n = given.opcode == Opcode::kConstant ? given.constant : NAN;
  if (n == 1) return base;
  if (n == 2 || n == 3 || n == 4) return Power(base, Like(base, n - 1)) * base;
  if (n == -1) return 1 / base;
  if (std::abs(n) != 0.5f) return Apply(Opcode::kPower, base, exponent);
  const Value root = Select(base == -INFINITY, INFINITY, Apply(Opcode::kSqrt, base + 0));
  return n > 0 ? root : 1 / root;
}

inline Value LessOne(Value exponent) {
  const Instruction given = exponent.program->instructions[exponent.index];
  return given.opcode == Opcode::kConstant ? Like(exponent, given.constant - 1) : exponent - 1;
}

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

// clang-format off
MXOP_FUNCTION(kAdd, a + b, dy, dy);
MXOP_FUNCTION(kSubtract, a - b, dy, -dy);
MXOP_FUNCTION(kMultiply, a * b, dy * b, dy * a);
MXOP_FUNCTION(kDivide, a / b, dy / b, -dy * (a / b / b));  // b * b could overflow
MXOP_FUNCTION(kPower, Power(a, b), dy * (Power(a, LessOne(b)) * b),
              dy * (y * Apply(Opcode::kLog, a)));
MXOP_FUNCTION(kMaximum, Apply(Opcode::kMaximum, a, b), dy * (a >= b), dy * (b > a));
MXOP_FUNCTION(kMinimum, Apply(Opcode::kMinimum, a, b), dy * (b >= a), dy * (a > b));
MXOP_FUNCTION(kWhere, Select(c, a, b), Select(c, dy, 0), Select(c, 0, dy));
MXOP_FUNCTION(kClip, Apply(Opcode::kClip, a, b, c), Select((a > c) + (b > a), 0, dy));

MXOP_FUNCTION(kNegative, -a, -dy);
MXOP_FUNCTION(kAbs, Apply(Opcode::kAbs, a), dy * ((a > 0) - (Like(a, 0) > a)));
MXOP_FUNCTION(kSquare, a * a, dy * (a + a));
MXOP_FUNCTION(kReciprocal, 1 / a, -dy * (y * y));
MXOP_FUNCTION(kSqrt, Apply(Opcode::kSqrt, a), dy * (0.5f / y));
MXOP_FUNCTION(kRsqrt, 1 / Apply(Opcode::kSqrt, a), dy * (y / a * -0.5f));
MXOP_FUNCTION(kExp, Apply(Opcode::kExp, a), dy * y);
MXOP_FUNCTION(kLog, Apply(Opcode::kLog, a), dy / a);

// The first keeps NaN. The second is MKLDNN's, which turns it into 0.
MXOP_FUNCTION(kRelu, Apply(Opcode::kMaximum, a, 0), dy * Select(y == y, y > 0, y));
MXOP_FUNCTION(kQuietRelu, Apply(Opcode::kLarger, a, 0), dy * (y > 0));
MXOP_FUNCTION(kSigmoid, Apply(Opcode::kSigmoid, a), dy * (y * (1 - y)));
MXOP_FUNCTION(kTanh, Apply(Opcode::kTanh, a), dy * ((1 - y) * (y + 1)));
MXOP_FUNCTION(kSoftplus, Apply(Opcode::kSoftplus, a), dy * Apply(Opcode::kSigmoid, a));
MXOP_FUNCTION(kSoftsign, a / (Apply(Opcode::kAbs, a) + 1),
              dy * Power(1 / (Apply(Opcode::kAbs, a) + 1), Like(a, 2)));
MXOP_FUNCTION(kGelu, Apply(Opcode::kGelu, a), dy * Apply(Opcode::kGeluSlope, a));
// clang-format on

// Of slope b. In training the sweep serves, which also sums the slopes' gradients.
inline constexpr Function kLeaky{[](const Terms& x) { return Select(x.a > 0, x.a, x.a * x.b); },
                                 nullptr};
inline constexpr Function kLeakyOfZero{kRelu.forward, nullptr};  // so that minus infinity gives 0

#undef MXOP_FUNCTION

}  // namespace mxop::elementwise
