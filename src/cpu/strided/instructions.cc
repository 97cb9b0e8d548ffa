#include "cpu/strided/instructions.h"

#include <cmath>

#include "cpu/activations.h"

namespace mxop::cpu {
namespace {

using V = Vec<float>;

MXOP_INLINE V Exp(V d) { return VectorMath<float>::Exp(d); }

template <bool kIsBackward>
MXOP_INLINE V Gelu(V x) {
  // Phi(-a) = exp(-a^2 / 2) * t * P(t). P is a fit with the least relative error, of 0.6 epsilons.
  static constexpr float kTail[] = {0.0997886437f, 0.0986629547f, 0.102730668f,
                                    0.0368140121f, 0.192800334f,  -0.193012983f,
                                    0.285101975f,  -0.147534263f, 0.0246486246f};
  constexpr float kEnd = 15;  // from where the tail is zero
  const V size = Magnitude(x), a = size > kEnd ? Broadcast(kEnd) : size;
  const V t = 1 - a / (4 + a);  // which is 1 / (1 + a / 4), with less rounding near zero
  const V bell = Exp(a * a * -0.5f), ratio = t * Polynomial(kTail, t);
  if (!kIsBackward) return (x > 0 ? x : V{}) - a * ratio * bell;
  const V on_the_left = (ratio - a * 0.398942280f) * bell;  // that is 1 / sqrt(2 pi)
  return x < 0 ? on_the_left : 1 - on_the_left;
}

// log(1 + t) = 2 * atanh(z), where z = t / (2 + t) is at most a third.
MXOP_INLINE V Softplus(V x) {
  static constexpr float kSeries[] = {2 / 3.f,  2 / 5.f,  2 / 7.f, 2 / 9.f,
                                      2 / 11.f, 2 / 13.f, 2 / 15.f};
  const V t = Exp(-Magnitude(x)), z = t / (2 + t), square = z * z;
  return (x < 0 ? V{} : x) + (t - z * (t - square * Polynomial(kSeries, square)));
}

// In float64, since the logarithm's error grows with the exponent.
MXOP_INLINE V Power(V base, V exponent) {
  const auto of_half = [](auto a, auto b) MXOP_INLINE_LAMBDA {
    const Vec<double> log = VectorMath<double>::AnyLog(__builtin_convertvector(a, Vec<double>));
    const Vec<double> power =
        VectorMath<double>::AnyExp(__builtin_convertvector(b, Vec<double>) * log);
    return __builtin_convertvector(power, decltype(a));
  };
  const auto a = BitCast<Halves<V>>(base), b = BitCast<Halves<V>>(exponent);
  V result = BitCast<V>(Halves<V>{of_half(a.low, b.low), of_half(a.high, b.high)});
  // That leaves NaN for a negative base, and for such as 0^0. It is right for -0 but for the sign.
  const V doubtful = Bits32(base) >= kSignBit ? Broadcast(NAN) : result;
  for (int lane = 0; AnyIsNotFinite(doubtful) && lane < kLanes<float>; ++lane) {
    if (std::isnan(doubtful[lane])) result[lane] = std::pow(base[lane], exponent[lane]);
  }
  return result;
}

template <class Function>
void Loop(const float* const (&operands)[3], float* out, int64_t count, Function function) {
  const float *const a = operands[0], *const b = operands[1], *const c = operands[2];
  ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    const auto load = [&](const float* from)
                          MXOP_INLINE_LAMBDA { return Load<float>(from + i, extent); };
    if constexpr (std::is_invocable_v<Function, V>) {
      Store<float>(out + i, function(load(a)), extent);
    } else if constexpr (std::is_invocable_v<Function, V, V>) {
      Store<float>(out + i, function(load(a), load(b)), extent);
    } else {
      Store<float>(out + i, function(load(a), load(b), load(c)), extent);
    }
  });
}

}  // namespace

void RunInstruction(Opcode opcode, const float* const (&operands)[3], float* out, int64_t count) {
  const auto loop = [&](auto function) { Loop(operands, out, count, function); };
  constexpr V kZero = {}, kOne = kZero + 1;
  // clang-format off
  switch (opcode) {
    case Opcode::kInput:
    case Opcode::kConstant: return;
    case Opcode::kAdd: return loop([](V a, V b) { return a + b; });
    case Opcode::kSubtract: return loop([](V a, V b) { return a - b; });
    case Opcode::kMultiply: return loop([](V a, V b) { return a * b; });
    case Opcode::kDivide: return loop([](V a, V b) { return a / b; });
    case Opcode::kPower: return loop([](V a, V b) { return Power(a, b); });
    case Opcode::kLarger: return loop([](V a, V b) { return a > b ? a : b; });
    case Opcode::kMaximum: return loop([](V a, V b) { return a != a ? a : a > b ? a : b; });
    case Opcode::kMinimum: return loop([](V a, V b) { return a != a ? a : a < b ? a : b; });
    case Opcode::kGreater: return loop([=](V a, V b) { return a > b ? kOne : kZero; });
    case Opcode::kAtLeast: return loop([=](V a, V b) { return a >= b ? kOne : kZero; });
    case Opcode::kEqual: return loop([=](V a, V b) { return a == b ? kOne : kZero; });
    case Opcode::kSelect: return loop([](V a, V b, V c) { return a != 0 ? b : c; });
    case Opcode::kClip: return loop([](V a, V b, V c) { return a > c ? c : a < b ? b : a; });
    case Opcode::kAbs: return loop([](V a) { return Magnitude(a); });
    case Opcode::kSqrt: return loop([](V a) { return SquareRoot(a); });
    case Opcode::kExp: return loop([](V a) { return VectorMath<float>::AnyExp(a); });
    case Opcode::kLog: return loop([](V a) { return VectorMath<float>::AnyLog(a); });
    case Opcode::kSigmoid: return loop([](V a) { return Sigmoid(a); });
    case Opcode::kTanh: return loop([](V a) { return Tanh(a); });
    case Opcode::kSoftplus: return loop([](V a) { return Softplus(a); });
    case Opcode::kGelu: return loop([](V a) { return Gelu<false>(a); });
    case Opcode::kGeluSlope: return loop([](V a) { return Gelu<true>(a); });
  }
  // clang-format on
}

}  // namespace mxop::cpu
