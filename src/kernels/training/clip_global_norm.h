// norm = sqrt(sum of x^2 over every array)
// x *= min(1, max_norm / (norm + 1e-8))
#pragma once

#include <cmath>

#include "core/formula.h"

namespace mxop {

inline constexpr double kClipEps = 1e-8;

struct Span {
  DType dtype;
  void* data;
  int64_t size;
};

// The spans must not overlap.
struct ClipGlobalNormArgs {
  const Span* spans;
  int64_t count;
  double max_norm;

  const Span* begin() const { return spans; }
  const Span* end() const { return spans + count; }
};

// A norm that is not finite leaves the arrays alone, so that the caller can find the cause.
template <class S>
S ClipFactor(S norm, double max_norm) {
  const S factor = max_norm / (norm + kClipEps);
  return std::isfinite(norm) && factor < 1 ? factor : 1;
}

namespace cpu {
class Context;
}

// A GPU has src_cuda/backend/clip.h in its place.
struct ClipGlobalNorm {
  struct Args {
    ClipGlobalNormArgs clip;
    double* norm;
    bool norm_is_given;  // since the spans are only part of those that it was taken over
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
