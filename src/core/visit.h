// From a dtype at run time to an element type at compile time.
#pragma once

#include <stdexcept>

#include "core/dtype.h"

namespace mxop {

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
