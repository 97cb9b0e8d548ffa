// Division by a number that the host knows. A GPU has no instruction for it.
#pragma once

#include "src_cuda/device/builtins.h"

namespace mxop::cuda {

class Divisor {
 public:
  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  Divisor() = default;
  explicit Divisor(int64_t value) : value_(value), reciprocal_(value ? ~uint64_t() / value : 0) {}

  MXOP_DEVICE int64_t value() const { return value_; }

  // For any dividend that is not negative, the estimate is right or one too small.
  MXOP_DEVICE Result Divide(int64_t dividend) const {
    const int64_t estimate = __umul64hi(dividend, reciprocal_);
    const int64_t rest = dividend - estimate * value_;
    return rest < value_ ? Result{estimate, rest} : Result{estimate + 1, rest - value_};
  }

 private:
  int64_t value_;
  uint64_t reciprocal_;
};

}  // namespace mxop::cuda
