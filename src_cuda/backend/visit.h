// The dtypes that have GPU kernels. MXNet computes in bfloat16 on the CPU only, and so does mxop.
#pragma once

#include "core/visit.h"

namespace mxop::cuda {

template <class Visitor>
auto VisitGpuFloat(DType dtype, Visitor&& visit) {
  if (dtype == DType::kFloat16) return visit(Half());
  if (dtype == DType::kFloat32) return visit(float());
  if (dtype == DType::kFloat64) return visit(double());
  throw std::invalid_argument("on a GPU, data must not have dtype bfloat16");
}

template <class Visitor>
auto VisitGpuNumber(DType dtype, Visitor&& visit) {
  return IsFloat(dtype) ? VisitGpuFloat(dtype, visit) : VisitInteger(dtype, visit);
}

}  // namespace mxop::cuda
