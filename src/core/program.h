// A formula, which the strided engine works out for each element.
//
// Operators write theirs with the arithmetic below, so neither they nor their gradients nor a fused
// chain of them needs a loop of its own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace mxop {

enum class Opcode : uint8_t {
  kInput,
  kConstant,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kLarger,   // a > b ? a : b
  kMaximum,  // the same, but a if that is NaN
  kMinimum,
  kGreater,  // these four give 1 or 0
  kAtLeast,
  kEqual,
  kUnequal,
  kSelect,  // a != 0 ? b : c
  kClip,    // of a to [b, c]
  kAbs,
  kFloor,
  kSqrt,
  kExp,
  kLog,
  kSigmoid,
  kPower,  // from here on they take only float32
  kModulo,
  kLog2,
  kLog10,
  kLog1p,
  kExpm1,
  kSin,
  kCos,
  kArctan,
  kTanh,
  kSoftplus,
  kErf,
  kGelu,
  kGeluSlope,
  kElu,  // with the depth b
  kEluSlope,
  kLogGamma,
  kDigamma,
};

struct Instruction {
  Opcode opcode;
  int16_t operands[3];  // earlier instructions, or -1. An input has its number in `constant`
  double constant;
};

class Program;

// The result of one instruction. One that no output depends on costs nothing.
struct Value {
  Program* program;
  int16_t index;
};

class Program {
 public:
  Program() { instructions.reserve(16); }

  Value Input(int number) { return Add({Opcode::kInput, {-1, -1, -1}, double(number)}); }
  Value Constant(double value) { return Add({Opcode::kConstant, {-1, -1, -1}, value}); }

  Value Add(const Instruction& instruction) {
    instructions.push_back(instruction);
    return {this, int16_t(instructions.size() - 1)};
  }

  // Marks all that the marked instructions depend on.
  template <class Marks>
  void MarkOperands(Marks& is_needed) const {
    for (int i = instructions.size() - 1; i >= 0; --i) {
      for (const int operand : instructions[i].operands) {
        if (is_needed[i] && operand >= 0) is_needed[operand] = true;
      }
    }
  }

  bool TakesFloat64() const {
    return std::all_of(instructions.begin(), instructions.end(),
                       [](const Instruction& each) { return each.opcode < Opcode::kPower; });
  }

  std::vector<Instruction> instructions;
};

inline Value Like(Value, Value value) { return value; }
inline Value Like(Value other, double constant) { return other.program->Constant(constant); }

// The first operand is a Value, and the others may be numbers.
template <class... Others>
Value Apply(Opcode opcode, Value first, Others... others) {
  Instruction instruction{opcode, {first.index, -1, -1}, 0};
  [[maybe_unused]] int count = 1;
  ((instruction.operands[count++] = Like(first, others).index), ...);
  return first.program->Add(instruction);
}

template <class B>
Value operator+(Value a, B b) {
  return Apply(Opcode::kAdd, a, b);
}
template <class B>
Value operator-(Value a, B b) {
  return Apply(Opcode::kSubtract, a, b);
}
template <class B>
Value operator*(Value a, B b) {
  return Apply(Opcode::kMultiply, a, b);
}
template <class B>
Value operator/(Value a, B b) {
  return Apply(Opcode::kDivide, a, b);
}
template <class B>
Value operator>(Value a, B b) {
  return Apply(Opcode::kGreater, a, b);
}
template <class B>
Value operator>=(Value a, B b) {
  return Apply(Opcode::kAtLeast, a, b);
}
template <class B>
Value operator==(Value a, B b) {
  return Apply(Opcode::kEqual, a, b);
}
template <class B>
Value operator!=(Value a, B b) {
  return Apply(Opcode::kUnequal, a, b);
}
inline Value operator-(double a, Value b) { return Like(b, a) - b; }
inline Value operator/(double a, Value b) { return Like(b, a) / b; }
inline Value operator-(Value a) { return a * -1; }

template <class B, class C>
Value Select(Value condition, B if_true, C if_false) {
  return Apply(Opcode::kSelect, condition, if_true, if_false);
}

}  // namespace mxop
