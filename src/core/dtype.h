// Element types, and the wider types that kernels compute in.
#pragma once

#include <cstdint>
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

}  // namespace mxop
