#include "cpu/strided/instructions.h"

#include "cpu/strided/functions.h"

namespace mxop::cpu {
namespace {

template <class A, class Function>
void Loop(const A* const (&operands)[3], A* out, int64_t count, Function function) {
  using V = Vec<A>;
  const A *const a = operands[0], *const b = operands[1], *const c = operands[2];
  ForEachVector<A>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    const auto load = [&](const A* from) MXOP_INLINE_LAMBDA { return Load<A>(from + i, extent); };
    if constexpr (std::is_invocable_v<Function, V>) {
      Store<A>(out + i, function(load(a)), extent);
    } else if constexpr (std::is_invocable_v<Function, V, V>) {
      Store<A>(out + i, function(load(a), load(b)), extent);
    } else {
      Store<A>(out + i, function(load(a), load(b), load(c)), extent);
    }
  });
}

}  // namespace

#define MXOP_OF_A(value) return loop([=](V a) MXOP_INLINE_LAMBDA { return value; })
#define MXOP_OF_A_B(value) return loop([=](V a, V b) MXOP_INLINE_LAMBDA { return value; })

template <class A>
void RunInstruction(Opcode opcode, const A* const (&operands)[3], A* out, int64_t count) {
  using V = Vec<A>;
  const auto loop = [&](auto function) { Loop(operands, out, count, function); };
  constexpr V kZero = {}, kOne = kZero + 1;
  // clang-format off
  switch (opcode) {
    case Opcode::kAdd: MXOP_OF_A_B(a + b);
    case Opcode::kSubtract: MXOP_OF_A_B(a - b);
    case Opcode::kMultiply: MXOP_OF_A_B(a * b);
    case Opcode::kDivide: MXOP_OF_A_B(a / b);
    case Opcode::kLarger: MXOP_OF_A_B(a > b ? a : b);
    case Opcode::kMaximum: MXOP_OF_A_B(a != a ? a : a > b ? a : b);
    case Opcode::kMinimum: MXOP_OF_A_B(a != a ? a : a < b ? a : b);
    case Opcode::kGreater: MXOP_OF_A_B(a > b ? kOne : kZero);
    case Opcode::kAtLeast: MXOP_OF_A_B(a >= b ? kOne : kZero);
    case Opcode::kEqual: MXOP_OF_A_B(a == b ? kOne : kZero);
    case Opcode::kUnequal: MXOP_OF_A_B(a != b ? kOne : kZero);
    case Opcode::kSelect: return loop([](V a, V b, V c) { return a != 0 ? b : c; });
    case Opcode::kClip: return loop([](V a, V b, V c) { return a > c ? c : a < b ? b : a; });
    case Opcode::kAbs: MXOP_OF_A(Magnitude(a));
    case Opcode::kFloor: MXOP_OF_A(Floor(a));
    case Opcode::kSqrt: MXOP_OF_A(SquareRoot(a));
    case Opcode::kExp: MXOP_OF_A(VectorMath<A>::AnyExp(a));
    case Opcode::kLog: MXOP_OF_A(VectorMath<A>::AnyLog(a));
    case Opcode::kSigmoid: MXOP_OF_A(Sigmoid(a));
    default: break;
  }
  if constexpr (std::is_same_v<A, float>) {
    using namespace functions;
    switch (opcode) {
      case Opcode::kPower: MXOP_OF_A_B(Power(a, b));
      case Opcode::kModulo: MXOP_OF_A_B(Modulo(a, b));
      case Opcode::kLog2: MXOP_OF_A(LogToBase(a, M_LN2));
      case Opcode::kLog10: MXOP_OF_A(LogToBase(a, M_LN10));
      case Opcode::kLog1p: MXOP_OF_A(Log1p(a));
      case Opcode::kExpm1: MXOP_OF_A(Expm1(a));
      case Opcode::kSin: MXOP_OF_A(Sine<false>(a));
      case Opcode::kCos: MXOP_OF_A(Sine<true>(a));
      case Opcode::kArctan: MXOP_OF_A(Arctan(a));
      case Opcode::kTanh: MXOP_OF_A(Tanh(a));
      case Opcode::kSoftplus: MXOP_OF_A(Softplus(a));
      case Opcode::kErf: MXOP_OF_A(Erf(a));
      case Opcode::kGelu: MXOP_OF_A(Gelu<false>(a));
      case Opcode::kGeluSlope: MXOP_OF_A(Gelu<true>(a));
      case Opcode::kElu: MXOP_OF_A_B(a > 0 ? a : Expm1(a) * b);
      case Opcode::kEluSlope: MXOP_OF_A_B(a > 0 ? kOne : VectorMath<A>::Exp(-Magnitude(a)) * b);
      case Opcode::kLogGamma: MXOP_OF_A(LogGamma(a));
      case Opcode::kDigamma: MXOP_OF_A(Digamma(a));
      default: break;
    }
  }
  // clang-format on
}

template void RunInstruction(Opcode, const float* const (&)[3], float*, int64_t);
template void RunInstruction(Opcode, const double* const (&)[3], double*, int64_t);

}  // namespace mxop::cpu
