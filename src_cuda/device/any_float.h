// Elements whose float dtype is known only at run time. Every thread takes the same branch, and one
// kernel then serves each pair of an input's and an output's dtype.
#pragma once

#include "core/copy.h"
#include "src_cuda/device/elements.h"

namespace mxop::cuda {

template <class Visitor>
MXOP_DEVICE void VisitAnyFloat(DType dtype, Visitor&& visit) {
  if (dtype == DType::kFloat32) {
    visit(float());
  } else if (dtype == DType::kFloat16) {
    visit(Half());
  } else {
    visit(double());
  }
}

// One element for each thread.
struct CopyElements {
  CopyArgs args;
  int64_t size;

  MXOP_DEVICE void operator()() const {
    if (GridThread() >= size) return;
    const int64_t source = args.SourceOf(GridThread());
    double value = 0;
    VisitAnyFloat(args.in_dtype, [&](auto element) {
      value = Convert<double>(static_cast<const decltype(element)*>(args.in)[source]);
    });
    VisitAnyFloat(args.out_dtype, [&](auto element) {
      Put(static_cast<decltype(element)*>(args.out.data)[GridThread()], value, args.out.adds());
    });
  }
};

}  // namespace mxop::cuda
