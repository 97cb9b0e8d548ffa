// Element types, and the wider types that kernels compute in.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <type_traits>

namespace mxop {

// Numbered as in MXNet's parameter files.
enum class DType {
  kFloat32 = 0,
  kFloat64 = 1,
  kFloat16 = 2,
  kUint8 = 3,
  kInt32 = 4,
  kInt8 = 5,
  kInt64 = 6,
  kBfloat16 = 12,
};

struct Half {
  uint16_t bits;
};

struct Bfloat16 {
  uint16_t bits;
};

// The type that arithmetic on T is done in. BatchNorm's parameters have it too.
template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

// The type that short sums in A are merged in.
template <class A>
using Total = decltype(A() + double());

constexpr bool IsFloat(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kFloat16 ||
         dtype == DType::kBfloat16;
}

constexpr bool IsInteger(DType dtype) {
  return dtype == DType::kUint8 || dtype == DType::kInt8 || dtype == DType::kInt32 ||
         dtype == DType::kInt64;
}

constexpr DType ComputeDType(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// Each visitor is called with a value of the element type, of which only the type matters.
template <class Visitor>
auto VisitFloat(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit(float());
    case DType::kFloat64:
      return visit(double());
    case DType::kFloat16:
      return visit(Half());
    case DType::kBfloat16:
      return visit(Bfloat16());
    default:
      throw std::invalid_argument("mxop: expected a floating-point dtype");
  }
}

template <class Visitor>
auto VisitInteger(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kUint8:
      return visit(uint8_t());
    case DType::kInt8:
      return visit(int8_t());
    case DType::kInt32:
      return visit(int32_t());
    case DType::kInt64:
      return visit(int64_t());
    default:
      throw std::invalid_argument("mxop: expected an integer dtype");
  }
}

template <class Visitor>
auto VisitNumber(DType dtype, Visitor&& visit) {
  return IsFloat(dtype) ? VisitFloat(dtype, visit) : VisitInteger(dtype, visit);
}

inline int64_t SizeOf(DType dtype) {
  return VisitNumber(dtype, [](auto element) { return sizeof(element); });
}

}  // namespace mxop
